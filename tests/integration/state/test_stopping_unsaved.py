"""A stop whose save fails."""

import contextlib
import os
import signal
import socket

import pytest
from checkpoints import mark, marks
from harness import PATIENCE, is_running, wait_until
from hosting import TORCH_PYTHON, flags, needs_torch
from observing import METRICS, get, metrics_port
from test_state_faults import Leader
from wire import Wire
from worker.test_stopping import await_drain, park

pytestmark = pytest.mark.threads

NOT_SAVED = "tensorctl: w0: stop: the state was not saved: "


@contextlib.contextmanager
def unable_to_save(cluster):
    draft = cluster.state / "w0" / "draft"
    draft.mkdir()
    try:
        yield
    finally:
        draft.rmdir()


@pytest.mark.parametrize("hurry", [[], ["--now"]], ids=["timeout", "now"])
def test_the_worker_serves_on_with_its_state_and_its_work(new_saving, hurry):
    cluster = new_saving(2, "--stop-timeout", 0.05)
    ctl, pid = cluster.ctl, cluster.pid("w0")
    mark(cluster, 7)
    with unable_to_save(cluster), Wire(cluster) as wire:
        request = park(wire)
        for _ in range(2):
            message = ctl.fails(1, "stop", "w0", *hurry)
            assert message.startswith(NOT_SAVED) and message.endswith("stop it with --force")
            assert not cluster.status("w0")["stopping"]
        assert marks(cluster) == [7, 7]
        wire.write(cancel={"id": request})
        assert wire.read()[0].error.message.endswith("cancelled")
    ctl.batch("""
        put w0 [1.0] --name p --requires-grad
        context new w0
        backward w0:p
        step sgd w0:p lr=1
        context close
        checkpoint
        put w0 8 --name x --ttl 3600
    """)
    ctl("stop", "w0")
    wait_until(lambda: not is_running(pid))
    assert cluster.log("w0").count("state.safetensors (") == 1
    cluster.restart("w0")
    assert (marks(cluster), ctl("fetch", "w0:p")) == ([8, 7], "[0.0]")


@pytest.mark.parametrize("how", ["force", "signal", "signal during a stop"])
def test_force_and_signals_end_it_with_an_error(new_saving, how):
    cluster = new_saving(2, "--stop-timeout", 10 * PATIENCE)
    cluster.kill("w0")
    cluster.restart("w0")
    process = cluster.restarted[-1]
    with unable_to_save(cluster):
        if how == "force":
            assert cluster.ctl.fails(1, "stop", "w0", "--force").startswith(NOT_SAVED)
        elif how == "signal":
            process.terminate()
        else:
            with Wire(cluster) as wire:
                park(wire)
                with cluster.ctl.start("stop", "w0") as stop:
                    await_drain(cluster, "w0")
                    for number in (signal.SIGTERM, signal.SIGINT):
                        os.kill(process.pid, number)
                    assert stop.wait(PATIENCE) == 1
        assert process.wait(PATIENCE) == 1
    assert "error: the state was not saved: " in cluster.log("w0")


def test_what_changes_during_the_save_is_saved_too(new_saving):
    cluster = new_saving(1)
    pid = cluster.pid("w0")
    cluster.ctl("remote", "w0", "ones", 4_000_000, "--name", "large")
    script = 'for i = 1, 1e6 do td.set("x", i) print(i) td.sleep(0.001) end'
    with cluster.ctl.start("run", "w0", "-") as counting:
        counting.stdin.write(script.encode())
        counting.stdin.close()
        wait_until(lambda: cluster.ctl.run("fetch", "w0:x").returncode == 0)
        cluster.ctl("stop", "w0", "--now")
        printed = (counting.stdout.read() + counting.stderr.read()).split()
    wait_until(lambda: not is_running(pid))
    cluster.restart("w0")
    assert marks(cluster)[0] >= max(int(word) for word in printed if word.isdigit())


def test_a_stop_cancels_a_checkpoint_that_hangs(new_saving):
    cluster = new_saving()
    mark(cluster, 7)
    pid = cluster.pid("w1")
    with contextlib.ExitStack() as stack:
        Leader(cluster, stack, "t", "1x")
        cluster.ctl("stop", "w1", "--now")
    wait_until(lambda: not is_running(pid))
    cluster.restart("w1")
    assert marks(cluster) == [7, 7]


@needs_torch
def test_python_modules_survive(new_saving):
    cluster = new_saving(1, *flags("models", TORCH_PYTHON), "--python-instances", "norm=Norm(1)")
    ctl = cluster.ctl
    ctl("call", "w0", "norm", "[[1.0],[3.0]]")
    with unable_to_save(cluster):
        ctl.fails(1, "stop", "w0", "--now")
    ctl("call", "w0", "norm", "[[1.0],[3.0]]")
    assert ctl("fetch", "w0:norm.num_batches_tracked") == "2"


def test_systemd_hears_of_a_stop_only_once_it_is_certain(new_saving, tmp_path_factory):
    cluster = new_saving(1, *METRICS)
    cluster.kill("w0")
    name = str(tmp_path_factory.mktemp("systemd") / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(name)
        cluster.restart("w0", "env", f"NOTIFY_SOCKET={name}")
        manager.settimeout(PATIENCE)
        wait_until(lambda: b"READY=1" in manager.recv(4096))
        with unable_to_save(cluster):
            cluster.ctl.fails(1, "stop", "w0")
        assert get(metrics_port(cluster), "/health") == (200, "ok\n")
        manager.setblocking(False)
        with pytest.raises(BlockingIOError):
            manager.recv(4096)
        cluster.ctl("stop", "w0")
        assert b"STOPPING=1" in manager.recv(4096)
