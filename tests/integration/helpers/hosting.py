"""Fixtures for workers that run Python."""

import importlib.util
import os
import signal
import sys
from pathlib import Path

import pytest
from harness import Cluster, is_running, wait_until

HOSTED = Path(__file__).parents[1] / "fixtures" / "hosted"
TORCH_PYTHON = os.environ.get("TENSORD_TORCH_PYTHON") or (
    importlib.util.find_spec("torch") and sys.executable
)
needs_torch = pytest.mark.skipif(
    not TORCH_PYTHON, reason="no PyTorch: set TENSORD_TORCH_PYTHON to an interpreter that has it"
)


def flags(modules="plain", python=sys.executable, path=HOSTED):
    return ["--python", python, "--python-path", path, "--python-modules", modules]


def shared_host(*daemon_flags):
    """Two fixtures: one worker for a module's tests, and that worker checked after each test."""

    @pytest.fixture(scope="module")
    def started(tmp_path_factory):
        cluster = Cluster(tmp_path_factory.mktemp("cluster"), 1, daemon_flags)
        yield cluster
        cluster.stop()

    @pytest.fixture
    def host(started):
        yield started
        assert started.ctl.value("call", "w0", "pid") > 0
        for op in started.ctl.json("ops"):
            if op["name"].endswith(".remove"):
                started.ctl("call", "w0", op["name"])
        started.drop_names()
        started.assert_empty()

    return started, host


def kill_python(cluster):
    """Kills w0's Python process, and waits until the worker has noticed."""
    pid = cluster.ctl.value("call", "w0", "pid")
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not Path(f"/proc/{pid}").exists(), "the process to be collected")


def wait_for_end(*pids):
    wait_until(lambda: not any(is_running(int(pid)) for pid in pids), f"{pids} to end")
