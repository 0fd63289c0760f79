"""What the caller hears besides results: failures, and what a function prints."""

from __future__ import annotations

import io
import os
import sys
import textwrap
import traceback
from contextvars import ContextVar
from typing import Any

from .._errors import Error, FailedError, LimitError
from ._wire import PRINTED, Connection, text_frame

# In bytes. Together they leave room, in a message of 4096, for the workers that pass it on.
_MAX_CAUSE = 600
_MAX_TRACEBACK = 2600
_CHUNK = 4096  # characters of printed text in one frame
_PACKAGE = os.path.dirname(os.path.dirname(__file__))

# The number of the async call that a task, or a thread that it uses, works for.
OWNER: ContextVar[int | None] = ContextVar("owner", default=None)


def _cut(text: str, size: int) -> str:
    data = text.encode(errors="backslashreplace")
    return data[:size].decode(errors="ignore") + ("..." if len(data) > size else "")


def _traceback(error: BaseException) -> str:
    """Of the user's code, with the exceptions that led to it. Its outer frames go if it is long."""
    entries = [
        _cut(entry, _MAX_CAUSE).rstrip("\n") + "\n"
        for entry in traceback.format_exception(error)
        if not entry.startswith((f'  File "{_PACKAGE}', '  File "<frozen importlib'))
    ]
    if not any(entry.startswith("  File") for entry in entries):
        return ""
    kept, size = [], 0
    for entry in reversed(entries):
        kept.append(textwrap.indent(entry, "  "))
        size += len(kept[-1].encode())
        if size > _MAX_TRACEBACK:
            kept[-1] = "  Traceback (most recent call last, outer frames left out):\n"
            break
    return "\n" + "".join(reversed(kept)).rstrip()


def describe_failure(error: BaseException) -> tuple[int, str]:
    """A status and a message."""
    cause = traceback.format_exception_only(error)
    line = next((entry for entry in cause if not entry.startswith(" ")), cause[-1])
    status = LimitError.status if isinstance(error, MemoryError) else FailedError.status
    if isinstance(error, Error):
        status, line = error.status, str(error)
    return status, _cut(line.strip().partition("\n")[0], _MAX_CAUSE) + _traceback(error)


class Output(io.TextIOBase):
    """sys.stdout. During a call it leads to the caller, a line at a time, and else to the log."""

    encoding = "utf-8"

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._pid = os.getpid()
        self._unsent = ""
        self.call: int | None = None  # the number of the one that runs

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return sys.stderr.fileno()

    @property
    def buffer(self) -> Any:
        return sys.stderr.buffer

    def write(self, text: str) -> int:
        if os.getpid() != self._pid:
            return sys.stderr.write(text)
        with self._connection.lock:
            if self.call is None or OWNER.get() not in (None, self.call):
                return sys.stderr.write(text)
            self._unsent += text
            if "\n" in text or len(self._unsent) >= _CHUNK:
                self.flush()
        return len(text)

    def flush(self) -> None:
        if os.getpid() != self._pid:
            return
        with self._connection.lock:
            text, self._unsent = self._unsent, ""
            for start in range(0, len(text), _CHUNK):
                self._connection.send(text_frame(PRINTED, text[start : start + _CHUNK]))

    def end_call(self) -> None:
        with self._connection.lock:
            self.flush()
            self.call = None
