"""Functions over NumPy arrays, and the backwards written for them."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arrays import LAYOUTS
from .._errors import InvalidError
from .._marks import Mark
from ._convert import (
    Callee,
    as_array,
    cast,
    each_tensor,
    is_floating,
    plain_tensor,
    results_of,
    to_wire,
    unpack,
)
from ._wire import Tensor


def results(mark: Mark, call: dict[str, Any], returned: Any, saved: list[object]) -> list[Any]:
    """The results, and what to keep for the backward."""
    outlines = []

    def describe(value: Any) -> Tensor:
        tensor = plain_tensor(value)
        if is_floating(tensor):
            tensor.variable = int(bool(call.get("count")))
            outlines.append([tensor.code, list(tensor.array.shape)])
        return tensor

    described = results_of(returned, describe)
    keeps = mark.backward is not None and call.get("count")
    return [described, [outlines, to_wire(saved)] if keeps else None]


def backward(mark: Mark, callee: Callee, question: dict[str, Any]) -> list[Tensor | None]:
    assert mark.backward
    outlines, saved = question["saved"]
    gradients = tuple(
        as_array(given or Tensor(np.zeros(shape, LAYOUTS[code]), code))
        for given, (code, shape) in zip(question["gradients"], outlines, strict=True)
    )
    bound = callee.bind(question["call"])
    bound.apply_defaults()
    args, kwargs = unpack(bound, as_array)
    if saved:
        kwargs["saved"] = tuple(each_tensor(saved[0], as_array))
    returned = mark.backward(gradients[0] if len(gradients) == 1 else gradients, *args, **kwargs)

    found: list[Tensor | None] = [None] * question["count"]
    for name, argument, gradient in _pair(bound, returned):
        _collect(name, argument, gradient, found)
    return found


_MISSING = object()


def _pair(bound: inspect.BoundArguments, returned: Any) -> list[tuple[str, Any, Any]]:
    """Each argument with its name and its gradient."""
    kinds = {name: parameter.kind for name, parameter in bound.signature.parameters.items()}
    arguments: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        if kinds[name] == inspect.Parameter.VAR_POSITIONAL:
            arguments |= {f"{name}[{index}]": item for index, item in enumerate(value)}
        else:
            arguments |= value if kinds[name] == inspect.Parameter.VAR_KEYWORD else {name: value}
    gradients = returned if isinstance(returned, tuple) else (returned,)
    if len(gradients) > len(arguments):
        raise InvalidError(f"it gave {len(gradients)} gradients for {len(arguments)} arguments")
    padded = (*gradients, *[_MISSING] * (len(arguments) - len(gradients)))
    return list(zip(arguments, arguments.values(), padded, strict=True))


def _collect(name: str, argument: Any, gradient: Any, found: list[Tensor | None]) -> None:
    variables: list[int] = []
    each_tensor(argument, lambda tensor: variables.append(tensor.variable))
    if gradient is None or not any(variables):
        return
    if gradient is _MISSING:
        raise InvalidError(f"it gave no gradient for '{name}'; give None if there is none")
    if isinstance(argument, Tensor):
        array = np.asarray(gradient)
        if array.dtype.kind not in "fiub":
            raise InvalidError(f"the gradient for '{name}' is not an array of real numbers")
        if array.shape != argument.array.shape:
            raise InvalidError(
                f"the gradient for '{name}' has shape {list(array.shape)}, "
                f"but '{name}' has {list(argument.array.shape)}"
            )
        found[argument.variable - 1] = cast(array, argument.code)
    elif isinstance(argument, dict) and isinstance(gradient, Mapping):
        for key, item in argument.items():
            _collect(f"{name}[{key!r}]", item, gradient.get(key, _MISSING), found)
    elif isinstance(argument, list) and isinstance(gradient, (list, tuple)):
        if len(gradient) != len(argument):
            raise InvalidError(f"'{name}' has {len(argument)} items, its gradient {len(gradient)}")
        for index, item in enumerate(argument):
            _collect(f"{name}[{index}]", item, gradient[index], found)
    else:
        raise InvalidError(f"the gradient for '{name}' must be a {type(argument).__name__} too")
