"""What the drivers of language models share: their loop, their work, and a folder of made files.

Such a driver prints "ready". Each line that it reads is a JSON list of a method and its arguments,
and it prints the result as a line of JSON. It ends with its input.
"""

import hashlib
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[3]

# Appends tokens to a conversation, and gives the likeliest to follow.
NextToken = Callable[[Sequence[int]], int]


def serve(driver: object) -> None:
    print("ready", flush=True)
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(driver, method)(*arguments)), flush=True)


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def decode(next_token: NextToken, token: int, count: int) -> float:
    """Gives the mean seconds of a greedy token."""
    start = time.perf_counter()
    for _ in range(count):
        token = next_token([token])
    return (time.perf_counter() - start) / count


def mean_loss(logits: NDArray[np.float32], following: Sequence[int]) -> float:
    """The mean negative log-likelihood of the token that follows each row."""
    pairs = zip(logits, following, strict=True)
    losses = [np.log(np.exp(row - row.max()).sum()) + row.max() - row[at] for row, at in pairs]
    return float(np.mean(losses, dtype=np.float64))


def cached_path(name: str, *sources: object) -> Path:
    """Where to keep a file that depends only on `sources`, of which a path stands for its contents.
    Any file of that name from other sources is removed."""
    digest = hashlib.sha256()
    for source in sources:
        data = source.read_bytes() if isinstance(source, Path) else repr(source).encode()
        digest.update(hashlib.sha256(data).digest())
    path = ROOT / ".cache" / "bench" / f"{digest.hexdigest()[:16]}-{name}"
    path.parent.mkdir(parents=True, exist_ok=True)
    for old in set(path.parent.glob(f"{'?' * 16}-{name}")) - {path}:
        old.unlink()
    return path


def write_whole(path: Path, write: Callable[[Path], object]) -> None:
    """An interrupted run leaves nothing under the file's name."""
    partial = path.with_name(f"partial-{os.getpid()}")
    write(partial)
    partial.replace(path)
