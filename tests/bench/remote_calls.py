"""Calls, transfers and backward passes, beside PyTorch RPC and the floor."""

import statistics
import time
from collections.abc import Callable

import network
from cast import TURN, Cast
from frame import MICROSECONDS, Bench, Figure, Result, judge, rate, timing
from players.turns import repeat

CALL = "call w0 add [1.0,2.0,3.0,4.0] [1.0,2.0,3.0,4.0]"
IN_FLIGHT = 256
LARGE_MIB = 64
CHUNK_MIB = 0.25
IDLE_SECONDS = 4  # for a worker, and a virtual machine, to give freed memory back
LARGE = f"remote w0 ones [{LARGE_MIB << 18}] --name large"
LEAF = "put w0 [1.0,2.0,3.0,4.0] --name leaf --requires-grad"
BACKWARD = """
context new w0
square = remote w1 mul w0:leaf w0:leaf
sum = remote w0 sum %square
backward %sum
context close
"""


def libraries(cast: Cast, workload: str) -> dict[str, Callable[[], float]]:
    return {"C": cast.library().median(workload), "Python": cast.package().median(workload)}


def batch(cast: Cast, lines: str, times: int) -> Callable[[], float]:
    """One tensorctl repeats the lines. Its start counts too."""
    whole = timing(lambda: cast.cluster.run("batch", stdin=f"{lines}\n" * times))
    return lambda: whole() / times


def coprocess(cast: Cast, lines: str) -> Callable[[], float]:
    """A running tensorctl gets the lines, which print one, each time that it has answered."""
    process = cast.start(cast.cluster.tensorctl, "batch", env=cast.cluster.env)
    return lambda: statistics.median(repeat(lambda: process.ask(lines), TURN))


def call(bench: Bench) -> list[Result]:
    with Cast(bench) as cast:
        ours = {**libraries(cast, "call"), "CLI": coprocess(cast, CALL)}
        others = {**cast.pytorch_rpc("call"), "floor": cast.floor().median("call")}
        figures = bench.sample(ours | others, MICROSECONDS)
    return [judge("call_us", figures, it) for it in ("PyTorch / C >= 10", "C / floor <= 1.5")]


def calls(bench: Bench) -> list[Result]:
    with Cast(bench) as cast:
        lines = "\n".join([CALL] * IN_FLIGHT)
        ours = {**libraries(cast, "calls"), "CLI": batch(cast, lines, 80)}
        figures = bench.sample(ours | cast.pytorch_rpc("calls"), rate(IN_FLIGHT, "calls/s"))
    return [judge("calls_per_s", figures, "C / PyTorch >= 30")]


def rref(bench: Bench) -> list[Result]:
    with Cast(bench) as cast:
        lines = f"sum = {CALL.replace('call', 'remote')}\nfetch %sum\ndrop %sum"
        ours = {**libraries(cast, "rref"), "CLI": coprocess(cast, lines)}
        figures = bench.sample(ours | cast.pytorch_rpc("rref"), MICROSECONDS)
    return [judge("rref_us", figures, "PyTorch / C >= 10")]


def backward(bench: Bench) -> list[Result]:
    with Cast(bench) as cast:
        cast.cluster.run(*LEAF.split())
        ours = {"Lua": cast.lua("backward"), **libraries(cast, "backward")}
        ours["CLI"] = batch(cast, BACKWARD, 400)
        figures = bench.sample(ours | cast.pytorch_rpc("backward"), MICROSECONDS)
    return [judge("backward_us", figures, "PyTorch / Lua >= 8")]


def train(bench: Bench) -> list[Result]:
    with Cast(bench) as cast:
        cast.cluster.run("batch", stdin=network.SETUP)
        ours = {"Lua": cast.lua("train"), "CLI": batch(cast, network.STEP, 150)}
        figures = bench.sample(ours | cast.pytorch_rpc("train"), rate(1, "steps/s"))
    return [judge("train_steps_s", figures, f"{name} / PyTorch >= 3") for name in ours]


def fetch(bench: Bench) -> list[Result]:
    with Cast(bench) as cast:
        cast.cluster.run(*LARGE.split())
        sink = cast.cluster.folder / "null.npy"
        sink.symlink_to("/dev/null")
        ours = {**libraries(cast, "fetch"), "CLI": batch(cast, f"fetch w0:large -o {sink}", 3)}
        others = {**cast.pytorch_rpc("fetch"), "floor": cast.floor().median("fetch")}
        figures = bench.sample(ours | others, rate(LARGE_MIB, "MiB/s"))
    return [judge("fetch_mib_s", figures, it) for it in ("C / floor >= 0.85", "C / PyTorch >= 1")]


def busy_call(bench: Bench) -> list[Result]:
    """A small call shares its connection with an upload of 1 GiB."""
    with Cast(bench) as cast:
        cast.cluster.run(*LARGE.split())
        library = cast.library()
        transfer = library.median("fetch")
        busy = library.tail("busy")

        def after(prepare: Callable[[], object]) -> float:
            prepare()
            return busy()

        contenders = {
            "p99": lambda: after(busy),
            "p99, fresh memory": lambda: after(lambda: time.sleep(IDLE_SECONDS)),
            "idle": library.median("call"),
            "two chunks": lambda: transfer() * 2 * CHUNK_MIB / LARGE_MIB,
        }
        figures = bench.sample(contenders, MICROSECONDS, most_runs=5)
    idle, chunks = figures["idle"], figures["two chunks"]
    figures["allowed"] = Figure(max(20 * idle.median, chunks.median), 0, idle.unit, idle.runs)
    tails = ("p99", "p99, fresh memory")
    return [judge("busy_call_us", figures, f"{tail} / allowed <= 1") for tail in tails]
