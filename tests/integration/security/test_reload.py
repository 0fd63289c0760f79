"""SIGHUP, and what a revocation does to open connections."""

import os
import shutil
import signal
import socket
import ssl
import time

import pytest
from harness import PATIENCE, read_line, wait_until
from trust import DAY, Authority, Worker, enrol, reload, reserve_port, unpack, use_as
from wire import Wire, address, handshake, stored

DENIED = 6


def say(batch, line):
    batch.stdin.write(f"{line}\n".encode())
    return read_line(batch.stdout)


def serial_on_the_wire(cluster, worker):
    with handshake(cluster, worker, cluster.folder / "admin") as connection:
        return connection.getpeercert()["serialNumber"]


def wait_for(wire, key, worker):
    """Starts a call that waits until `worker` has the reference `key`."""
    return wire.start(call={"function": "neg", "arguments": [stored(key, True, worker)]})


def test_work_goes_on_through_a_renewal_and_a_new_order_of_workers(new_cluster):
    cluster = new_cluster(3)
    ctl = cluster.ctl
    ctl("put", "w0", "[1.0,2.0]", "--name", "x", "--requires-grad")
    with ctl.context("w0") as inside, Wire(cluster, "w0") as wire, Wire(cluster, "w1") as other:
        loss = inside("remote", "w2", "sum", inside("remote", "w1", "mul", "w0:x", "w0:x"))
        waiting = wait_for(wire, "7", "w1")
        with ctl.start("batch") as batch:
            assert say(batch, "call w2 neg 1") == "-1"
            batch.stdin.write(b"barrier b 2 w2\ncall w2 neg 2\n")
            renewed = {row["name"]: row["serial"] for row in ctl.json("cert", "renew", "w0", "w1")}
            head, *workers = cluster.file.read_text().split("\n[")
            cluster.file.write_text("\n[".join([head, *reversed(workers)]))
            for worker in cluster.workers:
                assert "reloaded: 3 workers, 0 revocations" in reload(cluster, worker)
            assert {name: serial_on_the_wire(cluster, name) for name in renewed} == renewed
            ctl("barrier", "b", 2, "w2")
            assert read_line(batch.stdout) == "-2"
        ctl("put", "w1", "[3]", "--name", "gift")
        keep = {"id": "7", "attached": True}
        other.ask(
            remote_call={"call": {"function": "neg", "arguments": [stored("gift")]}, "keep": keep}
        )
        assert wire.array(waiting) == [3]
        inside("backward", loss)
        assert inside.value("grad", "w0:x") == [2, 4]


@pytest.mark.quick
def test_a_revoked_client_is_cut_off_and_what_it_held_is_freed(new_cluster, tmp_path):
    cluster = new_cluster(1)
    alice = enrol(cluster.ctl, "alice", "client", tmp_path)
    with Wire(cluster, identity="alice") as wire, Wire(cluster) as bystander:
        wire.ask(open_context={"attached": True})
        wait_for(wire, "7", "w0")
        cluster.ctl("cert", "revoke", "alice")
        assert "disconnected alice at 127.0.0.1" in reload(cluster, "w0")
        error = wire.read()[0].error
        assert error.status == DENIED and "of 'alice' was revoked on" in error.message
        assert wire.is_closed()
        cluster.assert_empty()
        assert bystander.ask(status={}).worker_status.name == "w0"
    assert "our certificate is revoked" in alice.fails(6, "status", "w0")
    wait_until(lambda: "UTC (it names 'alice')" in cluster.log("w0"))


def test_a_handshake_that_began_before_the_revocation_gets_no_service(new_cluster):
    cluster = new_cluster(1)
    cluster.ctl("cert", "issue", "alice", "--role", "client")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname = False
    tls.load_verify_locations(cluster.folder / "ca.pem")
    tls.load_cert_chain(cluster.folder / "alice.pem", cluster.folder / "alice.key")
    with socket.create_connection(address(cluster, "w0"), PATIENCE) as plain:
        cluster.status("w0")  # by now the earlier connection is accepted too
        cluster.ctl("cert", "revoke", "alice")
        reload(cluster, "w0")
        with tls.wrap_socket(plain) as connection:
            assert b"of 'alice' was revoked" in connection.recv(4096)


def test_a_revoked_worker_is_cut_off_in_both_directions(new_cluster, tmp_path):
    cluster = new_cluster(2)
    unaware = enrol(cluster.ctl, "ops", "admin", tmp_path)
    unaware("put", "w0", "1", "--name", "x")
    unaware("put", "w1", "2", "--name", "y")
    assert unaware("call", "w1", "neg", "w0:x") == "-1"
    with unaware.context("w1") as inside, Wire(cluster) as wire:
        inside("remote", "w0", "neg", "w1:y")
        waiting = wait_for(wire, "7", "w1")
        wire.ask(status={})
        cluster.ctl("cert", "revoke", "w1")
        logged = reload(cluster, "w0")
        assert "disconnected from w1:" in logged and "disconnected w1 at" in logged
        status, message = wire.failure(waiting)
        assert status == DENIED and "was revoked on" in message
        wait_until(lambda: cluster.status("w0")["contexts"] == 0)
    assert "certificate was revoked" in unaware.fails(6, "call", "w0", "neg", "w1:y")
    assert "our certificate is revoked" in unaware.fails(6, "call", "w1", "neg", "w0:x")
    assert "certificate was revoked" in cluster.ctl.fails(6, "status", "w1")

    # Once it is told, it turns away even those who were not, until it has a new certificate.
    assert unaware("fetch", "w1:y") == "2"
    assert "no new connection will succeed" in reload(cluster, "w1")
    assert "of 'w1' was revoked" in unaware.fails(6, "fetch", "w1:y")
    cluster.ctl("cert", "issue", "w1", "--role", "worker")
    reload(cluster, "w1")
    assert cluster.ctl("call", "w0", "neg", "w1:y") == "-2"


@pytest.mark.threads
def test_a_running_client_follows_its_own_files(new_cluster):
    cluster = new_cluster(2)
    with cluster.ctl.start("batch") as batch:
        assert say(batch, "call w1 neg 1") == "-1"
        [old] = cluster.ctl.json("cert", "ls", "admin")
        cluster.ctl("cert", "renew", "admin")
        cluster.ctl("cert", "revoke", old["serial"])
        reload(cluster, "w0")
        time.sleep(1.05)  # it looks once a second
        assert say(batch, "call w0 neg 2") == "-2"
        assert say(batch, "call w1 neg 3") == "-3"
        batch.stdin.write(b"recv w1 w0\n")
        cluster.ctl("cert", "revoke", "w1")
        assert batch.wait(PATIENCE) == DENIED
        assert b"was revoked on" in batch.stderr.read()
    cluster.kill("w1")  # the fixture's last look would be refused


def test_bad_files_leave_the_worker_as_it_was(new_cluster, tmp_path):
    cluster = new_cluster(2)
    folder = cluster.folder
    ctl = enrol(cluster.ctl, "ops", "admin", tmp_path)
    alice = enrol(cluster.ctl, "alice", "client", tmp_path)
    cluster.ctl("cert", "revoke", "alice")
    reload(cluster, "w0")
    ctl("put", "w1", "2", "--name", "y")
    other = Authority.root(tmp_path / "other")
    own = Authority(folder / "ca", tmp_path / "desk")
    own.issue(tmp_path / "late", "/CN=w0/OU=worker", start=-2 * DAY, end=-DAY)

    def identity(stem):
        return {f"w0.{end}": stem.with_suffix(f".{end}").read_text() for end in ("pem", "key")}

    cases = [
        ({"ca.crl": ""}, "ca.crl has no revocation list"),
        ({"ca.crl": (folder / "ca.crl").read_text()[:150]}, "damaged revocation list"),
        ({"ca.crl": other.crl()}, "from another CA, '/CN=other'"),
        ({"ca.crl": other.crl(), "ca.pem": other.pem.read_text()}, "'w0' is from another CA"),
        ({"w0.key": (folder / "w1.key").read_text()}, "w0.key is not the key of"),
        (identity(folder / "w1"), "is the certificate of w1, not of w0"),
        (identity(folder / "admin"), "has the role admin"),
        (identity(tmp_path / "late"), "'w0' expired on"),
        ({"cluster.conf": "[cluster]\nca = ca.pem\n"}, "no worker 'w0'"),
        ({"cluster.conf": "[cluster]\nca = ca.pem\nrevocations = no\n"}, "no: no such file"),
        ({"cluster.conf": "[cluster"}, "cluster.conf:1:"),
    ]
    for files, words in cases:
        good = {name: (folder / name).read_text() for name in files}
        for name, text in files.items():
            (folder / name).write_text(text)
        logged = reload(cluster, "w0")
        for name, text in good.items():
            (folder / name).write_text(text)
        assert "cannot reload, and goes on as it was" in logged and words in logged
        assert ctl("call", "w0", "neg", "w1:y") == "-2"
        assert "revoked" in alice.fails(6, "status", "w0")

    shutil.copy(tmp_path / "tensord-alice/ca.crl", folder)
    assert "revocations went down from 1 to 0" in reload(cluster, "w0")


def test_a_worker_joins_moves_and_leaves_while_the_others_run(new_cluster, tmp_path):
    cluster = new_cluster(1)
    ctl = cluster.ctl
    ctl("put", "w0", "[1]", "--name", "x")
    with reserve_port() as first, reserve_port() as second:
        ctl("cert", "issue", "late", "--address", first)
        with Worker(unpack(ctl, "late", tmp_path) / "late.conf"):
            ctl("put", "late", "[2]", "--name", "y")
            assert "no worker 'late'" in ctl.fails(3, "call", "w0", "neg", "late:y")
            assert "reloaded: 2 workers" in reload(cluster, "w0")
            assert ctl("call", "w0", "neg", "late:y") == "[-2]"

        cluster.file.write_text(cluster.file.read_text().replace(first, second))
        reload(cluster, "w0")
        with Worker(unpack(ctl, "late", tmp_path) / "late.conf"):
            ctl("put", "late", "[3]", "--name", "y")
            listed = cluster.file.read_text()
            before = use_as(cluster.file, "admin")  # a copy, which goes on listing it
            with before.context("w0") as inside, Wire(cluster) as wire:
                assert inside("call", "late", "add", "w0:x", "late:y") == "[4]"
                waiting = wait_for(wire, "7", "late")
                member = {"id": "g", "workers": ["w0", "late"], "rank": 0}
                collective = wire.start(collective={"member": member})
                wire.ask(status={})
                cluster.file.write_text(listed.partition("[worker late]")[0])
                reload(cluster, "w0")
                assert "late was taken out of the cluster file of w0" in wire.failure(waiting)[1]
                assert "late" in wire.failure(collective)[1]
                wait_until(lambda: before.json("status", "late")[0]["contexts"] == 0)
            cluster.file.write_text(listed)
            reload(cluster, "w0")
            assert ctl("call", "w0", "neg", "late:y") == "[-3]"


@pytest.mark.threads
def test_training_gives_the_same_under_a_storm_of_reloads(new_cluster):
    cluster = new_cluster(2)
    start = ["put w0 [1.0,2.0] --name x --requires-grad"]
    step = ["context new w0", "y = remote w1 mul w0:x w0:x", "l = remote w0 sum %y"]
    step += ["backward %l", "step adam w0:x lr=0.01", "context close"]
    calm = cluster.ctl.batch([*start, *step * 30, "fetch w0:x"])[-1]
    with cluster.ctl.start("batch") as batch:
        say(batch, start[0])
        for _ in range(30):
            batch.stdin.write(("\n".join(step) + "\n").encode())
            for worker in cluster.workers:
                os.kill(cluster.pid(worker), signal.SIGHUP)
            result = say(batch, "fetch w0:x")
    assert result == calm
    assert "reloaded:" in cluster.log("w1")
