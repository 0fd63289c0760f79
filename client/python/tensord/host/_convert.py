"""Arguments and results, between the wire's values and what a function works with."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .. import _arrays
from .._arrays import BFLOAT16, LAYOUTS, Array
from .._errors import InvalidError, LimitError
from .._handle import Handle
from .._marks import RefName
from .._native import MAX_DEPTH
from ._wire import Tensor

_FLOAT32, _FLOAT64 = 1, 2
_LIST_WORDS = re.compile(r"\b(list|tuple|sequence|iterable)\b", re.IGNORECASE)
_NUMBER_WORDS = re.compile(r"\b(int|float|bool)\b")
_TENSOR_WORDS = re.compile(r"\b(ndarray|tensor|array|arraylike)\b", re.IGNORECASE)


def is_floating(tensor: Tensor) -> bool:
    return tensor.code <= BFLOAT16


def as_array(tensor: Tensor) -> Array:
    """NumPy has no bfloat16, so that is widened, exactly, to float32."""
    return _arrays.widen_bfloat16(tensor.array) if tensor.code == BFLOAT16 else tensor.array


def cast(array: Array, code: int) -> Tensor:
    if code != BFLOAT16:
        return Tensor(np.asarray(array, LAYOUTS[code], order="C"), code)
    wide = np.asarray(array, np.float32)
    bits = wide.view(np.uint32).astype(np.int64)
    nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return Tensor(
        np.array(np.where(np.isnan(wide), 0x7FC0, nearest_even), np.uint16, order="C"), code
    )


def each_tensor(value: Any, change: Callable[[Tensor], Any]) -> Any:
    """A wire value with each of its tensors changed, depth first."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: each_tensor(item, change) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(each_tensor(item, change) for item in value)
    return value


def plain_tensor(value: Any) -> Tensor:
    return Tensor(*_arrays.to_bytes(value))


def to_wire(value: Any, describe: Callable[[Any], Tensor] = plain_tensor, depth: int = 0) -> Any:
    """`describe` sees each tensor, depth first."""
    if isinstance(value, (bool, np.bool_)):
        return bool(value)
    if isinstance(value, np.number):  # what NumPy's reductions give in place of a 0-d array
        return describe(np.asarray(value))
    if isinstance(value, int):
        return _arrays.checked_integer(value)
    if value is None or isinstance(value, (float, str)):
        return value
    if _arrays.is_tensor(value):
        return describe(value)
    if isinstance(value, Handle):
        return RefName(value)
    if not isinstance(value, (list, tuple, Mapping)):
        raise InvalidError(f"cannot return a value of type {type(value).__name__}")
    if depth >= MAX_DEPTH:
        raise LimitError(f"the result nests more than {MAX_DEPTH} deep")
    if not isinstance(value, Mapping):
        return [to_wire(item, describe, depth + 1) for item in value]
    for key in value:
        if not isinstance(key, str):
            raise InvalidError(f"cannot return a dict with the key {key!r}, which is not a string")
    return {key: to_wire(item, describe, depth + 1) for key, item in value.items()}


def results_of(returned: Any, describe: Callable[[Any], Tensor]) -> list[Any]:
    """A tuple is several results."""
    results = returned if isinstance(returned, tuple) else (returned,)
    return [to_wire(result, describe) for result in results]


class Callee:
    """Something to call, and how its parameters take their arguments."""

    def __init__(self, target: Callable[..., Any], literals_are_lists: bool = False) -> None:
        try:
            self.signature = inspect.signature(target)
        except (TypeError, ValueError):  # it is written in C
            self.signature = inspect.signature(lambda *args, **kwargs: None)
        own = vars(target).get("__doc__") if isinstance(target, type) else target.__doc__
        self.summary = (own or "").strip().partition("\n")[0][:200]
        self._wishes: dict[str, tuple[bool, bool]] = {}
        for name, parameter in self.signature.parameters.items():
            # By their words, since annotations may be strings that cannot be evaluated.
            words = str(parameter.annotation)
            tensor, listed = _TENSOR_WORDS.search(words), _LIST_WORDS.search(words)
            as_list = not tensor and (literals_are_lists or bool(listed))
            self._wishes[name] = (as_list, bool(tensor) and not _NUMBER_WORDS.search(words))

    def usage(self, first: str = "") -> str:
        shown = [
            parameter.replace(annotation=parameter.empty)
            for parameter in self.signature.parameters.values()
        ]
        text = str(
            self.signature.replace(parameters=shown, return_annotation=inspect.Parameter.empty)
        )
        return (f"({first}{', ' if shown else ''}{text[1:]}" if first else text)[:500]

    def bind(self, call: dict[str, Any]) -> inspect.BoundArguments:
        """The call's arguments, still as wire values, but with no literals left."""
        positional, keywords = [], {}
        for key, value in zip(call["keywords"], call["arguments"], strict=True):
            if key in keywords:
                raise InvalidError(f"argument '{key}' is given twice")
            if key is None:
                positional.append(value)
            else:
                keywords[key] = value
        try:
            bound = self.signature.bind(*positional, **keywords)
        except TypeError as error:
            raise InvalidError(f"{error}; it takes {self.usage()}") from None
        for name, value in bound.arguments.items():
            bound.arguments[name] = _settle(value, *self._wishes[name], call["dtype"])
        return bound


def _settle(value: Any, as_list: bool, as_tensor: bool, dtype: int) -> Any:
    def settle(tensor: Tensor) -> Any:
        if not tensor.literal:
            return tensor
        if as_list:
            return tensor.array.tolist()
        return cast(tensor.array, dtype or (_FLOAT32 if tensor.code == _FLOAT64 else tensor.code))

    if as_tensor and isinstance(value, (int, float)):
        value = plain_tensor(np.asarray(value))
        value.literal = True
    return each_tensor(value, settle)


def unpack(
    bound: inspect.BoundArguments, change: Callable[[Tensor], Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return each_tensor(bound.args, change), each_tensor(bound.kwargs, change)
