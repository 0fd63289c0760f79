"""What profiling costs a training step."""

import functools
import json
from collections.abc import Callable

import network
from measurement import Bench, Cluster, Result, check_target

STEPS = 300


def trainer(cluster: Cluster, *flags: object) -> Callable[[], object]:
    cluster.run("batch", stdin=network.SETUP)
    return functools.partial(cluster.run, "batch", *flags, stdin=network.STEP * STEPS)


def when_on(bench: Bench) -> list[Result]:
    with bench.cluster(2) as cluster:
        trace = cluster.folder / "trace.json"
        contenders = {"on": trainer(cluster, "--profile", trace), "off": trainer(cluster)}
        figures = bench.alternate(contenders, count=STEPS, each="step")
        recorded = json.loads(trace.read_text())["otherData"]
    if recorded["dropped"] or recorded["events"] < STEPS:
        raise RuntimeError("the trace is incomplete")
    return [check_target("profiling_on", figures, "on / off <= 1.1")]


def when_off(bench: Bench) -> list[Result]:
    with bench.cluster(2) as usual, bench.cluster(2, build="build-unprofiled") as bare:
        contenders = {"off": trainer(usual), "compiled out": trainer(bare)}
        figures = bench.alternate(contenders, count=STEPS, each="step")
    return [check_target("profiling_off", figures, "off / compiled out <= 1.02")]
