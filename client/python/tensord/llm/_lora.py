"""Low-rank adapters beside a model's linear layers, and the folders in which PEFT keeps them."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import nn
from transformers.pytorch_utils import Conv1D

from .._errors import InvalidError, UnsupportedError
from ._files import reading, require

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_PREFIX = "base_model.model."
# Settings with which an adapter is more than the product of its two matrices.
_VARIANTS = (
    *("alora_invocation_tokens", "alpha_pattern", "arrow_config", "layer_replication"),
    *("target_parameters", "use_dora", "use_qalora"),
)
# Others change the model's own weights.
_INITIALIZATIONS = (True, False, "gaussian", "eva", "orthogonal")


def _linear_layers(module: nn.Module) -> dict[str, tuple[int, int]]:
    """The numbers of outputs and inputs, by path."""
    return {
        path: tuple(layer.weight.shape)[:: -1 if isinstance(layer, Conv1D) else 1]
        for path, layer in module.named_modules()
        if isinstance(layer, Conv1D)
        or (isinstance(layer, nn.Linear) and type(layer).__name__.endswith("Linear"))
    }


def _attach(layer: nn.Module, down: torch.Tensor, up: torch.Tensor, scale: float) -> None:
    """The layer stays in its place, so that its weight keeps the key that the files have."""
    for name, weight in (("lora_A", down), ("lora_B", up)):
        part = nn.Linear(*reversed(weight.shape), bias=False, device="meta")
        part.weight = nn.Parameter(weight.float())
        layer.add_module(name, part)

    def add(layer: nn.Module, inputs: tuple[torch.Tensor], output: torch.Tensor) -> torch.Tensor:
        low = layer.lora_A(inputs[0])
        return output + layer.lora_B(low if scale == 1 else low * scale)

    layer.register_forward_hook(add)


def add_new(
    module: Any, rank: int, alpha: float, targets: Sequence[str], seed: int | None
) -> dict[str, Any]:
    """They start as PEFT's do, and so change nothing yet. Gives their settings."""
    decoder, head = set(module.get_decoder().modules()), module.get_output_embeddings()
    layers = {
        path: shape
        for path, shape in _linear_layers(module).items()
        if (layer := module.get_submodule(path)) in decoder and layer is not head
    }
    for target in targets:
        if not any(f".{path}".endswith(f".{target}") for path in layers):
            known = ", ".join(sorted({path.rpartition(".")[2] for path in layers}))
            raise InvalidError(f"no linear layer is called {target!r}; there are {known}")
    endings = tuple(f".{target}" for target in targets)
    chosen = [path for path in layers if not targets or f".{path}".endswith(endings)]
    random = None if seed is None else torch.Generator().manual_seed(seed % (1 << 64))
    for path in chosen:
        outputs, inputs = layers[path]
        bound = inputs**-0.5
        down = torch.empty(rank, inputs).uniform_(-bound, bound, generator=random)
        _attach(module.get_submodule(path), down, torch.zeros(outputs, rank), alpha / rank)
    return {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "r": rank,
        "lora_alpha": alpha,
        "target_modules": chosen,
        "fan_in_fan_out": any(isinstance(module.get_submodule(path), Conv1D) for path in chosen),
    }


def read_settings(source: str) -> dict[str, Any]:
    path = require(source, CONFIG)
    with reading(path):
        settings = dict(json.loads(path.read_bytes()))
    odd = [key for key in _VARIANTS if settings.get(key)]
    if settings.get("init_lora_weights", True) not in _INITIALIZATIONS:
        odd.append("init_lora_weights")
    if settings.get("peft_type") != "LORA":
        odd.append("peft_type")
    if odd:
        raise UnsupportedError(
            f"{path}: only plain LoRA is read, but {odd[0]} is {settings.get(odd[0])!r}"
        )
    alpha = settings.get("lora_alpha")
    if type(alpha) not in (int, float) or not abs(alpha or 0) < math.inf:
        raise InvalidError(f"{path}: lora_alpha is {alpha!r}, not a number")
    return settings


def add_saved(module: nn.Module, source: str, settings: Mapping[str, Any]) -> None:
    file = require(source, WEIGHTS)
    with reading(file):
        tensors = load_file(file)
    for path, (outputs, inputs) in _linear_layers(module).items():
        keys = [f"{_PREFIX}{path}.lora_{part}.weight" for part in "AB"]
        if all(key in tensors for key in keys):
            down, up = map(tensors.pop, keys)
            rank = down.numel() // inputs
            if not rank or (down.shape, up.shape) != ((rank, inputs), (outputs, rank)):
                raise InvalidError(f"{file}: {path} has other sizes, so it is for another model")
            divisor = math.sqrt(rank) if settings.get("use_rslora") else rank
            _attach(module.get_submodule(path), down, up, settings["lora_alpha"] / divisor)
    if tensors:
        raise UnsupportedError(f"{file}: {min(tensors)} is no adapter of one of the model's layers")


def save(folder: Path, settings: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]) -> None:
    save_file({_PREFIX + key: x for key, x in tensors.items()}, folder / WEIGHTS, {"format": "pt"})
    (folder / CONFIG).write_text(json.dumps(settings, indent=2) + "\n")
