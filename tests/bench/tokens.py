"""Text generation with examples/gpt2 beside transformers, on one thread and on all."""

import tempfile
from pathlib import Path

from driver_harness import Harness
from measurement import THREAD_COUNTS, Bench, Result, check_target, has_module, rate
from random_gpt2 import random_weights, write_gpt2

# The sizes of distilgpt2. Speed does not depend on the weights, so nothing is downloaded.
CONFIG = {"vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 6, "n_head": 12}
PROMPT, TOKENS = 16, 64


def on_threads(bench: Bench, folder: Path, threads: int) -> list[Result]:
    with Harness(bench, workers=2, threads=threads) as harness:
        work = (folder, PROMPT, TOKENS)
        drivers = {
            "one worker": harness.package("package_gpt2.py", *work, "w0"),
            "two workers": harness.package("package_gpt2.py", *work, "w0", "w1"),
        }
        contenders = {name: driver.median("generate") for name, driver in drivers.items()}
        if has_module(bench.torch, "transformers"):
            pytorch = harness.pytorch("pytorch_gpt2.py", *work, threads)
            contenders["PyTorch"] = harness.stopped_between_runs(
                pytorch.median("generate"), pytorch
            )
        figures = bench.sample(contenders, rate(TOKENS, "tokens/s"), most_runs=11)
    targets = ("one worker / PyTorch >= 1", "two workers / one worker >= 0.9")
    return [check_target(f"tokens_per_s/{threads}", figures, target) for target in targets]


def generation(bench: Bench) -> list[Result]:
    with tempfile.TemporaryDirectory() as name:
        write_gpt2(Path(name), CONFIG, random_weights(CONFIG))
        return [
            result for threads in THREAD_COUNTS for result in on_threads(bench, Path(name), threads)
        ]
