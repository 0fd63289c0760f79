"""Calls of a worker's ops on references, with PyTorch's conventions for their results."""

from __future__ import annotations

import contextlib
import operator
import sys
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from . import _options
from ._errors import InvalidError, UnsupportedError
from ._handle import Handle

IDENTITY_HINT = "== and != between two references test identity, and a.eq(b) compares elements"


def client_of(rref: Any) -> Any:
    """The calls of the client that the reference belongs to."""
    client = rref._session.calls_class()
    client._session = rref._session
    return client


def flattened(values: Sequence[Any]) -> Iterator[Any]:
    """The arguments, with the items of those that are lists."""
    for value in values:
        yield from value if isinstance(value, (list, tuple)) else (value,)


def immutable(what: str) -> str:
    return (
        f"{what} would change a tensor in place, but tensors on a worker are immutable; "
        "use the form that returns a new one, as in x = x + 1, masked_fill or index_put"
    )


def start(
    on: Any,
    op: str,
    args: Sequence[object],
    kwargs: Mapping[str, object] | None = None,
    results: int | None = None,
) -> Any:
    """Starts a built-in op on the owner of the reference `on`, and waits for nothing."""
    mode: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    torch = sys.modules.get("torch")
    if torch and torch._C._is_any_autocast_enabled():
        raise UnsupportedError("autocast does not reach a worker; convert the references with to()")
    if torch and _options.is_grad_enabled():
        if not torch.is_grad_enabled():
            mode = _options.no_grad()
        elif any(
            isinstance(value, torch.Tensor) and value.requires_grad
            for value in flattened([*args, *(kwargs or {}).values()])
        ):
            raise InvalidError(
                f"{op} got a reference and a local tensor that requires grad, whose gradient would "
                "be lost; detach it, or keep it on a worker with put(..., requires_grad=True)"
            )
    with mode:
        return client_of(on).remote(on.owner_name(), f"op.{op}", args, kwargs, results=results)


# ---- How many results a call gives. These take the op's arguments, and give None for one tensor.


def _is_list(value: object) -> bool:
    return isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0


def _positive(number: Any, what: str) -> int:
    if int(number) <= 0:
        raise InvalidError(f"{what} must be positive, not {int(number)}")
    return int(number)


def _pieces(size: int, length: int) -> int:
    return -(-size // length)


def _split(tensor: Any, split_size_or_sections: Any, dim: int = 0) -> int:
    if _is_list(split_size_or_sections):
        return len(split_size_or_sections)
    size = tensor.shape[dim]
    return _pieces(size, _positive(split_size_or_sections, "the split size")) if size else 1


def _chunk(input: Any, chunks: int, dim: int = 0) -> int:
    size, chunks = input.shape[dim], _positive(chunks, "chunks")
    return _pieces(size, _pieces(size, chunks)) if size else chunks


def _tensor_split(input: Any, *args: Any, dim: int = 0, **kwargs: Any) -> int:
    for cuts in (*args, *kwargs.values()):
        return len(cuts) + 1 if _is_list(cuts) else _positive(cuts, "sections")
    raise TypeError("tensor_split takes a number of sections, or indices")


def _extreme(input: Any, dim: object = None, *_: object, **kwargs: object) -> int | None:
    return 2 if isinstance(kwargs.get("axis", dim), (int, np.integer)) else None


def _nonzero(input: Any, *, as_tuple: bool = False) -> int | None:
    return max(input.ndim, 1) if as_tuple else None


def _where(condition: Any, *args: object, **kwargs: object) -> int | None:
    return None if args or kwargs else _nonzero(condition, as_tuple=True)


def _runs(
    input: Any, return_inverse: bool = False, return_counts: bool = False, dim: object = None
) -> int | None:
    return 1 + return_inverse + return_counts if return_inverse or return_counts else None


def _pooled(*_: object, return_indices: bool = False, **__: object) -> int | None:
    return 2 if return_indices else None


def _one_each(*tensors: object, **_: object) -> int:
    return len(list(flattened(tensors)))


_SELECTIONS = ("cummax", "cummin", "max", "min", "sort", "topk")
Selection = namedtuple("Selection", ("values", "indices"))

COUNTS: dict[str, int | Callable[..., int | None]] = {
    **dict.fromkeys((*_SELECTIONS, "std_mean", "var_mean"), 2),
    **dict.fromkeys(("gru", "lstm_cell", "rnn_relu", "rnn_tanh"), 2),
    **{f"{kind}max_pool{rank}d": _pooled for kind in ("", "adaptive_") for rank in (1, 2, 3)},
    "broadcast_tensors": _one_each,
    "chunk": _chunk,
    "lstm": 3,
    "max": _extreme,
    "meshgrid": _one_each,
    "min": _extreme,
    "nonzero": _nonzero,
    "split": _split,
    "tensor_split": _tensor_split,
    "unbind": lambda input, dim=0: operator.index(input.shape[dim]),
    "unique_consecutive": _runs,
    "where": _where,
}

# Where an op takes its mask. The worker would take a bool for one, which PyTorch does not.
_MASKS = {"where": 0, "masked_fill": 1, "masked_scatter": 1, "masked_select": 1}


def apply(op: str, *args: Any, **kwargs: Any) -> Any:
    """Starts the op on the owner of its first reference. Several results come as a tuple."""
    if kwargs.pop("out", None) is not None or kwargs.pop("inplace", False):
        raise UnsupportedError(immutable(f"{op} with out or inplace"))
    if op in _MASKS:
        masks = (*args[_MASKS[op] :][:1], kwargs.get("mask"), kwargs.get("condition"))
        if any(isinstance(mask, bool) for mask in masks):
            raise TypeError(f"the mask of {op} is a bool and no tensor; {IDENTITY_HINT}")
    on = next((x for x in flattened([*args, *kwargs.values()]) if isinstance(x, Handle)), None)
    if on is None:
        raise TypeError(f"{op} takes a reference as an argument or in a list, but no deeper")
    count = COUNTS.get(op)
    if callable(count):
        count = count(*args, **kwargs)
    if count == 0:
        return ()
    made = start(on, op, args, kwargs, count)
    return Selection(*made) if count and op in _SELECTIONS else made


def method(op: str, *fixed: object) -> Callable[..., Any]:
    """A method that applies the op to its reference, `fixed` and its own arguments."""

    def run(self: Handle, *args: object, **kwargs: object) -> Any:
        return apply(op, self, *fixed, *args, **kwargs)

    run.__name__ = run.__qualname__ = op
    run.__doc__ = f"Starts the op {op} on its owner, and returns at once."
    return run
