"""Kernels beside PyTorch's, on one thread and on one for each processor."""

import statistics

from driver_harness import Harness
from measurement import MILLISECONDS, THREAD_COUNTS, Bench, Result, check_target

KERNELS = ("matmul", "conv2d", "attention", "softmax", "layer_norm", "gelu", "sum", "add", "adam")


def on_threads(bench: Bench, threads: int) -> list[Result]:
    results = []
    with Harness(bench, workers=1, threads=threads) as harness:
        pytorch = harness.pytorch("pytorch_kernels.py", threads) if bench.torch else None
        for kernel in KERNELS:
            contenders = {"tensord": harness.lua(kernel, "kernels.lua")}
            if pytorch:
                contenders["PyTorch"] = harness.stopped_between_runs(
                    pytorch.median(kernel), pytorch
                )
            figures = bench.sample(contenders, MILLISECONDS, most_runs=11)
            name = f"kernels/{threads}/{kernel}"
            results.append(check_target(name, figures, "tensord / PyTorch <= 1.5"))
    ratios = [result.ratio for result in results if result.ratio is not None]
    mean = statistics.geometric_mean(ratios) if ratios else None
    met = None if mean is None else mean <= 1
    return [*results, Result(f"kernels/{threads}", {}, mean, "geometric mean <= 1", met)]


def kernels(bench: Bench) -> list[Result]:
    return [result for threads in THREAD_COUNTS for result in on_threads(bench, threads)]
