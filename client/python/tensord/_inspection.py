"""The part of Client that looks at workers."""

from typing import Any, cast

from . import _graph, _native, _options, _values
from ._calls import Calls, Worker
from ._rref import RRef, WorkerInfo, worker_info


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
        name, options = self._worker(worker), _options.plain(timeout)
        return _values.all_pages(self._session, function, options, name, *arguments)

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

    def list_hooks(
        self, where: Worker | RRef | _graph.Node, *, timeout: float | None = None
    ) -> list[dict[str, Any]]:
        """A worker's hooks, or a tensor's and its node's, each with its id, kind and so on."""
        session = self._session
        if isinstance(where, _graph.Node):
            target, options = where._handle, where._options(timeout)
        elif isinstance(where, RRef):
            target, options = where, _options.in_context(session, timeout)
        else:
            return self._all_pages(session.c.list_hooks_async, where, timeout, None)
        worker = self._worker(str(target).partition(":")[0])
        function = session.c.list_hooks_async
        return _values.all_pages(session, function, options, worker, target._pointer)

    def remove_hook(self, hook_id: str, *, timeout: float | None = None) -> None:
        """Removes a hook by its id. It does nothing if the hook is gone already."""
        _graph.HookHandle(self._session, hook_id).remove(timeout)

    def list_ops(
        self, worker: Worker, name: str | None = None, *, timeout: float | None = None
    ) -> list[dict[str, Any]]:
        """All its ops, or one, each with its name, signatures, summary and so on."""
        name_text = _native.optional_c_text(name)
        page = self._ask(self._session.c.list_ops_async, worker, timeout, name_text)
        return cast("list[dict[str, Any]]", page["items"])
