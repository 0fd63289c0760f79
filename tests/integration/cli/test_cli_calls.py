"""Forms of arguments, and the rules for output."""

import json
import os
import shlex
import signal

import numpy as np
import pytest
from harness import PATIENCE


@pytest.mark.parametrize(
    ("line", "printed"),
    [
        ("add [1,2] [10,20]", "[11, 22]"),
        ("add '[1, 2]' -1", "[0, 1]"),
        ("mul [1,2] -.5", "[-0.5, -1.0]"),
        ("mul [1.0] 1e-3", "[0.001]"),
        ("add [1.0,NaN,Infinity] -inf", "[-Infinity, NaN, NaN]"),
        ("neg -Infinity", "Infinity"),
        ("gt 2 1", "true"),
        ("logical_not [true,false]", "[false, true]"),
        ("sum [[1,2],[3,4]] dim=-1 keepdim=true", "[[3], [7]]"),
        ("sum [[1,2],[3,4]] dim=[0,1]", "10"),
        ("clamp [1,5] null 3", "[1, 3]"),
        ("index [[1,2],[3,4]] null,[-1]", "[[2], [4]]"),
        ("index [[1,2],[3,4]] [0,1],[1,0] --dtype float64", "[2.0, 3.0]"),
        ("div [7] 2 rounding_mode=floor", "[3]"),
        ("div [7] 2 'rounding_mode=\"floor\"'", "[3]"),
        ("to [1.5] int64", "[1]"),
        ("to [1] cpu", "[1]"),
        ("add [0.1] [0.2] --dtype float64", "[0.30000000000000004]"),
        ("op.add 1 2", "3"),
        ("cat [1],[2,3]", "[1, 2, 3]"),
        ("einsum i,i-> [1,2],[3,4]", "11"),
        ("max [[1,9],[7,3]] 1", "[9, 7]\n[1, 0]"),
        ("neg []", "[]"),
        ("sum [[1,2],[3,4]] 'dim=(0, 1)'", "10"),
        ("sum [[1,2],[3,4]] dim=(0,)", "[4, 6]"),
        ("adaptive_avg_pool2d [[[1.0,3],[5,9]]] (None,1)", "[[[2.0], [7.0]]]"),
        ("adaptive_avg_pool2d [[[1.0,3],[5,9]]] [1,null]", "[[[3.0, 6.0]]]"),
        ("slice [0,1,2,3,4,5] 0 -5 -1 2", "[1, 3]"),
    ],
)
def test_call_takes_each_form_of_literal(ctl, line, printed):
    assert ctl("call", "w0", *shlex.split(line)) == printed


@pytest.mark.quick
def test_call_takes_references_and_lists_of_them(ctl):
    ctl("put", "w0", "[1]", "--name", "h.0.attn")
    unnamed = ctl("put", "w1", "[2]")
    assert shlex.quote(unnamed) == unnamed
    assert ctl("call", "w2", "add", "w0:h.0.attn", f"other={unnamed}") == "[3]"
    assert ctl("call", "w2", "cat", f"w0:h.0.attn,{unnamed},[3]") == "[1, 2, 3]"
    assert ctl("call", "w2", "stack", unnamed) == "[[2]]"
    assert ctl("call", "w2", "cat", f"[w0:h.0.attn, {unnamed}]") == "[1, 2]"
    assert ctl("call", "w2", "cat", f"({unnamed},{unnamed})") == "[2, 2]"
    assert "item 2" in ctl.fails(2, "call", "w2", "cat", f"{unnamed},")
    ctl("drop", unnamed)


def test_call_takes_files_and_standard_input(ctl, tmp_path):
    np.save(tmp_path / "a,b.npy", np.array([1, 2], np.int16))
    (tmp_path / "c.json").write_text("[0.5, 1]")
    result = ctl.json("call", "w0", "add", "@a,b.npy", "@-", stdin="[10, 20]", cwd=tmp_path)
    assert (result["dtype"], result["data"]) == ("int64", [11, 22])
    result = ctl.json("call", "w0", "cat", "@c.json,@c.json", cwd=tmp_path)
    assert (result["dtype"], result["data"]) == ("float32", [0.5, 1, 0.5, 1])
    assert "standard input" in ctl.fails(2, "call", "w0", "add", "@-", "@-", stdin="[1]")


@pytest.mark.parametrize(
    ("code", "line", "message"),
    [
        (2, "call w1 matmul [[1,2,3],[4,5,6]] [[1,2],[3,4]]", "tensorctl: w1: matmul: "),
        (2, "call w0 neg [[1],[2,3]]", ""),
        (2, "call w0 reshape [1] [null,1]", "not a list of 2 with a null"),
        (2, "call w0 sum [1] dim=(a,b)", "not '(a,b)'"),
        (2, "fetch x", "'x' is not a reference"),
        (3, "call w0 ad 1 2", "did you mean 'add'?"),
        (3, "call ww0 add 1 2", "did you mean 'w0'?"),
        (3, "call w0 neg ww1:x", "did you mean 'w1'?"),
        (3, "call w0 neg w1:absent", "absent"),
        (3, "call w0 neg @absent.npy", "absent.npy"),
        (7, "call w0 neg " + "[" * 13 + "1" + "]" * 13, "12"),
        (8, "call w0 to [1] cuda:0", "cuda"),
    ],
)
def test_call_fails_with_the_code_of_its_cause(ctl, code, line, message):
    assert message in ctl.fails(code, *line.split())


def test_json_is_strict(ctl):
    printed = ctl("call", "w0", "neg", "[[nan,inf,-inf,1]]", "--json")
    assert json.loads(printed, parse_constant=pytest.fail) == {
        "dtype": "float32",
        "shape": [1, 4],
        "device": "cpu",
        "data": [["NaN", "-Infinity", "Infinity", -1.0]],
    }
    assert ctl("put", "w0", "1", "--name", 'a"b', "--json") == r'"w0:a\"b"'


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_piped_values_are_complete_and_round_trip(ctl, tmp_path, dtype):
    values = np.random.default_rng(1).standard_normal((50, 100)).astype(dtype)
    np.save(tmp_path / "x.npy", values)
    printed = ctl("call", "w0", "clone", f"@{tmp_path}/x.npy")
    assert "\n" not in printed
    assert np.array_equal(np.array(json.loads(printed), dtype), values)


def test_a_terminal_gets_a_short_aligned_value(ctl):
    shown = ctl.on_terminal("call", "w0", "expand", "[[1],[1000]]", "[2,5000]")
    first, second, *_ = shown.splitlines()
    assert first.index(",") == second.index(",")
    assert len(shown) < 400
    assert all(part in shown for part in ("...", "int64", "5000"))
    assert json.loads(ctl.on_terminal("call", "w0", "neg", "[1]", "--json"))["data"] == [-1]


def test_output_goes_to_a_file_in_its_format(ctl, tmp_path):
    line = ["call", "w0", "neg", "[[1,2],[3,4]]"]
    for name in ("x.npy", "x.json", "x.csv"):
        assert ctl(*line, "-o", tmp_path / name) == ""
    wanted = [[-1, -2], [-3, -4]]
    assert np.load(tmp_path / "x.npy").tolist() == wanted
    assert json.loads((tmp_path / "x.json").read_text()) == wanted
    assert np.loadtxt(tmp_path / "x.csv", delimiter=",").tolist() == wanted
    assert ctl.run(*line, "--format", "npy").raw == (tmp_path / "x.npy").read_bytes()


def test_output_of_several_results_needs_a_format_with_names(ctl, tmp_path):
    line = ["call", "w0", "max", "[[1,9]]", "1", "-o"]
    ctl(*line, tmp_path / "x.npz")
    assert {k: v.tolist() for k, v in np.load(tmp_path / "x.npz").items()} == {"0": [9], "1": [1]}
    assert "x.npy" in ctl.fails(2, *line, tmp_path / "x.npy")


def test_a_failure_leaves_the_output_file_as_it_was(ctl, tmp_path):
    (tmp_path / "x.npy").write_text("old")
    ctl.fails(3, "fetch", "w0:absent", "-o", tmp_path / "x.npy")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("line", ["call w0 neg 1", "remote w0 neg 1", "context new w0", "status"])
def test_a_full_disk_is_an_error_and_leaks_nothing(ctl, line):
    with open("/dev/full", "wb") as full:
        assert "standard output: no space left" in ctl.fails(1, *line.split(), stdout=full)


@pytest.mark.parametrize("line", ["remote w0 neg 1", "call w0 neg 1 --format npy", "batch"])
def test_a_closed_pipe_ends_it_quietly(ctl, line):
    reading, writing = os.pipe()
    os.close(reading)
    with ctl.start(*line.split(), stdout=writing) as process:
        os.close(writing)
        _, errors = process.communicate(b"context new w0\nremote w1 neg 1\n", PATIENCE)
    assert (process.returncode, errors) == (-signal.SIGPIPE, b"")
