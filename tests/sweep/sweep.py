#!/usr/bin/env python3
"""Deploys the models of torchvision and transformers on two workers, and compares with PyTorch.

Run it after `./dev build`, with a Python that has torch, torchvision and transformers. The exports
and PyTorch's results stay in the cache, so a second run only deploys and calls.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import fnmatch
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "client/python"))
import tensord  # noqa: E402

TOLERANCE = 1e-3  # of a tensor's largest element
GRADIENT_FLOOR = 1e-6  # of the largest gradient, for those that are zero but for rounding
ROUNDING_FACTOR = 4  # times PyTorch's own float32 error, where that is more
LARGE_BYTES = 100 << 20  # A larger export is deleted once it agrees.
Arrays = dict[str, Any]


class Failure(Exception):
    pass


def ctl(*words: object) -> str:
    command = [str(word) for word in (ROOT / "build/client/tensorctl", *words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    if done.returncode:
        raise Failure(" ".join(done.stderr.split()))
    return done.stdout


@contextlib.contextmanager
def cluster(workers: int) -> Iterator[tensord.Client]:
    os.environ["PATH"] = f"{ROOT / 'build/daemon'}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder:
        exported = ctl("up", workers, "--dir", f"{folder}/cluster", "--", "--threads", 1)
        os.environ["TENSORD_CLUSTER"] = shlex.split(exported)[1].partition("=")[2]
        try:
            with tensord.Client(timeout=600) as client:
                yield client
        finally:
            ctl("down")


def deployed_results(client: tensord.Client, folder: Path, case: Any, flags: list[str]) -> Arrays:
    """The outputs, gradients and buffers of one call, named as in expected.npz."""
    workers = [worker.name for worker in client.workers()]
    ctl("deploy", folder / "model.pt2", *workers, "--name", "net", *flags)
    try:
        inputs = dict(np.load(folder / "inputs.npz")) | case["constants"]
        arguments = {"inputs": inputs, "seeds": dict(np.load(folder / "seeds.npz"))}
        weights = {
            row["key"].removeprefix("net."): client.get_rref(f"{worker}:{row['key']}")
            for worker in workers
            for row in client.list_references(worker)
        }
        trained = {case["ties"][key]: ref for key, ref in weights.items() if key in case["ties"]}
        if idle := set(workers) - {ref.owner_name() for ref in trained.values()}:
            raise Failure(f"{idle.pop()} has no parameter")
        with client.context() as context:
            results: Arrays = client.run("w0", Path(__file__).with_name("call.lua"), (), arguments)
            gradients = client.get_gradients(context, list(trained.values()))
        for key, first in case["ties"].items():
            if trained.get(first) in gradients:
                results[f"gradient.{key}"] = gradients[trained[first]]
        for key in np.load(folder / "expected.npz"):
            if key.startswith("buffer."):
                results[key] = weights[key.removeprefix("buffer.")].to_here()
        return results
    finally:
        client.rpc_sync("w0", "net.remove")


def largest(array: Any) -> float:
    return float(max(array.max(initial=0), -array.min(initial=0)))


def differences(results: Arrays, expected: Any) -> dict[str, tuple[float, float]]:
    """The error and the scale of each tensor that is outside the tolerance."""
    found = {}
    for key in results.keys() - expected.keys():
        if results[key].any():
            raise Failure(f"PyTorch has no {key}")
    for key, want in expected.items():
        if (got := results.get(key)) is None:
            raise Failure(f"{key} is missing")
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            raise Failure(f"{key} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}")
        usual = want.dtype.kind == "f" and np.abs(want) < 1e30  # Masks hold the lowest float.
        if not np.all(usual):
            if not np.array_equal(np.where(usual, 0, got), np.where(usual, 0, want), True):
                raise Failure(f"{key} differs in its integers, infinities or NaNs")
            got, want = np.where(usual, got, 0.0), np.where(usual, want, 0.0)
        found[key] = largest(got - want), largest(want)
    scales = [scale for key, (_, scale) in found.items() if key.startswith("gradient.")]
    floor = min(GRADIENT_FLOOR * max(scales), TOLERANCE * float(np.median(scales)))
    return {
        key: (error, scale)
        for key, (error, scale) in found.items()
        if not error <= TOLERANCE * scale + floor * key.startswith("gradient.")
    }


def check(client: tensord.Client, name: str, folder: Path, flags: list[str]) -> tuple[str, str]:
    """A verdict, and its cause or a remark."""
    case = json.loads((folder / "case.json").read_text())
    if "verdict" in case:
        return case["verdict"], case["cause"]
    try:
        results = deployed_results(client, folder, case, flags)
    except (Failure, tensord.Error) as error:
        return "fails", " ".join(str(error).split())[:600]
    try:
        wrong = differences(results, np.load(folder / "expected.npz"))
    except Failure as error:
        return "differs", str(error)
    del results
    remark = f"dynamic: {' '.join(case['dynamic']) or 'nothing'}"
    if not wrong:
        return "agrees", remark
    if not (folder / "rounding.json").exists():
        pytorch().record_rounding(name, folder)
    rounding = json.loads((folder / "rounding.json").read_text())
    for key, (error, scale) in wrong.items():
        if not error <= ROUNDING_FACTOR * (own := rounding.get(key, 0)):
            return "differs", (
                f"{key} is off by {error:.3g} among values up to {scale:.3g}, and PyTorch by "
                f"{own:.3g}; {len(wrong)} tensors are outside the tolerance"
            )
    return "agrees", f"{remark}; within PyTorch's rounding"


def pytorch() -> Any:
    """Imported late, since that takes longer than checking a cached model."""
    import reference

    return reference


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'torchvision/resnet*'")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/tensord-sweep")
    parser.add_argument("--cached", action="store_true", help="only the models in the cache")
    parser.add_argument("--resume", action="store_true", help="keep each earlier 'agrees'")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--flags", type=shlex.split, default=[], help="as in --flags=--recompute")
    return parser.parse_args()


def sweep(client: tensord.Client, name: str, options: argparse.Namespace) -> tuple[str, str]:
    folder = options.cache / name
    folder.mkdir(parents=True, exist_ok=True)
    if options.resume and (folder / "agrees").exists():
        return "agrees", (folder / "agrees").read_text()
    if not (folder / "case.json").exists():
        pytorch().record(name, folder)
        pytorch().release()
    verdict, remark = check(client, name, folder, options.flags)
    if options.flags or options.workers != 2:
        return verdict, remark
    (folder / "agrees").unlink(missing_ok=True)
    if verdict == "agrees":
        if (folder / "model.pt2").stat().st_size > LARGE_BYTES:
            for file in list(folder.iterdir()):
                file.unlink()
        (folder / "agrees").write_text(remark)
    return verdict, remark


def main() -> int:
    options = parse_options()
    cached = sorted(options.cache.glob("*/*/case.json"))
    names = [f"{file.parts[-3]}/{file.parts[-2]}" for file in cached]
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    with cluster(options.workers) as client:
        for name in names if options.cached else pytorch().names():
            if any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns):
                verdict, remark = sweep(client, name, options)
                print(f"{name} {verdict}: {remark}", flush=True)
                counts[name.split("/")[0] + " in train mode" * ("+" in name)][verdict] += 1
    for group, count in counts.items():
        print(f"{group}: {', '.join(f'{n} {verdict}' for verdict, n in count.most_common())}")
    return any(count["fails"] or count["differs"] for count in counts.values())


if __name__ == "__main__":
    sys.exit(main())
