"""Reads a worker's metrics port."""

import http.client
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import PATIENCE, ROOT

METRICS = ("--metrics-listen", "127.0.0.1:0")
PROMTOOL = shutil.which("promtool") or shutil.which(ROOT / ".cache/promtool")
needs_promtool = pytest.mark.skipif(not PROMTOOL, reason="no promtool: ./dev test fetches it")
FAKETIME = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
needs_faketime = pytest.mark.skipif(
    not FAKETIME or "TENSORD_SANITIZER" in os.environ,
    reason="it needs libfaketime, which sanitizers do not let be preloaded",
)


def port_in(log):
    return int(re.findall(r"metrics at http://127\.0\.0\.1:(\d+)/metrics", log)[-1])


def metrics_port(cluster, worker="w0"):
    return port_in(cluster.log(worker))


def get(port, path, method="GET"):
    """The status and the text of a page."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def scrape(cluster, worker="w0"):
    """Each sample's value, by its name and labels as they are written."""
    status, text = get(metrics_port(cluster, worker), "/metrics")
    assert status == 200
    lines = [line.rpartition(" ") for line in text.splitlines() if not line.startswith("#")]
    samples = {series: float(value) for series, _, value in lines}
    assert len(samples) == len(lines), "a series is there twice"
    return samples


def promtool(*words, stdin=""):
    command = [PROMTOOL, *words]
    return subprocess.run(
        command, input=stdin, capture_output=True, text=True, timeout=PATIENCE, check=False
    )


def clock(setting):
    """A wrapper for `Cluster.restart` that shifts or hurries the worker's clocks."""
    return ("env", f"LD_PRELOAD={FAKETIME}", f"FAKETIME={setting}")
