"""Python processes that fail, their limits, and workers that cannot start them."""

import os
import signal
import struct
import subprocess
import sys

import hosting
import pytest
import tensord
from harness import PATIENCE, TENSORD, Ctl, read_line, wait_until

pytestmark = pytest.mark.threads

started, host = hosting.shared_host(
    *hosting.flags(), "--max-python-queue", 2, "--max-python-memory", "200M", "--max-memory", "8M"
)


@pytest.mark.parametrize(
    ("how", "cause"),
    [("segv", "SIGSEGV"), ("kill", "SIGKILL"), ("exit", "with code 9"), ("forked", "SIGKILL")],
)
def test_a_crash_fails_its_call_and_says_why(host, how, cause):
    before = host.ctl("call", "w0", "pid")
    assert cause in host.ctl.fails(1, "call", "w0", "crash", how)
    assert host.ctl("call", "w0", "pid") != before
    assert "starting another" in host.log("w0")


def test_calls_behind_a_crash_are_served(host):
    with tensord.Client(host.file) as client:
        crash, behind = (client.rpc_async("w0", name, ("kill",)) for name in ("crash", "echo"))
        assert behind.wait() == "kill"
        with pytest.raises(tensord.FailedError):
            crash.wait()


def frame(header, kind=0, payload=0):
    return struct.pack("<IIQ", kind, len(header), payload) + header


@pytest.mark.parametrize(
    "data",
    [
        b"\xff" * 16,
        frame(b""),
        frame(b"\x00"),
        frame(b"\x00", payload=8),
        frame(b"\xff\xfe", kind=1),
        frame(b"\x04\xff\xff\xff\xff"),
        frame(b"\x05\x63\x00\x00\x00\x00\x00"),
        frame(b"\x08\x09\x00\x00\x00\x00"),
    ],
    ids=bytes.hex,
)
def test_a_malformed_answer_fails_its_call(host, data):
    pid = host.ctl("call", "w0", "pid")
    assert "malformed" in host.ctl.fails(1, "call", "w0", "garble", f"x{data.hex()}")
    assert host.ctl("call", "w0", "pid") != pid


def test_max_python_memory(host):
    assert "max-python-memory" in host.ctl.fails(7, "call", "w0", "hoard", 300)


def test_a_result_past_max_memory_spares_the_process(host):
    pid = host.ctl("call", "w0", "pid")
    assert "max-memory" in host.ctl.fails(7, "call", "w0", "evaluate", "np.ones(2**21)")
    assert host.ctl("call", "w0", "pid") == pid


def test_max_python_queue(host, tmp_path):
    with (
        host.ctl.start("call", "w0", "wait_for", tmp_path / "go") as busy,
        tensord.Client(host.file) as client,
    ):
        read_line(busy.stderr)
        assert "free Python process" in host.ctl.fails(5, "call", "w0", "pid", "--timeout", 0.2)
        *queued, refused = (client.rpc_async("w0", "echo", (n,)) for n in range(3))
        with pytest.raises(tensord.LimitError, match="max-python-queue"):
            refused.wait()
        assert host.ctl("call", "w0", "add", 1, 2) == "3"
        (tmp_path / "go").touch()
        assert tensord.wait_all(queued) == [0, 1]


def test_a_cancelled_call_ends_its_process_and_what_that_started(host):
    with host.ctl.start("call", "w0", "wait_for") as call:
        pids = read_line(call.stderr).split()
        call.send_signal(signal.SIGINT)
        hosting.wait_for_end(*pids)


def test_a_timeout_ends_the_process(host):
    pid = host.ctl("call", "w0", "pid")
    assert "timed out" in host.ctl.fails(5, "call", "w0", "hoard", 1, "--timeout", 1)
    hosting.wait_for_end(pid)


def test_a_cancelled_backward_ends_the_process(host):
    pid = host.ctl("call", "w0", "pid")
    host.ctl("put", "w0", "1.0", "--name", "x", "--requires-grad")
    with host.ctl.context() as ctl:
        y = ctl("remote", "w0", "add_with_backward", "w0:x", "w0:x", "time.sleep(120)")
        ctl.fails(5, "backward", y, "--timeout", 1)
    hosting.wait_for_end(pid)


def test_max_python_time(new_cluster):
    ctl = new_cluster(1, *hosting.flags(), "--max-python-time", 1).ctl
    assert "max-python-time" in ctl.fails(7, "call", "w0", "hoard", 1, "--timeout", 0)
    assert ctl("call", "w0", "echo", 1) == "1"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_processes_work_side_by_side_and_end_with_the_worker(new_cluster, number):
    cluster = new_cluster(1, *hosting.flags(), "--python-processes", 2, "--stop-timeout", 0.1)
    with cluster.ctl.start("call", "w0", "wait_for") as call:
        busy, helper = read_line(call.stderr).split()
        other = cluster.ctl("call", "w0", "pid")
        assert other != busy
        os.kill(int(helper), signal.SIGKILL)
        cluster.kill("w0", number)
        hosting.wait_for_end(busy, other)


def test_a_process_that_cannot_be_replaced_fails_calls_until_it_can(new_cluster, tmp_path):
    source = (hosting.HOSTED / "plain.py").read_text()
    (tmp_path / "plain.py").write_text(source)
    cluster = new_cluster(1, *hosting.flags(path=tmp_path))
    (tmp_path / "plain.py").write_text("raise OSError('half deployed')")
    hosting.kill_python(cluster)
    done = cluster.ctl.run("call", "w0", "pid", "--timeout", 0)
    assert done.returncode == 1 and "cannot replace" in done.stderr and "half" in done.stderr
    (tmp_path / "plain.py").write_text(source)
    wait_until(lambda: cluster.ctl.run("call", "w0", "pid").returncode == 0)


MARKED = "import tensord\n@tensord.function\ndef f(): pass\n"


@pytest.mark.parametrize(
    ("source", "flags", "code", "causes"),
    [
        ("def load():\n    1 / 0\nload()", [], 1, ["ZeroDivisionError", 'm.py", line 2, in load']),
        ("def broken(:", [], 1, ["SyntaxError", 'm.py", line 1']),
        ("import absent_library", [], 1, ["absent_library", 'm.py", line 1']),
        ("import os; os._exit(5)", [], 1, ["exited with code 5"]),
        ("", [], 2, ["'m' marks nothing"]),
        (MARKED + "g = tensord.function(name='f')(lambda: 1)", [], 2, ["two functions"]),
        (MARKED, ["--python-modules", "m,absent"], 3, ["no module 'absent'"]),
        (MARKED, ["--python-modules", "m.py"], 2, ["not a module's name"]),
        (MARKED, ["--python", "/absent/python"], 3, ["/absent/python"]),
        (MARKED, ["--python-instances", "a=f()"], 3, ["'f' is not marked with tensord.module"]),
        (MARKED, ["--python-instances", "a"], 2, ["NAME=MODULE(ARGUMENTS)"]),
        ("import time; time.sleep(120)", ["--python-start-timeout", 0.3], 5, ["start-timeout"]),
    ],
)
def test_what_cannot_be_served_stops_the_start(tmp_path, source, flags, code, causes):
    (tmp_path / "m.py").write_text(source)
    done = Ctl().run("up", 1, "--", *hosting.flags("m", path=tmp_path), *flags)
    assert done.returncode == code, done.stderr
    assert all(cause in done.stderr for cause in causes), done.stderr


def test_an_interpreter_without_numpy_is_named(tmp_path):
    (tmp_path / "numpy.py").write_text("raise ImportError('there is none')")
    ctl = Ctl(PYTHONPATH=tmp_path)
    assert "with NumPy" in ctl.fails(8, "up", 1, "--", *hosting.flags())


def test_without_modules_no_python_is_needed(new_cluster):
    assert new_cluster(1, "--python", "/absent/python").ctl("call", "w0", "add", 1, 2) == "3"


def test_paths_are_relative_to_the_config_and_a_start_can_be_interrupted(new_cluster):
    cluster = new_cluster(1)
    cluster.kill("w0", signal.SIGTERM)
    (cluster.folder / "code").mkdir()
    (cluster.folder / "code" / "python").symlink_to(sys.executable)
    (cluster.folder / "code" / "m.py").write_text(
        "import os, time; print(os.getpid()); time.sleep(120)"
    )
    config = cluster.folder / "w0.conf"
    with config.open("a") as file:
        file.write("python-modules = m\npython-path = absent:code\npython = code/python\n")
    with subprocess.Popen([TENSORD, "--config", config], stderr=subprocess.PIPE) as worker:
        pid = read_line(worker.stderr)
        worker.terminate()
        assert worker.wait(PATIENCE) == 0
    hosting.wait_for_end(pid)
