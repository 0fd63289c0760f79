"""What it costs to start a client, and to keep an idle worker."""

import functools
import subprocess

from driver_harness import Harness
from measurement import (
    MILLISECONDS,
    TIMEOUT,
    Bench,
    Result,
    check_target,
    figure,
    memory_mib,
    timing,
)
from remote_calls import CALL

STARTS = 20


def starting(harness: Harness, *command: object) -> float:
    def start() -> None:
        words = list(map(str, command))
        subprocess.run(
            words, env=harness.cluster.env, stdout=subprocess.PIPE, timeout=TIMEOUT, check=True
        )

    return figure([timing(start)() for _ in range(STARTS)], "s").median


def starting_pytorch(harness: Harness) -> float:
    server, start_client = harness.pytorch_server("tcp")
    clients = []
    seconds = timing(lambda: clients.append(start_client()))()
    clients[0].close()
    server.close()
    return seconds


def start(bench: Bench) -> list[Result]:
    with Harness(bench) as harness:
        bare = (*harness.floor_command("once", "admin"), harness.floor_port)
        contenders = {
            "CLI": functools.partial(starting, harness, harness.cluster.tensorctl, *CALL.split()),
            "floor": functools.partial(starting, harness, *bare),
        }
        if bench.torch:
            contenders["PyTorch"] = functools.partial(starting_pytorch, harness)
        figures = bench.sample(contenders, MILLISECONDS, most_runs=5)
    return [
        check_target("start_ms", figures, it) for it in ("CLI / floor <= 2", "PyTorch / CLI >= 100")
    ]


def idle_memory(bench: Bench) -> list[Result]:
    """Each worker is connected to a peer, and has answered one call."""
    with Harness(bench) as harness:
        harness.cluster.run(
            "batch", stdin=f"x = remote w1 {CALL.split(maxsplit=2)[2]} --from w0\ndrop %x"
        )
        pids = {"tensord": harness.cluster.pids[1]}
        if bench.torch:
            server, start_client = harness.pytorch_server("tcp")
            start_client()
            pids["PyTorch"] = server.child.pid
        figures = {name: figure([memory_mib(pid)], "MiB") for name, pid in pids.items()}
    return [check_target("idle_rss_mib", figures, "tensord / PyTorch <= 0.1")]
