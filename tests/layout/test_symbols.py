"""What includes do not show: mutable globals, circles, and layers that reach upward."""

import json
import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
from test_includes import LAYERS

ROOT = Path(__file__).resolve().parents[2]
# A sanitizer adds variables of its own, so its run looks at the plain build.
PLAIN = not os.environ.get("TENSORD_SANITIZER")
BUILD = ROOT / (os.environ.get("TENSORD_BUILD", "build") if PLAIN else "build")

MUTABLE = {
    # A signal handler has no other way to reach the program.
    "client/cli/signals.c": {"caught", "client_to_wake"},
    # Written once, before main().
    "daemon/ops/layers/blas_library.c": {"loaded"},
    # What Python's C extension has found in the library and the package, as those were loaded.
    "client/python/core/objects.c": {"td_py"},
}
# Python's API takes these tables only without const. They describe the extension's types.
PYTHON_TABLE = re.compile(
    r"td_py_\w+_spec|members|methods|properties|slots"
    r"|(definition|functions|names|__compound_literal)\.\d+"
)

LARGEST_CIRCLE = 3  # files, which must then be one thing


def read_symbols(path):
    """Each symbol's name, nm's letter for it, and its section."""
    # With no plugin named, nm loads the compilers' own, which takes twenty times as long.
    table = subprocess.check_output(["nm", "--plugin=", "--format=sysv", path], text=True)
    rows = [[field.strip() for field in line.split("|")] for line in table.splitlines()]
    return [(row[0], row[2], row[6]) for row in rows if len(row) == 7]


def mutable(symbols):
    return {
        name
        for name, _, section in symbols
        if re.match(r"\.t?bss|\.t?data(?!\.rel\.ro)|\*COM\*", section) and name != section
    }


@pytest.fixture(scope="module")
def objects():
    """The symbols of each source file of the product."""
    found = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        source = os.path.relpath(os.path.normpath(BUILD / entry["file"]), ROOT)
        if all(
            path.startswith(("client/", "common/", "daemon/")) for path in (source, entry["output"])
        ):
            found[source] = read_symbols(BUILD / entry["output"])
    assert {*MUTABLE, "common/error.c"} <= set(found)
    return found


def height(file):
    """Of a file of the daemon's layers, or of common/ below them."""
    top, folder, *_ = file.split("/")
    return -1 if top == "common" else LAYERS.index(folder) if folder in LAYERS else len(LAYERS)


def test_there_are_no_mutable_globals(objects):
    found = {file: mutable(symbols) - MUTABLE.get(file, set()) for file, symbols in objects.items()}
    for file in found:
        if file.startswith("client/python/core/"):
            found[file] = {name for name in found[file] if not PYTHON_TABLE.fullmatch(name)}
    assert {file: names for file, names in found.items() if names} == {}


def test_mutable_globals_are_found(tmp_path):
    (tmp_path / "a.c").write_text(
        "int zero, one = 1; _Thread_local int own; const int fixed = 1;"
        'const char *const table[] = {"a"}, *loose[] = {"a"};'
    )
    subprocess.run(["cc", "-fPIC", "-c", "a.c"], cwd=tmp_path, check=True)
    assert mutable(read_symbols(tmp_path / "a.o")) == {"zero", "one", "own", "loose"}


def uses(objects, program):
    """For each file of a program, the files whose functions or variables it names."""
    ours = {file: objects[file] for file in objects if file.startswith((program, "common/"))}
    homes = {name: file for file in ours for name, kind, _ in ours[file] if kind in "BDRT"}
    return {
        file: {homes[name] for name, kind, _ in symbols if kind == "U" and name in homes}
        for file, symbols in ours.items()
    }


def large_circles(graph):
    def reached(file):
        found = [file]
        for user in found:
            found += graph[user] - {*found}
        return {*found}

    reach = {file: reached(file) for file in graph}
    circles = {tuple(sorted(f for f in reach[file] if file in reach[f])) for file in graph}
    return sorted(circle for circle in circles if len(circle) > LARGEST_CIRCLE)


def test_no_layer_links_to_one_above_it(objects):
    edges = [(file, used) for file, names in uses(objects, "daemon").items() for used in names]
    assert edges and [(file, used) for file, used in edges if height(used) > height(file)] == []


@pytest.mark.parametrize("program", ["client", "daemon"])
def test_no_more_than_three_files_use_each_other_in_a_circle(objects, program):
    assert large_circles(uses(objects, program)) == []


def test_circles_are_found():
    graph = {"a": {"b"}, "b": {"c"}, "c": {"a", "d"}, "d": set(), "e": {"a"}}
    assert large_circles(graph) == []
    assert large_circles({**graph, "d": {"b"}}) == [("a", "b", "c", "d")]


def structs(pattern, folders=("client", "common", "daemon")):
    """The files, by the tags of the structs that they name so."""
    files = defaultdict(set)
    for folder in folders:
        for file in (ROOT / folder).rglob("*.[ch]"):
            for tag in re.findall(r"\bstruct (td_\w+)" + pattern, file.read_text()):
                files[tag].add(str(file.relative_to(ROOT)))
    return files


def test_no_layer_names_a_struct_of_one_above_it():
    homes = structs(r" \{", ["common", "daemon"])
    found = defaultdict(set)
    for tag, files in structs("", ["common", "daemon"]).items():
        for file in files:
            if homes[tag] and all(height(home) > height(file) for home in homes[tag]):
                found[file].add(tag)
    assert found == {}


def test_no_two_structs_share_a_tag():
    """A reader, and in one program the compiler, would take one for the other."""
    homes = structs(r" \{")
    assert homes and {tag: files for tag, files in homes.items() if len(files) > 1} == {}
