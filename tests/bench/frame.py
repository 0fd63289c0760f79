"""What every workload shares: local workers, alternating runs, and the result."""

import contextlib
import os
import resource
import shlex
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PATIENCE = 600


@dataclass(frozen=True)
class Figure:
    median: float
    spread: float  # the interquartile range, as a share of the median
    unit: str
    runs: int


@dataclass(frozen=True)
class Result:
    """One target. `ratio` and `met` are None where a contender is missing."""

    workload: str
    figures: Mapping[str, Figure]
    ratio: float | None
    target: str
    met: bool | None


class Cluster:
    """Workers on loopback, and the tensorctl of their build."""

    def __init__(self, build: Path, folder: Path, workers: int, flags: Sequence[str] = ()) -> None:
        self.folder = folder
        self.tensorctl = build / "client" / "tensorctl"
        self.env = {key: text for key, text in os.environ.items() if not key.startswith("TENSORD_")}
        printed = self.run("up", workers, "--dir", folder, "--", *flags)
        self.env["TENSORD_CLUSTER"] = shlex.split(printed)[1].partition("=")[2]
        self.pids = [int(file.read_text()) for file in folder.glob("*.pid")]

    def run(self, *words: object, stdin: str = "") -> str:
        return subprocess.run(
            [self.tensorctl, *map(str, words)],
            input=stdin,
            stdout=subprocess.PIPE,
            env=self.env,
            text=True,
            timeout=PATIENCE,
            check=True,
        ).stdout


@dataclass
class Bench:
    runs: int
    processor_time: bool
    clusters: list[Cluster] = field(default_factory=list)

    @contextlib.contextmanager
    def cluster(self, workers: int, build: str = "build") -> Iterator[Cluster]:
        with tempfile.TemporaryDirectory() as folder:
            cluster = Cluster(ROOT / build, Path(folder), workers)
            self.clusters.append(cluster)
            try:
                yield cluster
            finally:
                self.clusters.remove(cluster)
                cluster.run("down")

    def now(self) -> float:
        if not self.processor_time:
            return time.perf_counter()
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        # This is what clock_getcpuclockid() gives, which Python lacks.
        clocks = [~pid << 3 | 2 for cluster in self.clusters for pid in cluster.pids]
        workers = sum(time.clock_gettime(clock) for clock in clocks)
        return time.process_time() + children.ru_utime + children.ru_stime + workers

    def alternate(
        self, contenders: Mapping[str, Callable[[], object]], *, count: int, each: str
    ) -> dict[str, Figure]:
        """Times the contenders in turn, after one run to warm up. A run does `count` of `each`."""
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for run in range(self.runs + 1):
            for name in list(contenders)[:: -1 if run % 2 else 1]:
                start = self.now()
                contenders[name]()
                times[name].append((self.now() - start) / count * 1e6)
        unit = f"{'processor ' if self.processor_time else ''}us/{each}"
        return {name: figure(samples[1:], unit) for name, samples in times.items()}


def figure(samples: list[float], unit: str) -> Figure:
    low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
    return Figure(median, (high - low) / median, unit, len(samples))


def at_most(workload: str, figures: Mapping[str, Figure], limit: float) -> Result:
    """The first contender's median over the second's must not pass `limit`."""
    (ours, mine), (theirs, other) = list(figures.items())[:2]
    ratio = mine.median / other.median
    return Result(workload, figures, ratio, f"{ours} / {theirs} <= {limit}", ratio <= limit)


Workload = Callable[[Bench], list[Result]]


def as_json(result: Result) -> dict[str, Any]:
    return {**vars(result), "figures": {name: vars(it) for name, it in result.figures.items()}}
