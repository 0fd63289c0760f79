"""Futures, as in torch.futures."""

from __future__ import annotations

import contextlib
import contextvars
import logging
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterable
from typing import Any, Generic, TypeVar

from . import _core
from ._errors import TimedOutError

T = TypeVar("T")
U = TypeVar("U")


class Future(_core.Future, Generic[T]):
    """The result of a request, or of a callback, that may not be there yet."""

    # It has no lock, which Ctrl-C could leave held. What completes it is a request, other futures,
    # or else set_result(). The extension makes those of requests, and does not call __init__().
    _sources: tuple[Future[Any], ...] = ()

    def __init__(self) -> None:
        self._waiters: list[queue.SimpleQueue[None]] = []

    def done(self) -> bool:
        request = self._request
        return self._done or (request is not None and request.done())

    def wait(self, timeout: float | None = None) -> T:
        """Returns the value, or raises the error.

        After `timeout` seconds it raises TimedOutError. Neither that nor Ctrl-C ends the request.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        if not self._done and not self._settle(deadline):
            raise TimedOutError(f"the future was not done within {timeout} seconds")
        if self._error is not None:
            raise self._error
        value: T = self._value
        return value

    def __await__(self) -> Generator[Any, None, T]:
        """As wait(), in an asyncio task. Cancelling the task cancels the request."""
        import asyncio  # noqa: PLC0415 (it is slow to import)

        if not self.done():
            loop, done = asyncio.get_running_loop(), asyncio.Event()
            self.add_done_callback(
                lambda _: loop.is_closed() or loop.call_soon_threadsafe(done.set)
            )
            try:
                yield from done.wait().__await__()
            except asyncio.CancelledError:
                self.cancel()
                raise
        return self.wait()

    def value(self) -> T:
        """As wait(), for a future that is done."""
        if not self.done():
            raise RuntimeError("the future is not done; use wait()")
        return self.wait()

    def cancel(self) -> None:
        """Asks the worker to cancel. wait() tells how the request ended: it may yet succeed."""
        for future in self._unfinished():
            request = future._request
            if request is not None:
                request.cancel()

    def then(self, callback: Callable[[Future[T]], U]) -> Future[U]:
        """A future for `callback(self)`, which runs once this one is done."""
        chained: Future[U] = Future()
        chained._sources = (self,)
        self.add_done_callback(lambda _: chained._compute(lambda: callback(self)))
        return chained

    def add_done_callback(self, callback: Callable[[Future[T]], object]) -> None:
        """Runs `callback(self)` once it is done, in the autograd context that is current now."""
        scope = contextvars.copy_context()

        def run() -> None:
            try:
                scope.run(callback, self)
            except Exception:
                logging.getLogger("tensord").exception("a future's callback failed")

        request = self._request
        self._when_noticed(run)
        if request is not None and not self._done:
            request.session.watch(self)

    def _when_noticed(self, run: Callable[[], object]) -> None:
        """Runs it once the future is found to be done. No thread looks out for that."""
        if self._done:
            run()
            return
        self._callbacks.append(run)
        if self._done:
            self._call_back()

    def set_result(self, result: T) -> None:
        """Completes a future that was made with Future()."""
        self._set(result, None)

    def set_exception(self, result: BaseException) -> None:
        """Fails a future that was made with Future()."""
        self._set(None, result)

    def _set(self, value: T | None, error: BaseException | None) -> None:
        if self._done or self._request or self._sources or not self._complete(value, error):
            raise RuntimeError("the future is done already, or completes by itself")

    def _complete(self, value: T | None, error: BaseException | None) -> bool:
        is_first = self._store(value, error)
        for waiter in tuple(self._waiters):
            waiter.put(None)
        self._sources = ()
        if self._callbacks:
            self._call_back()
        return is_first

    def _call_back(self) -> None:
        taken = []
        with contextlib.suppress(IndexError):  # another thread may be taking them too
            while True:
                taken.append(self._callbacks.pop())
        _run_callbacks(taken[::-1])

    def _compute(self, function: Callable[[], T]) -> None:
        try:
            value = function()
        except Exception as error:  # noqa: BLE001
            self._complete(None, error)
        except BaseException as error:
            self._complete(None, error)
            raise
        else:
            self._complete(value, None)

    def _unfinished(self) -> list[Future[Any]]:
        """It and all that it waits for."""
        found: dict[Future[Any], None] = {}
        stack: list[Future[Any]] = [self]
        while stack:
            future = stack.pop()
            if not future._done and future not in found:
                found[future] = None
                stack += future._sources
        return list(found)

    def _settle(self, deadline: float | None) -> bool:
        # The waiter itself sees to the requests, so a callback may wait without stalling them.
        for future in reversed(self._unfinished()) if self._sources else (self,):
            if not future._await_request(deadline):
                return False
        if not self._done:
            _run_callbacks([], drain=True)
            waiter: queue.SimpleQueue[None] = queue.SimpleQueue()
            self._waiters.append(waiter)
            remaining = None if deadline is None else max(deadline - time.monotonic(), 0)
            try:
                with contextlib.suppress(queue.Empty):
                    waiter.get(not self._done, remaining)
            finally:
                self._waiters.remove(waiter)
        return self._done


_core.provide(future_class=Future)


class _Backlog(threading.local):
    def __init__(self) -> None:
        self.callbacks: list[Callable[[], object]] = []
        self.running = False


_backlog = _Backlog()


def _run_callbacks(callbacks: list[Callable[[], object]], *, drain: bool = False) -> None:
    """Runs them in a loop, so that a long chain of then() does not recurse."""
    _backlog.callbacks += reversed(callbacks)
    nested = _backlog.running
    if nested and not drain:
        return
    _backlog.running = True
    interruption: BaseException | None = None
    try:
        while _backlog.callbacks:
            try:
                _backlog.callbacks.pop()()
            except BaseException as error:  # noqa: BLE001
                interruption = error  # other futures still depend on the rest
    finally:
        _backlog.running = nested
    if interruption is not None:
        raise interruption


def collect_all(futures: Iterable[Future[T]]) -> Future[list[Future[T]]]:
    """A future for the list of the futures, which is done when they all are."""
    members = list(futures)
    whole: Future[list[Future[T]]] = Future()
    whole._sources = tuple(members)
    countdown = iter(range(len(members), -1, -1))

    def count(_: object) -> None:
        if next(countdown) == 0:
            whole._complete(members, None)

    for member in members:
        member.add_done_callback(count)
    count(None)
    return whole


def wait_all(futures: Iterable[Future[T]]) -> list[T]:
    """Waits for them all. Returns their values, or raises the first one's error."""
    members = list(futures)
    for member in members:
        member._await_request(None)
        if not member._done:
            member._settle(None)
    return [member._value if member._error is None else member.wait() for member in members]
