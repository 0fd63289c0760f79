"""Time and memory at a size and at ten times it, each on a fresh worker."""

import contextlib
import resource
import runpy
import socket
import ssl
import struct
import subprocess
import time
from collections.abc import Callable

import numpy as np
from measurement import (
    ROOT,
    TIMEOUT,
    Bench,
    Cluster,
    Figure,
    Result,
    check_target,
    figure,
    memory_mib,
    timing,
)

RUNS = 3
# Ten times the work, and 30% for the caches that it outgrows.
IN_PROPORTION = 13
MIB = 1 << 20

# Does work of a size, and gives its seconds and the MiB that it took.
Trial = Callable[[Cluster, int], tuple[float, float]]

CHAIN = """
local x = td.ones({1}, {requires_grad = true})
local context <close> = td.context()
local y = x
for _ = 1, ... do y = y + 1 end
y:backward()
assert(x.grad:item() == 1)
"""


def on_the_worker(cluster: Cluster, work: Callable[[], object]) -> tuple[float, float]:
    cluster.run("call", "w0", "add", 1, 2)
    before = memory_mib(cluster.pids[0])
    return timing(work)(), memory_mib(cluster.pids[0], "VmHWM") - before


def references(cluster: Cluster, count: int) -> tuple[float, float]:
    lines = "remote w0 ones [1]\n" * count
    return on_the_worker(cluster, lambda: cluster.run("batch", stdin=lines))


def graph_depth(cluster: Cluster, depth: int) -> tuple[float, float]:
    script = cluster.folder / "chain.lua"
    script.write_text(CHAIN)
    return on_the_worker(cluster, lambda: cluster.run("run", "w0", script, depth))


def connections(cluster: Cluster, count: int) -> tuple[float, float]:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname = False
    tls.load_verify_locations(cluster.folder / "ca.pem")
    tls.load_cert_chain(cluster.folder / "admin.pem", cluster.folder / "admin.key")
    port = int(cluster.run("status", "--json").split("127.0.0.1:")[1].split('"')[0])

    def connect() -> None:
        for _ in range(count):
            plain = socket.create_connection(("127.0.0.1", port), TIMEOUT)
            if not stack.enter_context(tls.wrap_socket(plain)).recv(1):
                raise RuntimeError("the worker did not say hello")

    with contextlib.ExitStack() as stack:
        return on_the_worker(cluster, connect)


def batch_lines(cluster: Cluster, count: int) -> tuple[float, float]:
    """The memory is the client's, all of it."""
    script = cluster.folder / "lines"
    script.write_text("call w0 add [1,2] [3,4]\n" * count)
    start, peak = time.perf_counter(), 0.0
    command = [cluster.tensorctl, "batch", script]
    with subprocess.Popen(command, env=cluster.env, stdout=subprocess.DEVNULL) as client:
        while client.poll() is None and time.perf_counter() - start < TIMEOUT:
            peak = max(peak, memory_mib(client.pid, "VmHWM"))
            time.sleep(0.005)
        client.kill()
    if client.returncode:
        raise RuntimeError("the batch failed")
    return time.perf_counter() - start, peak


def tensor_size(cluster: Cluster, mib: int) -> tuple[float, float]:
    """Uploads a sparse file whose last element is not zero."""
    path = cluster.folder / "bytes.npy"
    header = f"{{'descr':'|u1','fortran_order':False,'shape':({mib * MIB},)}}".ljust(117) + "\n"
    with path.open("wb") as file:
        file.write(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode())
        file.seek(mib * MIB - 1, 1)
        file.write(b"\7")
    cost = on_the_worker(cluster, lambda: cluster.run("put", "w0", path, "--name", "bytes"))
    if cluster.run("call", "w0", "argmax", "w0:bytes") != f"{mib * MIB - 1}\n":
        raise RuntimeError("the tensor did not arrive whole")
    return cost


def graph_nodes(cluster: Cluster, count: int) -> tuple[float, float]:
    """Residual layers of width 4, each with four nodes and two weights, on two workers."""
    model = runpy.run_path(str(ROOT / "tests/integration/helpers/pt2.py"))["Export"]()
    shape = ["s0", 4]
    x = model.input("x", shape)
    for layer in (f"layers.{index}" for index in range(count // 4)):
        weight = model.parameter(f"{layer}.weight", np.ones((4, 4), np.float32))
        bias = model.parameter(f"{layer}.bias", np.ones(4, np.float32))
        y = model.op("linear.default", shape, layer, input=x, weight=weight, bias=bias)
        y = model.op("tanh.default", shape, layer, self=y)
        y = model.op("add.Tensor", shape, layer, self=x, other=y)
        x = model.op("relu.default", shape, layer, self=y)
    path = model.returns(x).save(cluster.folder / "net.pt2")
    return on_the_worker(cluster, lambda: cluster.run("deploy", path, "w0", "w1"))


def measure(bench: Bench, trial: Trial, size: int, workers: int = 1) -> dict[str, Figure]:
    costs: dict[int, list[tuple[float, float]]] = {size // 10: [], size: []}
    for _ in range(min(bench.runs, RUNS)):
        for amount, samples in costs.items():
            with bench.cluster(workers) as cluster:
                samples.append(trial(cluster, amount))
    return {
        f"{quantity} at {amount}": figure([sample[column] for sample in samples], unit)
        for column, (quantity, unit) in enumerate([("time", "s"), ("memory", "MiB")])
        for amount, samples in costs.items()
    }


TRIALS: dict[Trial, int] = {
    references: 1_000_000,
    graph_depth: 1_000_000,
    connections: 1000,
    batch_lines: 1_000_000,
    tensor_size: 2560,
}


def growth(bench: Bench) -> list[Result]:
    results = []
    for trial, size in TRIALS.items():
        figures = measure(bench, trial, size)
        targets = [
            f"{quantity} at {size} / {quantity} at {size // 10} <= {IN_PROPORTION}"
            for quantity in ("time", "memory")
        ]
        if trial is tensor_size:
            figures["size"] = figure([size], "MiB")
            targets.append(f"memory at {size} / size <= 1.1")
        results += [check_target(f"growth/{trial.__name__}", figures, target) for target in targets]
    return results


def deployment(bench: Bench) -> list[Result]:
    figures = measure(bench, graph_nodes, 20_000, workers=2)
    return [check_target("deploy", figures, f"time at 20000 / time at 2000 <= {IN_PROPORTION}")]
