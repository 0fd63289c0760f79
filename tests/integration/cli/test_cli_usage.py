"""Help, options and mistakes in the command line."""

import ast
import re
import shlex
from pathlib import Path

import pytest
from harness import ROOT, Ctl

offline = Ctl()


@pytest.fixture(scope="module")
def commands():
    return offline.json("help")


@pytest.mark.quick
def test_every_command_has_a_test(commands):
    tests = [
        node.name
        for path in Path(__file__).parents[1].rglob("test_*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.FunctionDef)
    ]
    prefixes = ["test_" + re.sub("[ -]", "_", command["name"]) + "_" for command in commands]
    assert len(prefixes) >= 24
    assert [p for p in prefixes if not any(test.startswith(p) for test in tests)] == []


@pytest.mark.quick
def test_the_manual_has_every_command_and_option(commands):
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    names = {command["name"] for command in commands}
    names |= {option["name"] for command in commands for option in command["options"]}
    assert [name for name in names if not re.search(f"`{name}[ `]", manual)] == []


def test_help_lists_every_command(commands):
    text = offline("--help")
    assert text == offline("help") == offline("-h")
    for command in commands:
        assert f"  {command['name']} " in text
    assert max(map(len, text.splitlines())) <= 80


def test_help_of_each_command_has_its_options_and_examples(commands):
    for command in commands:
        text = offline("help", *command["name"].split())
        assert text == offline(*command["name"].split(), "--help")
        assert text.startswith(f"Usage: tensorctl {command['name']} ")
        assert f"tensorctl {command['name']}" in text.partition("Examples:")[2]
        options = {option["name"] for option in command["options"]}
        assert all(option in text for option in options)
        used = re.findall(r" (--[a-z-]+)", command["examples"].partition(" -- ")[0])
        assert set(used) <= options


def test_help_of_a_family():
    assert "context close [ID]" in offline("context", "--help")


def test_version():
    assert re.fullmatch(r"tensorctl \d+\.\d+\.\d+", offline("--version"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "no command given"),
        ("fecth w0:x", "unknown command 'fecth'; did you mean 'fetch'?"),
        ("contxt new", "did you mean 'context'?"),
        ("context", "context needs one of: new, close, ls"),
        ("context clsoe", "did you mean 'close'?"),
        ("help stpe", "did you mean 'step'?"),
        ("put w0 1 --nmae x", "unknown option '--nmae'; did you mean '--name'?"),
        ("fetch w0:x --async", "fetch does not take --async"),
        ("put w0 1 --name", "--name needs a value"),
        ("put w0 1 --name --json", "--name needs a value"),
        ("status --json=yes", "--json takes no value"),
        ("call w0", "usage: tensorctl call WORKER OP"),
        ("fetch w0:a w0:b", "unexpected argument 'w0:b'"),
        ("status --timeout soon", "--timeout takes a number of seconds, not 'soon'"),
        ("status --timeout -1", "--timeout takes a number of seconds, not '-1'"),
        ("put w0 1 --ttl 0", "--ttl must be more than 0"),
        ("put w0 1 --dtype flaot32", "did you mean 'float32'?"),
        ("put w0 1 --name 7", "cannot start with a digit"),
        ("fetch w0:x -o x.xyz", "x.xyz"),
        ("status", "no cluster"),
        ("up 0", "from 1 to 256"),
        ("up two", "not 'two'"),
        ("up 2 --threads 1", "[-- DAEMON-FLAG...]"),
        ("'two\nlines'", r"'two\nlines'"),
    ],
)
def test_mistakes_are_explained_in_one_line(line, message):
    assert message in offline.fails(2, *shlex.split(line))


def test_options_come_before_between_or_after_arguments(cluster):
    file = str(cluster.file)
    lines = [
        ["--cluster", file, "--dtype", "float64", "--json", "call", "w0", "add", "[1]", "[2]"],
        ["call", "w0", f"--cluster={file}", "add", "[1]", "--json", "[2]", "--dtype=float64"],
        [
            "call",
            "--json",
            "--dtype",
            "float64",
            "--cluster",
            file,
            "--",
            "w0",
            "add",
            "[1]",
            "[2]",
        ],
    ]
    wanted = '{"dtype": "float64", "shape": [1], "device": "cpu", "data": [3.0]}'
    assert [offline(*line) for line in lines] == [wanted] * 3


def test_a_missing_cluster_file_is_named(tmp_path):
    assert "nowhere.conf" in offline.fails(3, "status", "--cluster", tmp_path / "nowhere.conf")
