"""Runs commands in turn within a budget of time, and keeps a report of them up to date."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

GRACE = 5  # seconds for an interrupted command to say where it was


@dataclass
class Part:
    name: str
    limit: float  # seconds
    command: Sequence[str | Path]
    result: str = "not run"
    seconds: float = 0
    output: str = ""


@dataclass
class Report:
    path: Path
    preface: str
    parts: list[Part]

    def verdict(self) -> str:
        results = [part.result for part in self.parts]
        if any(result.startswith("FAILED") for result in results):
            return "FAILED"
        ended = set(results) <= {"passed", "skipped", "not run: not chosen"}
        return "passed" if ended and "passed" in results else "INCOMPLETE"

    def summary(self) -> str:
        rows = "".join(f"| {p.name} | {p.result} | {p.seconds:.0f} |\n" for p in self.parts)
        return (
            f"# GPU check: {self.verdict()}\n\n{self.preface}\n\n"
            f"| Part | Result | Seconds |\n| --- | --- | --- |\n{rows}"
        )

    def write(self) -> None:
        text = self.summary()
        for part in self.parts:
            if part.output:
                lines = "".join(f"    {line}\n" for line in part.output.splitlines())
                text += f"\n## {part.name}\n\n{lines}"
        fresh = self.path.with_name(self.path.name + ".new")
        fresh.write_text(text, encoding="utf-8")
        fresh.replace(self.path)


def kill_all_with(temporary: str) -> None:
    """Workers leave their starter's process group, but they inherit its $TMPDIR."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.fsencode(f"TMPDIR={temporary}") in (process / "environ").read_bytes().split(
                b"\0"
            ):
                os.kill(int(process.name), signal.SIGKILL)


def result_of(code: int, output: str) -> str:
    if code:
        return f"FAILED: exit code {code}" if code > 0 else f"FAILED: signal {-code}"
    only_skips = re.search(r"^=+ \d+ skipped", output, re.MULTILINE)  # pytest's last line
    return "skipped" if only_skips else "passed"


def follow(
    part: Part, report: Report, process: subprocess.Popen[bytes], log: Path, end: float
) -> bool:
    """Passes the output on until the process has ended, which it says, or until `end`."""
    while True:
        start = time.monotonic()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(min(0.5, max(0, end - start)))
        part.seconds += time.monotonic() - start
        if fresh := log.read_text(encoding="utf-8", errors="replace")[len(part.output) :]:
            part.output += fresh
            report.write()
            print(fresh, end="", flush=True)
        if process.returncode is not None or time.monotonic() >= end:
            return process.returncode is not None


def run_part(part: Part, report: Report, deadline: float) -> None:
    end = min(time.monotonic() + part.limit, deadline)
    part.result = "unfinished"
    report.write()
    print(f"gpu-check: {part.name}", flush=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        log = Path(temporary, "output")
        with log.open("wb") as output:
            process = subprocess.Popen(
                part.command,
                env={**os.environ, "TMPDIR": temporary, "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            if follow(part, report, process, log, end):
                part.result = result_of(process.returncode, part.output)
            else:
                spent = "unfinished: the budget is spent"
                part.result = spent if end == deadline else f"FAILED: over {part.limit:g} seconds"
                process.send_signal(signal.SIGINT)
                follow(part, report, process, log, end + GRACE)
        finally:
            kill_all_with(temporary)
            report.write()


def run(report: Report, chosen: Sequence[str], deadline: float) -> int:
    """Runs the chosen parts in that order, until `deadline` on the monotonic clock."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    by_name = {part.name: part for part in report.parts}
    for name in by_name.keys() - set(chosen):
        by_name[name].result = "not run: not chosen"
    for name in dict.fromkeys(chosen):
        if time.monotonic() < deadline - GRACE:
            run_part(by_name[name], report, deadline - GRACE)
        else:
            by_name[name].result = "not run: the budget is spent"
    report.write()
    print(f"\n{report.summary()}\nThe report is {report.path.resolve()}.", flush=True)
    return 0 if report.verdict() == "passed" else 1
