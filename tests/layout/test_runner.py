"""The line that ends ./dev test must not hide a failure."""

import importlib.util
from collections import Counter
from pathlib import Path

import pytest

PATH = Path(__file__).resolve().parents[2] / "tools/run_tests.py"
spec = importlib.util.spec_from_file_location("run_tests", PATH)
runner = importlib.util.module_from_spec(spec)
spec.loader.exec_module(runner)


@pytest.mark.parametrize(
    ("result", "output", "expected"),
    [
        ("OK", "100%: Checks: 7, Failures: 0, Errors: 0", {"passed": 7}),
        ("FAIL", "57%: Checks: 7, Failures: 1, Errors: 2", {"passed": 4, "failed": 3}),
        ("FAIL", "100%: Checks: 7, Failures: 0, Errors: 0", {"passed": 7, "failed": 1}),
        ("TIMEOUT", "", {"failed": 1}),
        ("OK", "", {"passed": 1}),
        ("SKIP", "", {"skipped": 1}),
    ],
)
def test_programs_are_counted(result, output, expected):
    assert +runner.count_program(result, output) == expected


def test_pytest_cases_are_counted():
    cases = "".join(
        f"<testcase>{x}</testcase>" for x in ("", "<failure/>", "<error/>", "<skipped/>")
    )
    assert runner.count_junit(f"<s>{cases}</s>") == {"passed": 1, "failed": 2, "skipped": 1}


def test_a_runner_that_broke_or_ran_nothing_fails():
    assert runner.with_verdict(Counter(passed=3), succeeded=False)["failed"] == 1
    assert runner.with_verdict(Counter(), succeeded=True)["failed"] == 1


def test_any_report_but_a_refused_allocation_counts(tmp_path):
    refused = "==7==WARNING: AddressSanitizer failed to allocate 0x10000000000 bytes\n"
    (tmp_path / "report.7").write_text(refused)
    (tmp_path / "report.8").write_text(refused + "a.c:1:2: runtime error: shift exponent 64\n")
    assert runner.count_reports(tmp_path) == 1
