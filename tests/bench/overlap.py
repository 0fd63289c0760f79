"""The time that a raised sequence number saves when an exchange crosses a slow link."""

import contextlib
import functools
import tempfile
from pathlib import Path

from links import Links
from measurement import ROOT, Bench, Cluster, Result, check_target

SCRIPT = ROOT / "examples" / "collectives" / "sharded_embedding.lua"
RATE = 125e6  # bytes a second: gigabit Ethernet
STEPS = 10
SIZES = ("batch=2048", "columns=512", "width=384")


def on_a_slow_link(bench: Bench) -> list[Result]:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        links = stack.enter_context(contextlib.closing(Links(folder, 2, RATE)))
        cluster = Cluster(ROOT / "build", links.folder, 2, links.flags)
        stack.callback(cluster.run, "down")
        train = functools.partial(cluster.run, "run", "w0", SCRIPT, f"steps={STEPS}", *SIZES)
        contenders = {"raised": train, "as recorded": functools.partial(train, "overlap=false")}
        figures = bench.alternate(contenders, count=STEPS, each="step")
    return [check_target("overlap", figures, "raised / as recorded <= 1")]
