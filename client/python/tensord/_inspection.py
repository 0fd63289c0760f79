"""The part of Client that looks at workers."""

from typing import Any, cast

from . import _native, _options, _values
from ._calls import Calls, Worker
from ._rref import WorkerInfo, worker_info


class Inspection(Calls):
    def workers(self) -> list[WorkerInfo]:
        """Those of the cluster file, in its order."""
        count = self._session.c.worker_count(self._session.pointer)
        return [self.get_worker_info(index) for index in range(count)]

    def get_worker_info(self, worker_name: Worker) -> WorkerInfo:
        return worker_info(self._session, self._worker(worker_name).decode())

    def _ask(
        self, function: Any, worker: Worker, timeout: float | None, *arguments: object
    ) -> dict[str, Any]:
        request = self._session.start(
            function, _values.decode, self._worker(worker), *arguments, _options.plain(timeout)
        )
        return cast("dict[str, Any]", request.finish())

    def _all_pages(
        self, function: Any, worker: Worker, timeout: float | None, *arguments: object
    ) -> list[dict[str, Any]]:
        items: list[dict[str, Any]] = []
        after = None
        while True:
            page = self._ask(function, worker, timeout, *arguments, after)
            items += page["items"]
            after = _native.optional_c_text(page["next"])
            if after is None:
                return items

    def status(self, worker: Worker, *, timeout: float | None = None) -> dict[str, Any]:
        """Its name, pid, version, uptime, refs, contexts, tensor_bytes and so on."""
        return self._ask(self._session.c.worker_status_async, worker, timeout)

    def list_references(
        self, worker: Worker, *, timeout: float | None = None
    ) -> list[dict[str, Any]]:
        """Each with its key, state, dtype, shape, device, holders and so on, oldest first."""
        return self._all_pages(self._session.c.list_references_async, worker, timeout, None)

    def list_contexts(
        self, worker: Worker, *, timeout: float | None = None
    ) -> list[dict[str, Any]]:
        """Those whose home it is, each with its id, age, members and attached."""
        return self._all_pages(self._session.c.list_contexts_async, worker, timeout)

    def list_ops(
        self, worker: Worker, name: str | None = None, *, timeout: float | None = None
    ) -> list[dict[str, Any]]:
        """All its ops, or one, each with its name, signatures, summary and so on."""
        name_text = _native.optional_c_text(name)
        page = self._ask(self._session.c.list_ops_async, worker, timeout, name_text)
        return cast("list[dict[str, Any]]", page["items"])
