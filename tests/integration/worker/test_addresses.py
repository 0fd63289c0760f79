"""IPv4, IPv6 and host names, with workers that come and go."""

import contextlib
import itertools

import pytest
from harness import Ctl
from namespaces import Network
from trust import Worker, reserve_port, unpack


def new_site(folder, addresses):
    ctl = Ctl(TENSORD_CLUSTER=Ctl().json("cert", "init", folder / "ca")["cluster"])
    for name, address in addresses.items():
        ctl("cert", "issue", name, "--address", address)
    return ctl, {name: unpack(ctl, name, folder) / f"{name}.conf" for name in addresses}


def check_every_path(run, names):
    for index, name in enumerate(names):
        run("put", name, index, "--name", "x")
    for caller, owner in itertools.permutations(names, 2):
        assert run("call", caller, "neg", f"{owner}:x") == str(-names.index(owner))


def on(host, ctl):
    """tensorctl on a host. It gives the output and the messages, however it ends."""

    def run(*words):
        inside = ctl.with_env(WORDS="\n".join(map(str, [*host.enter, "tensorctl", *words])))
        return inside.shell('mapfile -t words <<<"$WORDS"; "${words[@]}" 2>&1 || true').strip()

    return run


def test_workers_start_in_any_order_and_restart_on_their_ports(tmp_path):
    with reserve_port() as first, reserve_port() as second:
        ctl, configs = new_site(
            tmp_path, {"a": first, "b": second.replace("127.0.0.1", "localhost")}
        )
        with Worker(configs["b"]):
            assert [row["up"] for row in ctl.json("status")] == [False, True]
            for _ in range(2):
                assert "connection refused" in ctl.fails(4, "call", "b", "neg", "a:x")
                with Worker(configs["a"]):
                    check_every_path(ctl, ["a", "b"])


def test_ipv4_ipv6_and_names_mix(tmp_path):
    with Network(tmp_path / "hosts") as network, contextlib.ExitStack() as stack:
        hosts = {name: network.add(name) for name in ("four", "six", "named", "both")}
        for host in hosts.values():
            host.enable_ipv6()
        network.resolve("named", hosts["named"].ipv6)
        # Nothing listens on that port at the first of these.
        network.resolve("both", hosts["six"].ipv6, hosts["both"].ipv4)
        addresses = {
            "four": f"{hosts['four'].ipv4}:7000",
            "six": f"[{hosts['six'].ipv6}]:7000",
            "named": "named:7000",
            "both": "both:7001",
        }
        ctl, configs = new_site(tmp_path, addresses)
        for name, host in hosts.items():
            stack.enter_context(Worker(configs[name], host.enter))
        check_every_path(on(hosts["four"], ctl), list(hosts))


@pytest.fixture
def moving(tmp_path):
    with Network(tmp_path / "hosts") as network:
        yield network, [network.add(name) for name in ("home", "old", "new")]


def test_a_name_is_resolved_anew_at_each_dial(tmp_path, moving):
    network, (home, old, new) = moving
    ctl, configs = new_site(tmp_path, {"w0": "home:7000", "w1": "service:7000"})
    run = on(home, ctl)
    with Worker(configs["w0"], home.enter):
        assert "cannot resolve service" in run("call", "w0", "neg", "w1:x")
        for host in (old, new):
            network.resolve("service", host.ipv4)
            with Worker(configs["w1"], host.enter):
                check_every_path(run, ["w0", "w1"])
        network.resolve("service", home.ipv4)
        assert "has the name 'w0', not 'w1'" in run("call", "w0", "neg", "w1:x")
