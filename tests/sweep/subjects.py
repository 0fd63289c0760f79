"""What the lists of models give the sweep: a model and a description of its inputs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import torch

Shape = tuple[int, ...]


@dataclass
class Input:
    """A letter in `shape` is a size that should be dynamic: the batch, or a length."""

    shape: tuple[int | str, ...]
    make: Callable[[Shape], torch.Tensor] = torch.randn


@dataclass
class Subject:
    model: torch.nn.Module
    inputs: dict[str, Input]
    constants: dict[str, object] = field(default_factory=dict)


# Batch, text, decoder text, audio samples, audio frames, image height and width.
EXPORTED_SIZES = {"b": 3, "s": 7, "t": 5, "n": 1280, "f": 24, "h": 32, "w": 48}
CALLED_SIZES = {"b": 2, "s": 11, "t": 9, "n": 1920, "f": 40, "h": 48, "w": 40}
