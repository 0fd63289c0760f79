"""Remote references."""

from __future__ import annotations

import contextlib
import ctypes
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from . import _graph, _native, _nesting, _options, _values
from ._arrays import Array
from ._errors import InvalidError, NotFoundError
from ._futures import Future
from ._handle import Reference, pointers
from ._operators import Operators
from ._session import Request, Session


@dataclass(frozen=True)
class WorkerInfo:
    """A worker of the cluster file. `id` is its place there, from 0."""

    name: str
    id: int
    address: str


def worker_info(session: Session, name: str) -> WorkerInfo:
    index, error = ctypes.c_size_t(), _native.ErrorBuffer()
    if session.c.worker_find(session.pointer, _native.c_text(name), ctypes.byref(index), error):
        raise error.exception()
    return WorkerInfo(name, index.value, session.c.worker_address(session.pointer, index).decode())


class RRef(Operators):
    """A tensor that lives on a worker.

    Unless it is named or detached, the worker frees it once this object is collected.
    """

    __slots__ = ("_making",)
    _making: Future[None]

    def __bool__(self) -> bool:
        """The truth of its value, which it waits for and downloads."""
        if hasattr(self, "_fixed_truth"):
            return self._truth_of_equality()
        info = self.info()
        if info["shape"] is not None and math.prod(info["shape"]) != 1:
            problem = (
                f"the truth of a tensor of shape {info['shape']} is ambiguous; use the op any or "
                "all, or test the reference with 'is not None'"
            )
            if info["dtype"] == "bool":
                raise InvalidError(problem)
            # Released programs tell a reference from None this way, as in a collective's results.
            warnings.warn(problem, RuntimeWarning, stacklevel=2)
            return True
        with _options.no_grad():
            return bool(self.to_here())

    def _note_use(self) -> None:
        hosted = _nesting.watched()
        if hosted is None or hasattr(self, "_making"):  # the call that makes it has been checked
            return
        context = (self._session, _native.c_text(hosted.context))
        with (
            _options.assigned(_options.current_context, context),
            contextlib.suppress(InvalidError, NotFoundError),  # it has no node
        ):
            self.node()
            hosted.loses(f"{self}, which requires grad")

    def owner_name(self) -> str:
        return str(self).partition(":")[0]

    def owner(self) -> WorkerInfo:
        return worker_info(self._session, self.owner_name())

    def confirmed_by_owner(self) -> bool:
        """Whether the call that makes it has succeeded."""
        making = getattr(self, "_making", None)
        return making is None or (making._collect() and making._error is None)

    def wait(self, timeout: float | None = None) -> RRef:
        """Waits for the call that makes it, and raises that call's error. Downloads nothing."""
        if hasattr(self, "_making"):
            self._making.wait(timeout)
        return self

    def _fetch(self, timeout: float | None) -> Request:
        self._note_use()
        session, options = self._session, _options.plain(timeout)
        return session.start(
            session.c.fetch_async, _values.decode_results, pointers([self]), 1, options
        )

    def to_here(self, timeout: float | None = None) -> Array:
        """Waits for the value and downloads it."""
        return cast("Array", self._fetch(timeout).finish())

    def to_here_async(self, timeout: float | None = None) -> Future[Array]:
        return self._fetch(timeout).future(_options.in_context(self._session, None).context)

    def info(self, timeout: float | None = None) -> dict[str, Any]:
        """Its dtype, shape, device, holders and so on, once the call that makes it is done."""
        session = self.wait(timeout or None)._session
        worker, _, key = _native.c_text(str(self)).partition(b":")
        page = session.start(
            session.c.list_references_async,
            _values.decode,
            *(worker, key, None, _options.plain(timeout)),
        ).finish()
        return cast("dict[str, Any]", page["items"][0])

    def fork(
        self,
        *,
        name: str | None = None,
        requires_grad: bool = False,
        ttl: float | None = None,
        detached: bool = False,
        timeout: float | None = None,
    ) -> RRef:
        """Registers one more holder of the value."""
        session = self._session
        options = _options.in_context(session, timeout)
        _options.keep(options, name, requires_grad, ttl, detached)
        request = session.start(
            session.c.fork_async, _values.decode_results, self._pointer, options, None
        )
        return cast("RRef", request.finish())

    def drop(self, *, missing_ok: bool = False, timeout: float | None = None) -> None:
        """Releases it on its worker now, even if it is named or detached."""
        session = self._session
        options = _options.plain(timeout, _native.MISSING_OK if missing_ok else 0)
        session.start(session.c.drop_async, _values.ignore, pointers([self]), 1, options).finish()

    def backward(
        self,
        dist_autograd_ctx_id: str,
        retain_graph: bool = False,
        *,
        gradient: object = None,
        detect_anomaly: bool = False,
        timeout: float | None = None,
    ) -> None:
        """Runs the backward pass from here. A root that is not a scalar needs its `gradient`."""
        session = self._session
        flags = _native.RETAIN_GRAPH if retain_graph else 0
        flags |= _native.DETECT_ANOMALY if detect_anomaly else 0
        options = _options.plain(timeout, flags, dist_autograd_ctx_id)
        arguments = _values.Arguments(session, None if gradient is None else [gradient])
        session.start(
            session.c.backward_async, _values.ignore, self._pointer, arguments.pointer, options
        ).finish()

    def node(self, timeout: float | None = None) -> _graph.Node:
        """Where its gradient goes in the current context: for a leaf, an AccumulateGrad."""
        options = _options.in_context(self._session, timeout)
        node_id = _graph.describe([self], 1, 0, options)[0]["id"]
        return _graph.Node(self, _graph.current_context(self._session), node_id)

    @property
    def grad_fn(self) -> _graph.Node | None:
        """As node(), but None for a leaf, and for what does not require grad in this context."""
        if _graph.current_context(self._session) is None or self.info()["leaf"]:
            return None
        try:
            return self.node()
        except InvalidError:
            return None

    def register_hook(
        self,
        func: object = None,
        args: Sequence[object] | None = None,
        kwargs: Mapping[str, object] | None = None,
        *,
        source: str | None = None,
        timeout: float | None = None,
    ) -> _graph.HookHandle:
        """Runs an op, a worker's function or a Lua `source` on its gradient, before `args`.

        A result replaces the gradient. A hook on a leaf fires in every context.
        """
        options = _options.in_context(self._session, timeout)
        return _graph.add_hook(self, _graph.TENSOR_HOOK, (func, args, kwargs, source), options)

    def retain_grad(self, timeout: float | None = None) -> None:
        """Lets get_gradients() give its gradient in the current context, though it is no leaf."""
        session, options = self._session, _options.in_context(self._session, timeout)
        session.start(session.c.retain_grad_async, _values.ignore, self._pointer, options).finish()

    def as_reference(self) -> object:
        """An argument that gives a user function the reference itself, instead of the tensor."""
        return Reference(self)
