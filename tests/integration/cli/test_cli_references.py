"""Making, listing and dropping references."""

import re

import pytest
from harness import wait_until


def test_put_gives_literals_the_dtypes_of_pytorch(ctl):
    for literal, dtype in (("[1,2]", "int64"), ("-0.5", "float32"), ("[true]", "bool")):
        assert ctl("put", "w0", literal, "--name", "x") == "w0:x"
        assert ctl.json("fetch", "w0:x")["dtype"] == dtype


def test_put_converts_directly_to_its_dtype(ctl):
    ctl("put", "w0", "[0.1]", "--dtype", "float64", "--name", "x")
    assert ctl("call", "w0", "mul", "w0:x", "3") == "[0.30000000000000004]"


def test_put_refuses_an_integer_leaf(ctl):
    assert "int64" in ctl.fails(2, "put", "w0", "[1]", "--requires-grad")


@pytest.mark.quick
def test_remote_keeps_its_result_until_it_is_dropped(ctl):
    ref = ctl("remote", "w1", "add", "[1]", "[2]")
    assert re.fullmatch(r"w1:\d\w*", ref)
    assert ctl("fetch", ref) == "[3]"
    assert ctl("drop", ref) == ""
    assert ref[3:] in ctl.fails(3, "fetch", ref)


def test_remote_names_several_results(ctl):
    line = ["remote", "w0", "max", "[[1,9]]", "1"]
    assert ctl(*line, "--name", "top") == "w0:top.0\nw0:top.1"
    assert ctl(*line, "--name", "value", "--name", "index") == "w0:value\nw0:index"
    assert ctl("fetch", "w0:index") == "[1]"
    ctl.fails(2, *line, "--name", "a,b,c")


def test_remote_async_delivers_its_error_at_fetch(ctl):
    ref = ctl("remote", "w0", "add", "[1,2]", "[1,2,3]", "--async")
    assert "w0: add: " in ctl.fails(2, "fetch", ref)
    refs = ctl("remote", "w0", "max", "[[1,9]]", "1", "--async", "--results", "2").split()
    assert [ctl("fetch", ref) for ref in refs] == ["[9]", "[1]"]
    ctl("drop", ref, *refs)


def test_remote_from_another_worker_keeps_the_result_there(ctl):
    ctl("put", "w0", "[2]", "--name", "x")
    assert ctl("remote", "w1", "neg", "w0:x", "--from", "w0", "--name", "y") == "w0:y"
    assert ctl("fetch", "w0:y") == "[-2]"
    assert ctl.json("ls", "w1") == []


def test_remote_with_a_ttl_expires(ctl):
    lasting = ctl("remote", "w0", "neg", "1", "--ttl", "3600")
    brief = ctl("remote", "w0", "neg", "1", "--ttl", "0.05")
    wait_until(lambda: ctl.run("fetch", brief).returncode == 3, "the reference to expire")
    assert 3000 < ctl.json("info", lasting)["ttl"] <= 3600
    ctl("drop", lasting)


def test_fetch_prints_a_scalar_bare(ctl):
    ctl("put", "w0", "0.87", "--name", "x")
    assert ctl("fetch", "w0:x") == "0.87"


@pytest.mark.quick
def test_fork_keeps_the_value_alive(ctl):
    ctl("put", "w0", "[5]", "--name", "x")
    fork = ctl("fork", "w0:x")
    assert ctl.json("info", fork)["holders"] == 2
    ctl("drop", "w0:x")
    assert ctl("fetch", fork) == "[5]"
    ctl("drop", fork)


def test_drop_takes_references_of_several_workers(ctl):
    ctl.batch(f"put w{index % 3} 1 --name x{index}" for index in range(5))
    assert "absent" in ctl.fails(3, "drop", "w0:x0", "w0:absent")
    ctl("drop", "w0:x0,w1:x1", "w2:x2", "w0:x3")
    assert [ref["ref"] for ref in ctl.json("ls")] == ["w1:x4"]
    ctl("drop", "w0:x0", "w1:x4", "--missing-ok")
    assert ctl.json("ls") == []


def test_ls_prints_a_table(ctl):
    ctl("put", "w1", "[[1,2,3],[4,5,6]]", "--name", "größe")
    header, row = ctl("ls").splitlines()
    assert header.split()[:6] == ["REF", "DTYPE", "SHAPE", "DEVICE", "HOLDERS", "AGE"]
    assert row.split()[:5] == ["w1:größe", "int64", "[2,3]", "cpu", "1"]
    assert header.index("SHAPE") == row.index("[2,3]")
    assert len(ctl("ls", "w0").splitlines()) == 1


def test_ls_goes_through_all_pages(ctl):
    [listing] = ctl.batch([*(f"x{index} = put w0 1" for index in range(3000)), "ls --json"])
    assert len(set(re.findall(r'"ref": "(\S+)"', listing))) == 3000


def test_info_describes_one_reference(ctl):
    ctl("put", "w0", "[1.0]", "--name", "x", "--requires-grad")
    info = ctl.json("info", "w0:x")
    assert (info["ref"], info["dtype"], info["shape"], info["leaf"]) == (
        "w0:x",
        "float32",
        [1],
        True,
    )
    assert ctl("info", "w0:x").splitlines()[1].startswith("w0:x  float32  [1]")
    assert "absent" in ctl.fails(3, "info", "w0:absent")
