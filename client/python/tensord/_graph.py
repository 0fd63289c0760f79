"""Nodes of the autograd graph, and hooks."""

from __future__ import annotations

import ctypes
import itertools
import secrets
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any, cast

from . import _arrays, _native, _options, _values
from ._errors import InvalidError
from ._handle import Handle, parse, pointers
from ._session import Session

TENSOR_HOOK, PRE_HOOK, POST_HOOK = 0, 2, 3
_BATCH = 256  # nodes that one request starts from


def current_context(session: Session) -> str | None:
    context = _options.in_context(session, None).context
    return None if context is None else context.decode()


def describe(
    starts: Sequence[Handle], limit: int, walk: int, options: _native.Options
) -> list[dict[str, Any]]:
    session = starts[0]._session
    request = session.start(
        session.c.describe_nodes_async,
        _values.decode,
        *(pointers(starts), len(starts), limit, walk, options),
    )
    return cast("list[dict[str, Any]]", request.finish())


class HookHandle:
    """A hook stays until this removes it, its leaf is gone, or its node's context closes."""

    def __init__(self, session: Session, hook_id: str) -> None:
        self._session = session
        self.id = hook_id

    def remove(self, timeout: float | None = None) -> None:
        """Does nothing if the hook is gone already."""
        session, options = self._session, _options.plain(timeout, _native.MISSING_OK)
        hook = _native.c_text(self.id)
        session.start(session.c.hook_remove_async, _values.ignore, hook, options).finish()

    def __enter__(self) -> HookHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __repr__(self) -> str:
        return f"<HookHandle {self.id}>"


def add_hook(
    target: Handle,
    kind: int,
    call: tuple[object, Sequence[object] | None, Mapping[str, object] | None, str | None],
    options: _native.Options,
) -> HookHandle:
    session, (func, args, kwargs, source) = target._session, call
    if func is None and source is None:
        raise TypeError("a hook needs an op or a function's name, or a Lua source")
    name = None if func is None else _values.function_name(func)
    arguments = _values.Arguments(session, args, kwargs)
    request = session.start(
        session.c.hook_add_async,
        _values.decode_results,
        *(target._pointer, kind, name, _native.optional_c_text(source), arguments.pointer, options),
    )
    return HookHandle(session, request.finish())


class _Metadata(MutableMapping[str, Any]):
    """A view of what the worker has."""

    def __init__(self, node: Node) -> None:
        self._node = node

    def _read(self) -> dict[str, Any]:
        return cast("dict[str, Any]", self._node.info()["metadata"])

    def __getitem__(self, key: str) -> Any:
        return self._read()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._node._set(None, {key: value})

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self[key] = None

    def __iter__(self) -> Iterator[str]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())

    def __repr__(self) -> str:
        return repr(self._read())


class Node:
    """A node of one context's graph, as torch.autograd.graph.Node. Each look asks its worker.

    It keeps the reference that it came from alive, and so itself, until the context closes.
    """

    def __init__(self, origin: Handle, context: str | None, node_id: str) -> None:
        self._origin = origin
        self._context = context
        self._handle = parse(Handle, origin._session, node_id)
        self.id = node_id

    def _options(self, timeout: float | None = None) -> _native.Options:
        return _options.plain(timeout, 0, self._context)

    def _other(self, node_id: str) -> Node:
        return Node(self._origin, self._context, node_id)

    def info(self, timeout: float | None = None) -> dict[str, Any]:
        """All about it: id, worker, name, op, inputs, variable, message and so on."""
        return describe([self._handle], 1, 0, self._options(timeout))[0]

    def name(self) -> str:
        return cast("str", self.info()["name"])

    @property
    def requires_grad(self) -> bool:
        return cast("bool", self.info()["requires_grad"])

    @property
    def next_functions(self) -> tuple[tuple[Node, int], ...]:
        """For each argument that requires grad: the node, and which of its inputs."""
        edges = self.info()["next_functions"]
        return tuple((self._other(edge["node"]), edge["input_nr"]) for edge in edges)

    @property
    def partners(self) -> tuple[Node, ...]:
        """On other workers: a recv node's send node, or the other members of a collective."""
        return tuple(map(self._other, self.info()["partners"]))

    @property
    def metadata(self) -> MutableMapping[str, Any]:
        """Plain values, lists and dicts, kept on the worker. To assign None removes a key."""
        return _Metadata(self)

    @property
    def sequence_nr(self) -> int:
        """Of the nodes that are ready, the one with the highest runs first."""
        return cast("int", self.info()["sequence_nr"])

    @sequence_nr.setter
    def sequence_nr(self, number: int) -> None:
        self._set(ctypes.c_int64(_arrays.checked_integer(number)), None)

    def _set(self, number: ctypes.c_int64 | None, metadata: Mapping[str, object] | None) -> None:
        session = self._handle._session
        arguments = _values.Arguments(session, None, metadata, literals=False)
        session.start(
            session.c.set_node_async,
            _values.ignore,
            *(self._handle._pointer, number, arguments.pointer, self._options()),
        ).finish()

    def prioritize(self, timeout: float | None = None) -> int:
        """Lets this worker's transfers behind the node start first. Returns their number."""
        session, target = self._handle._session, self._handle._pointer
        request = session.start(
            session.c.prioritize_async, _values.decode_results, target, self._options(timeout)
        )
        return cast("int", request.finish())

    def register_prehook(
        self,
        func: object = None,
        args: Sequence[object] | None = None,
        kwargs: Mapping[str, object] | None = None,
        *,
        source: str | None = None,
        timeout: float | None = None,
    ) -> HookHandle:
        """Before the node: an op gets each gradient that reaches it, and a function their list."""
        call = (func, args, kwargs, source)
        return add_hook(self._handle, PRE_HOOK, call, self._options(timeout))

    def register_hook(
        self,
        func: object = None,
        args: Sequence[object] | None = None,
        kwargs: Mapping[str, object] | None = None,
        *,
        source: str | None = None,
        timeout: float | None = None,
    ) -> HookHandle:
        """After it: an op gets each gradient that it gave, and a function both lists."""
        call = (func, args, kwargs, source)
        return add_hook(self._handle, POST_HOOK, call, self._options(timeout))

    def graph(
        self, limit: int | None = None, *, timeout: float | None = None
    ) -> list[dict[str, Any]]:
        """The info() of this node, and then of all that it reaches on any worker, each once."""
        if limit is not None and limit < 1:
            raise InvalidError(f"the limit must be 1 or more, not {limit}")
        found: dict[str, dict[str, Any]] = {}
        wanted: dict[str, dict[str, None]] = {self.id.partition(":")[0]: {self.id: None}}
        walk = secrets.randbits(64)
        while (limit is None or len(found) < limit) and any(wanted.values()):
            batch = itertools.islice(next(ids for ids in wanted.values() if ids), _BATCH)
            starts = [self._other(node_id)._handle for node_id in batch]
            most = 0 if limit is None else min(limit - len(found), 1 << 16)
            for node in describe(starts, most, walk, self._options(timeout)):
                found[node["id"]] = node
                wanted[node["worker"]].pop(node["id"], None)
                for link in [edge["node"] for edge in node["next_functions"]] + node["partners"]:
                    if link not in found:
                        wanted.setdefault(link.partition(":")[0], {})[link] = None
        return list(found.values())

    def __eq__(self, other: object) -> bool:
        return self.id == other.id if isinstance(other, Node) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<Node {self.id}>"
