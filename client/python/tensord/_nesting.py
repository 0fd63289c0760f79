"""Notices when a worker's Python function loses a gradient by calling a worker itself.

What such a call returns is an array with no history. So a backward pass that reaches the function
is refused, if the call involved anything that requires grad. A script or a user function counts
too, since it can look a parameter up by name.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from . import _core, _options


@dataclass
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


# A process runs one call at a time, and that may use any number of threads.
hosted_calls: list[HostedCall] = []
_core.provide(hosted_calls=hosted_calls)


@contextlib.contextmanager
def running(call: HostedCall | None) -> Iterator[None]:
    hosted_calls[:] = [call] if call else []
    try:
        yield
    finally:
        hosted_calls.clear()


def watched() -> HostedCall | None:
    """The call that would lose a gradient through a request made now."""
    for call in hosted_calls:
        is_plain = _options.current_context.get() is None and _options.is_grad_enabled()
        if is_plain and call.refusal is None and call.wants_gradients():
            return call
    return None
