"""A C client, its requests, and the thread that moves bytes while the program does not wait."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import os
import queue
import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeAlias

from . import _native
from ._errors import FailedError, InvalidError
from ._finalizers import Steps
from ._futures import Future

# Python handles a signal only between calls into C, so no call may last longer than this.
_WAIT_SLICE = 0.05
# How often the background thread checks on a program that does its own waiting.
_PAUSE = 0.005
_POLL_SLICE = 0.02

# Turns a request's result, a tensord_value, into what Python gets.
Decoder: TypeAlias = Callable[["Request", int], Any]


def _current_interrupt() -> int:
    """The id of the KeyboardInterrupt that is being handled, or 0."""
    error = sys.exc_info()[1]
    return id(error) if isinstance(error, KeyboardInterrupt) else 0


class Request:
    """A request in flight. Arrays that it borrows must outlive it."""

    __slots__ = ("awaited", "context", "decode", "interrupt", "pointer", "session")

    def __init__(self, session: Session, pointer: _native.FuturePointer, decode: Decoder) -> None:
        if pointer:
            vars(pointer)["free"] = session.freeing.bound(pointer.value)
        self.session = session
        self.pointer = pointer
        self.decode = decode
        self.context: bytes | None = None
        self.awaited = True  # by drain()
        self.interrupt = 0  # that was being handled when it was left to go on by itself

    def done(self) -> bool:
        return bool(self.session.c.future_done(self.pointer))

    def cancel(self) -> None:
        self.session.check_process()
        self.session.c.future_cancel(self.pointer)

    def wait(self, deadline: float | None) -> bool:
        session = self.session
        session.check_process()
        while True:
            left = _WAIT_SLICE if deadline is None else max(deadline - time.monotonic(), 0)
            session.busy = True
            if session.c.future_wait(self.pointer, min(left, _WAIT_SLICE)) == _native.EVENT_DONE:
                return True
            if left == 0:
                return False

    def result(self) -> Any:
        c = self.session.c
        result = c.future_result(self.pointer)
        if result:
            return self.decode(self, result)
        error = _native.ErrorBuffer()
        c.future_status(self.pointer, error)
        raise error.exception()

    def finish(self) -> Any:
        """Waits for the result. Ctrl-C abandons the request."""
        try:
            self.wait(None)
        except BaseException:
            self.session.c.future_abandon(self.pointer)
            raise
        self.session.sweep_oldest()
        return self.result()

    def future(self, context: bytes | None = None, *, awaited: bool = True) -> Future[Any]:
        """Lets it go on by itself. It must borrow nothing."""
        future: Future[Any] = Future()
        future._request = self
        self.context, self.awaited, self.interrupt = context, awaited, _current_interrupt()
        self.session.track(future, self)
        self.session.c.future_wait(self.pointer, 0)  # sends it now
        return future

    def watch(self, future: Future[Any]) -> None:
        self.session.watch(future)

    def forget(self, future: Future[Any]) -> None:
        self.session.forget(future)


class Session:
    """What a Client, its references and its futures share.

    Nothing here waits for a lock, since Ctrl-C can leave one held even in a `with`. Each access to
    what threads share is one call of a built-in.
    """

    def __init__(self, cluster: bytes | None, make_rref: Callable[[Session, int], object]) -> None:
        self.c = _native.library()
        self.make_rref = make_rref  # for a tensord_ref in a result, whose count it takes
        self.pid = os.getpid()
        self.busy = False  # the program has waited since the background thread last looked
        self.cleanups: dict[str, Callable[[], object]] = {}  # close() runs them first
        self.deployments = itertools.count()
        self._closed = False
        self._anchor = ctypes.c_void_p()
        self.pointer = ctypes.c_void_p()
        self._closing = threading.Lock()  # taken once, and never released
        self._pending: OrderedDict[Future[Any], Request] = OrderedDict()
        self._watched: set[Future[Any]] = set()  # those with callbacks
        self._wakeups: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._asleep = self._has_work = False
        self.releasing = Steps(self.c.ref_release, self._wakeups.put)
        self.freeing = Steps(self.c.future_abandon, self.c.future_free)

        error = _native.ErrorBuffer()
        if self.c.client_open(cluster, ctypes.byref(self.pointer), error):
            raise error.exception()
        # While a handle lives, requests that race with close() fail instead of crashing.
        worker = self.c.worker_name(self.pointer, 0) or b""
        if self.c.ref_parse(self.pointer, worker + b":anchor", ctypes.byref(self._anchor), None):
            self.c.client_close(self.pointer)
            raise InvalidError("the cluster file has no workers")
        self._finalizer = Steps(self.c.ref_release).finalizer(self._anchor)
        threading.Thread(target=self._serve, name="tensord", daemon=True).start()

    def check_process(self) -> None:
        if self.pid != os.getpid():
            raise FailedError("the client was opened before a fork; open another in this process")

    def start(self, function: Any, decode: Decoder, *arguments: object) -> Request:
        """Starts a request with a tensord_NAME_async() and its arguments after the client."""
        self.check_process()
        return Request(self, function(self.pointer, *arguments), decode)

    def close(self) -> None:
        if self.pid != os.getpid():
            return
        if self._closing.acquire(blocking=False):
            try:
                for cleanup in list(self.cleanups.values()):
                    cleanup()
            finally:
                self._closed = True
                self.c.client_close(self.pointer)
                self._wakeups.put(None)

    # ---- Futures in flight

    def track(self, future: Future[Any], request: Request) -> None:
        if not self._closed:
            self._pending[future] = request
        self.wake()

    def watch(self, future: Future[Any]) -> None:
        self._watched.add(future)
        if future not in self._pending:
            self._watched.discard(future)
        future._collect()

    def forget(self, future: Future[Any]) -> None:
        self._pending.pop(future, None)
        self._watched.discard(future)

    def _in_flight(self) -> list[tuple[Future[Any], Request]]:
        futures = list(self._pending)
        return [(future, request) for future in futures if (request := self._pending.get(future))]

    def sweep_oldest(self) -> None:
        """Lets go of finished requests, whose results may be all that holds a reference."""
        while self._pending:
            oldest = next(itertools.chain(self._pending), None)  # it calls iter() inside next()
            if oldest is None or oldest in self._watched or not oldest._collect():
                return
            self.forget(oldest)

    def drain(self, context: bytes | None = None) -> None:
        """Waits for the requests in flight, or for those of one context.

        While Ctrl-C is being handled, that leaves out those from before it.
        """
        interrupt = _current_interrupt()
        while True:
            futures = [
                future
                for future, request in self._in_flight()
                if request.awaited
                and context in (None, request.context)
                and interrupt in (0, request.interrupt)
            ]
            if not futures:
                return
            for future in futures:
                future._settle(None)
                self.forget(future)

    # ---- The background thread

    def wake(self) -> None:
        """Says that there is something to send."""
        self._has_work = True
        if self._asleep:
            self._wakeups.put(None)

    def _sweep(self) -> None:
        for future, request in self._in_flight():
            if request.done():
                with contextlib.suppress(SystemExit):  # a callback's must not end this thread
                    future._collect()

    def _serve(self) -> None:
        next_sweep = 0.0
        while not self._closed:
            self._asleep = True
            if not self._has_work and not self._pending:
                self._wakeups.get()
                self._has_work = True
            self._asleep = False
            for _ in range(self._wakeups.qsize()):  # each released reference adds one
                self._wakeups.get()
                self._has_work = True
            # A thread that waits gets its answer soonest when it reads the socket itself.
            if not self._watched:
                self.busy = False
                time.sleep(_PAUSE)
            if self._watched or not self.busy:
                self._has_work = False
                self.c.poll(self.pointer, -1, _POLL_SLICE)
            # However many are in flight, looking at them takes a fifth of the time at most.
            if time.monotonic() >= next_sweep:
                before = time.thread_time()
                self._sweep()
                next_sweep = time.monotonic() + min(4 * (time.thread_time() - before), 0.5)
        self._sweep()
