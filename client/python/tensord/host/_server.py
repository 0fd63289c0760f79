"""Answers the worker's questions, one at a time."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import socket
import sys
import weakref
from typing import TYPE_CHECKING, Any

from .._errors import NotFoundError
from .._marks import Mark
from . import _catalogue, _numpy, _report, _wire
from ._convert import Callee

if TYPE_CHECKING:
    from ._instance import Instance
    from ._torch import Graph

# ruff: noqa: PLC0415 (PyTorch is imported only for those who use it)

Question = dict[str, Any]


class Server:
    """A question's verb is the name of the method that answers it."""

    def __init__(self) -> None:
        self._marks: dict[str, tuple[Mark, Callee]] = {}
        self._instances: dict[int, Instance] = {}
        self._graphs: dict[int, Graph] = {}

    def _find(self, call: Question) -> tuple[Mark, Callee]:
        if call["function"] not in self._marks:
            raise NotFoundError(f"'{call['function']}' has gone from its module since the start")
        return self._marks[call["function"]]

    def start(self, question: Question) -> Any:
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
        return graph.run(mark.target, callee.bind(call), "record" in call)

    def _uses_numpy(self, call: Question) -> bool:
        return "instance" not in call and self._find(call)[0].sort != "torch"

    def call(self, call: Question) -> Any:
        if self._uses_numpy(call):
            return _numpy.forward(*self._find(call), call)
        from . import _torch

        if "recipe" in call and call["instance"] not in self._instances:
            self._instances[call["instance"]] = self._build(call["recipe"])
        instance = self._instances[call["instance"]] if "instance" in call else None
        graph, saved = _torch.Graph(), None
        random_state = _torch.random_state() if "record" in call else None
        results = self._run(call, instance, graph)
        if "record" in call:
            self._graphs[call["record"]] = graph
            saved = [random_state, graph.checksum]
        return [results, saved, instance.changes() if instance else []]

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
        return [graph.backward(question)]


def _answer(server: Server, line: _wire.Line, output: _report.Output) -> None:
    question = line.receive()
    pid = os.getpid()
    output.has_caller = question["verb"] in ("call", "create")
    try:
        answer = _wire.frame(getattr(server, question["verb"])(question))
    except BaseException as error:  # noqa: BLE001 (sys.exit() too fails only its call)
        answer = _wire.text_frame(*_report.describe_failure(error))
    if os.getpid() != pid:  # the function forked, and the copy must not answer too
        os._exit(0)
    output.end_call()
    line.send(answer)


def serve(connected: socket.socket) -> None:
    server, line = Server(), _wire.Line(connected)
    sys.stdout = output = _report.Output(line)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            _answer(server, line, output)
