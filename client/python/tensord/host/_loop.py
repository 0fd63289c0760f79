"""The asyncio loop. This is imported only for code that awaits.

What a call's tasks have ready to run is held back until the worker gives that call a turn. So the
code between two awaits runs as a whole call does: with the instance's present state, with its own
caller to print to, and under the worker's limits.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import socket
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .._errors import LimitError
from .._nesting import hosted_calls
from ._call import RUNNING, Call
from ._modes import WithOwnModes
from ._report import OWNER

# So many callbacks that become ready during a turn still run in it, which saves round trips.
_EXTRA_CALLBACKS = 16
_CLEANUP_SECONDS = 1

_Callback = tuple[asyncio.Handle, Callable[[], object]]


class Awaiting:
    """A call whose function is a coroutine."""

    task: asyncio.Task[Any]

    def __init__(self, call: Call) -> None:
        self.call = call
        self.ready: deque[_Callback] = deque()
        self.is_due = True  # it has a turn, or has asked for one
        self.has_caller = True


class Loop(asyncio.SelectorEventLoop):
    def __init__(self, limit: int, ask_for_turn: Callable[[int], None]) -> None:
        self.calls: dict[int, Awaiting] = {}  # also those that are cancelled and have yet to end
        self._limit = limit
        self._ask_for_turn = ask_for_turn
        self._in_turn: Awaiting | None = None
        super().__init__()
        self.set_task_factory(
            lambda loop, work, **options: asyncio.Task(WithOwnModes(work), loop=loop, **options)
        )

    def _owner(self, context: contextvars.Context | None) -> Awaiting | None:
        """The call for which a callback is being scheduled, if that still has a caller."""
        number = OWNER.get() if context is None else context.get(OWNER)
        owner = self.calls.get(number or 0)
        if owner is None or not owner.has_caller:
            return None
        is_here = threading.current_thread() is threading.main_thread()
        if is_here and owner is not self._in_turn and (RUNNING or asyncio.current_task(self)):
            owner.call.note_waker()
        return owner

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        owner = self._owner(context)
        if owner is None:
            return super().call_soon(callback, *args, context=context)
        context = contextvars.copy_context() if context is None else context
        handle = asyncio.Handle(callback, args, self, context)
        owner.ready.append((handle, functools.partial(context.run, callback, *args)))
        self._announce(owner)
        return handle

    def call_soon_threadsafe(self, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        self._owner(context)
        return super().call_soon_threadsafe(callback, *args, context=context)

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        """The thread prints and calls workers on behalf of the call that gave it the work."""
        if executor is None or isinstance(executor, ThreadPoolExecutor):
            func = functools.partial(contextvars.copy_context().run, func)
        return super().run_in_executor(executor, func, *args)

    def _announce(self, owner: Awaiting) -> None:
        if owner.ready and not owner.is_due:
            owner.is_due = True
            self._ask_for_turn(owner.call.number)

    def _run(self, handle: asyncio.Handle, run: Callable[[], object]) -> None:
        try:
            if not handle.cancelled():
                run()
        except (SystemExit, KeyboardInterrupt):
            pass  # the task that raised it has it as its result
        except BaseException as error:  # noqa: BLE001
            self.call_exception_handler({"message": "a callback failed", "exception": error})

    def begin(self, call: Call, work: Coroutine[Any, Any, Any]) -> None:
        if len(self.calls) >= self._limit:
            work.close()
            raise LimitError(
                f"{len(self.calls)} async calls are waiting in the Python process "
                "(max-python-queue)"
            )
        owner = self._in_turn = self.calls[call.number] = Awaiting(call)
        if call.hosted:
            hosted_calls.append(call.hosted)
        context = contextvars.copy_context()
        context.run(OWNER.set, call.number)
        context.run(call.adopt_context)
        owner.task = context.run(self.create_task, work)

    def take_turn(self, number: int) -> asyncio.Task[Any] | None:
        """Gives the call's task, if that has ended."""
        owner = self._in_turn = self.calls[number]
        asyncio._set_running_loop(self)
        try:
            for _ in range(len(owner.ready) + _EXTRA_CALLBACKS):
                if owner.ready and not owner.task.done():
                    self._run(*owner.ready.popleft())
        finally:
            asyncio._set_running_loop(None)
            self._in_turn = None
        if owner.task.done():
            self._release(self.calls.pop(number))
            return owner.task
        owner.is_due = False
        self._announce(owner)
        return None

    def _release(self, owner: Awaiting) -> None:
        """From now on, its tasks run whenever the process has no question to answer."""
        if owner.has_caller and owner.call.hosted:
            hosted_calls.remove(owner.call.hosted)
        owner.has_caller = False
        while owner.ready:
            super().call_soon(self._run, *owner.ready.popleft())

    def cancel(self, number: int) -> None:
        if owner := self.calls.get(number):
            self._release(owner)
            owner.task.cancel()
            owner.task.add_done_callback(lambda _: self.calls.pop(number, None))

    def run_until_readable(self, connected: socket.socket) -> None:
        self.add_reader(connected, self.stop)
        try:
            while True:
                with contextlib.suppress(SystemExit, KeyboardInterrupt):  # of a task
                    return self.run_forever()
        finally:
            self.remove_reader(connected)

    def shut_down(self) -> None:
        for owner in self.calls.values():
            self._release(owner)
        if tasks := asyncio.all_tasks(self):
            for task in tasks:
                if not getattr(task, "cancelling", int)():  # which Python 3.10 lacks
                    task.cancel()
            self.run_until_complete(asyncio.wait(tasks, timeout=_CLEANUP_SECONDS))
        self.close()
