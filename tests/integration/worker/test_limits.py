"""Past each limit the answer is code 7, and other clients go on being served."""

import contextlib
import resource
import signal
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensord
from harness import PATIENCE, read_line, wait_until
from wire import Wire, address, credentials, handle

MEGABYTE = {"function": "ones", "arguments": [{"integer": 1 << 18}]}


@pytest.mark.parametrize(
    ("key", "value", "lines"),
    [
        ("max-memory", "1MiB", [f"t{index} = remote w0 ones [100000]" for index in range(3)]),
        ("max-tensor-size", "1KiB", ["call w0 zeros [257]"]),
        ("max-references", 2, [f"t{index} = put w0 1" for index in range(3)]),
        ("max-contexts", 2, [f"c{index} = context new w0" for index in range(3)]),
        (
            "max-nodes",
            3,
            ["context new w0", "y = put w0 1.0 --requires-grad", *["y = remote w0 exp %y"] * 3],
        ),
    ],
)
def test_past_a_limit_the_answer_is_code_7_and_the_worker_serves_on(new_cluster, key, value, lines):
    cluster = new_cluster(1, f"--{key}", value)
    with Wire(cluster) as other:
        assert key in cluster.ctl.fails(7, "batch", stdin="\n".join(lines) + "\n")
        assert other.ask(call={"function": "neg", "arguments": [{"integer": 1}]}).tensors
    cluster.assert_empty()
    cluster.ctl.batch(lines[:-1])


@pytest.mark.quick
def test_tasks_past_the_limit_are_refused_but_the_worker_can_be_watched(new_cluster):
    cluster = new_cluster(1, "--max-tasks", 2)
    with Wire(cluster) as wire:
        for _ in range(2):
            wire.start(fetch={"handles": [handle("1", pending=True)]})
        wait_until(lambda: cluster.status("w0")["requests"] == 2)
        assert "max-tasks" in cluster.ctl.fails(7, "call", "w0", "neg", 1)
    wait_until(lambda: cluster.ctl.run("call", "w0", "neg", 1).returncode == 0)


def test_connections_past_the_limit_are_refused_but_not_those_of_workers(new_cluster):
    cluster = new_cluster(2, "--max-connections", 2)
    cluster.ctl("put", "w0", "[1]", "--name", "x")
    wait_until(lambda: cluster.status("w0")["connections"] == 1)
    with Wire(cluster), Wire(cluster):
        assert "max-connections" in cluster.ctl.fails(7, "fetch", "w0:x")
        assert cluster.ctl.value("call", "w1", "neg", "w0:x") == [-1]
    wait_until(lambda: cluster.ctl.run("fetch", "w0:x").returncode == 0)


def test_a_silent_socket_is_closed_after_the_handshake_timeout(new_cluster):
    cluster = new_cluster(1, "--handshake-timeout", "2s")
    with socket.create_connection(address(cluster, "w0"), PATIENCE) as silent:
        assert cluster.ctl("call", "w0", "neg", 1) == "-1"
        assert silent.recv(1) == b""


def test_one_connections_requests_do_not_count_against_another(new_cluster):
    cluster = new_cluster(1, "--max-requests", 1)
    with Wire(cluster) as wire:
        wire.start(fetch={"handles": [handle("1", pending=True)]})
        status, message = wire.refused(call=MEGABYTE)
        assert status == 7 and "max-requests" in message
        assert cluster.ctl("call", "w0", "neg", 1) == "-1"


def test_unread_output_is_bounded_and_the_connection_lives_on(new_cluster):
    cluster = new_cluster(1, "--max-unread-output", "3.5MiB", "--max-memory", "64MiB")
    with Wire(cluster) as wire:
        # It grants no credit, so after the first MiB the answers' bytes stay on the worker.
        answers = [wire.finish(wire.start(call=MEGABYTE))[0] for _ in range(100)]
        refusals = [answer.error for answer in answers if answer.HasField("error")]
        assert len(refusals) >= 95
        assert all(e.status == 7 and "(max-unread-output)" in e.message for e in refusals)
        assert wire.ask(status={}).worker_status.tensor_bytes <= 5 << 20
        assert cluster.ctl("call", "w0", "neg", 1) == "-1"
        wire.write(credit={"bytes": 1 << 30})
        wait_until(lambda: not wire.ask(status={}).worker_status.tensor_bytes)
        wire.ask(call=MEGABYTE)


def test_answers_that_become_ready_together_are_bounded_too(new_cluster):
    cluster = new_cluster(1, "--max-unread-output", "3.5MiB")
    call = {"function": "neg", "arguments": [{"stored": handle("1", pending=True)}]}
    with Wire(cluster) as wire:
        requests = [wire.start(call=call) for _ in range(20)]
        wire.start(remote_call={"call": MEGABYTE, "keep": {"id": "1", "attached": True}})
        statuses = [wire.finish(request)[0].error.status for request in requests]
        assert set(statuses) == {0, 7} and statuses.count(0) <= 5


def test_stored_tensors_may_be_fetched_past_that_limit(new_cluster):
    cluster = new_cluster(1, "--max-unread-output", "3.5MiB")
    with tensord.Client(cluster.file) as client:
        stored = client.remote("w0", "ones", ([1 << 20],)).wait()
        futures = [stored.to_here_async() for _ in range(8)]
        assert [future.wait().sum() for future in futures] == [1 << 20] * 8


def test_an_idle_context_is_closed_everywhere_and_its_next_use_says_why(new_cluster):
    cluster = new_cluster(2, "--max-context-idle", "1s")
    with cluster.ctl.start("batch") as batch:
        batch.stdin.write(b"context new w0\nput w1 [1.0] --requires-grad\n")
        read_line(batch.stdout)
        context = cluster.ctl("context", "new", "w0")
        cluster.assert_empty(PATIENCE)
        batch.stdin.write(b"call w1 neg 1\n")
        assert batch.wait(PATIENCE) == 7 and b"(max-context-idle)" in batch.stderr.read()
    message = cluster.ctl.fails(7, "call", "w0", "neg", 1, "--context", context)
    assert message.endswith(f"{context} was closed after 1 s without use (max-context-idle)")
    assert cluster.ctl("call", "w0", "neg", 1) == "-1"


def test_a_context_in_which_only_a_member_works_is_not_idle(new_cluster):
    cluster = new_cluster(2, "--max-context-idle", "1s")
    with Wire(cluster) as home, Wire(cluster, "w1") as member:
        busy = home.ask(open_context={}).context.id
        member.start(context=busy, fetch={"handles": [handle("1", pending=True)]})
        home.ask(open_context={})

        def still_open():
            return [context.id for context in home.ask(list_contexts={}).context_list.contexts]

        wait_until(lambda: len(still_open()) < 2)
        assert still_open() == [busy]
    cluster.assert_empty(PATIENCE)


def client_hello():
    tls, sent = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    tls.check_hostname = False
    with contextlib.suppress(ssl.SSLWantReadError):
        tls.wrap_bio(ssl.MemoryBIO(), sent).do_handshake()
    return sent.read()


def stall_handshakes(stack, cluster, count):
    """Callers that say nothing, a part of their first message, or all of it and no more."""
    hello, where = client_hello(), address(cluster, "w0")
    for index in range(count):
        caller = stack.enter_context(socket.create_connection(where, PATIENCE))
        caller.sendall(hello if index % 30 == 0 else hello[: 40 * (index % 2)])


def train(ctl):
    """On new connections, also between the workers."""
    lines = ["context new w0", "x = put w0 [1.0,2.0] --requires-grad", "y = remote w1 mul %x %x"]
    return ctl.batch([*lines, "z = remote w0 sum %y", "backward %z", "grad %x"])


@pytest.fixture
def many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 4096:
        pytest.skip("it takes 4,096 open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_idle_slow_and_silent_callers_do_not_stop_a_working_client(new_cluster, many_files):
    cluster = new_cluster(2, "--max-memory", "64MiB", "--handshake-timeout", 10 * PATIENCE)
    with contextlib.ExitStack() as stack:
        tls = credentials(cluster, cluster.folder / "admin")
        with ThreadPoolExecutor(8) as pool:
            opened = pool.map(lambda _: Wire(cluster, tls=tls), range(1000))
            idle = [stack.enter_context(wire) for wire in opened]
        # Each asks for more than the worker has, and reads nothing.
        for slow in idle[:2]:
            for _ in range(100):
                slow.start(call=MEGABYTE)
        stall_handshakes(stack, cluster, 1500)
        wait_until(lambda: idle[-1].ask(status={}).worker_status.requests == 0)
        assert train(cluster.ctl) == ["[2.0, 4.0]"]
        large = ["x = remote w0 ones [2000000]", "call w0 sum %x"]
        assert cluster.ctl.batch(["context new w0", *large]) == ["2000000.0"]
        assert idle[-1].ask(status={}).worker_status.connections > 1000


def test_few_open_files_lower_the_limit_but_leave_room_to_work(new_cluster):
    cluster = new_cluster(2, "--handshake-timeout", 10 * PATIENCE)
    cluster.kill("w0", signal.SIGTERM)
    cluster.restart("w0", "prlimit", "--nofile=128")
    most = int(cluster.log("w0").partition("max-connections is lowered to ")[2].partition(",")[0])
    with contextlib.ExitStack() as stack:
        stall_handshakes(stack, cluster, 150)
        assert train(cluster.ctl) == ["[2.0, 4.0]"]
        watcher = stack.enter_context(Wire(cluster))
        wait_until(lambda: watcher.ask(status={}).worker_status.connections == 2)
        for _ in range(most - 2):
            stack.enter_context(Wire(cluster))
        assert f"{most} connections (max-connections)" in cluster.ctl.fails(7, "ls", "w0")
    assert "cannot accept" not in cluster.log("w0")
    wait_until(lambda: cluster.ctl.run("ls").returncode == 0)
