"""The C library: where it is, and the parts of tensord.h that the package uses."""

import ctypes
import enum
import functools
import operator
import os
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from ._errors import Error, InvalidError, error_for

SONAME = "libtensord.so.0"
FOREVER = -1.0
MAX_DEPTH = 64
MAX_RANK = 12
EVENT_DONE = 0

NO_GRAD = 1 << 0
REQUIRES_GRAD = 1 << 1
DETACHED = 1 << 2
RETAIN_GRAPH = 1 << 4
MISSING_OK = 1 << 5
ERROR_IF_NONFINITE = 1 << 6
COPY_TENSORS = 1 << 7
AVERAGE = 1 << 10
DETECT_ANOMALY = 1 << 12

PROFILE_SHAPES = 1 << 0
PROFILE_MEMORY = 1 << 1


class Kind(enum.IntEnum):
    NULL = 0
    BOOLEAN = 1
    INTEGER = 2
    REAL = 3
    TEXT = 4
    TENSOR = 5
    REFERENCE = 6
    LIST = 7
    MAP = 8


class Operation(enum.IntEnum):
    BARRIER = 0
    BROADCAST = 1
    REDUCE = 2
    ALL_REDUCE = 3
    GATHER = 4
    ALL_GATHER = 5
    SCATTER = 6
    REDUCE_SCATTER = 7
    ALL_TO_ALL = 8


class Collective(ctypes.Structure):
    _fields_ = (
        ("operation", c_int),
        ("reduction", c_int),
        ("root", c_size_t),
        ("splits", POINTER(c_int64)),
    )


class ErrorBuffer(ctypes.Structure):
    _fields_ = (("status", c_int), ("message", ctypes.c_char * 4096))

    def exception(self) -> Error:
        return error_for(self.status, self.message)


class Input(ctypes.Structure):
    _fields_ = (
        ("dtype", c_int),
        ("rank", c_size_t),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
        ("read", c_void_p),
        ("user", c_void_p),
        ("device", c_char_p),
    )


class Tensor(ctypes.Structure):
    _fields_ = (
        ("dtype", c_int),
        ("rank", c_size_t),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
        ("bytes", c_uint64),
        ("device", c_char_p),
    )


class Options(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("flags", c_uint64),
        ("timeout", c_double),
        ("context", c_char_p),
        ("dtype", c_int),
        ("device", c_char_p),
        ("names", POINTER(c_char_p)),
        ("name_count", c_size_t),
        ("ttl", c_double),
        ("from_", c_char_p),
        ("user", c_void_p),
        ("done", c_void_p),
        ("progress", c_void_p),
        ("print", c_void_p),
        ("sink_begin", c_void_p),
        ("sink_write", c_void_p),
    )


class FuturePointer(c_void_p):
    """Owns a C future, and with it the bytes of the result.

    ctypes makes it as the C function returns, so no KeyboardInterrupt can come in between and
    leave a request reading arrays that are gone.
    """

    def free(self) -> None:
        """For when Ctrl-C comes before a Request has replaced this; see _finalizers.py."""
        if self:
            library().future_abandon(self)
            library().future_free(self)

    __del__ = property(operator.attrgetter("free"))


_P = c_void_p
_TEXT = c_char_p
_OPTIONS = POINTER(Options)
_ERROR = POINTER(ErrorBuffer)

# These may wait or read files, so they release the GIL.
_SLOW: dict[str, tuple[Any, ...]] = {
    "client_open": (c_int, _TEXT, _P, _ERROR),
    "client_close": (None, _P),
    "poll": (c_int, _P, c_int, c_double),
    "future_wait": (c_int, _P, c_double),
    "profile_start": (c_int, _P, c_uint64, _P, _ERROR),
    "profile_stop": (None, _P),
    "profile_save": (c_int, _P, _TEXT, _ERROR),
    "profile_free": (None, _P),
}

# These keep it, since taking it back would cost more than they do.
_QUICK: dict[str, tuple[Any, ...]] = {
    "client_set_timeout": (None, _P, c_double),
    "worker_count": (c_size_t, _P),
    "worker_name": (_TEXT, _P, c_size_t),
    "worker_address": (_TEXT, _P, c_size_t),
    "worker_find": (c_int, _P, _TEXT, _P, _ERROR),
    "ref_parse": (c_int, _P, _TEXT, _P, _ERROR),
    "ref_retain": (_P, _P),
    "ref_release": (None, _P),
    "ref_text": (_TEXT, _P),
    "group_new": (c_int, _P, _TEXT, _P, c_size_t, c_size_t, _P, _ERROR),
    "group_id": (_TEXT, _P),
    "group_free": (None, _P),
    "args_new": (_P,),
    "args_free": (None, _P),
    "args_null": (None, _P, _TEXT),
    "args_boolean": (None, _P, _TEXT, c_bool),
    "args_integer": (None, _P, _TEXT, c_int64),
    "args_real": (None, _P, _TEXT, c_double),
    "args_text": (None, _P, _TEXT, _TEXT),
    "args_tensor": (None, _P, _TEXT, POINTER(Input)),
    "args_literal": (None, _P, _TEXT, POINTER(Input)),
    "args_stored": (None, _P, _TEXT, _P),
    "args_reference": (None, _P, _TEXT, _P),
    "args_list": (None, _P, _TEXT),
    "args_map": (None, _P, _TEXT),
    "args_end": (None, _P),
    "value_kind": (c_int, _P),
    "value_boolean": (c_bool, _P),
    "value_integer": (c_int64, _P),
    "value_real": (c_double, _P),
    "value_text": (_TEXT, _P),
    "value_tensor": (POINTER(Tensor), _P),
    "value_ref": (_P, _P),
    "value_count": (c_size_t, _P),
    "value_item": (_P, _P, c_size_t),
    "value_key": (_TEXT, _P),
    "future_done": (c_bool, _P),
    "future_status": (c_int, _P, _ERROR),
    "future_result": (_P, _P),
    "future_abandon": (None, _P),
    "future_cancel": (None, _P),
    "future_free": (None, _P),
    "value_free": (None, _P),
    "profile_id": (_TEXT, _P),
    "profile_summary": (_P, _P),
    "profile_worker_async": (FuturePointer, _P, _TEXT, c_double, _OPTIONS),
}

# The arguments of each tensord_NAME_async() after the client, or the group.
_REQUESTS: dict[str, tuple[Any, ...]] = {
    "call": (_TEXT, _TEXT, _P, _OPTIONS),
    "remote": (_TEXT, _TEXT, _P, _OPTIONS, _P, c_size_t),
    "run": (_TEXT, _TEXT, _TEXT, _P, _OPTIONS),
    "define": (_TEXT, _TEXT, _TEXT, _OPTIONS),
    "undefine": (_TEXT, _TEXT, _OPTIONS),
    "put": (_TEXT, POINTER(Input), _OPTIONS, _P),
    "fork": (_P, _OPTIONS, _P),
    "fetch": (_P, c_size_t, _OPTIONS),
    "drop": (_P, c_size_t, _OPTIONS),
    "context_open": (_TEXT, _OPTIONS),
    "context_close": (_TEXT, _OPTIONS),
    "backward": (_P, _P, _OPTIONS),
    "gradient": (_P, _OPTIONS),
    "step": (_TEXT, _P, c_size_t, _P, _OPTIONS),
    "clip_gradients": (_P, c_size_t, c_double, c_double, _OPTIONS),
    "group_form": (_TEXT, _P, c_size_t, c_size_t, _OPTIONS),
    "group_collective": (POINTER(Collective), _P, _OPTIONS, _P),
    "group_send": (c_size_t, c_int64, _P, _OPTIONS),
    "group_recv": (c_size_t, c_int64, _OPTIONS),
    "group_average_gradients": (_P, c_size_t, _OPTIONS),
    "barrier": (_TEXT, _TEXT, c_size_t, _OPTIONS),
    "describe_nodes": (_P, c_size_t, ctypes.c_uint32, c_uint64, _OPTIONS),
    "set_node": (_P, POINTER(c_int64), _P, _OPTIONS),
    "prioritize": (_P, _OPTIONS),
    "retain_grad": (_P, _OPTIONS),
    "hook_add": (_P, c_int, _TEXT, _TEXT, _P, _OPTIONS),
    "hook_remove": (_TEXT, _OPTIONS),
    "list_hooks": (_TEXT, _P, _TEXT, _OPTIONS),
    "checkpoint": (_TEXT, _P, c_size_t, _OPTIONS),
    "restore": (_TEXT, _P, c_size_t, _OPTIONS),
    "list_tags": (_TEXT, _P, c_size_t, _OPTIONS),
    "tag_remove": (_TEXT, _P, c_size_t, _OPTIONS),
    "worker_status": (_TEXT, _OPTIONS),
    "list_references": (_TEXT, _TEXT, _TEXT, _OPTIONS),
    "list_contexts": (_TEXT, _TEXT, _OPTIONS),
    "list_ops": (_TEXT, _TEXT, _OPTIONS),
}


def _library_path() -> str:
    chosen = os.environ.get("TENSORD_LIBRARY")
    if chosen:
        return chosen
    from_wheel = Path(__file__).with_name("libtensord.so")
    if from_wheel.is_file():
        return str(from_wheel)
    for root in Path(__file__).resolve().parents[3:4]:
        built = root / "build" / "client" / "lib" / SONAME
        if (root / "client" / "include" / "tensord.h").is_file() and built.is_file():
            return str(built)
    return SONAME


class _Library:
    """tensord_NAME() as the attribute NAME."""

    def __init__(self, path: str) -> None:
        slow, quick = ctypes.CDLL(path), ctypes.PyDLL(path)
        for name, types in _SLOW.items():
            self._bind(slow, name, *types)
        for name, types in _QUICK.items():
            self._bind(quick, name, *types)
        for name, types in _REQUESTS.items():
            self._bind(quick, f"{name}_async", FuturePointer, _P, *types)
        # Not a callback in Python, which would swallow a KeyboardInterrupt.
        self.print_to_stderr = ctypes.cast(quick.tensord_print_to_stderr, c_void_p).value

    def _bind(self, library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> None:
        function = library[f"tensord_{name}"]
        function.restype = result
        function.argtypes = arguments
        setattr(self, name, function)


@functools.cache
def library() -> Any:
    """Loads it on first use, so that the package imports without it."""
    path = _library_path()
    try:
        return _Library(path)
    except (OSError, AttributeError) as cause:
        raise OSError(
            f"cannot load tensord's C library: {cause}; "
            f"install it, or set TENSORD_LIBRARY to the path of {SONAME}"
        ) from None


def c_text(text: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"expected a str, not {type(text).__name__}")
    if "\0" in text:
        raise InvalidError(f"{text[:100]!r} has a NUL character")
    return text.encode()


def optional_c_text(text: str | None) -> bytes | None:
    return None if text is None else c_text(text)
