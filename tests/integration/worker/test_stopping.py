"""A worker that is told to stop refuses new work, and finishes what has begun."""

import contextlib
import os
import signal

import numpy as np
import pytest
from harness import PATIENCE, is_running, read_line, wait_until
from wire import Wire, handle, stored
from worker.test_wire import certify

pytestmark = pytest.mark.threads

PAIR = np.array([1.0, 2.0], np.float32)


@pytest.fixture
def patient(new_cluster):
    """Two workers whose drains never time out in a test that passes."""
    return new_cluster(2, "--stop-timeout", 10 * PATIENCE)


def await_drain(cluster, worker):
    wait_until(lambda: cluster.ctl.run("call", worker, "neg", 1).returncode != 0)
    message = cluster.ctl.fails(4, "call", worker, "neg", 1)
    assert message == f"tensorctl: {worker}: neg: the worker is stopping"


def drain(cluster, worker):
    """Gives the worker's process id."""
    pid = cluster.pid(worker)
    os.kill(pid, signal.SIGTERM)
    await_drain(cluster, worker)
    return pid


def await_end(cluster, worker, pid):
    wait_until(lambda: not is_running(pid), f"{worker} to end")
    assert cluster.log(worker).endswith("info: stopped\n") and "warning" not in cluster.log(worker)


def park(wire):
    """A request that waits for the reference w1:1."""
    call = {"function": "neg", "arguments": [stored("1", pending=True, worker="w1")]}
    request = wire.start(call=call)
    wire.ask(status={})
    return request


def test_status_top_and_doctor_tell_that_a_worker_is_stopping(patient):
    ctl = patient.ctl
    with Wire(patient) as wire:
        park(wire)
        pid = drain(patient, "w0")
        assert [(w["up"], w["stopping"]) for w in ctl.json("status")] == [
            (True, True),
            (True, False),
        ]
        for table in (ctl("status"), ctl("top", "--count", 1, "--interval", 0.05)):
            assert ["stopping" in row.split() for row in table.splitlines()[1:]] == [True, False]
        (problem,) = (line for line in ctl.run("doctor").stdout.splitlines() if "problem" in line)
        assert problem.endswith("w0: is stopping, and refuses new work")
    await_end(patient, "w0", pid)


def test_down_has_a_busy_worker_save_instead_of_killing_it(new_saving):
    cluster = new_saving(2, "--stop-timeout", 10 * PATIENCE)
    cluster.ctl("put", "w0", 7, "--name", "x")
    with Wire(cluster) as wire:
        park(wire)
        assert cluster.ctl.run("down", "--timeout", 0.2).stderr == ""
    cluster.restart("w0")
    assert cluster.ctl("fetch", "w0:x") == "7"


@pytest.mark.quick
def test_a_request_in_flight_is_finished_and_the_worker_can_be_watched(patient):
    with Wire(patient) as wire, Wire(patient, "w1") as other:
        request = park(wire)
        pid = drain(patient, "w0")
        assert patient.status("w0")["requests"] == 1
        assert "stopping" in patient.ctl.fails(4, "context", "new", "w0")
        other.ask(PAIR, put={"keep": {"id": "1", "attached": True}})
        assert wire.array(request) == [-1, -2]
        await_end(patient, "w0", pid)


def test_work_in_flight_may_be_called_back_by_other_workers(patient, tmp_path):
    (tmp_path / "f.lua").write_text("""
        print("begun")
        return td.call("w1", function()
            while not td.get("go", false) do td.sleep(0.01) end
            return td.call("w0", "add", 20, 22)
        end)
    """)
    with patient.ctl.start("run", "w0", tmp_path / "f.lua") as script:
        read_line(script.stderr)
        pid = drain(patient, "w0")
        patient.ctl("run", "w1", "-", stdin="td.set('go', true)")
        assert (read_line(script.stdout), script.wait(PATIENCE)) == ("42", 0)
    await_end(patient, "w0", pid)
    patient.ctl("drop", "w1:go")


@pytest.mark.parametrize("worker", ["w0", "w1"], ids=["home", "member"])
def test_a_training_step_that_has_begun_is_applied_everywhere(patient, worker):
    patient.ctl.batch(f"put w{index} [1.0,2.0] --name p --requires-grad" for index in range(2))
    with patient.ctl.start("batch") as batch:
        batch.stdin.write(b"context new w0\ny = remote w1 mul w0:p w1:p\nfetch %y\n")
        read_line(batch.stdout)
        pid = drain(patient, worker)
        other = "w1" if worker == "w0" else "w0"
        lines = f"context new {other}\ncall {other} neg {worker}:p\n"
        assert "the worker is stopping" in patient.ctl.fails(4, "batch", stdin=lines)
        batch.stdin.write(
            b"loss = remote w0 sum %y\nbackward %loss\nstep sgd w0:p w1:p lr=0.5\n"
            b"fetch w0:p\nfetch w1:p\ncontext close\n"
        )
        batch.stdin.close()
        assert (batch.stderr.read(), batch.stdout.read()) == (b"", b"[0.5, 1.0]\n" * 2)
        assert batch.wait(PATIENCE) == 0
    await_end(patient, worker, pid)


def test_an_upload_and_a_download_that_have_begun_are_completed(patient):
    size = 4 << 20
    patient.ctl("remote", "w0", "ones", f"[{size // 4}]", "--name", "big")
    with Wire(patient) as wire:
        wire.start(fetch={"handles": [handle("big")]})
        call = {"function": "sum", "arguments": [{"tensor": 0}]}
        request = wire.start(call=call, transfer=1, tensors=[{"dtype": 1, "shape": [2]}])
        wire.ask(status={})
        pid = drain(patient, "w0")
        wire.write(PAIR.tobytes(), chunk={"transfer": 1})
        assert wire.array(request) == 3
        await_drain(patient, "w0")
        wire.write(credit={"bytes": size})
        end = 0
        while end < size:
            envelope, payload = wire.read()
            end = envelope.chunk.offset + len(payload)
        await_end(patient, "w0", pid)


def test_a_forgotten_context_does_not_hold_up_a_stop(patient):
    context = patient.ctl("context", "new", "w0")
    patient.ctl("put", "w1", 1, "--context", context)
    patient.ctl("stop", "w0", "w1")
    assert "warning: giving up" not in patient.log("w0") + patient.log("w1")


@pytest.mark.parametrize("hurry", ["signal", "now", "timeout"])
def test_a_drain_can_be_cut_short(new_cluster, hurry):
    cluster = new_cluster(2, "--stop-timeout", 0.2 if hurry == "timeout" else 10 * PATIENCE)
    with Wire(cluster) as wire:
        park(wire)
        if hurry == "signal":
            os.kill(drain(cluster, "w0"), signal.SIGINT)
        else:
            cluster.ctl("stop", "w0", *(["--now"] if hurry == "now" else []))
        assert wire.read()[0].error.message == "the worker is stopping"
    wait_until(lambda: "info: stopped" in cluster.log("w0"))
    late = "giving up on requests in flight after 0.2 s (stop-timeout)"
    assert (late in cluster.log("w0")) == (hurry == "timeout")
    wait_until(lambda: cluster.status("w1")["requests"] == 0)


def test_stop_returns_once_the_worker_has_stopped(patient):
    with Wire(patient) as wire, contextlib.ExitStack() as stack:
        request = park(wire)
        stop = stack.enter_context(patient.ctl.start("stop", "w0"))
        await_drain(patient, "w0")
        assert "timed out" in patient.ctl.fails(5, "stop", "w0", "--timeout", 0.05)
        assert stop.poll() is None
        wire.write(cancel={"id": request})
        assert stop.wait(PATIENCE) == 0
        assert patient.log("w0").endswith("info: stopped\n")
    assert "stopping on a request from admin" in patient.log("w0")


def test_stop_goes_on_past_a_worker_that_is_down_but_not_past_a_typo(patient):
    patient.kill("w0")
    assert "w7" in patient.ctl.fails(3, "stop", "w1", "w7")
    assert patient.status("w1")["up"]
    assert patient.ctl.fails(4, "stop", "w0", "w1").startswith("tensorctl: w0: stop: ")
    assert patient.log("w1").endswith("info: stopped\n")


@pytest.mark.parametrize("role", ["viewer", "client", "worker"])
def test_stop_takes_the_role_admin(cluster, role):
    with Wire(cluster, "w0", "w1" if role == "worker" else certify(cluster, role, role)) as wire:
        status, message = wire.refused(stop={"now": True})
        assert status == 6 and "the role admin" in message
    assert cluster.ctl("call", "w0", "neg", 1) == "-1"
