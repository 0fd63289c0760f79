"""The model of examples/gpt2, on tiny random weights, against NumPy."""

import itertools
import json
import random
import re

import numpy as np
import pytest
import tensord
from checkpoint import Checkpoint, Problem
from gpt2_example import log_softmax, reference_greedy, reference_logits, reference_loss
from model import Model
from random_gpt2 import random_weights, write_gpt2

CONFIG = {"vocab_size": 61, "n_positions": 32, "n_embd": 48, "n_layer": 4, "n_head": 3}
WEIGHTS = random_weights(CONFIG)
PROMPT = [5, 60, 0, 17, 17]
BATCH = np.random.default_rng(1).integers(0, 61, (5, 9))


@pytest.fixture
def spread(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", cluster.ctl.env["PATH"])

    def load(workers, config=CONFIG, weights=WEIGHTS):
        write_gpt2(tmp_path, config, weights)
        return Model(Checkpoint.open(tmp_path), str(cluster.file), cluster.workers[:workers])

    yield load
    cluster.assert_empty()
    assert not [op for op in cluster.ctl.json("ops") if op["name"].startswith("gpt2")]


def take(tokens, count):
    return list(itertools.islice(tokens, count))


def read_weights(path):
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    return {
        name: np.frombuffer(data[start:][slice(*it["data_offsets"])], "<f4").reshape(it["shape"])
        for name, it in json.loads(data[8:start]).items()
        if name != "__metadata__"
    }


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_logits_and_greedy_tokens_match_numpy(spread, ctl, workers):
    with spread(workers) as model:
        wanted = reference_logits(CONFIG, WEIGHTS, PROMPT)
        np.testing.assert_allclose(model.logits(PROMPT), wanted, atol=1e-3)
        take(model.generate([1, 2]), 3)  # leaves a cache that must not count
        # The last token is the one that the full context predicts.
        assert list(model.generate(PROMPT)) == reference_greedy(CONFIG, WEIGHTS, PROMPT, 28)

        refs = [ref["ref"] for ref in ctl.json("ls")]
        layers, caches = (
            {found.groups() for ref in refs if (found := re.match(rf"(w\d):.*{kind}\.(\d)", ref))}
            for kind in (r"\.h", "cache")
        )
        assert caches == layers and len(layers) == 4
        assert len({worker for worker, _ in layers}) == workers


@pytest.mark.parametrize(
    ("changes", "prefix", "dtype"),
    [
        ({"tie_word_embeddings": False, "n_inner": 20}, "transformer.", "float32"),
        ({"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True}, "", "float32"),
        ({"activation_function": "relu", "layer_norm_epsilon": 0.1}, "", "float16"),
    ],
)
def test_other_configs_and_names(spread, tmp_path, changes, prefix, dtype):
    config = CONFIG | changes
    weights = {name: it.astype(dtype) for name, it in random_weights(config, prefix).items()}
    mask = {f"{prefix}h.0.attn.bias": np.tri(32, dtype="float32")}  # older files have these
    with spread(2, config, weights | mask) as model:
        wanted = reference_logits(config, weights, PROMPT)
        np.testing.assert_allclose(model.logits(PROMPT), wanted, atol=1e-3)
        model.save(tmp_path / "saved")
    np.testing.assert_equal(read_weights(tmp_path / "saved"), weights)


def test_sampling_repeats_with_a_seed_and_follows_the_odds(spread):
    with spread(2) as model:
        drawn = [take(model.generate(PROMPT, 1.5, 0, seed), 12) for seed in (1, 1, 2)]
        assert drawn[0] == drawn[1] != drawn[2]
        greedy = take(model.generate(PROMPT), 5)
        assert take(model.generate(PROMPT, 9, 1), 5) == greedy
        assert take(model.generate(PROMPT, 1e-300, 1000), 5) == greedy
        firsts = [next(model.generate(PROMPT, 0.3, 3, seed)) for seed in range(150)]
    logits = reference_logits(CONFIG, WEIGHTS, PROMPT)[-1]
    best = np.argsort(-logits)[:3]
    assert set(firsts) <= set(best)
    shares = [firsts.count(token) / len(firsts) for token in best]
    np.testing.assert_allclose(shares, np.exp(log_softmax(logits[best] / 0.3)), atol=0.12)


def test_a_step_follows_the_gradient_of_every_parameter(spread, tmp_path):
    """AdamW's first step moves each element by the learning rate, against its gradient's sign."""
    with spread(3) as model:
        first = model.train(BATCH, 2, lr=1e-3)
        model.save(tmp_path / "saved")
        second = model.train(BATCH, 2, lr=1e-3)
    saved = read_weights(tmp_path / "saved")
    loss = reference_loss(CONFIG, WEIGHTS, BATCH)
    assert first == pytest.approx(loss, abs=1e-4)
    assert second == pytest.approx(reference_loss(CONFIG, saved, BATCH), abs=1e-4)
    assert second < first

    # The rows of tokens that are read get gradients from both uses of the tied embedding.
    places = [("transformer.wte.weight", (token, 7)) for token in BATCH[:2, :-1].flat]
    places += [(name, (1,) * it.ndim) for name, it in WEIGHTS.items()]
    for name, place in places:
        nudged = WEIGHTS[name].astype(float)
        nudged[place] += 1e-7
        slope = reference_loss(CONFIG, WEIGHTS | {name: nudged}, BATCH) - loss
        moved = saved[name][place] - WEIGHTS[name][place]
        assert moved == pytest.approx(-1e-3 * np.sign(slope), rel=0.05), (name, place)


def test_losses_depend_on_neither_workers_nor_micro_batches(spread):
    def trained(workers, micro_batches, dropout=None):
        with spread(workers) as model:
            return [model.train(BATCH, micro_batches, 1e-3, dropout=dropout) for _ in range(3)]

    plain = trained(1, 1)
    assert trained(2, 3) == pytest.approx(plain, abs=1e-4)
    assert trained(3, 99) == pytest.approx(plain, abs=1e-4)
    dropped = trained(2, 2, random.Random(1))
    assert dropped != pytest.approx(plain, abs=1e-3)
    assert trained(2, 2, random.Random(1)) == dropped


def test_a_failure_leaves_nothing_on_the_workers(spread, cluster, tmp_path):
    broken = WEIGHTS | {"transformer.ln_f.bias": np.full(48, np.nan, "float32")}
    with pytest.raises(tensord.Error, match="NaN"), spread(2, CONFIG, broken) as model:
        model.train(BATCH, 2, 1e-3)
    with pytest.raises(tensord.Error, match="nobody"):
        Model(Checkpoint.open(tmp_path), str(cluster.file), ["w0", "nobody"])
    with pytest.raises(Problem, match="2 layers, too few for 3 workers"):
        spread(3, CONFIG | {"n_layer": 2})


def test_every_worker_gets_a_layer_and_every_layer_a_worker(tmp_path):
    for layers, vocabulary in itertools.product([1, 2, 6, 48], [1, 50257, 10**7]):
        config = {"n_layer": layers, "vocab_size": vocabulary, "n_embd": 768, "n_positions": 8}
        checkpoint = Checkpoint(tmp_path, config | {"tie_word_embeddings": True}, "")
        for count in range(1, layers + 1):
            stages = checkpoint.stages(count)
            assert len(stages) == count and all(stages)
            assert list(itertools.chain(*stages)) == list(range(layers))
