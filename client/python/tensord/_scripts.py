"""The part of Client that runs and defines Lua scripts."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from . import _native, _nesting, _options, _values
from ._calls import Calls, Worker
from ._futures import Future
from ._session import Request

# The text itself, or the path of a file in UTF-8.
Script: TypeAlias = str | os.PathLike[str]


def _source(script: Script) -> bytes:
    return _native.c_text(script if isinstance(script, str) else Path(script).read_text("utf-8"))


def _name(script: Script) -> bytes | None:
    """For messages. A function's name is a plainer word than a file's may be."""
    name = "" if isinstance(script, str) else Path(script).name
    return name.encode() if name.replace(".", "_").replace("-", "_").isidentifier() else None


class Scripts(Calls):
    def run(
        self,
        to: Worker,
        script: Script,
        args: Sequence[object] | None = None,
        kwargs: Mapping[str, object] | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Runs a Lua script, given as text or as a Path, as rpc_sync() runs a function."""
        request, _ = self._start(to, script, args, kwargs, timeout, 0)
        return request.finish()

    def run_async(
        self,
        to: Worker,
        script: Script,
        args: Sequence[object] | None = None,
        kwargs: Mapping[str, object] | None = None,
        timeout: float | None = None,
    ) -> Future[Any]:
        """As run(), but returns a future at once."""
        request, options = self._start(to, script, args, kwargs, timeout, _native.COPY_TENSORS)
        return request.future(options.context)

    def _start(
        self,
        to: Worker,
        script: Script,
        args: Sequence[object] | None,
        kwargs: Mapping[str, object] | None,
        timeout: float | None,
        flags: int,
    ) -> tuple[Request, _native.Options]:
        session = self._session
        options = _options.in_context(session, timeout, flags)
        arguments = _values.Arguments(session, args, kwargs, options.records)
        if hosted := _nesting.watched():
            hosted.loses("a script, which may use a trained parameter")
        call = (self._worker(to), _name(script), _source(script), arguments.pointer, options)
        return session.start(session.c.run_async, _values.decode_results, *call), options

    def define(self, to: Worker, name: str, script: Script, timeout: float | None = None) -> None:
        """Stores a Lua script as a function of the worker, for rpc_sync() and the others."""
        session = self._session
        call = (self._worker(to), _native.c_text(name), _source(script), _options.plain(timeout))
        session.start(session.c.define_async, _values.ignore, *call).finish()

    def undefine(self, to: Worker, name: str, timeout: float | None = None) -> None:
        """Removes a function. Calls that have begun go on."""
        session = self._session
        call = (self._worker(to), _native.c_text(name), _options.plain(timeout))
        session.start(session.c.undefine_async, _values.ignore, *call).finish()
