"""What one call has recorded on the workers.

Each call has a context of its own, which closes when its node is freed. The node's backward runs
the workers' pass, and takes the gradients out of the context. Those of remote tensors stay on
their workers.
"""

from __future__ import annotations

import contextlib
import functools
import os
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import torch

from .. import _options, _values
from .._autograd import _start_closing
from .._client import Client
from .._errors import UnsupportedError
from .._futures import Future, wait_all
from .._rref import RRef
from ._model import in_context, when_collected
from ._originals import check_backward, will_get_gradient
from ._stored import Stored, Weight, batches
from ._tensor import RemoteTensor, parameter_named


@dataclass(eq=False)
class Leaf:
    """Stands on a worker for a tensor of the local graph."""

    ref: RRef
    worker: str
    tensor: torch.Tensor  # its edge counts, and not its elements
    stored: Stored | None = None  # if it is remote, and so is its gradient
    key: str = ""  # if it is an argument


# By a leaf's text. A later call reaches an earlier one's arguments through what a module keeps.
_arguments: WeakValueDictionary[str, Graph] = WeakValueDictionary()


@functools.cache
def _pass_prefix(pid: int) -> str:
    return f"0{secrets.token_hex(6)}_"


def _pass_id() -> str:
    """One for all calls in a local pass, so that a hosted module sees which of them share it."""
    return f"{_pass_prefix(os.getpid())}{torch._C._current_graph_task_id()}"


def _close(client: Client, opened: list[str]) -> None:
    with contextlib.suppress(IndexError):
        _start_closing(client._session, opened.pop(), _options.plain(None)).future(awaited=False)


class Graph:
    def __init__(self, client: Client, worker: str, timeout: float | None) -> None:
        self.client, self.worker, self.timeout = client, worker, timeout
        session = client._session
        self.context: str = session.start(
            session.c.context_open_async,
            _values.decode_results,
            *(worker.encode(), _options.plain(timeout)),
        ).finish()
        self._opened = [self.context]
        self._finalizer = when_collected(functools.partial(_close, client, self._opened))
        self.leaves: list[Leaf] = []
        self.packed: RRef | None = None  # the results
        self.unused: set[int] = set()  # those of their tensors from which a pass may yet start
        self._earlier: list[Graph] = []
        # The leaves on workers for which nothing here stands, and a leaf for them all.
        self._strays: list[RRef] = []
        self._anchor: torch.Tensor | None = None

    def close(self) -> None:
        _close(self.client, self._opened)
        self.leaves, self.packed, self._earlier = [], None, []

    def add_argument(self, leaf: Leaf) -> None:
        leaf.key = str(leaf.ref)
        self.leaves.append(leaf)
        _arguments[leaf.key] = self

    def add_parameter(self, parameter: RemoteTensor) -> None:
        if parameter.requires_grad:
            weight = parameter._stored
            self.leaves.append(Leaf(weight.ref, weight.worker, parameter, weight))

    def inputs(self) -> list[torch.Tensor]:
        """Of its node."""
        tensors = [leaf.tensor for leaf in self.leaves]
        if self._strays or not tensors:
            self._anchor = torch.empty((), device="cpu", requires_grad=True)
            tensors.append(self._anchor)
        return tensors

    # ---- What a function has used by itself

    def ask_history(self, worker: str, references: Sequence[RRef]) -> Future[Any]:
        waits = (self.packed,) if worker == self.worker else ()
        own = [ref.as_reference() for ref in references if ref.owner_name() == worker]
        with in_context(self.client, self.context):
            return self.client.rpc_async(worker, "op.history", (*waits, *own), None, self.timeout)

    def read_history(self, asked: Future[Any], references: Sequence[RRef]) -> None:
        first = asked.wait()
        others = [worker for worker in first["members"] if worker != self.worker]
        for history in (first, *wait_all(self.ask_history(each, references) for each in others)):
            for text in history["foreign"]:
                raise UnsupportedError(
                    f"{text} has its history in a tensord.context(), which loss.backward() cannot "
                    "reach; compute it with tensord.torch.call(), or detach it"
                )
            for text in history["kept"]:
                raise UnsupportedError(
                    f"the function keeps {text} with its history, which a later call could not "
                    "follow; detach it, or return it and pass it to that call"
                )
            for text in history["leaves"]:
                self._add_leaf(text)

    def _add_leaf(self, text: str | None) -> None:
        if text is None:
            raise UnsupportedError(
                "the function used a leaf that requires grad and has no reference any more, so "
                "its gradient would be lost"
            )
        graph = _arguments.get(text)
        if graph is self:
            return
        if graph is not None and (found := [leaf for leaf in graph.leaves if leaf.key == text]):
            self.leaves += found
            self._earlier.append(graph)
        elif (parameter := parameter_named(self.client, text)) is not None:
            self.add_parameter(parameter)
        else:
            self._strays.append(self.client.get_rref(text))

    # ---- The backward pass

    def _take(self, done: RRef, leaves: Sequence[tuple[str, RRef]]) -> list[tuple[Any, ...]]:
        """For each request: the leaves' places, whether they had gradients, and those."""
        answers = []
        for worker, places in batches([(worker, i) for i, (worker, _) in enumerate(leaves)]):
            arguments = (done, *(leaves[place][1].as_reference() for place in places))
            found, *gradients = self.client.remote(
                worker, "op.take_gradients", arguments, None, self.timeout, results=1 + len(places)
            )
            answers.append((places, found, gradients))
        return answers

    def _run_pass(self, given: Sequence[torch.Tensor | None], retain: bool) -> list[Any]:
        leaves = [(leaf.worker, leaf.ref) for leaf in self.leaves]
        leaves += [(ref.owner_name(), ref) for ref in self._strays]
        arguments = (self.packed, given, _pass_id(), retain)
        with in_context(self.client, self.context):
            done = self.client.remote(self.worker, "op.backward", arguments, None, self.timeout)
        with in_context(self.client, None):  # what is made in the context goes with it
            answers = self._take(done, leaves)
        taken: list[Any] = [None] * len(leaves)
        for places, _, gradients in answers:
            for place, gradient in zip(places, gradients, strict=True):
                taken[place] = gradient
        requests = [found._fetch(self.timeout) for _, found, _ in answers]
        downloads = {
            place: taken[place]._fetch(self.timeout)
            for place, leaf in enumerate(self.leaves)
            if leaf.stored is None
        }
        done.wait()
        for (places, _, _), request in zip(answers, requests, strict=True):
            for place, has_one in zip(places, request.finish(), strict=True):
                if not has_one:
                    taken[place] = None
                elif place in downloads:
                    taken[place] = downloads[place].finish()
        return taken

    def backward(self, given: Sequence[torch.Tensor | None], retain: bool) -> list[Any]:
        """From a gradient or None for each tensor of the results, to one for each input."""
        if not self._opened:
            raise RuntimeError(
                "Trying to backward through the graph a second time, after the workers have freed "
                "it; give the first backward() retain_graph=True"
            )
        leaves = self.leaves
        check_backward(leaf.stored for leaf in leaves if isinstance(leaf.stored, Weight))
        try:
            taken = self._run_pass([x if x is None else x.detach() for x in given], retain)
            for stray, gradient in zip(self._strays, taken[len(leaves) :], strict=True):
                if gradient is not None and will_get_gradient(self._anchor):
                    raise UnsupportedError(
                        f"{stray} requires grad, but no tensor here stands for it, so its gradient "
                        "would be lost; pass a local tensor or a parameter of a deployed or remote "
                        "module instead, or detach it, or give backward() its inputs"
                    )
        except BaseException:  # what is left in the context must not add to a later pass
            self.close()
            raise
        if not retain:
            self.unused -= {i for i, gradient in enumerate(given) if gradient is not None}
            if not self.unused:
                self.close()
        gradients = [_as_gradient(leaf, x) for leaf, x in zip(leaves, taken, strict=False)]
        return gradients if self._anchor is None else [*gradients, None]


def _as_gradient(leaf: Leaf, taken: Any) -> torch.Tensor | None:
    if taken is None:
        return None
    if leaf.stored is None:
        return torch.from_numpy(taken).to(leaf.tensor.dtype)
    return RemoteTensor(leaf.stored.like(taken))
