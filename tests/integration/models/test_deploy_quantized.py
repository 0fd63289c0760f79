"""`tensorctl deploy --quantize`, and narrow weights beside trained ones."""

import json

import numpy as np
import pt2
import pytest
from deploying import as_array, deployed
from numpy.testing import assert_allclose, assert_array_equal
from pt2 import BATCH

IDS = np.array([3, 0, 39, 3])


def random(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32) / 4


STATE = {
    "table": random(40, 64),  # also the last layer's
    "wide.weight": random(33, 64),
    "wide.bias": random(33),
    "odd.weight": random(64, 33),
    "square.weight": random(64, 64),
    "down": random(2, 64),
    "up": random(33, 2),
}


def export(path, trained=STATE, **changes):
    """A small language model, with an adapter beside its first layer."""
    model = pt2.Export()
    ids = model.input("ids", [BATCH], "int64")
    p = {
        key: model.parameter(key, array, trainable=key in trained)
        for key, array in {**STATE, **changes}.items()
    }

    def linear(x, key, width, **bias):
        return model.op("linear.default", [BATCH, width], key, input=x, weight=p[key], **bias)

    x = model.op("embedding.default", [BATCH, 64], "embed", weight=p["table"], indices=ids)
    wide = linear(x, "wide.weight", 33, bias=p["wide.bias"])
    x = model.op("add.Tensor", [BATCH, 33], self=wide, other=linear(linear(x, "down", 2), "up", 33))
    x = linear(x, "odd.weight", 64)
    x = model.op("matmul.default", [BATCH, 64], self=x, other=p["square.weight"])
    return model.returns(linear(x, "table", 40)).save(path / "net.pt2")


def forward(s):
    x = s["table"][IDS]
    x = x @ s["wide.weight"].T + s["wide.bias"] + x @ s["down"].T @ s["up"].T
    return x @ s["odd.weight"].T @ s["square.weight"] @ s["table"].T


def kept(model):
    return {key: model.fetch(key).astype(np.float32) for key in STATE}


def assert_computes_with_what_it_keeps(model):
    # A product with a quantized weight may round its input to 8 bits.
    wanted = forward(kept(model))
    assert model(IDS).dtype == np.float32
    assert_allclose(model(IDS), wanted, atol=0.03 * np.abs(wanted).max())


@pytest.mark.parametrize(("dtype", "block"), [("q8_0", 34), ("q4_0", 18)])
def test_quantize_takes_the_matrices_that_it_can(ctl, tmp_path, dtype, block):
    words = ["w0", "w1", "--quantize", dtype, "--dtype", "float16", "--micro-batches", 2]
    with deployed(ctl, export(tmp_path), *words) as model:
        taken = {"table", "wide.weight", "down"}
        for key, weight in model.weights.items():
            wanted = (dtype, False) if key in taken else ("float16", True)
            assert (weight["dtype"], weight["trainable"]) == wanted
        assert f"not {dtype}, as matmul reads them" in model.warnings
        assert "not whole blocks of 32: 'odd.weight' and 1 more" in model.warnings
        sizes = [a.size * (block / 32 if key in taken else 2) for key, a in STATE.items()]
        assert sum(worker["bytes"] for worker in model.placement["workers"]) == sum(sizes)
        np.save(tmp_path / "table.npy", STATE["table"])
        ctl("put", "w0", tmp_path / "table.npy", "--dtype", dtype, "--name", "table")
        assert_array_equal(model.fetch("table"), as_array(ctl.json("fetch", "w0:table")))
        assert_computes_with_what_it_keeps(model)


@pytest.mark.parametrize("words", ["--dtype bfloat16", "--quantize q8_0 --dtype bfloat16"])
def test_adapters_beside_frozen_weights_stay_as_exported(ctl, tmp_path, words):
    with deployed(ctl, export(tmp_path, {"down", "up"}), "w0", *words.split()) as model:
        dtypes = {key: weight["dtype"] for key, weight in model.weights.items()}
        assert (dtypes["down"], dtypes["up"], dtypes["wide.bias"]) == (*["float32"] * 2, "bfloat16")
        assert dtypes["table"] == words.split()[1]
        assert "as they are trained beside frozen ones: 'down' and 1 more" in model.warnings
        assert_computes_with_what_it_keeps(model)
        lines = ["context new w0", f"y = remote w0 net {IDS.tolist()}"]
        lines += ["loss = remote w0 sum %y", "backward %loss", "grad w0:net.up --json"]
        s = kept(model)
        back = s["table"].sum(0) @ s["square.weight"].T @ s["odd.weight"]
        wanted = np.outer(back, (s["table"][IDS] @ s["down"].T).sum(0))
        assert_allclose(as_array(json.loads(ctl.batch(lines)[0])), wanted, rtol=1e-3, atol=1e-3)


def test_a_narrow_table_is_not_widened(new_cluster, tmp_path):
    ctl = new_cluster(1, "--max-tensor-size", "6KiB").ctl
    model = pt2.Export()
    ids, table = model.input("ids", [4], "int64"), model.parameter("table", STATE["table"])
    rows = model.op("embedding.default", [4, 64], weight=table, indices=ids)
    model.returns(model.op("linear.default", [4, 40], input=rows, weight=table))
    with deployed(ctl, model.save(tmp_path / "net.pt2"), "w0", "--dtype", "float16") as net:
        rounded = STATE["table"].astype(np.float16).astype(np.float32)
        assert_allclose(net(IDS), rounded[IDS] @ rounded.T, atol=1e-5)


def test_bad_weights_and_options_are_named(ctl, tmp_path):
    file = export(tmp_path, **{"wide.weight": np.full((33, 64), 1e6, np.float32)})
    message = ctl.fails(2, "deploy", file, "w0", "--quantize", "q4_0", "--json")
    assert "tensor 'wide.weight': q4_0 cannot hold a magnitude of 1e+06" in message
    assert "q8_0 or q4_0, not 'int8'" in ctl.fails(2, "deploy", file, "w0", "--quantize", "int8")
    assert "give it as --quantize" in ctl.fails(2, "deploy", file, "w0", "--dtype", "q8_0")
