"""The tests here run on an emulated device, or with TENSORD_TEST_GPU=1 on a real one."""

import os
import signal
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "integration" / "helpers"))

from harness import BUILD, Cluster, is_running

ON_GPU = os.environ.get("TENSORD_TEST_GPU") == "1"
IN_CHECK = os.environ.get("TENSORD_GPU_CHECK") == "1"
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


@pytest.hookimpl(trylast=True)
def pytest_runtest_logreport(report):
    """The GPU check may be cut short, so it shows each failure at once."""
    if IN_CHECK and report.failed:
        print(f"\n{report.longreprtext}", flush=True)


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
def ctl(cluster, request):
    """A fault in a kernel lasts until a restart, so a test that fails leaves new workers."""
    failures = request.session.testsfailed
    if ON_GPU:
        signal.signal(signal.SIGALRM, lambda *_: pytest.fail("it took over 30 seconds"))
        signal.alarm(30)
    yield cluster.ctl
    signal.alarm(0)
    down = [name for name in cluster.workers if not is_running(cluster.pid(name))]
    logs = [cluster.log(name) for name in down]
    if down or request.session.testsfailed > failures:
        for name in cluster.workers:
            if name not in down:
                cluster.kill(name)
            cluster.restart(name)
    assert not down, logs
    cluster.drop_names()
    cluster.assert_empty()
