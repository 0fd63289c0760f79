"""Tensors of q8_0 and q4_0: how they are made, read and kept, and what refuses them."""

import json
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from checkpoints import refuses_to_start, split_file, write_file
from harness import PATIENCE, ROOT
from hosting import flags
from numpy.testing import assert_allclose, assert_array_equal
from tensor_files import safetensors
from wire import Wire, stored

GGUF_PYTHON = ROOT / ".cache/gguf/bin/python"
HAS_GGUF = (ROOT / ".cache/gguf/requirements.txt").exists()  # the last step of installing it
BLOCK_BYTES = {"q8_0": 34, "q4_0": 18}
STEPS = {"q8_0": 254, "q4_0": 8}  # the error is at most a block's greatest magnitude over this
each_dtype = pytest.mark.parametrize("dtype", BLOCK_BYTES)
WEIGHT = np.random.default_rng(0).standard_normal((5, 64), np.float32)


def fetch(ctl, ref, tmp_path):
    ctl("fetch", ref, "-o", tmp_path / "fetched.npy")
    return np.load(tmp_path / "fetched.npy")


def put(ctl, tmp_path, array, dtype, name="q"):
    np.save(tmp_path / "put.npy", array)
    ctl("put", "w0", tmp_path / "put.npy", "--dtype", dtype, "--name", name)
    return fetch(ctl, f"w0:{name}", tmp_path)


def hard_blocks():
    rng = np.random.default_rng(1)
    blocks = [np.zeros(32), -np.zeros(32), [-0.0] + [0.0] * 31, [0.0] + [-0.0] * 31]
    for sign in (1, -1):
        # Halves between codes, their neighbours, and equal magnitudes with opposite signs.
        for most, step in ((127, 8), (8, 0.5)):
            ties = np.float32([most, *np.floor((np.arange(31) - 15) * step) + 0.5]) * sign
            blocks += [ties, np.nextafter(ties, 0), [ties[0], *np.nextafter(ties[1:], 999 * sign)]]
        blocks += [[0.5, 3 * sign, -3 * sign] + [1] * 29, [524000 * sign] + [1] * 31]
    # Scales that are subnormal or zero in float16, and then in float32.
    blocks += [rng.standard_normal(32) * 2.0**power for power in range(-152, 15) for _ in range(8)]
    blocks += list(rng.standard_normal((20000, 32)))
    return np.array(blocks, np.float32).reshape(-1, 64)


@pytest.mark.skipif(not HAS_GGUF, reason="no package gguf: ./dev test installs it")
def test_blocks_equal_those_of_gguf(new_saving, tmp_path):
    values, script = hard_blocks(), Path(__file__).parents[1] / "fixtures/gguf_blocks.py"
    np.save(tmp_path / "values.npy", values)
    command = [GGUF_PYTHON, script, tmp_path / "values.npy", tmp_path / "gguf.npz"]
    subprocess.run(command, check=True, timeout=PATIENCE)
    wanted, cluster = np.load(tmp_path / "gguf.npz"), new_saving(1)
    for dtype in BLOCK_BYTES:
        assert put(cluster.ctl, tmp_path, values, dtype, dtype).tobytes() == (
            wanted[f"{dtype}.values"].tobytes()
        )
    cluster.ctl("checkpoint", "t")
    header, data = split_file(cluster.state / "w0/tags/t.safetensors", version=3)
    for dtype in BLOCK_BYTES:
        entry = header[dtype]
        assert (entry["dtype"], entry["tensord.dtype"]) == ("U8", dtype)
        blocks = np.frombuffer(data[slice(*entry["data_offsets"])], np.uint8)
        assert_array_equal(blocks.reshape(entry["shape"]), wanted[dtype], strict=True)


@each_dtype
def test_every_output_has_the_floats_that_the_blocks_stand_for(ctl, tmp_path, dtype):
    # Long enough for a transfer's pieces to end inside blocks.
    weight = np.tile(WEIGHT, (2000, 1))
    values = put(ctl, tmp_path, weight, dtype, "large")
    assert values.dtype == np.float32
    assert_allclose(values, weight, atol=np.abs(weight).max() / STEPS[dtype] * 1.01)
    (listed,) = ctl.json("ls", "w0")
    assert (listed["dtype"], listed["bytes"]) == (dtype, weight.size // 32 * BLOCK_BYTES[dtype])

    values = values[:5]
    ctl("put", "w0", json.dumps(WEIGHT.tolist()), "--dtype", dtype, "--name", "q")
    assert_array_equal(np.float32(ctl.value("fetch", "w0:q")), values)
    printed = ctl.json("fetch", "w0:q")
    assert (printed["dtype"], printed["shape"]) == (dtype, [5, 64])
    assert_array_equal(np.float32(printed["data"]), values)
    assert f"{dtype} [5, 64]" in ctl.on_terminal("fetch", "w0:q")
    for name in ("t.csv", "t.json", "t.npz", "t.safetensors"):
        ctl("fetch", "w0:q", "-o", tmp_path / name)
        ctl("put", "w0", tmp_path / name, "--name", "back")
        assert_array_equal(fetch(ctl, "w0:back", tmp_path), values, strict=True)
    ctl("put", "w0", "-", "--name", "again", stdin=json.dumps(printed))
    assert ctl.json("fetch", "w0:again") == printed


@each_dtype
def test_embedding_gives_float32_rows(ctl, tmp_path, dtype):
    values = put(ctl, tmp_path, WEIGHT, dtype)
    # On the other worker, the table has crossed the wire.
    for worker, extra in (("w0", []), ("w1", ["padding_idx=0"])):
        printed = ctl.json("call", worker, "embedding", "[[4,0],[0,2]]", "w0:q", *extra)
        assert printed["dtype"] == "float32"
        assert_array_equal(np.float32(printed["data"]), values[[[4, 0], [0, 2]]])
    assert ctl.json("call", "w0", "embedding", "[]", "w0:q")["shape"] == [0, 64]
    for index in (5, -1):
        assert f"index {index} is out" in ctl.fails(2, "call", "w0", "embedding", [index], "w0:q")
    assert dtype in ctl.fails(2, "call", "w0", "embedding", "w0:q", "w0:q")
    put(ctl, tmp_path, WEIGHT[:0], dtype, "empty")
    assert "index 0 is out" in ctl.fails(2, "call", "w0", "embedding", [0], "w0:empty")


@each_dtype
def test_what_cannot_be_quantized_is_refused(ctl, tmp_path, dtype):
    for bad in (np.nan, -np.inf, 1e7):
        weight = WEIGHT.copy()
        weight[3, 40] = bad
        (tmp_path / "w.safetensors").write_bytes(safetensors({"fc.weight": weight}))
        message = ctl.fails(2, "load", "w0", tmp_path / "w.safetensors", "--dtype", dtype)
        assert f"'fc.weight': {dtype} cannot hold a magnitude of {abs(bad):g}" in message
    for literal in ("1.0", "[1.0,2.0]"):
        assert "multiple of 32" in ctl.fails(2, "put", "w0", literal, "--dtype", dtype)
    row = json.dumps([1.0] * 32)
    assert "require grad" in ctl.fails(2, "put", "w0", row, "--dtype", dtype, "--requires-grad")


def test_load_quantizes_only_matrices_of_whole_blocks(ctl, tmp_path):
    state = {"w": WEIGHT, "bias": WEIGHT[0], "odd": WEIGHT[:, :33], "ids": WEIGHT.astype("i4")}
    (tmp_path / "w.safetensors").write_bytes(safetensors(state))
    ctl("load", "w0", tmp_path / "w.safetensors", "--dtype", "q4_0", "--requires-grad")
    dtypes = {item["key"]: item["dtype"] for item in ctl.json("ls", "w0")}
    assert dtypes == {"w": "q4_0", "bias": "float32", "odd": "float32", "ids": "int32"}


def test_no_other_op_takes_them(cluster, ctl, tmp_path):
    put(ctl, tmp_path, WEIGHT, "q8_0")
    for call in ("neg @", "t @", "view @ 320", "to @ float32", "matmul @ @", "cat @,@", "clone @"):
        words = call.replace("@", "w0:q").split()
        message = ctl.fails(8, "call", "w0", *words)
        assert f"{words[0]}: dtype q8_0 is not supported" in message
    for words in (["zeros", 32, "dtype=q8_0"], ["to", json.dumps([1.0] * 32), "q4_0"]):
        assert "is not supported" in ctl.fails(8, "call", "w0", *words)

    # Any op, with any number of them, fails or answers, and leaves the worker running.
    names = [op["name"] for op in ctl.json("ops")]
    with Wire(cluster) as wire:
        for name in names:
            for count in (1, 2, 3):
                call = {"function": name, "arguments": [stored("q")] * count}
                assert wire.finish(wire.start(call=call))[0].HasField("error"), name


def test_lua_and_collectives_refuse_them_and_nothing_trains_them(ctl, tmp_path):
    values = put(ctl, tmp_path, WEIGHT, "q8_0")
    assert ctl("run", "w0", "-", "w0:q", stdin="return tostring(...)") == "q8_0 [5,64] on cpu"
    done = ctl.run("run", "w0", "-", "w0:q", stdin="return (...):tolist()")
    assert (done.returncode, "quantized dtype q8_0" in done.stderr) == (8, True)
    ctl("put", "w1", tmp_path / "put.npy", "--dtype", "q8_0", "--name", "q")
    for collective in ("all-reduce", "all-gather"):
        assert "quantized dtype q8_0" in ctl.fails(8, collective, "w0:q", "w1:q")
    assert "quantized dtype q8_0" in ctl.fails(8, "broadcast", "w0:q", "w1")
    with ctl.context() as inside:
        assert inside("step", "sgd", "w0:q", "lr=1") == ""  # it has no gradient
        assert inside.run("backward", "w0:q").returncode == 2
    assert_array_equal(fetch(ctl, "w0:q", tmp_path), values)


def test_hosted_python_refuses_them(new_cluster, tmp_path):
    ctl = new_cluster(1, *flags()).ctl
    put(ctl, tmp_path, WEIGHT, "q4_0")
    assert "quantized dtype q4_0" in ctl.fails(8, "call", "w0", "echo", "w0:q")


def test_the_worker_quantizes_what_is_put_and_checks_what_is_described(cluster, tmp_path):
    wanted = put(cluster.ctl, tmp_path, WEIGHT, "q4_0")
    with Wire(cluster) as wire:
        request = {"dtype": "Q4_0", "keep": {"names": ["made"]}}
        assert "cannot hold" in wire.refused(WEIGHT * 1e6, put=request)[1]
        assert "multiple of 32" in wire.refused(WEIGHT[:, :5], put=request)[1]
        wire.ask(WEIGHT.astype(np.float64), put=request)
        assert_array_equal(fetch(cluster.ctl, "w0:made", tmp_path), wanted)


def test_checkpoints_keep_the_blocks_and_refuse_views_of_them(new_saving, tmp_path):
    cluster = new_saving(1)
    ctl, file = cluster.ctl, cluster.state / "w0" / "state.safetensors"
    values = put(ctl, tmp_path, WEIGHT, "q8_0")
    ctl("define", "w0", "identity", "-", stdin="return ...")
    ctl("remote", "w0", "identity", "w0:q", "--name", "same")
    ctl("put", "w0", "[1.0]", "--name", "plain")
    put(ctl, tmp_path, WEIGHT[:1], "q4_0", "alone")
    cluster.kill("w0", signal.SIGTERM)
    sound, (header, data) = file.read_bytes(), split_file(file, version=3)
    assert len(data) == 4 + 10 * 34 + 2 * 18

    state = header["__metadata__"]["tensord.state"]
    for old, new in [
        ('"key":"alone"', '"key":"alone","order":[1,0]'),
        ('"key":"alone"', '"key":"alone","expand":[3,64]'),
        ('"strides":[64,1]', '"strides":[1,1]'),
        ('"shape":[5,64]', '"shape":[4,64]'),
        ('"requires_grad":false', '"requires_grad":true'),
    ]:
        assert old in state
        header["__metadata__"]["tensord.state"] = state.replace(old, new)
        write_file(file, header, data)
        assert refuses_to_start(cluster, "w0")[0] == 2, new
    header["__metadata__"]["tensord.state"] = state
    for change in ({"tensord.dtype": "q8_0"}, {"tensord.dtype": "int8"}, {"dtype": "I8"}):
        write_file(file, {**header, "alone": {**header["alone"], **change}}, data)
        assert refuses_to_start(cluster, "w0")[0] == 2, change

    file.write_bytes(sound)
    (tmp_path / "copy.safetensors").write_bytes(sound)
    cluster.restart("w0")
    for dtype in (None, "q8_0", "float32"):
        if dtype:
            cluster.drop_names()
            words = ["--dtype", dtype] if dtype == "float32" else []
            ctl("load", "w0", tmp_path / "copy.safetensors", *words)
        for ref in ("w0:q", "w0:same"):
            assert ctl.json("fetch", ref)["dtype"] == (dtype or "q8_0")
            assert_array_equal(fetch(ctl, ref, tmp_path), values)
