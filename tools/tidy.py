"""Runs clang-tidy on C files, in parallel. It also reports clang's own warnings.

Usage: tidy.py BUILD-FOLDER FILE...
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# The path-sensitive analysis stops at this many states a function. Its default is 225,000.
ANALYSIS_STATES = 12_000

# Options of gcc's that clang refuses.
GCC_ONLY = re.compile(r" '?-f(vect-cost-model|sched)\S+")


def write_database(build: Path, folder: Path) -> set[Path]:
    """Keeps one command a file, since kernels are compiled once for each instruction set."""
    commands = {
        Path(entry["directory"], entry["file"]).resolve(): entry
        for entry in json.loads((build / "compile_commands.json").read_text())
    }
    for entry in commands.values():
        entry["command"] = GCC_ONLY.sub("", entry["command"])
    folder.mkdir(exist_ok=True)
    (folder / "compile_commands.json").write_text(json.dumps(list(commands.values())))
    return set(commands)


def tidy(database: Path, file: Path) -> bool:
    extra = [
        "-Wno-unknown-warning-option",
        "-Wno-ignored-optimization-argument",
        "-Wno-error",  # so that one warning does not hide the rest; .clang-tidy makes it fail
        *("-Xclang", "-analyzer-config", "-Xclang", f"max-nodes={ANALYSIS_STATES}"),
    ]
    command = ["clang-tidy", "--quiet", f"-p={database}", *(f"--extra-arg={x}" for x in extra)]
    done = subprocess.run([*command, file], capture_output=True, text=True, check=False)
    if done.returncode:
        # The notes retell the whole path to a finding; clang-tidy on the one file shows them.
        findings = re.findall(r"^.*\berror: .*$", done.stdout + done.stderr, re.MULTILINE)
        print("\n".join(findings) or done.stdout + done.stderr, flush=True)
    return done.returncode == 0


def main() -> int:
    build = Path(sys.argv[1])
    database = build / "tidy"
    built = write_database(build, database)
    files = [Path(name) for name in sys.argv[2:]]
    left_out = [file for file in files if file.resolve() not in built]
    if left_out:
        print("clang-tidy skips what this build leaves out:", *left_out, flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda file: tidy(database, file), sorted({*files} - {*left_out})))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
