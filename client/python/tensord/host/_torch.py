"""Calls that PyTorch differentiates. This is imported only for code that needs PyTorch."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._arrays import BFLOAT16
from .._errors import FailedError
from ._convert import is_floating, plain_tensor, results_of, unpack
from ._wire import Tensor, bytes_of

torch: Any = importlib.import_module("torch")  # untyped, since checking must not need it


def to_torch(tensor: Tensor) -> Any:
    if tensor.code == BFLOAT16:
        return torch.from_numpy(tensor.array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(tensor.array)


def from_torch(value: Any) -> Tensor:
    if not isinstance(value, torch.Tensor):
        return plain_tensor(value)
    value = value.detach().cpu()
    value = (value if value.layout == torch.strided else value.to_dense()).resolve_neg()
    if value.dtype == torch.bfloat16:
        return Tensor(
            np.asarray(value.view(torch.int16).numpy().view(np.uint16), order="C"), BFLOAT16
        )
    return plain_tensor(value.resolve_conj().numpy())


def _assign(values: list[tuple[Any, Any]]) -> None:
    for parameter, data in values:
        parameter.data = data


@dataclass
class Graph:
    """What PyTorch recorded of one call."""

    leaves: dict[int, Any] = field(default_factory=dict)  # by variable
    outputs: list[Any] = field(default_factory=list)  # one for each floating-point result
    checksum: int = 0  # of those
    values: list[tuple[Any, Any]] = field(default_factory=list)  # each parameter, and what it held

    def run(
        self, target: Callable[..., Any], bound: inspect.BoundArguments, recording: bool
    ) -> list[Any]:
        def take(tensor: Tensor) -> Any:
            value = to_torch(tensor)
            if not tensor.variable:
                return value
            self.leaves[tensor.variable] = value.requires_grad_()
            return value.clone()  # which, unlike a leaf, the function may write to

        def describe(value: Any) -> Tensor:
            tensor = from_torch(value)
            if recording and is_floating(tensor):
                tensor.variable = int(getattr(value, "requires_grad", False))
                self.outputs.append(value)
                self.checksum = zlib.crc32(bytes_of(tensor.array), self.checksum)
            return tensor

        with torch.set_grad_enabled(recording):
            args, kwargs = unpack(bound, take)
            return results_of(target(*args, **kwargs), describe)

    @contextlib.contextmanager
    def _earlier_values(self) -> Iterator[None]:
        """PyTorch's graph has the parameters themselves, which may have been stepped since."""
        present = [(parameter, parameter.data) for parameter, _ in self.values]
        try:
            _assign(self.values)
            yield
        finally:
            _assign(present)

    def backward(self, question: dict[str, Any]) -> list[Tensor | None]:
        reached = [
            (output, to_torch(gradient).to(output.device))
            for output, gradient in zip(self.outputs, question["gradients"], strict=True)
            if gradient
        ]
        gradients: list[Tensor | None] = [None] * question["count"]
        try:
            for leaf in self.leaves.values():
                leaf.grad = None
            # torch.autograd.grad() would refuse modules that use reentrant checkpoints.
            outputs, given = zip(*reached, strict=True)
            with self._earlier_values():
                torch.autograd.backward(outputs, given, retain_graph=bool(question["retain"]))
            for variable, leaf in self.leaves.items():
                if leaf.grad is not None:
                    gradients[variable - 1] = from_torch(leaf.grad)
        finally:
            for leaf in self.leaves.values():
                leaf.grad = None
        return gradients


def random_state() -> Tensor:
    return from_torch(torch.get_rng_state())


def replay(run: Callable[[Graph], object], saved: list[Any]) -> Graph:
    """Makes a graph again, with the random numbers that it had at first."""
    state, checksum = saved
    graph = Graph()
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(to_torch(state))
        run(graph)
    if graph.checksum != checksum:
        raise FailedError(
            "the Python process that held the graph has ended, and running the call again gave "
            "other results"
        )
    return graph
