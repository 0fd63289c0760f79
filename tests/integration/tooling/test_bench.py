"""The benchmark still runs, and prints what scripts expect. Its figures are not judged here."""

import json
import os
import subprocess
import sys

import pytest
from drivers import llm_work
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


def test_language_models_are_skipped_aloud_without_pytorch():
    command = [sys.executable, ROOT / "tests/bench/run.py", "--json", "--no-pytorch", "llm"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert json.loads(done.stdout) == []
    assert "skipped, without PyTorch" in done.stderr


def test_a_kept_file_goes_when_its_source_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(llm_work, "ROOT", tmp_path)
    source = tmp_path / "source"
    source.write_text("one")
    kept, other = (llm_work.cached_path(name, source, 1) for name in ("made", "also-made"))
    for path in (kept, other):
        llm_work.write_whole(path, lambda partial: partial.write_text("made"))
    assert llm_work.cached_path("made", source, 1).read_text() == "made"
    source.write_text("two")
    assert not llm_work.cached_path("made", source, 1).exists()
    assert list(kept.parent.iterdir()) == [other]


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
