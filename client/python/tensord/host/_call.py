"""One call, from its arguments to its answer."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from .. import _nesting
from .._marks import SAVED, Mark
from .._nesting import HostedCall
from .._options import assigned
from . import _numpy
from ._convert import Callee, as_array, unpack

if TYPE_CHECKING:
    from ._instance import Instance
    from ._torch import Graph

_NO_BACKWARD = "it has no backward; mark it with torch=True, or call it with --no-grad"
_WOKEN_WITHOUT_GRAD = (
    "it waited for a call or a task that recorded no gradients, so what it got may have lost its "
    "history; call it with --no-grad to use its result as a constant"
)

RUNNING: list[Call] = []  # the one whose turn it is, if any


class Call:
    """With a graph it gets PyTorch tensors, and otherwise NumPy arrays."""

    def __init__(
        self, question: dict[str, Any], mark: Mark, target: Callable[..., Any], callee: Callee
    ) -> None:
        self.question = question
        self.number: int = question["number"]
        self.hosted = HostedCall(question["context"]) if "record" in question else None
        self.module: Instance | None = None
        self.graph: Graph | None = None
        self.random_state: Any = None  # None if the call cannot be repeated
        self._mark, self._target, self._callee = mark, target, callee
        self._saved: list[object] = []

    def turn(self, question: dict[str, Any]) -> contextlib.AbstractContextManager[None]:
        """Surrounds all that it does for one question."""
        if self.graph:
            self.graph.begin_turn()
            if self.module:
                self.module.load(question, self.graph)
        return self._running()

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        RUNNING.append(self)
        try:
            with _nesting.running(self.hosted):
                yield
        finally:
            RUNNING.clear()

    def surroundings(self) -> contextlib.AbstractContextManager[Any]:
        """What start() runs in. A task that is made inside takes it along."""
        return self.graph.grad_mode() if self.graph else assigned(SAVED, self._saved)

    def start(self) -> Any:
        """Gives what the function returns, which may be a coroutine."""
        bound = self._callee.bind(self.question)
        if self.graph:
            return self.graph.start(self._target, bound)
        args, kwargs = unpack(bound, as_array)
        return self._target(*args, **kwargs)

    def adopt_context(self) -> None:
        """In the context of the task that goes on with it."""
        self.random_state = None
        _nesting.own.set([self.hosted] if self.hosted else [])

    def note_waker(self) -> None:
        """The call or the task that runs now ends this one's wait, and may supply its result."""
        hosted = self.hosted
        if not (hosted and self.graph and self.question["count"]) or hosted.refusal:
            return
        waker = RUNNING[0].hosted if RUNNING else next(iter(_nesting.own.get([])), None)
        if waker and sys.modules["torch"].is_grad_enabled():
            hosted.refusal = waker.refusal
        else:
            hosted.refusal = _WOKEN_WITHOUT_GRAD

    def changes(self) -> list[Any]:
        return self.module.changes() if self.module else []

    def finish(self, returned: Any) -> list[Any]:
        graph = self.graph
        if not graph:
            results, saved = _numpy.results(self._mark, self.question, returned, self._saved)
            return [results, _NO_BACKWARD if "instance" in self.question else saved, [], []]
        results, saved = graph.finish(returned), None
        if graph.differentiates:
            saved = [self.random_state, graph.checksum, graph.history.is_shared]
        return [results, saved, self.changes(), graph.history.links]
