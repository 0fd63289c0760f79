"""All-reduce over two members, beside Gloo and the floor."""

from collections.abc import Callable

from cast import Cast
from frame import MICROSECONDS, Bench, Result, judge, rate


def contenders(cast: Cast, workload: str) -> dict[str, Callable[[], float]]:
    found = {"Lua": cast.lua(workload)}
    if cast.bench.torch:
        found["Gloo"] = cast.pytorch_pair("tcp", workload)
    return found


def small(bench: Bench) -> list[Result]:
    with Cast(bench) as cast:
        figures = bench.sample(contenders(cast, "all_reduce_small"), MICROSECONDS)
    return [judge("all_reduce_us", figures, "Gloo / Lua >= 2")]


def large(bench: Bench) -> list[Result]:
    """Each member sends 64 MiB and receives as much, so that exchange is the floor."""
    with Cast(bench) as cast:
        floor = {"floor": cast.floor().median("exchange")}
        figures = bench.sample(contenders(cast, "all_reduce_large") | floor, rate(64, "MiB/s"))
    return [judge("all_reduce_mib_s", figures, "Lua / floor >= 0.8")]
