"""Clients share a worker's executors and its loop, and can see whose work runs."""

import contextlib
import json

import pytest
from harness import wait_until

pytestmark = pytest.mark.threads

FLOOD = 2000
SPIN = "while true do end"


@contextlib.contextmanager
def flooding(cluster, script, *arguments, on, count=FLOOD):
    """One connection makes a worker start calls that would take far longer than the test."""
    lua = cluster.folder / "flood.lua"
    lua.write_text(
        f"local a, b = ...; local calls = {{}}\n"
        f"for i = 1, {count} do calls[i] = {script} end\n"
        f"calls[{count}]:wait()"
    )
    with cluster.ctl.start("run", on, lua, *arguments, "--timeout", 0):
        wait_until(lambda: cluster.status("w0")["requests"] > count * 0.9, "the flood")
        yield
    wait_until(lambda: cluster.status("w0")["requests"] == 0, "the flood to end")


@pytest.mark.parametrize("on", ["w0", "w1"], ids=["direct", "through-a-peer"])
def test_queued_products_do_not_hold_up_another_clients_kernel(new_cluster, on):
    cluster = new_cluster(2, "--threads", 1)
    ctl = cluster.ctl
    ctl("remote", "w0", "ones", 64, 1, "--name", "column")
    ctl("remote", "w0", "expand", "w0:column", "[64,500000]", "--name", "wide")
    ctl("remote", "w0", "t", "w0:wide", "--name", "tall")
    ctl("remote", "w0", "ones", 2000, 2000, "--name", "m")
    product = 'td.call_async("w0", "matmul", a, b)'
    with flooding(cluster, product, "ref:w0:wide", "ref:w0:tall", on=on):
        # By the same path as the flood, so on w1's one connection to w0 if it goes through w1.
        script = 'return td.call("w0", "sum", ...)'
        assert ctl.value("run", on, "-", "ref:w0:m", stdin=script) == 4_000_000
        assert cluster.status("w0")["queued"] > FLOOD / 4


def test_spinning_scripts_do_not_hold_up_another_clients_calls(new_cluster):
    cluster = new_cluster(1)
    with flooding(cluster, f'td.call_async("w0", function() {SPIN} end)', on="w0", count=300):
        # Behind all the scripts, these would take minutes, and so time out.
        script = 'local n = 0; for i = 1, 500 do n = td.call("w0", "add", n, 1) end; return n'
        assert cluster.ctl.value("run", "w0", "-", stdin=script) == 500


def test_status_top_and_doctor_show_a_long_kernel_and_its_caller(new_cluster):
    cluster = new_cluster(2, "--threads", 1)
    ctl = cluster.ctl
    ctl("remote", "w0", "ones", 1, "--name", "one")
    ctl("remote", "w0", "expand", "w0:one", "[4096,1024,1024]", "--name", "images")
    ctl("remote", "w0", "narrow", "w0:images", 0, 0, 8, "--name", "some")
    assert cluster.status("w0")["running"] == []
    with ctl.context() as inside:
        call = ("max_pool2d", "w0:some", 512, "stride=1", "--async", "--timeout", 0)
        inside("remote", "w0", *call, "--from", "w1")
        (kernel,) = wait_until(lambda: cluster.status("w0")["running"])
        assert (kernel["name"], kernel["caller"]) == ("max_pool2d", "admin")
        assert " max_pool2d(admin," in ctl("status", "w0")
        wait_until(lambda: " max_pool2d(admin," in ctl("top", "--count", 1, "--interval", 0.05))

        def warnings():
            found = json.loads(ctl.run("doctor", "--json").stdout)
            return [line["message"] for line in found if line["check"] == "kernel"]

        assert "max_pool2d for admin" in wait_until(warnings)[0]
    wait_until(lambda: cluster.status("w0")["running"] == [], "the kernel to stop")


def test_a_worker_that_is_down_has_the_keys_of_one_that_is_up(new_cluster):
    cluster = new_cluster(2)
    cluster.kill("w1")
    up, down = cluster.ctl.json("status")
    assert list(down) == [*up, "error"]
    assert {key for key in down if down[key] is not None} == {"name", "address", "up", "error"}
