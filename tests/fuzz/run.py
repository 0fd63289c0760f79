#!/usr/bin/python3
"""Build the libFuzzer targets, give them seeds, and run each for a while.

The corpora stay in the build folder, so that each run goes on from the last. An input that fails
is saved there too: give its path to the target to see the failure again.
"""

from __future__ import annotations

import argparse
import gzip
import io
import json
import os
import re
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests/integration/helpers"))

import exports  # noqa: E402
import programs  # noqa: E402
import sessions  # noqa: E402


def npy(descr: str, shape: tuple[int, ...], *, fortran: bool = False, version: int = 1) -> bytes:
    header = repr({"descr": descr, "fortran_order": fortran, "shape": shape}).encode() + b"\n"
    size = int(descr[2:])
    for length in shape:
        size *= length
    prefix = struct.pack("<BBH" if version == 1 else "<BBI", version, 0, len(header))
    return b"\x93NUMPY" + prefix + header + bytes(range(size))


def npz(method: int, *, zip64: bool) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in ("a", npy("<f4", (2,))), ("b", npy(">i2", (2, 3), fortran=True)):
            with archive.open(f"{name}.npy", "w") as member:
                member.write(content)
    plain = file.getvalue()
    if not zip64:
        return plain
    body, end = plain[:-22], plain[-22:]
    size, start = struct.unpack("<II", end[12:20])
    end64 = struct.pack("<4sQHHIIQQQQ", b"PK\6\6", 44, 45, 45, 0, 0, 2, 2, size, start)
    return body + end64 + struct.pack("<4sIQI", b"PK\6\7", 0, len(body), 1) + end


def safetensors(dtype: str) -> bytes:
    header = {
        "__metadata__": {"format": "pt"},
        "b\u00e9": {"dtype": dtype, "shape": [2, 2], "data_offsets": [4, 12]},
        "a": {"dtype": "F32", "shape": [], "data_offsets": [0, 4]},
        "none": {"dtype": "BOOL", "shape": [0, 3], "data_offsets": [12, 12]},
    }
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + bytes(range(12))


LITERALS = ["[[1, 2.5e-3], [-inf, NaN]]", "[true, False,]", "-9223372036854775808", "[[], []]"]
OBJECTS = [
    '{"dtype": "float16", "shape": [2, 1], "device": "cpu", "data": [["NaN"], [1.5]]}',
    '{"w\\ud83d\\ude00": [1, null], /* note */ "b": {"shape": [0, 2], "data": []}, "s": "x"}',
]
TABLES = [
    "a,b,c\r\n1,2.5,NA\r\n\r\n-4,,6e2\r\n",
    'sep=;\nTitle;;\n;;\na;"b\n""x""";c\n1.234,5;\u22122,5;1\u00a0000\n',
    "# a b\n1.0e+00 2.0e+00\n3  4 # note\n",
    ",0,1\n0,0.5,1.5\n1,true,2\n",
    "Report\nRows,2\n\na,B,2019\nx,1,2\nTotal,1,2\n",
    '```\nw\n""\n1,5\n```\n',
    "a\tb\n1\t2.000\n#N/A\t4\n",
]
SEEDS = {
    "npy": [
        npy("<f4", (2, 3)),
        npy(">f8", (2, 3, 2), fortran=True, version=2),
        npy("|b1", (), version=3),
        npy("<u2", (0, 3)),
    ],
    "npz": [npz(zipfile.ZIP_STORED, zip64=True), npz(zipfile.ZIP_DEFLATED, zip64=False)],
    "safetensors": [safetensors(dtype) for dtype in ("BF16", "U16", "F8_E5M2")],
    "idx": [b"\0\0\x08\2\0\0\0\2\0\0\0\2abcd", b"\0\0\x0d\1\0\0\0\1abcd"],
    "csv": [text.encode(code) for text in TABLES for code in ("utf-8", "utf-16")],
    "json": [text.encode() for text in LITERALS + OBJECTS],
    "literal": [text.encode() for text in LITERALS],
}
WORKER_TARGETS = ["frames", "commands"]
TARGETS = [*SEEDS, "archive", "program", *WORKER_TARGETS]


def plant(name: str, corpus: Path) -> None:
    """Writes the seeds, each after the bytes that choose the target's options."""
    corpus.mkdir(parents=True, exist_ok=True)
    if name in WORKER_TARGETS:
        for title, seed in sessions.seeds(name).items():
            (corpus / f"seed-{title}").write_bytes(seed)
    if name in ("archive", "program"):
        for title, seed in (exports if name == "archive" else programs).seeds().items():
            (corpus / f"seed-{title}").write_bytes(seed)
    for index, seed in enumerate(SEEDS.get(name, [])):
        if name == "literal":
            (corpus / f"seed-{index}").write_bytes(bytes(1) + seed)
        else:
            (corpus / f"seed-{index}").write_bytes(bytes(6) + seed)
            (corpus / f"seed-{index}-gz").write_bytes(bytes(6) + gzip.compress(seed, mtime=0))


def processor_seconds() -> float:
    return os.times().children_user + os.times().children_system


def fuzz(name: str, build: Path, seconds: int) -> bool:
    corpus = build / "corpus" / name
    plant(name, corpus)
    limits = [f"-max_total_time={seconds}", "-timeout=60", "-malloc_limit_mb=256"]
    limits.append(f"-max_len={16384 if name == 'archive' else 4096}")
    if name in WORKER_TARGETS:
        # The workers keep memory between inputs, so leaks are looked for only at the end.
        limits.append("-detect_leaks=0")
        # With so many features, the entropic schedule's own sums take half of the time. And with a
        # mutator of ours, libFuzzer would not start with short inputs unless it is told to.
        limits += ["-entropic=0", "-len_control=100"]
    command = [build / f"tests/fuzz/fuzz-{name}", *limits, f"-artifact_prefix={corpus}-", corpus]
    before = processor_seconds()
    done = subprocess.run(command, stderr=subprocess.PIPE, errors="replace", check=False)
    runs = re.search(r"^Done (\d+) runs in (\d+) second", done.stderr, re.MULTILINE)
    if done.returncode or not runs:
        print(f"{name}: FAILED", *done.stderr.splitlines()[-80:], sep="\n", flush=True)
        return False
    edges = re.findall(r" cov: (\d+)", done.stderr)[-1]
    times = f"{runs[2]} s ({processor_seconds() - before:.0f} s of processor time)"
    print(f"{name}: {runs[1]} executions in {times}, {edges} edges, no finding", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(TARGETS)}; by default, all")
    parser.add_argument("--seconds", type=int, default=300, help="for each target")
    parser.add_argument("--build", type=Path, default=ROOT / "build-fuzz", help="the build folder")
    args = parser.parse_args()
    names = args.targets or TARGETS
    if args.seconds < 1 or not set(names) <= set(TARGETS):
        parser.error(f"give at least one second, and targets among {', '.join(TARGETS)}")

    build = args.build.resolve()
    if not (build / "build.ninja").exists():
        setup = [
            "meson",
            "setup",
            "-Dfuzz=true",
            "-Doptimization=1",
            "-Db_lundef=false",
            build,
            ROOT,
        ]
        subprocess.run(setup, env={**os.environ, "CC": "clang"}, check=True)
    targets = [f"tests/fuzz/fuzz-{name}" for name in names]
    subprocess.run(["ninja", "-C", build, *targets], check=True)
    failed = [name for name in names if not fuzz(name, build, args.seconds)]
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
