"""Optimizers with unusual state, and master weights, without PyTorch."""

import json

import numpy as np
import pytest
import tensord

START = "[[1.0,-2],[3,0.5],[0,1]]"
# What torch.optim makes of START in eight steps down the sum of squares, with lr=0.1.
RUNS = [
    ("nadam", "", "", [0.43779, -1.39503, 2.38229, 0.04014, 0, 0.43779]),
    ("radam", "", "", [0.19408, -0.39573, 0.59737, 0.09327, 0, 0.19408]),
    (
        "adafactor",
        "eps=[null,3]",
        "eps = {nil, 3}",
        [0.10353, -0.01188, 0.84321, 0.04184, 0, -0.00101],
    ),
    (
        "muon",
        "adjust_lr_fn=match_rms_adamw ns_coefficients=[2,-1.5,0.5]",
        "adjust_lr_fn = 'match_rms_adamw', ns_coefficients = {2, -1.5, 0.5}",
        [0.84486, -1.61446, 2.51185, 0.39257, -0.00332, 0.8054],
    ),
]


def descend(ctl, step, count):
    lines = ["context new w0", "y = remote w0 square w0:p", "loss = remote w0 sum %y"]
    lines += ["backward %loss", f"step {step}", "context close"]
    return json.loads(ctl.batch(lines * count + ["fetch w0:p --json"])[-1])["data"]


@pytest.mark.parametrize(("name", "words", "fields", "wanted"), RUNS, ids=[r[0] for r in RUNS])
def test_the_shell_and_lua_give_pytorchs_values(ctl, name, words, fields, wanted):
    wanted = pytest.approx(wanted, abs=3e-3 if name == "muon" else 2e-5)
    ctl("put", "w0", START, "--name", "p", "--requires-grad")
    assert np.ravel(descend(ctl, f"{name} w0:p lr=0.1 {words}", 8)) == wanted

    ctl("put", "w0", START, "--name", "p", "--requires-grad")
    script = f"""for _ = 1, 8 do
        local context <close> = td.context()
        local p = td.get('p')
        td.backward((p * p):sum())
        td.step('{name}', p, {{lr = 0.1, {fields}}})
    end"""
    ctl("run", "w0", "-", stdin=script)
    assert np.ravel(descend(ctl, "", 0)) == wanted
    ctl("drop", "w0:p")


def test_a_checkpoint_has_the_master_weights(new_saving):
    ctl = new_saving(1).ctl
    for name in "sgd", "nadam", "adafactor", "muon":
        step = f"{name} w0:p lr=0.002 master_weights=true"
        ctl("put", "w0", START, "--name", "p", "--requires-grad", "--dtype", "bfloat16")
        descend(ctl, step, 3)
        ctl("checkpoint", "three")
        expected = [descend(ctl, step, 2) for _ in range(4)]
        ctl("restore", "three")
        assert [descend(ctl, step, 2) for _ in range(4)] == expected, name
        assert expected[0] != expected[-1]


def call(function, leaf, *arguments):
    return tensord.rpc_sync("w0", function, (leaf.as_reference(), *arguments))


def step(name, leaves, **settings):
    """Each gradient is all ones."""
    with tensord.context() as context:
        for leaf in leaves:
            tensord.remote("w0", "sum", (leaf,)).backward(context)
        tensord.DistributedOptimizer(name, leaves, **settings).step(context)


def ones(*shape, dtype=np.float32):
    return tensord.put("w0", np.ones(shape, dtype), requires_grad=True)


@pytest.mark.parametrize(
    ("name", "shape", "shapes"),
    [
        ("nadam", (3,), {"exp_avg": (3,), "exp_avg_sq": (3,), "mu_product": ()}),
        ("adafactor", (3,), {"variance": (3,)}),
        ("adafactor", (2, 3, 4), {"row_var": (2, 3, 1), "col_var": (2, 1, 4)}),
        ("muon", (2, 3), {"momentum_buffer": (2, 3)}),
    ],
)
def test_state_has_pytorchs_shapes_and_takes_no_others(rpc, name, shape, shapes):
    x = ones(*shape)
    step(name, [x], master_weights=True)
    state = call("get_optimizer_state", x)
    assert {key: value.shape for key, value in state["state"].items()} == shapes
    call("set_optimizer_state", x, state)
    wrong = [{key: np.ones(5, np.float32)} for key in shapes]
    for moments in [*wrong, {"master_weights": np.ones(shape, np.float32)}]:
        with pytest.raises(tensord.InvalidError, match="does not fit"):
            call("set_optimizer_state", x, state | {"state": state["state"] | moments})


@pytest.mark.parametrize("name", ["sgd", "adafactor"])
def test_master_weights_follow_a_write(rpc, name):
    x = ones(2, dtype=np.float16)
    step(name, [x], lr=2**-13, master_weights=True)
    assert x.to_here().tolist() == [1, 1]
    call("set_leaf", x, np.float16([1, 5]))
    step(name, [x], lr=0, master_weights=True)
    assert call("get_optimizer_state", x)["state"]["master_weights"].tolist() == [1 - 2**-13, 5]
    assert x.to_here().tolist() == [1, 5]


def test_a_failed_step_changes_nothing(rpc):
    matrix, vector = ones(2, 2, dtype=np.float16), ones(2)
    step("muon", [matrix], lr=0.1, master_weights=True)
    before = matrix.to_here(), call("get_optimizer_state", matrix)
    with pytest.raises(tensord.InvalidError, match="must have 2 dimensions"):
        step("muon", [matrix, vector], lr=0.1, master_weights=True)
    np.testing.assert_equal((matrix.to_here(), call("get_optimizer_state", matrix)), before)
    assert call("get_optimizer_state", vector) is None


def test_temporaries_count_towards_the_limit(new_cluster):
    ctl = new_cluster(1, "--max-memory", "128M").ctl
    ctl.batch("remote w0 ones 2048 3072 --name p --requires-grad")
    session = "context new w0\nloss = remote w0 sum w0:p\nbackward %loss\nstep muon w0:p\n"
    assert "muon: " in ctl.fails(7, "batch", stdin=session)
    assert float(ctl("call", "w0", "amin", "w0:p")) == 1
    ctl.batch(session.replace("muon w0:p", "sgd w0:p lr=1"))
    assert float(ctl("call", "w0", "amax", "w0:p")) == 0
