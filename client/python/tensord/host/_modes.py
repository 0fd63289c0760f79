"""PyTorch keeps its modes for each thread. This gives each asyncio task its own."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Coroutine, Generator, Iterator
from typing import Any, NamedTuple

from .._futures import Future

_DEVICES = ("cpu", "cuda")


class _Modes(NamedTuple):
    inference: bool
    grad: bool
    autocast: list[tuple[bool, Any]]  # for each device, whether it is on, and its dtype
    autocast_depth: int


def _read(torch: Any) -> _Modes:
    torch.autocast_increment_nesting()
    return _Modes(
        torch.is_inference_mode_enabled(),
        torch.is_grad_enabled(),
        [(torch.is_autocast_enabled(each), torch.get_autocast_dtype(each)) for each in _DEVICES],
        torch.autocast_decrement_nesting(),
    )


def _write(torch: Any, modes: _Modes) -> None:
    """All but inference mode, which only a guard can set."""
    torch.set_grad_enabled(modes.grad)
    for device, (enabled, dtype) in zip(_DEVICES, modes.autocast, strict=True):
        torch.set_autocast_enabled(device, enabled)
        torch.set_autocast_dtype(device, dtype)
    while torch.autocast_increment_nesting() <= modes.autocast_depth:
        pass
    while torch.autocast_decrement_nesting() > modes.autocast_depth:
        pass
    torch.clear_autocast_cache()  # it has copies of parameters, which may change meanwhile


def _await_torch_future(future: Any) -> Generator[Any, None, Any]:
    done: Future[None] = Future()
    future.add_done_callback(lambda _: done.set_result(None))
    yield from done.__await__()
    return future.wait()


class WithOwnModes(Coroutine[Any, Any, Any]):
    """A coroutine that starts in the present modes, and whose changes to them only it sees."""

    def __init__(self, work: Coroutine[Any, Any, Any]) -> None:
        self._work = work
        self._modes: _Modes | None = None
        if torch := sys.modules.get("torch"):
            self._modes = _read(torch)
            if not hasattr(torch.Future, "__await__"):
                torch.Future.__await__ = _await_torch_future

    @contextlib.contextmanager
    def _own_modes(self) -> Iterator[None]:
        torch = sys.modules.get("torch")
        if torch is None:
            yield
            return
        outer = _read(torch)
        modes = self._modes or outer
        try:
            with torch.inference_mode(modes.inference):
                _write(torch, modes)
                try:
                    yield
                finally:
                    self._modes = _read(torch)
        finally:
            _write(torch, outer)

    def send(self, value: Any) -> Any:
        with self._own_modes():
            return self._work.send(value)

    def throw(self, *error: Any) -> Any:
        with self._own_modes():
            return self._work.throw(*error)

    def close(self) -> None:
        with self._own_modes():
            self._work.close()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._work.__await__()
