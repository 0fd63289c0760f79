"""Past each limit the answer is code 7, and other clients go on being served."""

import socket

import pytest
from harness import PATIENCE, wait_until
from wire import Wire, address, handle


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
    message = cluster.ctl.fails(7, "batch", stdin="\n".join(lines) + "\n")
    assert key in message
    cluster.assert_empty()
    cluster.ctl.batch(lines[:-1])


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
        assert silent.recv(1) == b""
