"""The tests here run on an emulated device, or with TENSORD_TEST_GPU=1 on a real one."""

import os
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "integration"))

from harness import BUILD, Cluster

ON_GPU = os.environ.get("TENSORD_TEST_GPU") == "1"
REAL = BUILD / "daemon" / "libtensord-cuda.so"
EMULATED = BUILD / "tests" / "cuda" / "emulated-cuda.so"


def pytest_report_header():
    return f"device: {'a GPU' if ON_GPU else 'emulated on the CPU, which is not a GPU run'}"


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a real GPU")
    config.addinivalue_line("markers", "emulated: is about the emulated device")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not ON_GPU:
        pytest.skip("needs a GPU: ./dev gpu-check")
    if item.get_closest_marker("emulated") and ON_GPU:
        pytest.skip("is about the emulated device")


@pytest.fixture(scope="session")
def env():
    return {"TENSORD_CUDA_MODULE": str(REAL if ON_GPU else EMULATED)}


@pytest.fixture(scope="session")
def broken_env():
    return {"TENSORD_CUDA_MODULE": str(EMULATED.with_name("broken-cuda.so"))}


@pytest.fixture(scope="module")
def cluster(env, tmp_path_factory):
    started = Cluster(tmp_path_factory.mktemp("cluster"), 3, ["--max-device-memory", "256MiB"], env)
    yield started
    started.stop()


@pytest.fixture
def ctl(cluster):
    yield cluster.ctl
    down = [worker["name"] for worker in cluster.ctl.json("status") if not worker["up"]]
    logs = [cluster.log(name) for name in down]
    for name in down:
        cluster.restart(name)
    assert not down, logs
    cluster.drop_names()
    cluster.assert_empty()
