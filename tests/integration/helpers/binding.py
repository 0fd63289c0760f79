"""Fixtures and helpers for the tests of the Python package."""

import os
import socket
import subprocess
import sys

import pytest
import tensord
from harness import BUILD, PATIENCE, ROOT, Cluster

PACKAGE = ROOT / "client" / "python"


@pytest.fixture
def rpc(cluster):
    """The package's default client, on the shared cluster."""
    yield tensord.init_rpc(cluster.file)
    tensord.shutdown(graceful=False)


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    """Sends values to a worker that returns them as they came."""
    certified = Cluster(tmp_path_factory.mktemp("cluster"), 1)
    folder = tmp_path_factory.mktemp("echo")
    for name in ("ca.pem", "w0.pem", "w0.key", "admin.pem", "admin.key"):
        (folder / name).write_bytes((certified.folder / name).read_bytes())
        (folder / name).chmod(0o600)
    certified.stop()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (folder / "cluster.conf").write_text(
            "[cluster]\nca = ca.pem\ncertificate = admin.pem\nkey = admin.key\n"
            f"[worker w0]\naddress = 127.0.0.1:{listener.getsockname()[1]}\n"
        )
        program = BUILD / "tests" / "unit" / "client" / "scripted_worker"
        command = [program, "ca.pem", "w0.pem", "w0.key", str(listener.fileno())]
        with subprocess.Popen(command, cwd=folder, pass_fds=[listener.fileno()]) as worker:
            try:
                with tensord.Client(folder / "cluster.conf") as client:

                    def send(*values):
                        return client.rpc_sync("w0", "echo", values)

                    send.client = client
                    yield send
            finally:
                worker.kill()


def python_env(**variables):
    return {**os.environ, "PYTHONPATH": str(PACKAGE), **{k: str(v) for k, v in variables.items()}}


def run_python(source, python=sys.executable, **variables):
    """What a program prints. It must succeed, and say nothing on standard error."""
    done = subprocess.run(
        [python, "-c", source],
        env=python_env(**variables),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
