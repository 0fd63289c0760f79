"""Exported models on workers, beside eager PyTorch and its pipelining."""

import contextlib
import functools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from driver_harness import SOURCES, Harness, Process
from measurement import (
    MILLISECONDS,
    THREAD_COUNTS,
    TIMEOUT,
    Bench,
    Result,
    check_target,
    figure,
    forget_peak,
    has_module,
    memory_mib,
)

MODELS, STEPS = ("resnet", "vit", "bert"), ("inference", "training")
BATCH, PIPELINED_BATCH, MICRO_BATCHES = 8, 16, 8
RUNS = 3
SCRIPT = "pytorch_models.py"


def can_export(bench: Bench) -> bool:
    found = all(has_module(bench.torch, name) for name in ("torchvision", "transformers"))
    if not found:
        print("bench: skipped, without PyTorch, torchvision and transformers", file=sys.stderr)
    return found


@contextlib.contextmanager
def exported(bench: Bench, model: str, batch: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        command = [bench.torch, "-Wignore", SOURCES / SCRIPT, "export", model, batch, folder]
        subprocess.run(list(map(str, command)), timeout=TIMEOUT, check=True)
        yield Path(folder)


def deploy(harness: Harness, folder: Path, *words: object) -> Callable[[str], float]:
    """Gives a function that times one step of that kind."""
    run = harness.cluster.run
    run("deploy", folder / "eval.pt2", *words, "--name", "net", "--train", folder / "train.pt2")
    for name in ("x", "labels"):
        run("put", "w0", folder / f"{name}.npy", "--name", name)
    return lambda step: float(run("run", "w0", SOURCES / "models.lua", step, "net"))


def in_pytorch(step: str, *ranks: Process) -> float:
    for rank in ranks:
        rank.tell(f"{step} 0")
    return max(float(rank.read().split()[0]) for rank in ranks)


def one_model(bench: Bench, model: str, folder: Path, threads: int) -> Iterator[Result]:
    with Harness(bench, workers=1, threads=threads) as harness:
        ours = deploy(harness, folder, "w0")
        pytorch = harness.pytorch(SCRIPT, "eager", model, BATCH, threads)
        time.sleep(1.5)  # after which the worker has given back the memory that it freed
        pids = {"tensord": harness.cluster.pids[0], "PyTorch": pytorch.child.pid}
        before = {name: forget_peak(pid) for name, pid in pids.items()}
        for step in STEPS:
            theirs = functools.partial(in_pytorch, step, pytorch)
            contenders = {
                "tensord": functools.partial(ours, step),
                "PyTorch": harness.stopped_between_runs(theirs, pytorch),
            }
            times = bench.sample(contenders, MILLISECONDS, RUNS, warm_up=False)
            name = f"models/{threads}/{model}/{step}"
            yield check_target(name, times, "tensord / PyTorch <= 1.2")
            rises = {
                key: figure([memory_mib(pid, "VmHWM") - before[key]], "MiB")
                for key, pid in pids.items()
            }
            yield check_target(f"{name}/memory", rises, "tensord / PyTorch <= 1")


def on_one_worker(bench: Bench) -> list[Result]:
    if not can_export(bench):
        return []
    found: dict[int, list[Result]] = {threads: [] for threads in THREAD_COUNTS}
    for model in MODELS:
        with exported(bench, model, BATCH) as folder:
            for threads, results in found.items():
                results += one_model(bench, model, folder, threads)
    for threads, results in found.items():
        times = [result for result in results if not result.workload.endswith("/memory")]
        gain = 1 / statistics.geometric_mean(result.ratio for result in times if result.ratio)
        target = "geometric mean of PyTorch / tensord >= 1.2"
        results.append(Result(f"models/{threads}", {}, gain, target, gain >= 1.2))
    return [result for results in found.values() for result in results]


def pipelined(bench: Bench) -> list[Result]:
    if not can_export(bench):
        return []
    with (
        exported(bench, "vit", PIPELINED_BATCH) as folder,
        Harness(bench, workers=1) as one,
        Harness(bench, workers=2) as two,
    ):
        whole = deploy(one, folder, "w0")
        split = deploy(two, folder, "w0", "w1", "--micro-batches", MICRO_BATCHES)
        work = ("pipeline", "vit", PIPELINED_BATCH, folder)
        ranks = two.pytorch_ranks(SCRIPT, [(*work, rank, MICRO_BATCHES) for rank in range(2)])
        contenders = {
            "one worker": lambda: whole("training"),
            "two workers": lambda: split("training"),
            "PyTorch": two.stopped_between_runs(lambda: in_pytorch("training", *ranks), *ranks),
        }
        figures = bench.sample(contenders, MILLISECONDS, RUNS, warm_up=False)
    targets = ("one worker / two workers >= 1.6", "PyTorch / two workers >= 1")
    return [check_target("pipeline", figures, target) for target in targets]
