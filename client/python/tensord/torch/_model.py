"""A deployed model or a hosted instance, as its first worker knows it."""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import threading
import uuid
from collections.abc import Callable, Iterator
from weakref import WeakValueDictionary

from .. import _options
from .._client import Client
from .._core import Finalizer
from .._errors import Error
from .._rref import RRef

_REMOVAL_WAIT = 2.0


@contextlib.contextmanager
def in_context(client: Client, context_id: str | None) -> Iterator[None]:
    """Calls inside record in this context or in none, whatever tensord.context() has set."""
    current = None if context_id is None else (client._session, context_id.encode())
    with (
        _options.assigned(_options.current_context, current),
        _options.assigned(_options._recording, True),
    ):
        yield


@functools.cache
def _cleanups(pid: int) -> Callable[[Callable[[], object]], None]:
    """A finalizer must run no Python code, so it leaves its work to this process's thread."""
    waiting: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()

    def serve() -> None:
        while True:
            with contextlib.suppress(Error):  # the client or the worker is gone, and all with it
                waiting.get()()

    threading.Thread(target=serve, name="tensord.torch", daemon=True).start()
    return waiting.put


def when_collected(cleanup: Callable[[], object]) -> object:
    """Calls it soon after the result is collected."""
    return Finalizer(_cleanups(os.getpid()), cleanup)


def _remove(client: Client, worker: str, name: str, timeout: float | None) -> None:
    client._session.cleanups.pop(name, None)
    with in_context(client, None):
        client.rpc_sync(worker, f"{name}.remove", timeout=timeout)


def _remove_quietly(client: Client, worker: str, name: str) -> None:
    if name in client._session.cleanups:
        with contextlib.suppress(Error):
            _remove(client, worker, name, _REMOVAL_WAIT)


class Model:
    """One that is given no name is temporary: it goes with this object or the client."""

    def __init__(self, client: Client, worker: str, name: str | None) -> None:
        self.client, self.worker, self.is_temporary = client, worker, name is None
        self.name = f"model_{uuid.uuid4().hex[:12]}" if name is None else name
        self.training: bool | None = None  # on the worker, as far as this process knows
        self.running: WeakValueDictionary[int, RRef] = WeakValueDictionary()  # results, by id
        if self.is_temporary:
            remove = functools.partial(_remove_quietly, client, worker, self.name)
            client._session.cleanups[self.name] = remove
            self._finalizer = when_collected(remove)

    def remove(self) -> None:
        _remove(self.client, self.worker, self.name, None)

    def settle(self) -> None:
        """Waits for its asynchronous calls, which must not see a change that comes after them."""
        for weak in self.running.valuerefs():
            if (result := weak()) is not None:
                with contextlib.suppress(Error):  # the call's own future has it
                    result.wait()
                self.running.pop(id(result), None)

    def set_mode(self, training: bool) -> None:
        self.settle()
        self.training = None
        with in_context(self.client, None):
            self.client.rpc_sync(self.worker, f"{self.name}.{'train' if training else 'eval'}")
        self.training = training
