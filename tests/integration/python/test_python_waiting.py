"""Futures, threads, signals and forks in Python."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensord
from binding import python_env, run_python
from harness import PATIENCE, read_line, wait_until

pytestmark = pytest.mark.threads


@pytest.fixture
def slow(new_cluster):
    """A cluster whose w0 cannot answer `slow.call()` while w1 is paused."""
    private = new_cluster(2)
    tensord.init_rpc(private.file)
    held = tensord.put("w1", [-1, 1], name="held")
    private.call = lambda **options: tensord.rpc_async("w0", "relu", (held,), **options)
    yield private
    tensord.shutdown(graceful=False)


def test_callbacks_run_while_nobody_waits(rpc):
    ran = threading.Event()
    future = tensord.rpc_async("w0", "add", (1, 2))
    chained = future.then(lambda f: tensord.rpc_sync("w1", "mul", (f.value(), 10)))
    chained.add_done_callback(lambda _: ran.set())
    assert ran.wait(PATIENCE)
    assert chained.value() == 30


def test_errors_pass_through_then_and_wait_all(rpc):
    good, bad = tensord.rpc_async("w0", "relu", (1,)), tensord.rpc_async("w0", "absent")
    with pytest.raises(tensord.NotFoundError):
        bad.then(lambda f: f.wait()).wait()
    with pytest.raises(ZeroDivisionError):
        good.then(lambda _: 1 / 0).wait()
    with pytest.raises(tensord.NotFoundError):
        tensord.wait_all([good, bad])
    assert tensord.collect_all([good, bad]).wait() == [good, bad]
    assert tensord.collect_all([]).wait() == tensord.wait_all([]) == []


def test_a_callback_may_wait_for_another_callback(slow):
    def nested(_):
        return slow.call().then(lambda f: f.wait().tolist()).wait()

    with slow.paused("w1"):
        future = slow.call().then(nested)
    wait_until(future.done)
    assert future.value() == [0, 1]


def test_a_long_chain_of_callbacks_does_not_recurse():
    first = last = tensord.Future()
    for _ in range(5000):
        last = last.then(lambda f: f.value() + 1)
    with pytest.raises(RuntimeError, match="not done"):
        last.value()
    first.set_result(0)
    assert last.value() == 5000
    with pytest.raises(RuntimeError, match="done already"):
        first.set_exception(KeyError())


def test_timeouts_and_cancelling(slow):
    with slow.paused("w1"):
        patient, cancelled = slow.call(), slow.call().then(lambda f: f.wait())
        with pytest.raises(TimeoutError, match="not done within"):
            patient.wait(0.01)
        with pytest.raises(tensord.TimedOutError, match="^w0: "):
            slow.call(timeout=0.01).wait()
        cancelled.cancel()
        with pytest.raises(tensord.FailedError, match="cancel"):
            cancelled.wait()
        assert not patient.done()
    tensord.shutdown()
    assert patient.value().tolist() == [0, 1]


def test_a_waiting_thread_holds_up_no_other_and_returns_at_shutdown(slow):
    with slow.paused("w1"), ThreadPoolExecutor(2) as pool:
        arguments = ("w0", "relu", (tensord.get_rref("w1:held"),))
        waiting = [pool.submit(tensord.rpc_sync, *arguments), pool.submit(slow.call().wait)]
        wait_until(lambda: tensord.status("w0")["requests"] == 2)
        tensord.shutdown(graceful=False)
        for each in waiting:
            assert "client is closed" in str(each.exception(PATIENCE))


def test_each_thread_has_its_own_context(rpc):
    x = tensord.put("w0", 1.0, requires_grad=True)

    def gradient(factor):
        with tensord.context(factor % 3) as context_id:
            tensord.remote("w1", "mul", (x, factor)).backward(context_id)
            return tensord.get_gradients(context_id, x)[x]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(gradient, range(100))) == list(range(100))

        def join(context_id):
            with tensord.use_context(context_id):
                return tensord.remote("w1", "mul", (x, 7))

        with tensord.context() as context_id:
            tensord.backward(context_id, pool.submit(join, context_id).result())
            assert tensord.get_gradients(context_id, x)[x] == 7


INTERRUPTED = """
import signal, tensord
signal.signal(signal.SIGINT, signal.default_int_handler)
tensord.init_rpc(timeout=0)
try:
    tensord.rpc_sync("w0", "relu", (tensord.get_rref("w1:held"),))
except KeyboardInterrupt:
    print(tensord.rpc_sync("w0", "add", (1, 2)), flush=True)
    input()
"""


def test_ctrl_c_ends_a_call_and_the_client_goes_on(slow):
    command, env = [sys.executable, "-c", INTERRUPTED], python_env(TENSORD_CLUSTER=slow.file)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with slow.paused("w1"), subprocess.Popen(command, env=env, bufsize=0, **pipes) as program:
        try:
            wait_until(lambda: tensord.status("w0")["requests"] == 1)
            program.send_signal(signal.SIGINT)
            assert read_line(program.stdout) == "3"
            wait_until(lambda: tensord.status("w0")["requests"] == 0)
        finally:
            program.kill()


FORKED = """
import os, sys, tensord, warnings
warnings.simplefilter("ignore", DeprecationWarning)
tensord.init_rpc()
x = tensord.put("w0", 5)
futures = [x.to_here_async() for _ in range(20)]
if os.fork() == 0:
    try:
        x.to_here()
    except tensord.FailedError as error:
        print("fork" in str(error))
    tensord.init_rpc()
    print(tensord.get_rref(str(x)).to_here())
    del x, futures
    sys.exit()
print(os.wait()[1], sum(tensord.wait_all(futures)), x.to_here())
left_behind = [tensord.remote("w1", "relu", (x,)) for _ in range(20)], x.to_here()
"""


def test_a_forked_child_and_an_abrupt_end_harm_nothing(cluster):
    assert run_python(FORKED, TENSORD_CLUSTER=cluster.file) == "True\n5\n0 100 5\n"
