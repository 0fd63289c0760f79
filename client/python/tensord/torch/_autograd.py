"""A call on workers as one node of PyTorch's graph.

Each call has a context of its own, which closes when its node is freed. The node's backward runs
the workers' pass, and takes the gradients out of the context. Those of parameters stay on their
workers, as RemoteTensors.
"""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .. import _options, _values
from .._autograd import _start_closing
from .._client import Client
from .._core import Finalizer
from .._errors import Error, InvalidError, UnsupportedError
from .._handle import pointers
from .._rref import RRef
from ._originals import check_backward
from ._stored import batches, in_context
from ._tensor import RemoteTensor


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


def _close(client: Client, opened: list[str]) -> None:
    with contextlib.suppress(IndexError):
        _start_closing(client._session, opened.pop(), _options.plain(None)).future(awaited=False)


@dataclass(frozen=True)
class Callee:
    """What a node needs to know of a function on a worker."""

    client: Client
    worker: str
    device: str | None
    start: Callable[[Sequence[object]], Sequence[RRef]]  # calls it, in the current context
    dtypes: Sequence[torch.dtype | None]  # of its results, with None for a number


def _download(callee: Callee, results: Sequence[RRef]) -> list[Any]:
    requests = [result._fetch(None) for result in results]
    values = [request.finish() for request in requests]
    return [
        value if dtype is None else torch.from_numpy(np.asarray(value)).to(dtype)
        for value, dtype in zip(values, callee.dtypes, strict=True)
    ]


class _Graph:
    """What one call has recorded on the workers."""

    def __init__(self, callee: Callee, parameters: Sequence[RemoteTensor]) -> None:
        self.callee, self.client = callee, callee.client
        self.weights = [parameter._stored for parameter in parameters]
        session = self.client._session
        self.context: str = session.start(
            session.c.context_open_async,
            _values.decode_results,
            *(callee.worker.encode(), _options.plain(None)),
        ).finish()
        self.opened = [self.context]
        self._finalizer = when_collected(functools.partial(_close, self.client, self.opened))
        self.inputs: list[tuple[RRef, torch.dtype] | None] = []
        self.results: Sequence[RRef] = ()
        self.unused: set[int] = set()  # results from which a backward pass may yet start

    def forward(self, inputs: Sequence[torch.Tensor], needed: Sequence[bool]) -> list[Any]:
        callee, arguments = self.callee, []
        with in_context(self.client, self.context):
            for tensor, needs_grad in zip(inputs, needed, strict=True):
                argument = tensor.detach()
                if needs_grad:
                    argument = self.client.put(
                        callee.worker, argument, requires_grad=True, device=callee.device
                    )
                self.inputs.append((argument, tensor.dtype) if needs_grad else None)
                arguments.append(argument)
            self.results = callee.start(arguments)
        values = _download(callee, self.results)
        self._find_differentiable()
        return values

    def _find_differentiable(self) -> None:
        session, options = self.client._session, _options.plain(None, 0, self.context)
        describe = functools.partial(session.start, session.c.describe_nodes_async, _values.ignore)
        requests = {
            index: describe(pointers([self.results[index]]), 1, 1, 0, options)
            for index, dtype in enumerate(self.callee.dtypes)
            if dtype is not None and dtype.is_floating_point
        }
        for index, request in requests.items():
            with contextlib.suppress(InvalidError):  # it has no node
                request.finish()
                self.unused.add(index)

    def _root(self, given: dict[int, torch.Tensor]) -> tuple[RRef, torch.Tensor]:
        """Several results are joined, so that one pass serves them all."""
        if len(given) == 1:
            ((index, gradient),) = given.items()
            return self.results[index], gradient
        remote = functools.partial(self.client.remote, self.callee.worker)
        with in_context(self.client, self.context):
            root = remote("op.cat", ([remote("op.flatten", (self.results[i],)) for i in given],))
        return root, torch.cat([gradient.flatten() for gradient in given.values()])

    def _take_gradients(self, leaves: Sequence[RRef]) -> list[RRef | None]:
        shares = list(batches([(leaf.owner_name(), i) for i, leaf in enumerate(leaves)]))
        answers = []
        with in_context(self.client, None):
            for worker, share in shares:
                arguments = (self.context, *(leaves[i].as_reference() for i in share))
                found, *gradients = self.client.remote(
                    worker, "op.take_gradients", arguments, results=1 + len(share)
                )
                answers.append((share, found, found._fetch(None), gradients))
        taken: list[RRef | None] = [None] * len(leaves)
        for share, _, request, gradients in answers:
            for place, has_one, gradient in zip(share, request.finish(), gradients, strict=True):
                taken[place] = gradient if has_one else None
        return taken

    def backward(self, given: dict[int, torch.Tensor], retain: bool) -> list[torch.Tensor | None]:
        """The gradients of the inputs, and then those of the parameters."""
        if not self.opened:
            raise RuntimeError(
                "Trying to backward through the graph a second time, after the workers have freed "
                "it; give the first backward() retain_graph=True"
            )
        inputs = [each for each in self.inputs if each is not None]
        try:
            root, gradient = self._root(given)
            root.backward(self.context, retain, gradient=gradient.detach())
            leaves = [leaf for leaf, _ in inputs] + [weight.ref for weight in self.weights]
            taken = iter(self._take_gradients(leaves))
        except BaseException:  # what is left in the context must not add to a later pass
            _close(self.client, self.opened)
            raise
        if not retain:
            self.unused -= given.keys()
            if not self.unused:
                _close(self.client, self.opened)
        gradients: list[torch.Tensor | None] = []
        for each in self.inputs:
            if each is None or (ref := next(taken)) is None:
                gradients.append(None)
            else:
                gradients.append(torch.from_numpy(ref.to_here()).to(each[1]))
        for weight, ref in zip(self.weights, taken, strict=True):
            gradients.append(None if ref is None else RemoteTensor(weight.like(ref)))
        return gradients


class RemoteCall(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, graph: _Graph, *tensors: torch.Tensor) -> tuple[Any, ...]:
        count = len(tensors) - len(graph.weights)
        values = graph.forward(tensors[:count], ctx.needs_input_grad[1 : 1 + count])
        ctx.graph = graph
        ctx.set_materialize_grads(False)
        constants = [value for i, value in enumerate(values) if i not in graph.unused]
        ctx.mark_non_differentiable(*filter(torch.is_tensor, constants))
        return tuple(values)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise UnsupportedError(
                "create_graph=True cannot pass through workers, which give first derivatives only; "
                "keep the part of the model that needs higher ones local"
            )
        given = {i: gradient for i, gradient in enumerate(gradients) if gradient is not None}
        if not given:
            return (None,) * len(ctx.needs_input_grad)
        check_backward(ctx.graph.weights)
        retain = torch._C._autograd._get_current_graph_task_keep_graph()
        return (None, *ctx.graph.backward(given, retain))


def call(
    callee: Callee, inputs: Sequence[torch.Tensor], parameters: Sequence[RemoteTensor]
) -> Sequence[Any]:
    """Its results, with gradients that flow to the inputs and to the parameters that it uses."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    if torch.is_grad_enabled() and (trained or any(tensor.requires_grad for tensor in inputs)):
        results: Sequence[Any] = RemoteCall.apply(_Graph(callee, trained), *inputs, *trained)
        return results
    if any(torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None for tensor in inputs):
        raise UnsupportedError("forward-mode derivatives cannot pass through workers")
    with in_context(callee.client, None):
        return _download(callee, callee.start([tensor.detach() for tensor in inputs]))
