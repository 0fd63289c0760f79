"""Times some work on the device beside PyTorch, and prints each row as soon as it is known."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "integration" / "helpers"))

from harness import Cluster, Ctl

SECONDS = 0.3  # for which each work is repeated, at least
STEP = """context new w0
    h = remote w0 linear w0:x w0:a
    h = remote w0 relu %h
    z = remote w0 linear %h w0:b
    y = remote w0 cross_entropy %z w0:labels
    backward %y
    step adam w0:a w0:b
    context close"""
TORCH_STEP = (
    "adam.zero_grad(); F.cross_entropy(F.linear(F.linear(x, a).relu(), b), labels).backward();"
    "adam.step()"
)
TORCH = """
import json, sys, time, torch, torch.nn.functional as F
for name, dtype, shape, weights, _, statement in json.loads(sys.argv[1]):
    x, a, b = (torch.randn(s, dtype=getattr(torch, dtype), device=sys.argv[3])
               for s in (shape, weights, weights))
    labels = torch.randint(0, shape[0], shape[:1], device=x.device)
    adam = torch.optim.Adam([a.requires_grad_(), b.requires_grad_()])
    torch.set_grad_enabled("backward" in statement)
    code = compile(statement, name, "exec")
    exec(code)
    repeats, seconds = 1, 0
    while seconds < float(sys.argv[2]):
        repeats *= 4
        labels[0].item()
        start = time.perf_counter()
        for _ in range(repeats):
            exec(code)
        labels[0].item()
        seconds = time.perf_counter() - start
    print(f"PyTorch  {name}, {dtype} {shape}: {seconds / repeats * 1e3:.3f} ms", flush=True)
"""


class Work(NamedTuple):
    name: str
    dtype: str
    shape: list[int]  # of x
    weights: list[int]  # the shape of a and b
    commands: str
    statement: str  # PyTorch's

    def shrunk(self) -> Work:
        shape, weights = ([min(size, 4) for size in s] for s in (self.shape, self.weights))
        return self._replace(shape=shape, weights=weights)


def op(call: str) -> str:
    """Each result replaces the last under one name, so that they do not pile up on the device."""
    return f"remote w0 {call} --name y"


WORK = [
    Work("matmul", "float32", [4096, 4096], [1], op("matmul w0:x w0:x"), "x @ x"),
    Work("matmul", "bfloat16", [4096, 4096], [1], op("matmul w0:x w0:x"), "x @ x"),
    Work("add", "float32", [8192, 8192], [1], op("add w0:x w0:x"), "x + x"),
    Work("gelu", "float16", [8192, 8192], [1], op("gelu w0:x"), "F.gelu(x)"),
    Work("training step", "float32", [1024, 1024], [1024, 1024], STEP, TORCH_STEP),
    Work(
        "causal attention",
        "bfloat16",
        [8, 12, 1024, 64],
        [1],
        op("scaled_dot_product_attention w0:x w0:x w0:x is_causal=true"),
        "F.scaled_dot_product_attention(x, x, x, is_causal=True)",
    ),
    Work(
        "3 by 3 convolution",
        "bfloat16",
        [32, 64, 56, 56],
        [64, 64, 3, 3],
        op("conv2d w0:x w0:a padding=1"),
        "F.conv2d(x, a, padding=1)",
    ),
]


def time_ours(ctl: Ctl, work: Work, at_least: float) -> float:
    """The difference between a long batch and one of a single run leaves the client's start out."""
    rows, device = work.shape[0], "--device cuda:0"
    setup = [f"remote w0 randint 0 {rows} [{rows}] {device} --name labels"]
    for name, shape in ("x", work.shape), ("a", work.weights), ("b", work.weights):
        flags = f"{device} --name {name}{'' if name == 'x' else ' --requires-grad'}"
        setup += [f"remote w0 randn '{shape}' dtype={work.dtype} {flags}"]
    ctl.batch([*setup, work.commands])

    def run(repeats: int) -> float:
        start = time.perf_counter()
        # The named results and the steps are in order, and fetching waits for the stream.
        ctl.batch([*[work.commands] * repeats, "call w0 sum w0:labels"])
        return time.perf_counter() - start

    single, repeats = min(run(1) for _ in range(3)), 4
    while (seconds := run(repeats + 1) - single) < at_least:
        repeats *= 4
    return seconds / repeats


def time_torch(works: list[Work], device: str) -> None:
    python = os.environ.get("TENSORD_TORCH_PYTHON", "python3")
    command = [python, "-c", TORCH, json.dumps(works), str(SECONDS), device]
    # The check's libraries are not for PyTorch.
    env = {**os.environ, "LD_LIBRARY_PATH": os.environ["TENSORD_TORCH_LIBRARY_PATH"]}
    try:
        done = subprocess.run(command, env=env, stderr=subprocess.PIPE, text=True, check=False)
    except OSError as failure:
        print(f"PyTorch  not run: {failure}")
        return
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
        print(f"PyTorch  not run, from here on: {reason}")


def main() -> int:
    on_gpu = os.environ["TENSORD_TEST_GPU"] == "1"
    works = WORK if on_gpu else [work.shrunk() for work in WORK]
    print("Mean times. tensord's include a request over loopback for each command.")
    failed = False
    for work in works:
        # Each has a new worker, since a fault in a kernel lasts until a restart.
        try:
            with tempfile.TemporaryDirectory() as folder:
                cluster = Cluster(folder, 1)
                try:
                    figure = f"{time_ours(cluster.ctl, work, SECONDS) * 1e3:.3f} ms"
                finally:
                    cluster.stop()
        except (AssertionError, subprocess.TimeoutExpired) as failure:
            figure, failed = f"FAILED: {failure.__context__ or failure}", True
        print(f"tensord  {work.name}, {work.dtype} {work.shape}: {figure}")
    time_torch(works, "cuda" if on_gpu else "cpu")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
