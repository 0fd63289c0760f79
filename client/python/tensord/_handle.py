"""The ownership of a tensord_ref."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from . import _core, _native

if TYPE_CHECKING:
    from ._session import Session

H = TypeVar("H", bound="Handle")


class Handle(_core.Handle):
    """One count of a C handle, given back when the object is collected."""

    __slots__ = ("__weakref__",)
    _session: Session

    def _note_use(self) -> None:
        """A request is about to use its value."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Handle):
            return NotImplemented
        return self._session is other._session and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __copy__(self: H) -> H:
        return self

    def __deepcopy__(self: H, memo: object) -> H:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a reference cannot be pickled; pass str(rref) to get_rref() instead")


@dataclass(frozen=True)
class Reference:
    """An argument that is the reference itself, and not the tensor behind it."""

    handle: Handle


def parse(kind: type[H], session: Session, text: str) -> H:
    """A handle for WORKER:KEY that owns nothing."""
    pointer, error = (ctypes.c_void_p * 1)(), _native.ErrorBuffer()
    if session.c.ref_parse(session.pointer, _native.c_text(text), pointer, error):
        raise error.exception()
    return kind._adopt(session, pointer[0] or 0)


def pointers(handles: Iterable[Handle]) -> ctypes.Array[Any]:
    """A C array of the handles, which the caller keeps alive."""
    found = []
    for handle in handles:
        if not isinstance(handle, Handle):
            raise TypeError(f"expected an RRef, not {type(handle).__name__}")
        found.append(handle._pointer)
    return (ctypes.c_void_p * len(found))(*found)
