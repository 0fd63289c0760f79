"""The part of Client that calls functions and uploads tensors."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from . import _arrays, _native, _nesting, _options, _values
from ._errors import InvalidError, NotFoundError
from ._futures import Future
from ._handle import parse
from ._rref import RRef, WorkerInfo
from ._session import Session

# A name, a place in the cluster file, or what get_worker_info() and RRef.owner() give.
Worker: TypeAlias = str | int | WorkerInfo

_MAX_RESULTS = 1 << 16
_BUILT_IN_METHODS = (b".parameters", b".train", b".eval", b".remove")


def _check_history(tensor: object, options: _native.Options) -> None:
    """put() makes a constant or a new leaf, so it cuts a PyTorch tensor from its history."""
    if getattr(tensor, "grad_fn", None) is None or not _options.is_grad_enabled():
        return
    if not sys.modules["torch"].is_grad_enabled():
        return
    message = (
        "put() would cut a local tensor from its history, since no gradient can reach a client; "
        "detach() it if that is meant, or put its leaves on a worker and compute it there"
    )
    if options.records:
        raise InvalidError(message)
    warnings.warn(message, stacklevel=3)


class Calls:
    _session: Session

    def _worker(self, worker: Worker) -> bytes:
        if isinstance(worker, WorkerInfo):
            worker = worker.name
        if not isinstance(worker, int):
            return _native.c_text(worker)
        session = self._session
        count = session.c.worker_count(session.pointer)
        if not 0 <= worker < count:
            raise InvalidError(f"there is no worker number {worker}; the cluster has {count}")
        return cast("bytes", session.c.worker_name(session.pointer, worker))

    def _runs_user_code(self, to: Worker, name: bytes) -> bool:
        """Asks the worker, since a user function may take the name of an op."""
        session, call = self._session, (self._worker(to), name, _options.plain(None))
        try:
            page = session.start(session.c.list_ops_async, _values.decode, *call).finish()
        except (InvalidError, NotFoundError):  # the call itself will fail
            return False
        language = page["items"][0]["language"]
        return bool(language) and not (language == "python" and name.endswith(_BUILT_IN_METHODS))

    def _callee(self, to: Worker, func: object) -> tuple[str | bytes, str | bytes]:
        if type(to) is str and type(func) is str and not _nesting.hosted_calls:
            return to, func
        name = _values.function_name(func)
        if (hosted := _nesting.watched()) and self._runs_user_code(to, name):
            hosted.loses(f"the function {name.decode()}, which may use a trained parameter")
        return self._worker(to), name

    def rpc_sync(
        self,
        to: Worker,
        func: object,
        args: Sequence[object] | None = None,
        kwargs: Mapping[str, object] | None = None,
        timeout: float | None = None,
        *,
        dtype: object = None,
        device: object = None,
    ) -> Any:
        """Runs an op or a user function on a worker, and returns its result.

        Several results come as a tuple. Lists of numbers that become tensors get `dtype`, and
        tensors move to `device` first.
        """
        session = self._session
        options = _options.in_context(session, timeout, 0, dtype, device)
        worker, function = self._callee(to, func)
        return session.call(worker, function, args, kwargs, options).finish()

    def rpc_async(
        self,
        to: Worker,
        func: object,
        args: Sequence[object] | None = None,
        kwargs: Mapping[str, object] | None = None,
        timeout: float | None = None,
        *,
        dtype: object = None,
        device: object = None,
    ) -> Future[Any]:
        """As rpc_sync(), but returns a future at once. Arrays are copied, so they may change."""
        session = self._session
        options = _options.in_context(session, timeout, _native.COPY_TENSORS, dtype, device)
        worker, function = self._callee(to, func)
        return session.call(worker, function, args, kwargs, options).future(options.context)

    def remote(
        self,
        to: Worker,
        func: object,
        args: Sequence[object] | None = None,
        kwargs: Mapping[str, object] | None = None,
        timeout: float | None = None,
        *,
        results: int | None = None,
        name: str | Sequence[str] | None = None,
        requires_grad: bool = False,
        ttl: float | None = None,
        detached: bool = False,
        from_: Worker | None = None,
        dtype: object = None,
        device: object = None,
    ) -> Any:
        """As rpc_async(), but the result stays on the worker, and an RRef comes back at once.

        A failure is raised where the reference is used. With `results`, the function must give
        that many, and a tuple of references comes back. A named or detached result may never be
        used here, so then the call waits, and raises the failure itself.
        """
        session = self._session
        count = 1 if results is None else results
        if not 1 <= count <= _MAX_RESULTS:
            raise InvalidError(f"results must be from 1 to {_MAX_RESULTS}, not {count}")
        waits = name is not None or detached
        flags = 0 if waits else _native.COPY_TENSORS
        options = _options.in_context(session, timeout, flags, dtype, device)
        _options.keep(options, name, requires_grad, ttl, detached)
        if from_ is not None:
            options.from_ = self._worker(from_)
        worker, function = self._callee(to, func)
        request, rrefs = session.remote(worker, function, args, kwargs, options, count)
        if waits:
            request.finish()
        else:
            making = request.future(options.context)
            for rref in rrefs:
                rref._making = making
        return rrefs[0] if results is None else rrefs

    def put(
        self,
        to: Worker,
        value: object,
        *,
        name: str | None = None,
        requires_grad: bool = False,
        ttl: float | None = None,
        detached: bool = False,
        dtype: object = None,
        device: object = None,
        timeout: float | None = None,
    ) -> RRef:
        """Uploads an array, a DLPack tensor, a number or nested lists of numbers, and waits."""
        session = self._session
        if isinstance(value, np.generic):
            value = np.asarray(value)
        elif not _arrays.is_tensor(value):
            value = _arrays.from_numbers(value)
            if value is None:
                raise InvalidError("put takes a tensor, a number or rectangular lists of numbers")
            if dtype is None and value.dtype.kind == "f":
                value = value.astype(np.float32)
        options = _options.in_context(session, timeout, 0, dtype, device)
        _options.keep(options, name, requires_grad, ttl, detached)
        _check_history(value, options)
        _values.note_sending(value)
        tensor = _arrays.to_input(value)
        request = session.start(
            session.c.put_async, _values.decode_results, self._worker(to), tensor, options, None
        )
        return cast("RRef", request.finish())

    def get_rref(self, text: str) -> RRef:
        """The reference WORKER:KEY. No worker is asked, and collecting it drops nothing."""
        return parse(RRef, self._session, text)
