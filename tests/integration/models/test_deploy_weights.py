"""`deploy --weights`, which gives an export on the meta device its data."""

import json

import numpy as np
import pt2
import pytest
from deploying import deployed
from numpy.testing import assert_allclose, assert_array_equal
from pt2 import BATCH
from tensor_files import safetensors

STATE = pt2.mlp_state(3, 4, 4, 2)
X = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)
TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.fixture
def save(tmp_path):
    def save(state, name="weights.safetensors"):
        (tmp_path / name).write_bytes(safetensors(state))
        return tmp_path / name

    return save


@pytest.fixture
def meta(tmp_path):
    return pt2.mlp(STATE, meta=True).save(tmp_path / "meta.pt2")


def prefixed(prefix, state=STATE):
    return {prefix + key: array for key, array in state.items()}


def refusal(ctl, code, *words):
    done = ctl.run("deploy", *words)
    assert done.returncode == code, done.stderr
    return done.stderr


def test_weights_in_any_order_and_dtype(ctl, meta, save):
    state = {key: array.astype(np.float16) for key, array in reversed(STATE.items())}
    file = save({"unrelated": TABLE, **state}, "a,b.safetensors")
    with deployed(ctl, meta, "w0", "w1", "--weights", file) as net:
        for key, array in state.items():
            assert_array_equal(net.fetch(key), array.astype(np.float32), strict=True)
        assert_allclose(net(X), pt2.mlp_forward(STATE, X), atol=1e-2)
        assert net.warnings == ""


@pytest.mark.parametrize("given", ["", "model.safetensors.index.json"])
def test_shards_by_their_folder_or_index(ctl, meta, save, tmp_path, given):
    shards = {key: f"model-0000{1 + key.endswith('bias')}-of-00002.safetensors" for key in STATE}
    for shard in set(shards.values()):
        save({key: STATE[key] for key in STATE if shards[key] == shard}, shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    with deployed(ctl, meta, "w0", "w1", "--weights", tmp_path / given) as net:
        assert_allclose(net(X), pt2.mlp_forward(STATE, X), atol=1e-6)


def test_a_later_file_wins_and_the_archive_loses(ctl, save, tmp_path):
    file = pt2.mlp(pt2.mlp_state(3, 4, 4, 2, seed=1)).save(tmp_path / "own.pt2")
    patch = save({"layers.2.bias": np.ones(2, np.float32)}, "patch.safetensors")
    with deployed(ctl, file, "w0", "--weights", save(STATE), "--weights", patch) as net:
        assert_array_equal(net.fetch("layers.0.bias"), STATE["layers.0.bias"])
        assert net.fetch("layers.2.bias").tolist() == [1, 1]
    assert "missing: layers.0.weight, " in refusal(ctl, 3, file, "w0", "--weights", patch)


def test_no_weight_is_deployed_without_data(cluster, ctl, meta, save):
    message = refusal(ctl, 3, meta, "w0")
    assert "meta device; give them with --weights" in message and ", ".join(STATE) in message
    some = save({key: array for key, array in STATE.items() if "bias" not in key})
    for flags in [], ["--dry-run"]:
        message = refusal(ctl, 3, meta, "w0", "--weights", some, *flags)
        assert "missing: layers.0.bias, layers.1.bias, layers.2.bias\n" in message
    done = ctl.run("deploy", meta, "w0", "--dry-run")
    assert done.returncode == 0 and "warning: the export has no data" in done.stderr
    assert not cluster.holdings()


def test_a_long_list_of_missing_keys_is_counted(ctl, tmp_path):
    file = pt2.mlp(pt2.mlp_state(*[1] * 301), meta=True).save(tmp_path / "deep.pt2")
    listed, more = refusal(ctl, 3, file, "w0").split("missing: ")[1].split(" and ")
    assert len(listed.split(", ")) + int(more.split()[0]) == 600


@pytest.mark.parametrize("wrong", [STATE["layers.0.weight"].T, np.zeros((4, 3), np.int64)])
def test_a_tensor_of_another_shape_or_kind(ctl, meta, save, wrong):
    file = save({**STATE, "layers.0.weight": wrong})
    message = ctl.fails(2, "deploy", meta, "w0", "--weights", file)
    assert "'layers.0.weight' is float32[4,3] in the model, but" in message


def test_a_cut_file(ctl, meta, save):
    file = save(STATE)
    file.write_bytes(file.read_bytes()[:-1])
    assert "cut short" in ctl.fails(2, "deploy", meta, "w0", "--weights", file)


def test_computed_buffers_come_from_one_more_file(ctl, save, tmp_path):
    model = pt2.Export(meta=True)
    model.buffer("rope.unused", TABLE, persistent=False)
    y = model.op(
        "mul.Tensor", [4, 3], self=model.input("x", [4, 3]), other=model.parameter("w", TABLE)
    )
    frequencies = model.buffer("rope.inv_freq", TABLE[0], persistent=False)
    model.returns(model.op("add.Tensor", [4, 3], self=y, other=frequencies))
    words = [model.save(tmp_path / "m.pt2"), "w0", "--weights", save({"w": TABLE})]
    message = refusal(ctl, 3, *words)
    assert "state_dict(): rope.inv_freq\n" in message and "one more --weights" in message
    computed = save({"rope.inv_freq": TABLE[1]}, "buffers.safetensors")
    with deployed(ctl, *words, "--weights", computed) as net:
        assert list(net.weights) == ["w", "rope.inv_freq"]
        assert_array_equal(net(TABLE), TABLE * TABLE + TABLE[1])


# ---- Prefixes


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("model.", ""), ("", "bert."), ("m.gpt.", ""), ("m.", "bert."), ("m.bert.", "bert.")],
)
def test_a_prefix_on_either_side(ctl, save, tmp_path, ours, theirs):
    file = pt2.mlp(prefixed(ours), meta=True).save(tmp_path / "m.pt2")
    weights = save({"cls.bias": TABLE, **prefixed(theirs)})
    with deployed(ctl, file, "w0", "--weights", weights) as net:
        assert_allclose(net(X), pt2.mlp_forward(STATE, X), atol=1e-6)
        assert "is read from" in net.warnings


def test_two_prefixes_that_fit_are_refused(ctl, meta, save):
    both = {**prefixed("student."), **prefixed("teacher.")}
    for state in both, dict(list(both.items())[1:]):
        message = ctl.fails(2, "deploy", meta, "w0", "--weights", save(state))
        assert "it is unclear" in message and "'student.*'" in message and "'teacher.*'" in message


def test_names_that_fit_no_key_are_shown(ctl, meta, save):
    message = refusal(ctl, 3, meta, "w0", "--weights", save({"fc.kernel": TABLE}))
    assert "none of its names, such as 'fc.kernel', is a key of the model" in message


def test_a_prefix_never_replaces_the_exact_names(ctl, meta, save):
    average = prefixed("ema.", pt2.mlp_state(3, 4, 4, 2, seed=1))
    with deployed(ctl, meta, "w0", "--weights", save({**average, **STATE})) as net:
        assert_array_equal(net.fetch("layers.0.bias"), STATE["layers.0.bias"])
    few = save({**average, "layers.0.bias": STATE["layers.0.bias"]})
    assert "missing: layers.0.weight, layers.1" in refusal(ctl, 3, meta, "w0", "--weights", few)


# ---- Ties


def language_model(*unread, meta=True):
    """As PyTorch exports tied embeddings: the graph has the table only by its last key."""
    model = pt2.Export(meta=meta)
    tokens = model.input("tokens", [BATCH], "int64")
    for key in (*unread, "embed.weight"):
        model.parameter(key, TABLE)
    table = model.parameter("head.weight", TABLE)
    y = model.op("embedding.default", [BATCH, 3], "embed", weight=table, indices=tokens)
    return model.returns(model.op("linear.default", [BATCH, 4], "head", input=y, weight=table))


@pytest.mark.parametrize("meta", [True, False])
@pytest.mark.parametrize("key", ["shared.weight", "embed.weight", "head.weight"])
def test_a_tied_weight_under_one_of_its_keys(ctl, save, tmp_path, key, meta):
    file = language_model("shared.weight", meta=meta).save(tmp_path / "lm.pt2")
    with deployed(ctl, file, "w0", "--weights", save({key: 2 * TABLE})) as net:
        assert [weight["keys"] for weight in net.placement["weights"]] == [
            ["shared.weight", "embed.weight", "head.weight"]
        ]
        assert_array_equal(net(np.array([3, 1])), 4 * TABLE[[3, 1]] @ TABLE.T)
        assert ("taken to be tied" in net.warnings) == meta


def test_a_tie_is_not_guessed(ctl, save, tmp_path):
    file = language_model("a.weight", "b.weight").save(tmp_path / "lm.pt2")
    weights = save({"a.weight": TABLE, "b.weight": TABLE})
    assert "missing: head.weight\n" in refusal(ctl, 3, file, "w0", "--weights", weights)

    model = pt2.mlp(STATE, meta=True)
    model.parameter("pooler.weight", STATE["layers.1.weight"])
    state = {key.replace("layers.1.weight", "pooler.weight"): a for key, a in STATE.items()}
    message = refusal(ctl, 3, model.save(tmp_path / "m.pt2"), "w0", "--weights", save(state))
    assert "missing: layers.1.weight\n" in message
