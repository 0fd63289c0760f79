"""The part of Client that profiles."""

from __future__ import annotations

import ctypes
import os
from types import TracebackType
from typing import Any, cast

from . import _native, _options, _values
from ._calls import Calls, Worker
from ._core import Finalizer
from ._errors import InvalidError
from ._session import Request


def _file_name(path: str | os.PathLike[str]) -> bytes:
    name = os.fsencode(path)
    if b"\0" in name:
        raise InvalidError("the trace's path has a NUL character")
    return name


class Profile:
    """A running profile, from Client.profile(). Leaving its `with` block stops it."""

    def __init__(self, client: Calls, path: str | os.PathLike[str] | None, flags: int) -> None:
        self._client = client
        self._session = session = client._session
        self._path = None if path is None else _file_name(path)
        self._pointer = ctypes.c_void_p()
        session.check_process()
        error = _native.ErrorBuffer()
        if session.c.profile_start(session.pointer, flags, ctypes.byref(self._pointer), error):
            raise error.exception()
        self._finalizer = Finalizer(session.c.profile_free, self._pointer)
        self.id: str = session.c.profile_id(self._pointer).decode()

    def __enter__(self) -> Profile:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if error is None:
                self._session.drain()
        finally:
            self.stop()
            if self._path is not None:
                self.export_chrome_trace(os.fsdecode(self._path))

    def watch(self, *workers: Worker, seconds: float, timeout: float | None = None) -> None:
        """Adds all that the workers do for anyone during the next `seconds`, and waits."""
        session = self._session
        session.check_process()
        start = session.c.profile_worker_async
        names = [self._client._worker(worker) for worker in workers]
        options = _options.plain(timeout)
        requests = [
            Request(session, start, _values.ignore, (self._pointer, name, seconds, options))
            for name in names
        ]
        for request in requests:
            request.finish()

    def stop(self) -> None:
        self._session.check_process()
        self._session.c.profile_stop(self._pointer)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Stops it, and writes the trace. It is gzipped if the name ends in ".gz"."""
        self.stop()
        error = _native.ErrorBuffer()
        if self._session.c.profile_save(self._pointer, _file_name(path), error):
            raise error.exception()

    def summary(self) -> dict[str, Any]:
        """Stops it, and gives its id, events, dropped and summary, which is a list of rows."""
        self.stop()
        c = self._session.c
        result = c.profile_summary(self._pointer)
        try:
            return cast("dict[str, Any]", _values.decode(self._session, result))
        finally:
            c.value_free(result)


class Profiling(Calls):
    def profile(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        record_shapes: bool = False,
        profile_memory: bool = False,
    ) -> Profile:
        """Profiles this client's requests, from any thread. `with` writes the trace to `path`."""
        flags = _native.PROFILE_SHAPES * record_shapes | _native.PROFILE_MEMORY * profile_memory
        return Profile(self, path, flags)
