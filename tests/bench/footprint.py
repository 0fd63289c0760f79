"""What it costs to start a client, and to keep an idle worker."""

import functools
import subprocess

from cast import Cast
from frame import MILLISECONDS, PATIENCE, Bench, Result, figure, judge, memory_mib, timing
from remote_calls import CALL

STARTS = 20


def starting(cast: Cast, *command: object) -> float:
    def start() -> None:
        words = list(map(str, command))
        subprocess.run(
            words, env=cast.cluster.env, stdout=subprocess.PIPE, timeout=PATIENCE, check=True
        )

    return figure([timing(start)() for _ in range(STARTS)], "s").median


def starting_pytorch(cast: Cast) -> float:
    server, start_client = cast.pytorch_server("tcp")
    clients = []
    seconds = timing(lambda: clients.append(start_client()))()
    clients[0].close()
    server.close()
    return seconds


def start(bench: Bench) -> list[Result]:
    with Cast(bench) as cast:
        bare = (*cast.floor_command("once", "admin"), cast.floor_port)
        contenders = {
            "CLI": functools.partial(starting, cast, cast.cluster.tensorctl, *CALL.split()),
            "floor": functools.partial(starting, cast, *bare),
        }
        if bench.torch:
            contenders["PyTorch"] = functools.partial(starting_pytorch, cast)
        figures = bench.sample(contenders, MILLISECONDS, most_runs=5)
    return [judge("start_ms", figures, it) for it in ("CLI / floor <= 2", "PyTorch / CLI >= 100")]


def idle_memory(bench: Bench) -> list[Result]:
    """Each worker is connected to a peer, and has answered one call."""
    with Cast(bench) as cast:
        cast.cluster.run(
            "batch", stdin=f"x = remote w1 {CALL.split(maxsplit=2)[2]} --from w0\ndrop %x"
        )
        pids = {"tensord": cast.cluster.pids[1]}
        if bench.torch:
            server, start_client = cast.pytorch_server("tcp")
            start_client()
            pids["PyTorch"] = server.child.pid
        figures = {name: figure([memory_mib(pid)], "MiB") for name, pid in pids.items()}
    return [judge("idle_rss_mib", figures, "tensord / PyTorch <= 0.1")]
