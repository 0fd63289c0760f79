"""Answers the worker's questions, one at a time."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import socket
import sys
import weakref
from collections import OrderedDict
from typing import TYPE_CHECKING, Any

from .. import _nesting
from .._errors import NotFoundError, UnsupportedError
from .._marks import Mark
from .._nesting import HostedCall
from . import _catalogue, _numpy, _report, _wire
from ._convert import Callee, each_tensor, is_floating

if TYPE_CHECKING:
    from ._instance import Instance
    from ._torch import Graph

# ruff: noqa: PLC0415 (PyTorch is imported only for those who use it)

Question = dict[str, Any]

_MAX_CONTEXTS = 1 << 14


def _set_variables(results: list[Any], variable: int) -> None:
    def assign(tensor: _wire.Tensor) -> None:
        tensor.variable = variable if is_floating(tensor) else 0

    each_tensor(results, assign)


def _prepare_clients(question: Question) -> None:
    """Lets functions open a Client with no setting."""
    if question["library"] and not os.environ.get("TENSORD_LIBRARY"):
        os.environ["TENSORD_LIBRARY"] = question["library"]
    # What the worker inherited may well name an earlier cluster.
    if question["has_client_key"] or not os.environ.get("TENSORD_CLUSTER"):
        os.environ["TENSORD_CLUSTER"] = os.path.abspath(question["cluster"])


class Server:
    """A question's verb is the name of the method that answers it."""

    def __init__(self) -> None:
        self._marks: dict[str, tuple[Mark, Callee]] = {}
        self._instances: dict[int, Instance] = {}
        self._graphs: dict[int, Graph] = {}
        self._released: list[int] = []  # the calls on whose arguments nothing depends any more
        # The latest contexts in which it has differentiated, with the callees that are refused.
        self._contexts: OrderedDict[str, dict[int | str, str]] = OrderedDict()

    def answer(self, question: Question) -> list[bytes | memoryview]:
        value = getattr(self, question["verb"])(question)
        released = self._released.copy()
        pieces = _wire.frame([value, released])
        del self._released[: len(released)]
        return pieces

    def _find(self, call: Question) -> tuple[Mark, Callee]:
        if call["function"] not in self._marks:
            raise NotFoundError(f"'{call['function']}' has gone from its module since the start")
        return self._marks[call["function"]]

    def start(self, question: Question) -> Any:
        _prepare_clients(question)
        marks = _catalogue.find_marks(question["modules"], question["path"])
        functions = []
        for name, mark in marks.items():
            is_module = mark.sort == "module"
            callee = Callee(mark.target, literals_are_lists=is_module)
            self._marks[name] = (mark, callee)
            usage = callee.usage("instance" if is_module else "")
            functions.append([name, usage, callee.summary, mark.sort])
        return [functions, _catalogue.parse_instances(question["instances"], marks)]

    def forget(self, question: Question) -> Any:
        for number in question["numbers"]:
            self._graphs.pop(number, None)
            if number in self._instances:
                module = weakref.ref(self._instances.pop(number).module)
                if module() is not None:  # it refers to itself
                    gc.collect()
        return []

    def _build(self, recipe: Question) -> Instance:
        from ._instance import Instance

        mark, callee = self._find(recipe)
        return Instance(mark.target, callee, recipe)

    def create(self, question: Question) -> Any:
        instance = self._instances[question["instance"]] = self._build(question["recipe"])
        return instance.describe()

    def _run(self, call: Question, instance: Instance | None, graph: Graph) -> list[Any]:
        if instance:
            return instance.run(call, graph)
        mark, callee = self._find(call)
        return graph.run(mark.target, callee.bind(call))

    def _uses_numpy(self, call: Question) -> bool:
        return "instance" not in call and self._find(call)[0].sort != "torch"

    def _call_torch(self, call: Question, hosted: HostedCall | None) -> list[Any]:
        from . import _history, _hooks, _torch

        if "recipe" in call and call["instance"] not in self._instances:
            self._instances[call["instance"]] = self._build(call["recipe"])
        instance = self._instances[call["instance"]] if "instance" in call else None
        graph, saved = _torch.Graph(), None
        if hosted:
            graph.inputs = _history.Inputs(call["record"])
            weakref.finalize(graph.inputs, self._released.append, call["record"])
            # After one such call, a function with no input that requires grad may use what it kept.
            graph.differentiates = bool(call["count"]) or hosted.context in self._contexts
            hosted.wants_gradients = graph.wants_gradients
        if hosted and graph.differentiates:
            self._refusals(hosted.context)
            graph.sums = _hooks.sums_of(hosted.context)
            random_state = _torch.random_state()
        results = self._run(call, instance, graph)
        if hosted:
            self._graphs[call["record"]] = graph
        if graph.differentiates:
            saved = [random_state, graph.checksum, graph.history.is_shared]
            if not graph.leaves and not graph.history.links:
                _set_variables(results, 0)
        return [results, saved, instance.changes() if instance else [], graph.history.links]

    def _refusals(self, context: str) -> dict[int | str, str]:
        refusals = self._contexts[context] = self._contexts.pop(context, {})
        if len(self._contexts) > _MAX_CONTEXTS:
            self._contexts.popitem(last=False)
        return refusals

    def call(self, call: Question) -> Any:
        hosted = HostedCall(call["context"]) if "record" in call else None
        uses_numpy = self._uses_numpy(call)
        with _nesting.running(hosted):
            if uses_numpy:
                answer = _numpy.forward(*self._find(call), call)
            else:
                answer = self._call_torch(call, hosted)
        if hosted is None:
            return answer
        # The callee may have kept what a worker gave it, so its later calls are refused too.
        callee: int | str = call.get("instance") or call["function"]
        if hosted.refusal:
            self._refusals(hosted.context)[callee] = hosted.refusal
        if refusal := self._contexts.get(hosted.context, {}).get(callee):
            _set_variables(answer[0], 1)
            answer[1] = refusal
        return answer

    def backward(self, question: Question) -> Any:
        call = question.get("call")
        if call and self._uses_numpy(call):
            return [_numpy.backward(*self._find(call), question)]
        number = question["record"]
        if call:
            from . import _torch

            # An instance of its own, since the live one has moved on.
            instance = self._build(call["recipe"]) if "recipe" in call else None
            run = functools.partial(self._run, call, instance)
            self._graphs[number] = _torch.replay(run, question["saved"])
        graph = self._graphs[number] if question["retain"] else self._graphs.pop(number)
        # A reentrant checkpoint runs its function again, and only now with gradients.
        hosted = HostedCall(question["context"], graph.wants_gradients)
        with _nesting.running(hosted):
            gradients = graph.backward(question)
        if hosted.refusal:
            raise UnsupportedError(hosted.refusal)
        return [gradients]


def _answer(server: Server, connection: _wire.Connection, output: _report.Output) -> None:
    question = connection.receive()
    pid = os.getpid()
    output.has_caller = question["verb"] in ("call", "create")
    try:
        answer = server.answer(question)
    except BaseException as error:  # noqa: BLE001 (sys.exit() too fails only its call)
        answer = _wire.text_frame(*_report.describe_failure(error))
    if os.getpid() != pid:  # the function forked, and the copy must not answer too
        os._exit(0)
    output.end_call()
    connection.send(answer)


def serve(connected: socket.socket) -> None:
    server, connection = Server(), _wire.Connection(connected)
    sys.stdout = output = _report.Output(connection)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            _answer(server, connection, output)
