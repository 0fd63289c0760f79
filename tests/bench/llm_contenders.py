"""The processes of the workloads in llm_rows.py, which last from one workload to the next."""

import contextlib
import functools
import json
import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from driver_harness import SOURCES, Drivers, Process
from measurement import ROOT, Bench, has_module, memory_mib

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = ROOT / "LICENSE"
CONTEXT = 2048

# Calls a driver's method; see drivers/llm_work.py.
Call = Callable[..., Any]


def caller(process: Process) -> Call:
    return lambda *words: json.loads(process.ask(json.dumps(words)))


def stopped_between_calls(drivers: Drivers, *processes: Process) -> Call:
    """The first process is the driver."""
    return drivers.stopped_between_runs(caller(processes[0]), *processes)


def bound(call: Call, first: object) -> Call:
    return lambda method, *arguments: call(method, first, *arguments)


def find_llama_cpp() -> str | None:
    python = os.environ.get("TENSORD_LLAMA_PYTHON")
    if not python:
        print("bench: llama.cpp is left out; set TENSORD_LLAMA_PYTHON to have it", file=sys.stderr)
    elif not (shutil.which(python) and all(has_module(python, x) for x in ("llama_cpp", "gguf"))):
        sys.exit(f"bench: TENSORD_LLAMA_PYTHON is '{python}', which lacks llama_cpp or gguf")
    return python


@dataclass(frozen=True)
class Deployment:
    call: Call
    pid: int  # of the first worker
    idle_mib: float
    weight_bytes: float


class Contenders(Drivers):
    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self.llama_python = find_llama_cpp()
        self._kept: dict[tuple[str, int], Deployment] = {}

    @functools.cached_property
    def tensord(self) -> Call:
        env = {**os.environ, "PYTHONPATH": str(ROOT / "client" / "python")}
        return caller(self.driver(self.bench.torch, SOURCES / "package_llm.py", MODEL, env=env))

    @functools.cached_property
    def model(self) -> dict[str, Any]:
        """Its `folder`, the text's `tokens`, and the `cached_values` of a token."""
        return dict(self.tensord("describe", str(TEXT)))

    def deploy(
        self, stack: contextlib.ExitStack, weights: str, threads: int, workers: int
    ) -> Deployment:
        """On fresh workers, which end with the stack."""
        call = self.tensord
        cluster = stack.enter_context(self.bench.cluster(workers, "--threads", str(threads)))
        call, pid = bound(call, cluster.env["TENSORD_CLUSTER"]), cluster.pids[0]
        deployment = Deployment(call, pid, memory_mib(pid), call("deploy", weights))
        stack.push(lambda failure, *_: None if failure else call("remove"))
        return deployment

    def on_one_worker(self, weights: str, threads: int) -> Deployment:
        if (weights, threads) not in self._kept:
            self._kept[weights, threads] = self.deploy(self, weights, threads, 1)
        return self._kept[weights, threads]

    def _start_llama_cpp(self, drivers: Drivers, *addresses: str) -> Process:
        script = SOURCES / "llama_cpp_llm.py"
        return drivers.driver(self.llama_python, script, self.model["folder"], CONTEXT, *addresses)

    @functools.cached_property
    def llama_cpp(self) -> Call | None:
        if not self.llama_python:
            return None
        return stopped_between_calls(self, self._start_llama_cpp(self))

    def llama_cpp_on_servers(self, drivers: Drivers, threads: int) -> Call | None:
        if not self.llama_python:
            return None
        # By default, a server's idle threads poll for milliseconds on the other's processors.
        env = {"GOMP_SPINCOUNT": "10000", **os.environ}
        command = (self.llama_python, SOURCES / "llama_cpp_server.py", threads)
        servers = [drivers.start(*command, env=env) for _ in range(2)]
        client = self._start_llama_cpp(drivers, *(server.read().strip() for server in servers))
        return stopped_between_calls(drivers, client, *servers)
