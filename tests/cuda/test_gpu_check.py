"""The logic of the GPU check itself, with commands in place of its parts."""

import signal
import sys
import time

import gpu_check
import gpu_times
import parts
import pytest
from harness import PATIENCE, is_running, wait_until
from parts import Part, Report

pytestmark = pytest.mark.emulated


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(scripts, chosen=None, seconds=PATIENCE, limits=None):
        listed = [
            Part(name, (limits or {}).get(name, 2 * PATIENCE), ["bash", "-c", script])
            for name, script in scripts.items()
        ]
        report = Report(tmp_path / "report.md", "A device.", listed)
        code = parts.run(report, chosen or list(scripts), time.monotonic() + seconds)
        return code, report.path.read_text()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(parts, "GRACE", 0.1)
    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)


def test_a_crash_and_a_hang_hide_no_other_result(run):
    code, report = run(
        {
            "crash": "echo before; kill -KILL $$",
            "hang": "trap '' INT; sleep 100",
            "skip": "echo '== 3 skipped in 1s =='",
            "good": "echo '== 1 passed, 3 skipped in 1s =='",
        },
        limits={"hang": 0.2},
    )
    assert code == 1
    assert report.startswith("# GPU check: FAILED")
    rows = [
        "crash | FAILED: signal 9",
        "hang | FAILED: over 0.2",
        "skip | skipped",
        "good | passed",
    ]
    assert [row for row in [*rows, "    before"] if row not in report] == []


def test_the_report_has_the_output_of_a_part_that_still_runs(run, tmp_path):
    watch = "echo early; until grep -q early report.md; do sleep 0.1; done; cp report.md seen.md"
    assert run({"one": "true", "two": watch, "three": "true"})[0] == 0
    seen = (tmp_path / "seen.md").read_text()
    rows = ["check: INCOMPLETE", "one | passed", "two | unfinished", "three | not run"]
    assert [row for row in rows if row not in seen] == []


def test_the_budget_names_what_it_left_out(run):
    code, report = run({"slow": "exec sleep 100", "late": "true"}, seconds=0.5)
    assert code == 1
    assert report.startswith("# GPU check: INCOMPLETE")
    assert "slow | passed" not in report
    assert "late | not run: the budget is spent" in report


def test_only_the_chosen_parts_run_and_leave_no_process(run, tmp_path):
    detach = "setsid sh -c 'echo $$ >pid; exec sleep 999' & until [ -s pid ]; do sleep 0.1; done"
    code, report = run({"bad": "false", "good": detach}, ["good"])
    assert code == 0
    assert "bad | not run: not chosen" in report
    wait_until(lambda: not is_running(int((tmp_path / "pid").read_text())))


def test_libraries_are_found_where_pip_puts_them(tmp_path, monkeypatch):
    folders = [tmp_path / "nvidia" / name / "lib" for name in ("cu13", "cublas")]
    for folder in folders:
        folder.mkdir(parents=True)
    (tmp_path / "nvidia" / "__init__.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert gpu_check.pip_library_folders(sys.executable) == list(map(str, folders))
    assert gpu_check.pip_library_folders(str(tmp_path / "missing")) == []


def test_all_the_work_can_be_timed(ctl):
    for work in gpu_times.WORK:
        assert gpu_times.time_ours(ctl, work.shrunk(), 1e-6) > 0
