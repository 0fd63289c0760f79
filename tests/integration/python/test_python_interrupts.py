"""Ctrl-C in a Python program."""

import contextlib
import gc
import signal
import sys

import hosting
import pytest
import tensord
from binding import run_python
from harness import wait_until

pytestmark = pytest.mark.threads


def test_freeing_runs_no_python_code_which_would_swallow_a_signal(cluster):
    client = tensord.Client(cluster.file)
    with client.profile() as profile:
        x = client.put("w0", [1.0])
    made = [client, profile, x, x.to_here(), client.new_group_members(["w0", "w1"])]
    made += [client.remote("w0", "relu", (x,)).wait()]
    session = client._session
    made += [tensord._values.Arguments(session, [1])]
    made += [session.start(session.c.worker_status_async, tensord._values.decode, b"w0", None)]
    client.close()
    del client, session, profile, x
    gc.collect()
    ran = []
    sys.setprofile(lambda frame, event, _: event == "call" and ran.append(frame.f_code))
    made.clear()
    gc.collect()
    sys.setprofile(None)
    assert [code for code in ran if "/tensord/" in code.co_filename] == []


STORM = """
import random, signal, time, tensord
signal.signal(signal.SIGALRM, signal.default_int_handler)
tensord.init_rpc()
x = tensord.put("w0", [1.0, 2.0], requires_grad=True)
random.seed(0)

def train():
    for _ in range(20_000):
        with tensord.context() as context:
            tensord.remote("w1", "sum", (x,)).backward(context)
            tensord.rpc_sync("w0", "relu", (x,))
    raise SystemExit("an interrupt was lost")

for _ in range(400):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-3))
        train()
    except KeyboardInterrupt:
        pass
assert tensord.remote("w0", "relu", (x,)).info()["context"] is None
for _ in range(2000):
    if not (left := tensord.list_contexts("w0")):
        break
    time.sleep(0.01)
print(left)
"""


@pytest.mark.parametrize("python", sorted({sys.executable, hosting.TORCH_PYTHON or sys.executable}))
def test_no_interrupt_is_lost_or_leaves_a_context_open(cluster, python):
    """Versions of Python differ in where they handle signals."""
    assert run_python(STORM, python, TENSORD_CLUSTER=cluster.file) == "[]\n"


def test_an_interrupt_does_not_wait_for_a_frozen_member(new_cluster):
    cluster = new_cluster(2)
    with tensord.Client(cluster.file) as client, contextlib.ExitStack() as frozen:
        with pytest.raises(KeyboardInterrupt), client.context():
            client.rpc_sync("w1", "relu", (1,))
            frozen.enter_context(cluster.paused("w1"))
            raise KeyboardInterrupt
        # Had it waited, the home would have given w1 up and finished closing.
        assert client.status("w0")["contexts"] == 1
        frozen.close()
        wait_until(lambda: not any(client.status(w)["contexts"] for w in ("w0", "w1")))


def test_an_interrupt_while_a_context_opens_leaves_none(new_cluster):
    cluster = new_cluster(1)
    with tensord.Client(cluster.file) as client:
        client.status("w0")
        before = signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            with cluster.paused("w0"), pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.2)
                with client.context():
                    pytest.fail("a frozen worker opened a context")
        finally:
            signal.signal(signal.SIGALRM, before)
        assert client.rpc_sync("w0", "relu", (1,)) == 1
        wait_until(lambda: client.status("w0")["contexts"] == 0)


def test_shutting_down_after_an_interrupt_waits_only_for_later_calls(new_cluster):
    cluster = new_cluster(2)
    client = tensord.Client(cluster.file)
    with cluster.paused("w1"), pytest.raises(KeyboardInterrupt):
        earlier = client.rpc_async("w1", "relu", (1,))
        try:
            raise KeyboardInterrupt
        finally:
            later = client.rpc_async("w0", "relu", (2,))
            client.close()
    assert later.value() == 2
    with pytest.raises(tensord.FailedError, match="client is closed"):
        earlier.wait()
