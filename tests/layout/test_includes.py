"""Includes point one way, also through other headers."""

import functools
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
LAYERS = [
    "tensor",
    "ops",
    "autograd",
    "task",
    "store",
    "rpc",
    "backward",
    "collectives",
    "functions",
    "server",
]
NETWORK = ("event2/", "event.h", "protobuf-c/", "proto/", "openssl/")

FORBIDDEN = {
    "common": ("client/", "daemon/", "tests/"),
    "client": ("daemon/", "tests/"),
    "daemon": ("client/", "tests/"),
    **{
        f"daemon/{layer}": tuple(f"daemon/{above}/" for above in LAYERS[index + 1 :])
        + (NETWORK if layer in ("tensor", "ops", "autograd") else ())
        for index, layer in enumerate(LAYERS)
    },
}


@functools.cache
def includes(root, name):
    """What a file includes: paths from the root, or other libraries' headers as written."""
    file = root / name
    if not file.is_file():
        return []
    found = []
    for target in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', file.read_text(), re.MULTILINE):
        beside = (file.parent / target).resolve()
        found.append(str(beside.relative_to(root)) if beside.is_file() else target)
    return found


def violations(root, folder):
    found = []
    for file in sorted((root / folder).rglob("*")):
        if file.suffix not in (".c", ".h", ".cu", ".cuh", ".def", ".inc"):
            continue
        chains = [[str(file.relative_to(root))]]
        seen = set()
        for chain in chains:
            for target in includes(root, chain[-1]):
                if target.startswith(FORBIDDEN[folder]):
                    found.append(" -> ".join([*chain, target]))
                elif target not in seen:
                    seen.add(target)
                    chains.append([*chain, target])
    return found


@pytest.mark.parametrize("folder", [name for name in FORBIDDEN if (ROOT / name).is_dir()])
def test_includes_point_one_way(folder):
    assert violations(ROOT, folder) == []


def test_every_folder_of_the_daemon_is_a_layer():
    assert {path.name for path in (ROOT / "daemon").iterdir() if path.is_dir()} <= set(LAYERS)


def test_indirect_and_relative_includes_are_found(tmp_path):
    files = {
        "daemon/ops/add.c": '#include "common/loop.h"\n#include "../rpc/peers.h"\n',
        "daemon/rpc/peers.h": "",
        "common/loop.h": "#include <event2/event.h>\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert violations(tmp_path.resolve(), "daemon/ops") == [
        "daemon/ops/add.c -> daemon/rpc/peers.h",
        "daemon/ops/add.c -> common/loop.h -> event2/event.h",
    ]
