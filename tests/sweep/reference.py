"""PyTorch's side of the sweep: exports a model, and writes down what it gives in eager mode."""

from __future__ import annotations

import copy
import gc
import importlib
import json
import math
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from subjects import CALLED_SIZES, EXPORTED_SIZES, Subject

LISTS = {
    "plain": "plain_models",
    "transformers": "transformers_models",
    "torchvision": "vision_models",
}
Tensors = dict[str, torch.Tensor]


def names() -> list[str]:
    found = []
    for library, source in LISTS.items():
        module = importlib.import_module(source)
        found += [f"{library}/{name}" for name in module.NAMES]
        found += [f"{library}/{name}+train" for name in module.IN_TRAIN_MODE.split()]
    return found


def build(name: str) -> Subject:
    """The same weights each time, with nothing random left in train mode."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    library, _, model = name.removesuffix("+train").partition("/")
    source, train = importlib.import_module(LISTS[library]), name.endswith("+train")
    torch.manual_seed(0)
    subject: Subject = source.build(model, train)
    for key, buffer in subject.model.named_buffers():
        if "running_" in key:
            buffer.add_(torch.rand_like(buffer), alpha=0.2)
    for module in subject.model.train(train).modules():
        if train and type(module).__name__ in ("Dropout", "StochasticDepth"):
            module.p = 0.0
    return subject


def draw(subject: Subject, sizes: Mapping[Any, int]) -> Tensors:
    return {
        key: spec.make(tuple(sizes.get(size, size) for size in spec.shape))
        for key, spec in subject.inputs.items()
    }


def draw_for_call(subject: Subject, letters: set[str]) -> Tensors:
    return draw(subject, EXPORTED_SIZES | {key: CALLED_SIZES[key] for key in letters})


def export(subject: Subject, file: Path) -> set[str]:
    """Gives the sizes that a call can change. Tries all, then the batch alone, then none."""
    wanted = {s for spec in subject.inputs.values() for s in spec.shape if isinstance(s, str)}
    example = draw(subject, EXPORTED_SIZES) | subject.constants
    attempts = [wanted] * (len(wanted) > 1) + [{"b"}, set()]
    for letters in attempts:
        dynamic = dict.fromkeys(subject.constants) | {
            key: {d: torch.export.Dim.AUTO for d, size in enumerate(spec.shape) if size in letters}
            for key, spec in subject.inputs.items()
        }
        try:
            program = torch.export.export(subject.model, (), example, dynamic_shapes=dynamic)
            break
        except Exception as error:
            if not letters or "data-dependent" in str(error):
                raise
    torch.export.save(program, file)
    for node in program.graph.find_nodes(op="placeholder"):
        if node.name in subject.inputs:
            pairs = zip(subject.inputs[node.name].shape, node.meta["val"].shape, strict=True)
            letters -= {letter for letter, size in pairs if str(size).isdigit()}
    for changed in (letters, letters & {"b"}):
        scope = {"L": draw_for_call(subject, changed), "math": math, "torch": torch}
        if all(eval(guard, scope) for guard in program._guards_code):
            return changed
    return set()


def leaves(value: object, path: str = "output") -> Iterator[tuple[str, torch.Tensor]]:
    """Names each tensor of a result as call.lua does."""
    if isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value, 1):
            yield from leaves(item, f"{path}.{key}")


def run(subject: Subject, inputs: Tensors, seeds: Tensors) -> Tensors:
    """The outputs, gradients and statistics. Draws the outputs' gradients that `seeds` lacks."""
    results = dict(leaves(subject.model(**inputs, **subject.constants)))
    roots = {path: output for path, output in results.items() if output.requires_grad}
    for path, output in roots.items():
        seeds.setdefault(path, torch.randn_like(output))
    torch.autograd.backward(list(roots.values()), [seeds[path] for path in roots])
    for key, weight in subject.model.named_parameters(remove_duplicate=False):
        if weight.grad is not None:
            results[f"gradient.{key}"] = weight.grad
    for key, buffer in subject.model.named_buffers():
        if subject.model.training and key.endswith(("_mean", "_var", "_tracked", "_u", "_v")):
            results[f"buffer.{key}"] = buffer
    return results


def save(file: Path, tensors: Tensors) -> None:
    np.savez(file, **{key: tensor.detach().numpy() for key, tensor in tensors.items()})


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


def record(name: str, folder: Path) -> None:
    """Fills the model's folder. case.json comes last, and says why if there is no export."""
    step = "has no config"
    try:
        subject = build(name)
        if name.startswith("transformers/"):  # A config that is wrong must not count as an export.
            copy.deepcopy(subject.model)(**draw(subject, EXPORTED_SIZES), **subject.constants)
        step = "does not export"
        letters = export(subject, folder / "model.pt2")
    except Exception as error:
        case: dict[str, object] = {"verdict": step, "cause": first_line(error)}
    else:
        inputs = draw_for_call(subject, letters)
        seeds: Tensors = {}
        save(folder / "expected.npz", run(subject, inputs, seeds))
        save(folder / "inputs.npz", inputs)
        save(folder / "seeds.npz", seeds)
        first: dict[int, str] = {}
        named = subject.model.named_parameters(remove_duplicate=False)
        ties = {
            key: first.setdefault(id(weight), key) for key, weight in named if weight.requires_grad
        }
        case = {"dynamic": sorted(letters), "constants": subject.constants, "ties": ties}
    (folder / "case.json").write_text(json.dumps(case))


def release() -> None:
    """Frees the last model, and spares the collector the libraries' own objects from now on."""
    gc.collect()
    gc.freeze()


def record_rounding(name: str, folder: Path) -> None:
    """Writes how far each of PyTorch's float32 results is from its float64 one."""

    def widened(file: str) -> Tensors:
        tensors = {key: torch.from_numpy(array) for key, array in np.load(folder / file).items()}
        return {key: x.double() if x.is_floating_point() else x for key, x in tensors.items()}

    subject, expected = build(name), np.load(folder / "expected.npz")
    subject.model.double()
    try:
        exact = run(subject, widened("inputs.npz"), widened("seeds.npz"))
    except RuntimeError:  # Some models name float32 in their code.
        exact = {}
    rounding = {
        key: float(np.nanmax(np.abs(x.detach().double().numpy() - expected[key]), initial=0))
        for key, x in exact.items()
    }
    (folder / "rounding.json").write_text(json.dumps(rounding))
