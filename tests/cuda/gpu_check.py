"""Runs the CUDA tests on a real GPU, times some work beside PyTorch, and writes gpu-report.md.

PyTorch is that of $TENSORD_TORCH_PYTHON, or of python3.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "integration"))

from harness import BUILD, Cluster  # noqa: E402

REPEATS = 1000
STEP = """context new w0
    h = remote w0 linear %x %a
    h = remote w0 relu %h
    z = remote w0 linear %h %b
    y = remote w0 cross_entropy %z %labels
    backward %y
    step adam %a %b
    context close"""
TORCH_STEP = (
    "adam.zero_grad(); F.cross_entropy(F.linear(F.linear(x, a).relu(), b), labels).backward();"
    "adam.step()"
)
TORCH = """
import sys, time, torch, torch.nn.functional as F
side, dtype = int(sys.argv[1]), getattr(torch, sys.argv[2])
work, repeats = sys.argv[3], int(sys.argv[4])
x, a, b = (torch.randn(side, side, dtype=dtype, device="cuda") for _ in range(3))
labels = torch.randint(0, side, (side,), device="cuda")
adam = torch.optim.Adam([a.requires_grad_(), b.requires_grad_()])
code = compile(work, "work", "exec")
for _ in range(2):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        exec(code)
    torch.cuda.synchronize()
print((time.perf_counter() - start) / repeats)
"""
# A name, the side of the square matrices, their dtype, our commands, and PyTorch's statement.
# Each result replaces the last under one name, so that they do not pile up on the device.
WORK = [
    ("matmul", 4096, "float32", "remote w0 matmul %x %x --name y", "x @ x"),
    ("matmul", 4096, "bfloat16", "remote w0 matmul %x %x --name y", "x @ x"),
    ("add", 8192, "float32", "remote w0 add %x %x --name y", "x + x"),
    ("gelu", 8192, "float16", "remote w0 gelu %x --name y", "F.gelu(x)"),
    ("training step", 1024, "float32", STEP, TORCH_STEP),
]


def time_ours(cluster, side, dtype, commands):
    """The difference between a long batch and a short one leaves the set-up out."""
    make = f"remote w0 randn [{side},{side}] dtype={dtype} --device cuda:0"
    setup = [f"x = {make}", f"a = {make} --requires-grad", f"b = {make} --requires-grad"]
    setup += [f"labels = remote w0 randint 0 {side} [{side}] --device cuda:0", f"{make} --name y"]
    seconds = []
    for repeats in (1, 1, REPEATS + 1):
        start = time.perf_counter()
        # The named results and the steps are in order, and fetching waits for the stream.
        cluster.ctl.batch([*setup, *[commands] * repeats, "call w0 sum w0:y", "call w0 sum %a"])
        seconds.append(time.perf_counter() - start)
    return f"{(seconds[2] - seconds[1]) / REPEATS * 1e3:.3f}"


def time_torch(side, dtype, statement):
    python = os.environ.get("TENSORD_TORCH_PYTHON", "python3")
    command = [python, "-c", TORCH, str(side), dtype, statement, str(REPEATS)]
    # A bundle's libraries are not for PyTorch.
    path = os.environ.get("TENSORD_TORCH_LIBRARY_PATH", os.environ.get("LD_LIBRARY_PATH", ""))
    env = {**os.environ, "LD_LIBRARY_PATH": path}
    try:
        done = subprocess.run(
            command, env=env, capture_output=True, text=True, timeout=600, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as failure:
        return f"not run: {failure}"
    if done.returncode:
        return f"not run: {done.stderr.strip().rpartition(chr(10))[2] or done.returncode}"
    return f"{float(done.stdout) * 1e3:.3f}"


def timings(cluster):
    yield "| Work | Matrices | tensord, ms | PyTorch, ms |\n| --- | --- | --- | --- |"
    for name, side, dtype, commands, statement in WORK:
        try:
            ours = time_ours(cluster, side, dtype, commands)
        except (AssertionError, subprocess.TimeoutExpired) as failure:
            ours = f"FAILED: {' '.join(str(failure).split())[-200:]}"
        theirs = time_torch(side, dtype, statement)
        yield f"| {name} | {dtype}, {side} by {side} | {ours} | {theirs} |"


def main():
    with tempfile.TemporaryDirectory() as folder:
        module = BUILD / "daemon" / "libtensord-cuda.so"
        cluster = Cluster(folder, 1, env={"TENSORD_CUDA_MODULE": module})
        try:
            devices = cluster.ctl.json("status")[0]["devices"]
            if not devices:
                reason = cluster.ctl.fails(8, "put", "w0", "[1]", "--device", "cuda")
                print(f"gpu-check: skipped, and nothing ran: {reason}", file=sys.stderr)
                return 8
            table = "\n".join(timings(cluster))
        finally:
            cluster.stop()
    tests = subprocess.run(
        [
            sys.executable,
            "-Es",
            "-m",
            "pytest",
            "-rfEs",
            "--tb=short",
            "-p",
            "no:cacheprovider",
            HERE,
        ],
        env={**os.environ, "TENSORD_TEST_GPU": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    passed = tests.returncode == 0 and "FAILED" not in table
    skipped = re.search(r"^SKIPPED .*: (NCCL .*)", tests.stdout, re.MULTILINE)
    nccl = f"Skipped: {skipped[1]}." if skipped else "NCCL is among the tests."
    report = (
        f"# GPU check: {'passed' if passed else 'FAILED'}\n\n"
        f"{devices[0]['model']}, {time.strftime('%Y-%m-%d')}. {nccl}\n\n"
        f"Each time is the mean of {REPEATS} runs. tensord's include a request over loopback for "
        f"each command.\n\n{table}\n\n```\n{tests.stdout}{tests.stderr}```\n"
    )
    Path("gpu-report.md").write_text(report)
    print(report)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
