"""Plain classes and async functions, without PyTorch."""

import os
import signal

import hosting
import numpy as np
import pytest
import tensord
from harness import PATIENCE, read_line, wait_until

pytestmark = pytest.mark.threads
FLAGS = hosting.flags("waiting")
started, host = hosting.shared_host(*FLAGS, "--max-python-queue", 4)


@pytest.fixture
def client(host):
    with tensord.Client(host.file) as client:
        yield client


def park(client, name, *args):
    future = client.rpc_async("w0", "wait", (name, *args))
    wait_until(lambda: name in client.rpc_sync("w0", "waiting"))
    return future


def test_a_plain_class_keeps_its_state_and_needs_no_pytorch(host):
    ctl = host.ctl
    ctl("call", "w0", "Counter", "c", 5)
    assert [ctl("call", "w0", "c", 2) for _ in range(2)] == ["7", "9"]
    assert ctl.value("call", "w0", "c", "[1,2]") == [10, 11]
    assert "its own" in ctl("call", "w0", "c.train")
    for name in ("c.unmarked", "c.parameters"):
        ctl.fails(3, "call", "w0", name)
    assert ctl.value("call", "w0", "has_torch") is False
    ctl("call", "w0", "c.remove")
    ctl.fails(3, "call", "w0", "c", 1)

    ctl("call", "w0", "Averager", "a", 1)
    assert "a.update" in ctl.fails(2, "call", "w0", "a")
    assert "marks no method" in ctl.fails(2, "call", "w0", "Empty", "e")


def test_a_numpy_method_refuses_a_pass(host):
    host.ctl("call", "w0", "Counter", "c")
    host.ctl("put", "w0", "1.0", "--name", "x", "--requires-grad")
    with host.ctl.context() as ctl:
        assert "no backward" in ctl.fails(8, "backward", ctl("remote", "w0", "c", "w0:x"))


def test_state_that_is_lost_or_not_saved_is_reported(new_cluster, tmp_path):
    cluster = new_cluster(
        1, *FLAGS, "--python-instances", "fixed=Counter(1)", "--state-dir", tmp_path / "state"
    )
    ctl = cluster.ctl
    ctl("call", "w0", "Counter", "made", 1)
    assert "plain Python class" in ctl.run("checkpoint", "t").stderr
    assert "operator" in ctl.run("call", "w0", "fixed.remove").stderr
    hosting.kill_python(cluster)
    for name in ("fixed", "made"):
        assert "lost its state" in ctl.fails(1, "call", "w0", name, 1)
        ctl("call", "w0", f"{name}.remove")
        ctl("call", "w0", "Counter", name, 10)
        assert ctl("call", "w0", name, 1) == "11"
    ctl("restore", "t")
    ctl.fails(3, "call", "w0", "made", 1)


def test_one_process_gathers_the_calls_of_a_round(client):
    client.rpc_sync("w0", "Averager", ("a", 3))
    for start in range(20):
        parts = [np.full(2, start + index, np.float32) for index in range(3)]
        means = tensord.wait_all([client.rpc_async("w0", "a.update", (part,)) for part in parts])
        assert [mean.tolist() for mean in means] == [[start + 1] * 2] * 3


def test_each_caller_gets_its_own_output(host):
    with (
        host.ctl.start("call", "w0", "wait", "a") as a,
        host.ctl.start("call", "w0", "wait", "b") as b,
    ):
        for name, call in (("a", a), ("b", b)):
            assert read_line(call.stderr).split() == ["before", name]
        for name, call in (("b", b), ("a", a)):
            assert host.ctl.run("call", "w0", "release", name).stderr == f"releasing {name}\n"
            assert read_line(call.stderr).split() == ["after", name]
            assert call.wait(PATIENCE) == 0


def test_tasks_timers_and_threads(host):
    done = host.ctl.run("call", "w0", "busy", 30)
    assert (done.stdout.strip(), done.stderr) == ("435", "part\n" * 30)
    assert "ran" in host.ctl("call", "w0", "own_loop")


def test_a_task_outlives_its_call(host, client):
    waiter = park(client, "background")
    client.rpc_sync("w0", "later", ("background",))
    assert waiter.wait() == "background"
    assert "in the background" in host.log("w0")


@pytest.mark.parametrize(("then", "cause"), [("1 / 0", "ZeroDivision"), ("sys.exit(3)", "Exit")])
def test_a_failure_after_an_await_fails_only_its_call(client, then, cause):
    failing, other = park(client, "failing", then), park(client, "other")
    for name in ("failing", "other"):
        client.rpc_sync("w0", "release", (name,))
    with pytest.raises(tensord.FailedError, match=cause):
        failing.wait()
    assert other.wait() == "other"


def test_a_call_may_await_its_own_process(client):
    assert client.rpc_sync("w0", "nested", ("nested", "pid")) == client.rpc_sync("w0", "pid")
    with pytest.raises(tensord.NotFoundError):
        client.rpc_sync("w0", "nested", ("absent",))


def test_cancelling_reaches_the_task_and_spares_the_process(host, client):
    pid = client.rpc_sync("w0", "pid")
    with pytest.raises(tensord.TimedOutError, match="Python function"):
        client.rpc_sync("w0", "wait", ("late",), timeout=1)
    park(client, "direct").cancel()
    outer = client.rpc_async("w0", "nested", ("wait", "inner"))
    wait_until(lambda: "inner" in client.rpc_sync("w0", "waiting"))
    outer.cancel()
    for name in ("late", "direct", "inner"):
        wait_until(lambda name=name: client.rpc_sync("w0", "was_cancelled", (name,)))
    assert client.rpc_sync("w0", "pid") == pid


def test_a_cancelled_call_that_blocks_ends_the_process(host):
    pid = host.ctl("call", "w0", "pid")
    with host.ctl.start("call", "w0", "block") as call:
        read_line(call.stderr)
        call.send_signal(signal.SIGINT)
        hosting.wait_for_end(pid)


def test_a_crash_fails_every_call_in_flight(client):
    waiters = [park(client, name) for name in "abc"]
    os.kill(client.rpc_sync("w0", "pid"), signal.SIGKILL)
    for waiter in waiters:
        with pytest.raises(tensord.FailedError, match="SIGKILL"):
            waiter.wait()


def test_removing_an_instance_fails_its_waiting_calls(client):
    client.rpc_sync("w0", "Averager", ("a", 2))
    waiter = client.rpc_async("w0", "a.update", (1,))
    wait_until(lambda: client.rpc_sync("w0", "a.arrived"))
    client.rpc_sync("w0", "a.remove")
    with pytest.raises(tensord.NotFoundError, match="removed"):
        waiter.wait()


def test_the_limit_on_waiting_calls(client):
    waiters = [park(client, name) for name in "abcd"]
    with pytest.raises(tensord.LimitError, match="max-python-queue"):
        client.rpc_sync("w0", "wait", ("e",))
    assert client.rpc_sync("w0", "waiting") == list("abcd")
    for name, waiter in zip("abcd", waiters, strict=True):
        client.rpc_sync("w0", "release", (name,))
        assert waiter.wait() == name


def test_each_call_saves_for_its_own_backward(host, client):
    host.ctl("put", "w0", "1.0", "--name", "x", "--requires-grad")
    with host.ctl.context() as ctl:
        results = [ctl("remote", "w0", "scaled", "w0:x", name, "--async") for name in ("a", "abc")]
        wait_until(lambda: len(client.rpc_sync("w0", "waiting")) == 2)
        for name, result, total in zip(("a", "abc"), results, (1, 4), strict=True):
            client.rpc_sync("w0", "release", (name,))
            ctl("backward", result)
            assert ctl.value("grad", "w0:x") == total


def test_a_thread_that_calls_a_worker_is_watched_for_its_call(host):
    host.ctl("put", "w0", "1.0", "--name", "x", "--requires-grad")
    with host.ctl.context() as ctl:
        y = ctl("remote", "w0", "from_a_thread", "w0:x")
        assert "it called a worker" in ctl.fails(8, "backward", y)


def test_max_python_time_counts_the_wait_and_spares_the_process(new_cluster):
    ctl = new_cluster(1, *FLAGS, "--max-python-time", 1).ctl
    pid = ctl("call", "w0", "pid")
    done = ctl.run("call", "w0", "wait", "a", "--timeout", 0)
    assert done.returncode == 7 and "max-python-time" in done.stderr
    wait_until(lambda: ctl.value("call", "w0", "was_cancelled", "a"))
    assert ctl("call", "w0", "pid") == pid


def test_a_stop_cancels_the_waiting_calls(new_cluster, tmp_path):
    cluster = new_cluster(1, *FLAGS, "--stop-timeout", 0.1)
    pid = cluster.ctl("call", "w0", "pid")
    with cluster.ctl.start("call", "w0", "wait", "a", "name", tmp_path / "note") as call:
        read_line(call.stderr)
        cluster.kill("w0", signal.SIGTERM)
        assert call.wait(PATIENCE) == 4
    hosting.wait_for_end(pid)
    assert (tmp_path / "note").exists()
