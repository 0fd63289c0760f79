"""rref[index], as a few ops that follow each other without waiting.

As in PyTorch, integers, slices and None apply first, and then all the tensors of indices together.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _arrays, _ops
from ._errors import InvalidError
from ._handle import Handle

_WHOLE = slice(None)
_LARGEST = 2**63 - 1


@dataclass
class _Tensor:
    """A tensor of indices or a mask, which covers `span` dimensions."""

    value: Any
    span: int = 1


def _bound(bound: Any) -> Any:
    if bound is None or isinstance(bound, Handle):
        return bound
    return max(-_LARGEST, min(operator.index(bound), _LARGEST))


def _by_type(tensor: Any) -> int | _Tensor:
    """It waits for a reference."""
    dtype = _arrays.dtype_name(tensor.dtype) or str(tensor.dtype)
    if dtype in ("bool", "uint8"):
        if tensor.ndim == 0:
            raise InvalidError("a mask with no dimensions is not supported as an index")
        return _Tensor(tensor, tensor.ndim)
    if "int" not in dtype:
        raise TypeError(f"an index must hold integers or bools, not {dtype}")
    if tensor.ndim == 0:
        return int(tensor)
    return _Tensor(tensor.astype(np.int64) if isinstance(tensor, np.ndarray) else tensor)


def _parse(item: Any) -> Any:
    """Gives None, Ellipsis, a slice, an int or a _Tensor."""
    if item is None or item is Ellipsis:
        return item
    if isinstance(item, Handle):
        return _Tensor(item)
    if isinstance(item, (bool, np.bool_)):
        raise TypeError(f"a bool is not supported as an index; {_ops.IDENTITY_HINT}")
    if isinstance(item, slice):
        step = 1 if item.step is None else _bound(item.step)
        if isinstance(step, int) and step <= 0:
            raise InvalidError(f"the step of a slice must be positive, not {step}; use flip")
        is_whole = item.start is None and item.stop is None and item.step is None
        return _WHOLE if is_whole else slice(_bound(item.start), _bound(item.stop), step)
    if isinstance(item, (list, tuple, range)):
        array = _arrays.from_numbers(list(item))
        if array is None:
            raise TypeError("a list in an index must be rectangular, and hold integers or bools")
        return _by_type(array if array.size else array.astype(np.int64))
    return _by_type(item) if _arrays.is_tensor(item) else operator.index(item)


def _span(item: Any) -> int:
    return item.span if isinstance(item, _Tensor) else int(item is not None)


def _split_at_ellipsis(rref: Any, items: list[Any]) -> tuple[list[Any], list[Any]]:
    """The items that count from the first dimension, with all the tensors, and the others."""
    if sum(item is Ellipsis for item in items) > 1:
        raise InvalidError("an index can have only one Ellipsis")
    if items and items[-1] is Ellipsis:
        items = items[:-1]
    is_tensor = [isinstance(item, _Tensor) for item in items]
    # What a reference holds matters only for the items after it, unless those are all tensors.
    if any(is_tensor) and (Ellipsis in items or not all(is_tensor[is_tensor.index(True) :])):
        items = [_by_type(x.value) if isinstance(x, _Tensor) else x for x in items]
    if Ellipsis not in items:
        return items, []
    at = items.index(Ellipsis)
    left, right = items[:at], items[at + 1 :]
    if not any(isinstance(item, _Tensor) for item in right):
        return left, right
    return [*left, *[_WHOLE] * (rref.ndim - sum(map(_span, left + right))), *right], []


def _view_steps(left: list[Any], right: list[Any]) -> list[tuple[Any, ...]]:
    """Each is an op and its arguments. They go outwards, so that none renumbers a later one's."""
    placed = [(item, -sum(map(_span, right[at + 1 :])) - 1) for at, item in enumerate(right)]
    placed += reversed([(item, sum(map(_span, left[:at]))) for at, item in enumerate(left)])
    steps: list[tuple[Any, ...]] = []
    for item, dim in placed:
        if item is None:
            steps.append(("unsqueeze", dim))
        elif isinstance(item, int):
            steps.append(("select", dim, item))
        elif isinstance(item, slice) and item is not _WHOLE:
            steps.append(("slice", dim, item.start, item.stop, item.step))
    return steps


def index(rref: Any, key: Any) -> Any:
    if isinstance(key, (str, int, np.integer)) and not isinstance(key, bool):
        return _ops.start(rref, "getitem", (rref, key))
    if isinstance(key, list) and any(isinstance(item, (list, tuple)) for item in key):
        raise TypeError(
            "versions of PyTorch disagree on what nested lists index; give a tuple or an array"
        )
    items = [_parse(item) for item in (key if isinstance(key, tuple) else (key,))]
    left, right = _split_at_ellipsis(rref, items)
    steps = _view_steps(left, right)

    # Too many indices must fail. If no other op would notice them, a whole slice does.
    spanning = [item for item in left + right if item is not None]
    if spanning and ((left and right) or spanning[0 if right else -1] is _WHOLE):
        steps.insert(0, ("slice", sum(map(_span, spanning)) - 1))

    tensors = [x.value if isinstance(x, _Tensor) else None for x in left if not isinstance(x, int)]
    while tensors and tensors[-1] is None:
        tensors.pop()
    if tensors:
        steps.append(("index", tensors))
    for op, *arguments in steps:
        rref = _ops.start(rref, op, (rref, *arguments))
    return rref
