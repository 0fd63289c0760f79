"""Arguments and results between Python and the C library."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import _arrays, _native, _nesting
from ._errors import InvalidError, LimitError
from ._finalizers import Finalizer
from ._handle import Handle, Reference
from ._marks import mark_of
from ._native import Kind, c_text
from ._session import Request, Session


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


class Arguments:
    """A tensord_args. It keeps alive the arrays that a request borrows from it."""

    __slots__ = ("_arrays", "_c", "_finalizer", "_recording", "pointer")

    def __init__(
        self,
        session: Session,
        positional: Sequence[object] | None,
        keywords: Mapping[str, object] | None = None,
        recording: bool = False,
    ) -> None:
        self._c = session.c
        self.pointer = self._c.args_new()
        self._finalizer = Finalizer(self._c.args_free, self.pointer)
        self._arrays: list[_arrays.Array] = []
        self._recording = recording
        session.check_process()
        if positional is not None and not isinstance(positional, (tuple, list)):
            raise TypeError(f"args must be a tuple or a list, not {type(positional).__name__}")
        for value in positional or ():
            self._add(None, value, 0)
        for key, value in keywords.items() if keywords else ():
            if key == "":
                raise InvalidError("a keyword is empty")
            self._add(c_text(key), value, 0)

    def _add(self, key: bytes | None, value: Any, depth: int) -> None:
        c, args = self._c, self.pointer
        if isinstance(value, Handle):
            value._note_use()
            c.args_stored(args, key, value._pointer)
        elif isinstance(value, np.ndarray):
            self._add_tensor(c.args_tensor, key, value)
        elif isinstance(value, (bool, np.bool_)):
            c.args_boolean(args, key, bool(value))
        elif isinstance(value, (int, np.integer)):
            c.args_integer(args, key, _arrays.checked_integer(value))
        elif isinstance(value, (float, np.floating)):
            c.args_real(args, key, float(value))
        elif isinstance(value, str):
            c.args_text(args, key, c_text(value))
        elif value is None:
            c.args_null(args, key)
        elif isinstance(value, (list, tuple, Mapping)):
            self._add_items(key, value, depth + 1)
        else:
            self._add_other(key, value)

    @staticmethod
    def _as_literal(items: Any) -> Any:
        return _arrays.from_numbers(items)

    def _add_items(self, key: bytes | None, items: Any, depth: int) -> None:
        if depth > _native.MAX_DEPTH:
            raise LimitError(f"the arguments nest more than {_native.MAX_DEPTH} deep")
        if isinstance(items, Mapping):
            self._c.args_map(self.pointer, key)
            for name, item in items.items():
                self._add(c_text(name), item, depth)
        elif (numbers := self._as_literal(items)) is not None:
            self._add_tensor(self._c.args_literal, key, numbers)
            return
        else:
            self._c.args_list(self.pointer, key)
            for item in items:
                self._add(None, item, depth)
        self._c.args_end(self.pointer)

    def _add_other(self, key: bytes | None, value: Any) -> None:
        if isinstance(value, Reference):
            value.handle._note_use()
            self._c.args_reference(self.pointer, key, value.handle._pointer)
        elif (dtype := _arrays.dtype_name(value)) is not None:
            self._c.args_text(self.pointer, key, c_text(dtype))
        elif _arrays.is_tensor(value):
            if self._recording and getattr(value, "requires_grad", False):
                raise InvalidError(
                    "a local tensor requires grad, but no gradient can reach a client; detach it, "
                    "or keep it on a worker with put(..., requires_grad=True)"
                )
            note_sending(value)
            self._add_tensor(self._c.args_tensor, key, value)
        elif _from_torch(type(value)) and type(value).__name__ == "device":
            self._c.args_text(self.pointer, key, c_text(str(value)))
        else:
            raise TypeError(f"cannot send a value of type {type(value).__name__}")

    def _add_tensor(self, append: Any, key: bytes | None, value: object) -> None:
        description, array = _arrays.to_input(value)
        self._arrays.append(array)
        append(self.pointer, key, description)


def decode(request: Request, value: int) -> Any:
    c = request.session.c
    kind = c.value_kind(value)
    if kind == Kind.TENSOR:
        return _arrays.from_result(c.value_tensor(value).contents, request.pointer)
    if kind in (Kind.LIST, Kind.MAP):
        items = [c.value_item(value, index) for index in range(c.value_count(value))]
        if kind == Kind.LIST:
            return [decode(request, item) for item in items]
        return {c.value_key(item).decode(errors="replace"): decode(request, item) for item in items}
    if kind == Kind.REFERENCE:
        return request.session.make_rref(request.session, c.ref_retain(c.value_ref(value)))
    if kind == Kind.TEXT:
        return c.value_text(value).decode(errors="replace")
    if kind == Kind.BOOLEAN:
        return c.value_boolean(value)
    if kind == Kind.INTEGER:
        return c.value_integer(value)
    return c.value_real(value) if kind == Kind.REAL else None


def decode_results(request: Request, results: int) -> Any:
    """As a Python function returns them: None, one value, or a tuple."""
    c = request.session.c
    count = c.value_count(results)
    if count == 1:
        return decode(request, c.value_item(results, 0))
    return tuple(decode(request, results)) or None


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


def ignore(request: Request, results: int) -> None:
    """For a request whose success is all there is to know."""
