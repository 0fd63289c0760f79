"""The current autograd context, and the options of a request."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

from . import _arrays, _native
from ._errors import InvalidError

if TYPE_CHECKING:
    from ._session import Session

T = TypeVar("T")

# Each thread and each asyncio task has its own.
current_context: ContextVar[tuple[Session, bytes] | None] = ContextVar("context", default=None)
_recording: ContextVar[bool] = ContextVar("recording", default=True)

_SIZE = ctypes.sizeof(_native.Options)


@contextlib.contextmanager
def assigned(variable: ContextVar[T], value: T) -> Iterator[None]:
    before = variable.get()  # Ctrl-C could come between set() and the storing of its token
    try:
        variable.set(value)
        yield
    finally:
        variable.set(before)


@contextlib.contextmanager
def no_grad() -> Iterator[None]:
    """Calls inside record no edges. It also works as a decorator."""
    with assigned(_recording, False):
        yield


def is_grad_enabled() -> bool:
    return _recording.get()


def plain(timeout: float | None, flags: int = 0, context: str | None = None) -> _native.Options:
    """As in PyTorch, a timeout of 0 is no limit, and a negative one is the default."""
    seconds = 0.0 if timeout is None or timeout < 0 else timeout or _native.FOREVER
    return _native.Options(_SIZE, flags, seconds, _native.optional_c_text(context))


def in_context(
    session: Session,
    timeout: float | None,
    flags: int = 0,
    dtype: object = None,
    device: object = None,
) -> _native.Options:
    """For a request that computes or keeps tensors."""
    options = plain(timeout, flags)
    options.print = session.c.print_to_stderr
    current = current_context.get()
    if current is not None and current[0] is session:
        options.context = current[1]
        if not _recording.get():
            options.flags |= _native.NO_GRAD
    if dtype is not None:
        options.dtype = _arrays.dtype_code(dtype)
    if device is not None:
        options.device = _native.c_text(str(device))
    return options


def records(options: _native.Options) -> bool:
    return options.context is not None and not options.flags & _native.NO_GRAD


def keep(
    options: _native.Options,
    name: str | Sequence[str] | None,
    requires_grad: bool,
    ttl: float | None,
    detached: bool,
) -> None:
    """Says how the worker is to keep what the request makes."""
    if name is not None:
        names = [_native.c_text(each) for each in ([name] if isinstance(name, str) else name)]
        options.names = (ctypes.c_char_p * len(names))(*names)
        options.name_count = len(names)
    if requires_grad:
        options.flags |= _native.REQUIRES_GRAD
    if detached:
        options.flags |= _native.DETACHED
    if ttl is not None:
        if not ttl > 0:
            raise InvalidError(f"ttl must be positive, not {ttl}")
        options.ttl = ttl
