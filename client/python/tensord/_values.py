"""Arguments and results between Python and the C library."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from . import _arrays, _core, _native, _nesting
from ._core import Arguments as Arguments
from ._core import decode as decode
from ._core import decode_results as decode_results
from ._core import ignore as ignore
from ._errors import InvalidError
from ._handle import Reference
from ._marks import mark_of
from ._native import c_text
from ._session import Session


def _from_torch(thing: object) -> bool:
    module = getattr(getattr(thing, "__objclass__", thing), "__module__", None)
    return isinstance(module, str) and module.partition(".")[0] == "torch"


def function_name(function: object) -> bytes:
    """A name, a marked function, or one of PyTorch's, which stands for the op of its name."""
    if isinstance(function, str):
        return c_text(function)
    if mark := mark_of(function):
        return c_text(mark.name)
    name = getattr(function, "__name__", None)
    if not (callable(function) and name and _from_torch(function)):
        raise TypeError(
            f"cannot send {function!r}: no code travels with a call, so give the name of an op or "
            "of a function that the worker has"
        )
    public = vars(sys.modules["torch.nn.functional"])
    if public.get(name) is not function:  # logsigmoid, for one, calls itself log_sigmoid
        name = next((key for key, value in public.items() if value is function), name)
    return c_text(f"op.{name}")


def note_sending(tensor: object) -> None:
    if getattr(tensor, "requires_grad", False) and (hosted := _nesting.watched()):
        hosted.loses("a tensor that requires grad")


def _convert(value: Any, recording: bool) -> object:
    """An argument that the extension does not know, as one that it does.

    Here a handle means the reference itself, and a tuple is an array and its dtype's code.
    """
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, Reference):
        return value.handle
    if (dtype := _arrays.dtype_name(value)) is not None:
        return dtype
    if _arrays.is_tensor(value):
        if recording and getattr(value, "requires_grad", False):
            raise InvalidError(
                "a local tensor requires grad, but no gradient can reach a client; detach it, "
                "or keep it on a worker with put(..., requires_grad=True)"
            )
        note_sending(value)
        return _arrays.to_bytes(value)
    if _from_torch(type(value)) and type(value).__name__ == "device":
        return str(value)
    raise TypeError(f"cannot send a value of type {type(value).__name__}")


_core.provide(convert=_convert)


def all_pages(
    session: Session, function: Any, options: _native.Options, *arguments: object
) -> list[dict[str, Any]]:
    """The items of a listing."""
    items: list[dict[str, Any]] = []
    after = None
    while True:
        page = session.start(function, decode, *arguments, after, options).finish()
        items += page["items"]
        after = _native.optional_c_text(page["next"])
        if after is None:
            return items
