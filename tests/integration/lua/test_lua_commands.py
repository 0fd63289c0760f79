"""run, define and undefine, and what goes into and comes out of a script."""

import re

import pytest
from harness import ROOT
from scripts import lua, lua_fails


@pytest.fixture
def define(ctl):
    """Defines functions for one test."""
    defined = set()

    def add(workers, name, source):
        ctl("define", workers, name, "-", stdin=source)
        defined.update((worker, name) for worker in workers.split(","))

    yield add
    for worker, name in defined:
        ctl.run("undefine", worker, name)


def test_run_passes_each_form_of_argument(ctl):
    ctl("put", "w1", "[1.5,2.5]", "--name", "x")
    source = """
        local n, none, text, literal, stored, list, ref, keywords = ...
        return {n, none == nil, text, literal.dtype, stored:tolist(), #list,
            tostring(ref), keywords}
    """
    words = ["3", "null", "lr=0.5", "mean", "[0.5]", "w1:x", "w1:x,w1:x", "ref:w1:x", "on=true"]
    expected = [3, True, "mean", "float32", [1.5, 2.5], 2, "w1:x", {"lr": 0.5, "on": True}]
    assert lua(ctl, source, *words) == expected
    assert lua(ctl, "return (...):item()", "[0.1]", "--dtype", "float64") == 0.1


def test_run_gives_any_number_of_results(ctl):
    assert lua(ctl, "") == ()
    assert lua(ctl, "return nil, 1.5, {}, {b = {td.ones(1)}}") == (None, 1.5, [], {"b": [[1.0]]})
    assert lua(ctl, "return function(a, b) return a - b end", 5, 3) == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_run_reads_files_as_people_save_them(ctl, tmp_path, encoding):
    path = tmp_path / "my script.lua"
    path.write_bytes('#!/usr/bin/lua\r\nprint("é")\r\nerror("stop")\r\n'.encode(encoding))
    done = ctl.run("run", "w0", path)
    assert done.returncode == 1
    assert done.stderr.startswith("é\ntensorctl: w0: my_script.lua:3: stop\n")


def test_run_reports_bad_files(ctl, tmp_path):
    assert "missing.lua" in ctl.fails(3, "run", "w0", tmp_path / "missing.lua")
    assert lua_fails(ctl, 2, "\nreturn 1 +* 2") == "w0: stdin:2: unexpected symbol near '*'"
    assert "binary chunk" in lua_fails(ctl, 2, "\x1bLua")


def test_run_in_a_batch_binds_its_results(ctl, tmp_path):
    (tmp_path / "f.lua").write_text("local x = ...; return x + 1, x * 2")
    lines = [f"a b = run w0 {tmp_path / 'f.lua'} [1,2]", "call w1 add %a %b"]
    assert ctl.batch(lines) == ["[4, 7]"]


def test_define_makes_a_function_for_call_and_remote(ctl, define):
    define("w0,w1", "twice", "-- Doubles a tensor.\nreturn function(x) return x * 2 end")
    assert ctl("call", "w1", "twice", "[1,2]") == "[2, 4]"
    ctl("remote", "w0", "twice", "[3]", "--name", "y")
    ctl("remote", "w1", "twice", "w0:y", "--name", "z", "--async")
    ctl("remote", "w1", "twice", "w1:z", "--name", "z", "--from", "w2")
    assert ctl("fetch", "w2:z") == "[24]"
    listed = [op for op in ctl.json("ops") if op["language"]]
    assert [(op["name"], op["worker"], op["summary"]) for op in listed] == [
        ("twice", "w0", "Doubles a tensor."),
        ("twice", "w1", "Doubles a tensor."),
    ]
    assert re.search(r"twice +Functions \(lua on w1\) +Doubles", ctl("ops"))


def test_define_hides_an_op_and_replaces_a_function(ctl, define):
    define("w1", "neg", "return 'mine'")
    define("w1", "only_here", "return 1")
    define("w1", "only_here", "return 2")
    assert ctl("call", "w1", "neg", "[1]") == "mine"
    assert ctl("call", "w1", "op.neg", "[1]") == "[-1]"
    assert ctl("call", "w1", "only_here") == "2"
    assert "worker: w1" in ctl("ops", "only_here")


def test_define_keeps_the_old_function_if_the_new_one_is_wrong(ctl, define):
    define("w0", "f", "return 1")
    assert "f:1:" in ctl.fails(2, "define", "w0", "f", "-", stdin="return (")
    ctl.fails(3, "define", "w0,nobody", "f", "-", stdin="return 2")
    ctl.fails(2, "define", "w0", "op.f", "-", stdin="return 2")
    assert ctl("call", "w0", "f") == "1"


def test_undefine_removes_a_function(ctl, define):
    define("w0", "f", "td.define(td.worker, 'f', nil); td.sleep(0); return 'went on'")
    assert ctl("call", "w0", "f") == "went on"
    define("w0,w1", "f", "return 1")
    ctl("undefine", "w0,w1", "f")
    ctl.fails(3, "call", "w1", "f")
    ctl.fails(3, "undefine", "w0", "f")


@pytest.mark.parametrize(
    "change",
    [
        "leak = 1",
        "_G.leak = 1",
        "string.leak = 1",
        "rawset(string, 'leak', 1)",
        "td.ones = nil; td.leak = 1",
        "math.floor = nil",
        "select(2, pairs(string)).leak = 1",
        "pcall(function() getmetatable('').__index = {} end)",
        "pcall(function() getmetatable(td.ones(1)).__add = nil end)",
        "pcall(function() getmetatable(_G).__index.leak = 1 end)",
        "pcall(setmetatable, string, {})",
    ],
)
def test_one_call_leaves_nothing_to_the_next(ctl, define, change):
    check = "return leak, string.leak, pcall(function() return td.leak end) and 1 or nil, "
    check += "('a'):upper(), math.floor(1.5), td.ones(1) + 1"
    define("w0", "f", f"if ... then {change} else {check} end")
    lines = ctl.batch(["call w0 f true", "call w0 f false"])
    assert lines == ["null", "null", "null", "A", "1", "[2.0]"]


@pytest.mark.parametrize("name", ["slow_count", "neg"])
def test_a_function_in_a_batch_acts_in_its_turn(ctl, tmp_path, name):
    script = tmp_path / "count.lua"
    script.write_text("local n = td.get('n'); td.sleep(0.05); td.set('n', n + 1); return 0")
    start = ["put w0 0 --name n", "call w0 neg 1", f"define w0 {name} {script}"]
    counting = [f"call w0 {name}", "fetch w0:n"] * 3
    assert ctl.batch(start + counting)[2:] == ["0", "1", "0", "2", "0", "3"]
    assert ctl.batch(counting)[-1] == "6"
    assert ctl.batch([f"undefine w0 {name}", "drop w0:n"]) == []


def test_the_manual_s_scripts_run(ctl):
    sources = re.findall(r"```lua\n(.*?)```", (ROOT / "docs" / "lua.md").read_text(), re.DOTALL)
    results = [lua(ctl, source) for source in sources]
    assert [3.0] in results
    assert [8.0] in results
