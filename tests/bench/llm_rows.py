"""SmolLM2-135M with tensord.llm, beside llama.cpp and PEFT."""

import concurrent.futures
import functools
import math
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from driver_harness import Drivers
from llm_contenders import CONTEXT, Call, Contenders, bound, caller
from measurement import (
    MILLISECONDS,
    Bench,
    Figure,
    Result,
    Unit,
    Workload,
    check_target,
    figure,
    forget_peak,
    has_module,
    memory_mib,
    rate,
    timing,
)

# A row's weights. Where there are two types, both sides have the one that suits llama.cpp.
TYPES = {"16-bit": ("bfloat16", "float16"), "q8_0": ("q8_0",), "q4_0": ("q4_0",)}
SHORT_PROMPT, PROMPT, TOKENS = 16, 512, 12
RUNS, PROMPT_RUNS = 3, 2
LORA_RANK, LORA_MIB = 8, 900
TOKENS_PER_S = rate(1, "tokens/s")

Rows = Callable[[Contenders], Iterator[Result]]
# Readies one contender, and gives its timed run.
Prepare = Callable[[Call], Callable[[], float]]


def workload(rows: Rows) -> Workload:
    def run(bench: Bench) -> list[Result]:
        if not has_module(bench.torch, "transformers"):
            print("bench: skipped, without PyTorch and transformers", file=sys.stderr)
            return []
        return list(rows(bench.shared(Contenders)))

    return run


def cases(bench: Bench) -> list[tuple[int, str]]:
    return [(threads, row) for threads in bench.threads for row in bench.weights or TYPES]


def compare(
    bench: Bench,
    case: tuple[int, str],
    tensord: Callable[[str], Call],
    llama_cpp: Call | None,
    prepare: Prepare,
    unit: Unit,
    runs: int = RUNS,
) -> tuple[str, str, dict[str, Figure]]:
    """llama.cpp has a trial with each of its settings, which is also its warm-up, and goes on with
    the quickest. Gives the type of the weights, a name for the row, and the figures."""
    threads, row = case
    weights, note, contenders = TYPES[row][0], "", {}
    if llama_cpp:
        choices = {
            (weights, flash): prepare(bound(llama_cpp, (weights, flash, threads)))
            for weights in TYPES[row]
            for flash in (True, False)
        }
        weights, flash = min(choices, key=lambda choice: choices[choice]())
        contenders["llama.cpp"] = choices[weights, flash]
        repacking = ", not repacked" if os.environ.get("TENSORD_LLAMA_REPACK") == "0" else ""
        note = f" (llama.cpp {'with' if flash else 'without'} flash attention{repacking})"
    contenders = {"tensord": prepare(tensord(weights)), **contenders}
    contenders["tensord"]()
    figures = bench.sample(contenders, unit, runs, warm_up=False)
    return weights, f"{threads}/{weights}{note}", figures


def on_one_worker(
    sides: Contenders, case: tuple[int, str], prepare: Prepare, unit: Unit, runs: int = RUNS
) -> tuple[str, str, dict[str, Figure]]:
    def tensord(weights: str) -> Call:
        return sides.on_one_worker(weights, case[0]).call

    return compare(sides.bench, case, tensord, sides.llama_cpp, prepare, unit, runs)


def decoding(sides: Contenders, length: int, method: str = "prompt") -> Prepare:
    """Runs continue one conversation, which starts with `length` tokens of the text."""
    tokens = sides.model["tokens"]

    def prepare(call: Call) -> Callable[[], float]:
        call(method, tokens[:length])
        return functools.partial(call, "decode", tokens[length], TOKENS)

    return prepare


@functools.cache
def read_bandwidth(threads: int) -> float:
    """Bytes a second, at best, with which NumPy finds the largest value in 1 GiB."""
    data = np.ones(1 << 28, np.int32)
    parts = np.array_split(data, threads)
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        read = timing(lambda: list(pool.map(np.max, parts)))
        return data.nbytes / min(read() for _ in range(4))


@workload
def decode(sides: Contenders) -> Iterator[Result]:
    for case in cases(sides.bench):
        prepare = decoding(sides, SHORT_PROMPT)
        weights, name, figures = on_one_worker(sides, case, prepare, TOKENS_PER_S)
        bandwidth = read_bandwidth(case[0])
        share = 100 * sides.on_one_worker(weights, case[0]).weight_bytes / bandwidth
        figures |= {
            f"{side}'s share": Figure(it.median * share, it.spread, "% of bandwidth", it.runs)
            for side, it in figures.items()
        }
        figures["bandwidth"] = figure([bandwidth / 1e9], "GB/s")
        yield check_target(f"llm_decode/{name}", figures, "tensord / llama.cpp >= 1")


def on_two_workers(sides: Contenders, case: tuple[int, str]) -> Result:
    with Drivers(sides.bench) as drivers:
        _, name, figures = compare(
            sides.bench,
            case,
            lambda weights: sides.deploy(drivers, weights, case[0], 2).call,
            sides.llama_cpp_on_servers(drivers, case[0]),
            decoding(sides, SHORT_PROMPT),
            TOKENS_PER_S,
        )
    return check_target(f"llm_workers/{name}", figures, "tensord / llama.cpp >= 1.2")


@workload
def workers(sides: Contenders) -> Iterator[Result]:
    return (on_two_workers(sides, case) for case in cases(sides.bench))


def decoding_memory(sides: Contenders, weights: str, threads: int) -> Result:
    """It continues the worker's conversation."""
    deployment = sides.on_one_worker(weights, threads)
    forget_peak(deployment.pid)
    deployment.call("decode", sides.model["tokens"][0], TOKENS)
    cache_bytes = deployment.call("length") * sides.model["cached_values"] * 2
    needed = (deployment.weight_bytes + cache_bytes) / 2**20
    sizes = {
        "tensord": memory_mib(deployment.pid, "VmHWM"),
        "weights and cache": needed,
        "idle worker": deployment.idle_mib,
        "allowed": 1.15 * needed + deployment.idle_mib,
    }
    name = f"llm_context/{threads}/{weights}/memory"
    return check_target(name, single(sizes, "MiB"), "tensord / allowed <= 1")


def single(values: Mapping[str, float], unit: str) -> dict[str, Figure]:
    return {name: figure([value], unit) for name, value in values.items()}


@workload
def context(sides: Contenders) -> Iterator[Result]:
    """The last run ends at the full context, past which llama.cpp would pad its cache by 256."""
    prepare, used = decoding(sides, CONTEXT - (RUNS + 1) * TOKENS, "fill"), []
    for case in cases(sides.bench):
        weights, name, figures = on_one_worker(sides, case, prepare, MILLISECONDS)
        used.append((weights, case[0]))
        yield check_target(f"llm_context/{name}", figures, "tensord / llama.cpp <= 1")
    time.sleep(1.5)  # after which a worker has given back the memory that the prompt freed
    yield from (decoding_memory(sides, *each) for each in used)


@workload
def prompt(sides: Contenders) -> Iterator[Result]:
    tokens = sides.model["tokens"]

    def prepare(call: Call) -> Callable[[], float]:
        call("prompt", tokens[:2])  # so that no trial is the first to read the weights
        return functools.partial(call, "prompt", tokens[:PROMPT])

    for case in cases(sides.bench):
        _, name, figures = on_one_worker(sides, case, prepare, MILLISECONDS, PROMPT_RUNS)
        yield check_target(f"llm_prompt/{name}", figures, "tensord / llama.cpp <= 1")


@workload
def lora(sides: Contenders) -> Iterator[Result]:
    """Each contender takes one step, its first. The losses show that they do the same work."""
    bench, tokens = sides.bench, sides.model["tokens"][:CONTEXT]
    if not (has_peft := has_module(bench.torch, "peft")):
        print("bench: PEFT is left out, since PyTorch's interpreter lacks it", file=sys.stderr)
    for threads in bench.threads:
        steps, sizes = {}, {}
        with bench.cluster(1, "--threads", str(threads)) as cluster:
            sides.tensord("start_training", cluster.env["TENSORD_CLUSTER"], LORA_RANK, CONTEXT)
            steps["tensord"] = sides.tensord("step", tokens)
            sizes["tensord"] = memory_mib(cluster.pids[0], "VmHWM")
            sides.tensord("stop_training")
        if has_peft:
            with Drivers(bench) as drivers:
                work = (sides.model["folder"], LORA_RANK, threads)
                peft = drivers.pytorch("pytorch_lora.py", *work)
                steps["PEFT"] = caller(peft)("step", tokens)
                sizes["PEFT"] = memory_mib(peft.child.pid, "VmHWM")
        figures = single({side: seconds for side, (seconds, _) in steps.items()}, "s")
        figures |= single({f"{side}'s loss": loss for side, (_, loss) in steps.items()}, "nats")
        yield check_target(f"llm_lora/{threads}", figures, "tensord / PEFT <= 1")
        figures = single({**sizes, "allowed": LORA_MIB}, "MiB")
        yield check_target(f"llm_lora/{threads}/memory", figures, "tensord / allowed <= 1")


@workload
def perplexity(sides: Contenders) -> Iterator[Result]:
    tokens, threads = sides.model["tokens"], max(sides.bench.threads)
    windows = [tokens[start : start + PROMPT] for start in range(0, CONTEXT, PROMPT)]
    for row in sides.bench.weights or TYPES:
        weights = TYPES[row][0]
        calls = {"tensord": sides.on_one_worker(weights, threads).call}
        if sides.llama_cpp:
            calls["llama.cpp"] = bound(sides.llama_cpp, (weights, True, threads))
        values = {
            side: math.exp(statistics.mean(call("mean_loss", window) for window in windows))
            for side, call in calls.items()
        }
        for limit in ("<= 1.02", ">= 0.98"):
            figures = single(values, "perplexity")
            yield check_target(f"llm_perplexity/{weights}", figures, f"tensord / llama.cpp {limit}")
