"""The benchmark still runs, and prints what scripts expect. Its figures are not judged here."""

import json
import os
import subprocess
import sys

import pytest
from measurement import ROOT, check_target, figure


@pytest.mark.skipif("TENSORD_SANITIZER" in os.environ, reason="the benchmark uses the plain build")
def test_json_has_an_object_for_each_target():
    workloads = ["call_us", "backward_us", "train_steps_s", "all_reduce_us", "idle_rss_mib"]
    workloads += ["deploy"]
    command = [sys.executable, ROOT / "tests/bench/run.py", "--json", "--runs=1", "--no-pytorch"]
    results = json.loads(subprocess.check_output([*command, *workloads], timeout=300))
    assert list(dict.fromkeys(result["workload"] for result in results)) == workloads
    for result in results:
        assert set(result) == {"workload", "figures", "ratio", "target", "met"}
        assert all(it["median"] > 0 for it in result["figures"].values())
        missing = "PyTorch" in result["target"] or "Gloo" in result["target"]
        assert (result["met"] is None) == (result["ratio"] is None) == missing


@pytest.mark.parametrize(
    ("target", "ratio", "met"),
    [
        ("slow one / quick >= 4", 4, True),
        ("slow one / quick >= 4.5", 4, False),
        ("quick / slow one <= 0.2", 0.25, False),
        ("quick / absent <= 1", None, None),
    ],
)
def test_a_target_compares_two_medians(target, ratio, met):
    figures = {"quick": figure([1, 2, 30], "us"), "slow one": figure([8], "us")}
    result = check_target("work", figures, target)
    assert (result.ratio, result.met) == (ratio, met)
