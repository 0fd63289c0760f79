"""The part of Client that saves and restores workers."""

from __future__ import annotations

import ctypes
import warnings
from collections.abc import Sequence
from typing import Any, cast

from . import _native, _options, _values
from ._calls import Calls, Worker
from ._errors import InvalidError


class State(Calls):
    """`workers` is by default all of them."""

    def _about_tag(
        self,
        function: Any,
        tag: str | None,
        workers: Sequence[Worker] | None,
        timeout: float | None,
    ) -> Any:
        if workers is not None and (isinstance(workers, str) or not workers):
            raise InvalidError("workers must be a list of at least one, or None for all")
        names = [self._worker(worker) for worker in workers or ()]
        array = (ctypes.c_char_p * len(names))(*names)
        call = (_native.optional_c_text(tag), array, len(names), _options.plain(timeout))
        return self._session.start(function, _values.decode, *call).finish()

    def checkpoint(
        self,
        tag: str | None = None,
        *,
        workers: Sequence[Worker] | None = None,
        timeout: float | None = None,
    ) -> None:
        """Saves named tensors, optimizer state and functions, and warns of what it cannot."""
        function = self._session.c.checkpoint_async
        for item in self._about_tag(function, tag, workers, timeout)["items"]:
            if item["left_out"]:
                warnings.warn(f"not saved: {item['left_out']}", RuntimeWarning, stacklevel=2)

    def restore(
        self, tag: str, *, workers: Sequence[Worker] | None = None, timeout: float | None = None
    ) -> None:
        """Rolls all workers back to a checkpoint, or none. Unnamed references and contexts end."""
        self._about_tag(self._session.c.restore_async, tag, workers, timeout)

    def list_tags(
        self, *, workers: Sequence[Worker] | None = None, timeout: float | None = None
    ) -> list[dict[str, Any]]:
        """Each with its tag, saved, bytes, workers, restorable and problem, oldest first."""
        page = self._about_tag(self._session.c.list_tags_async, None, workers, timeout)
        return cast("list[dict[str, Any]]", page["items"])

    def remove_tag(
        self, tag: str, *, workers: Sequence[Worker] | None = None, timeout: float | None = None
    ) -> None:
        """Deletes the files of a tagged checkpoint."""
        self._about_tag(self._session.c.tag_remove_async, tag, workers, timeout)
