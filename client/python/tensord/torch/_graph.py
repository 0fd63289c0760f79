"""What one call has recorded on the workers.

Each call has a context of its own, which closes when its node is freed. The node's backward runs
the workers' pass, and takes the gradients out of the context. Those of remote tensors stay on
their workers.
"""

from __future__ import annotations

import functools
import os
import secrets
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import torch

from .._client import Client
from .._errors import UnsupportedError
from .._futures import Future, wait_all
from .._rref import RRef
from ._context import Context, in_context
from ._model import Model
from ._originals import check_backward, will_get_gradient
from ._stored import Stored, Weight, batches
from ._tensor import RemoteTensor, parameter_named

_MAX_KINDS = 64


@dataclass(eq=False)
class Leaf:
    """Stands on a worker for a tensor of the local graph."""

    ref: RRef
    worker: str
    tensor: torch.Tensor  # its edge counts, and not its elements
    stored: Stored | None = None  # if it is remote, and so is its gradient
    key: str = ""  # if it is an argument


@dataclass
class _Pass:
    done: RRef
    gradients: list[Any]  # one for each leaf
    found: list[tuple[list[int], RRef]]  # for some of the leaves, whether each had a gradient


# By a leaf's text. A later call reaches an earlier one's arguments through what a module keeps.
_arguments: WeakValueDictionary[str, Graph] = WeakValueDictionary()


@functools.cache
def _pass_prefix(pid: int) -> str:
    return f"0{secrets.token_hex(6)}_"


def _pass_id() -> str:
    """One for all calls in a local pass, so that a hosted module sees which of them share it."""
    return f"{_pass_prefix(os.getpid())}{torch._C._current_graph_task_id()}"


class Graph:
    """`complete` is for a function whose graph is the same in each call. It has the passes in
    which every leaf got a gradient, so that such a pass need not be waited for again."""

    def __init__(
        self,
        client: Client,
        worker: str,
        timeout: float | None,
        model: Model | None = None,
        complete: set[Hashable] | None = None,
    ) -> None:
        self.client, self.worker, self.timeout = client, worker, timeout
        self.context = Context(client, worker, timeout)
        self._model, self._complete = model, complete
        self.leaves: list[Leaf] = []
        self.packed: RRef | None = None  # the results
        self.unused: set[int] = set()  # those of their tensors from which a pass may yet start
        self._earlier: list[Graph] = []
        # The leaves on workers for which nothing here stands, and a leaf for them all.
        self._strays: list[RRef] = []
        self._anchor: torch.Tensor | None = None

    def close(self, after: Sequence[Future[Any]] = ()) -> None:
        self.context.close(after)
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
        with in_context(self.client, self.context.id):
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

    def _start_pass(self, given: Sequence[torch.Tensor | None], retain: bool) -> _Pass:
        remote, timeout = self.client.remote, self.timeout
        arguments = (self.packed, [x if x is None else x.detach() for x in given])
        with in_context(self.client, self.context.id):
            done = remote(
                self.worker, "op.backward", (*arguments, _pass_id(), retain), None, timeout
            )
        leaves = [(leaf.worker, leaf.ref) for leaf in self.leaves]
        leaves += [(ref.owner_name(), ref) for ref in self._strays]
        started = _Pass(done, [None] * len(leaves), [])
        with in_context(self.client, None):  # what is made in the context goes with it
            for worker, places in batches([(worker, i) for i, (worker, _) in enumerate(leaves)]):
                own = (done, *(leaves[place][1].as_reference() for place in places))
                found, *gradients = remote(
                    worker, "op.take_gradients", own, None, timeout, results=1 + len(places)
                )
                started.found.append((places, found))
                for place, gradient in zip(places, gradients, strict=True):
                    started.gradients[place] = gradient
        return started

    def _finish_pass(self, started: _Pass) -> None:
        """Puts None for the gradients that did not come, and arrays for those of local tensors."""
        gradients = started.gradients
        requests = [found._fetch(self.timeout) for _, found in started.found]
        downloads = {
            place: gradients[place]._fetch(self.timeout)
            for place, leaf in enumerate(self.leaves)
            if leaf.stored is None
        }
        started.done.wait()
        for (places, _), request in zip(started.found, requests, strict=True):
            for place, has_one in zip(places, request.finish(), strict=True):
                if not has_one:
                    gradients[place] = None
                elif place in downloads:
                    gradients[place] = downloads[place].finish()
        for stray, gradient in zip(self._strays, gradients[len(self.leaves) :], strict=True):
            if gradient is not None and will_get_gradient(self._anchor):
                raise UnsupportedError(
                    f"{stray} requires grad, but no tensor here stands for it, so its gradient "
                    "would be lost; pass a local tensor or a parameter of a deployed or remote "
                    "module instead, or detach it, or give backward() its inputs"
                )

    def backward(self, given: Sequence[torch.Tensor | None], retain: bool) -> list[Any]:
        """From a gradient or None for each tensor of the results, to one for each input."""
        if self.packed is None:
            raise RuntimeError(
                "Trying to backward through the graph a second time, after the workers have freed "
                "it; give the first backward() retain_graph=True"
            )
        leaves, waits = self.leaves, []
        roots = frozenset(i for i, gradient in enumerate(given) if gradient is not None)
        is_last = not retain and self.unused <= roots
        try:
            started = self._start_pass(given, retain)
            check_backward(leaf.stored for leaf in leaves if isinstance(leaf.stored, Weight))
            kind = (roots, *(id(leaf.stored) for leaf in leaves))
            complete = self._complete if is_last and not any(leaf.key for leaf in leaves) else None
            if self._model and complete and kind in complete:
                waits = [started.done._making, *(found._making for _, found in started.found)]
                self._model.passes += waits
            else:
                self._finish_pass(started)
                if complete is not None and all(x is not None for x in started.gradients):
                    if len(complete) >= _MAX_KINDS:
                        complete.clear()
                    complete.add(kind)
        except BaseException:  # what is left in the context must not add to a later pass
            self.close()
            raise
        if not retain:
            self.unused -= roots
        if is_last:
            self.close(after=waits)
        gradients = [_as_gradient(*pair) for pair in zip(leaves, started.gradients, strict=False)]
        return gradients if self._anchor is None else [*gradients, None]


def _as_gradient(leaf: Leaf, taken: Any) -> torch.Tensor | None:
    if taken is None:
        return None
    if leaf.stored is None:
        return torch.from_numpy(taken).to(leaf.tensor.dtype)
    return RemoteTensor(leaf.stored.like(taken))
