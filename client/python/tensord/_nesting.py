"""Notices when a worker's Python function loses a gradient by calling a worker itself.

What such a call returns is an array with no history. So a backward pass that reaches the function
is refused, if the call involved anything that requires grad. A script or a user function counts
too, since it can look a parameter up by name.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from . import _core, _options


@dataclass(eq=False)
class HostedCall:
    """A call that a worker is recording."""

    context: str
    wants_gradients: Callable[[], bool] = lambda: True
    refusal: str | None = None

    def loses(self, what: str) -> None:
        self.refusal = (
            f"it called a worker with {what}, and no gradient can pass through such a call; make "
            "that call from the client or from Lua, or put it under tensord.no_grad() to use its "
            "result as a constant"
        )


# Those that run or await. While there is none, requests need no watching.
hosted_calls: list[HostedCall] = []
_core.provide(hosted_calls=hosted_calls)

# A process runs one call at a time, and that may use any number of threads.
_running: list[HostedCall] = []
# In place of that, for an async call's tasks and their threads, which go on while other calls run.
own: ContextVar[list[HostedCall]] = ContextVar("own")


@contextlib.contextmanager
def running(call: HostedCall | None) -> Iterator[None]:
    _running[:] = [call] if call else []
    hosted_calls.extend(_running)
    try:
        yield
    finally:
        if _running:
            hosted_calls.remove(_running.pop())


def watched() -> HostedCall | None:
    """The call that would lose a gradient through a request made now."""
    for call in own.get(_running):
        is_plain = _options.current_context.get() is None and _options.is_grad_enabled()
        if is_plain and call.refusal is None and call.wants_gradients():
            return call
    return None
