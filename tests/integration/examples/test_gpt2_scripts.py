"""The scripts of examples/gpt2 on a tiny random model, with stand-ins for two packages."""

import codecs
import json
import signal
import subprocess
import sys

import pytest
from checkpoint import Checkpoint, Problem
from corpus import read_text
from gpt2_example import EXAMPLE, HELPERS, environment, losses, output, reference_greedy, run
from harness import PATIENCE, read_line
from random_gpt2 import random_weights, write_gpt2

CONFIG = {"vocab_size": 256, "n_positions": 24, "n_embd": 16, "n_layer": 3, "n_head": 2}
CONFIG |= {"bos_token_id": 10, "eos_token_id": None}
WEIGHTS = random_weights(CONFIG)
TEXT = "Première ligne.\n\nAnd a second line,\nthen a third.\n"
SMALL = ("--batch", 2, "--length", 8, "--lr", 0.01, "--seed", 3)


@pytest.fixture
def folder(tmp_path):
    made = tmp_path / "tiny"
    write_gpt2(made, CONFIG, WEIGHTS)
    (made / "tokenizer.json").write_text('{"model": "bytes"}')
    return made


@pytest.fixture
def script(cluster, folder):
    def start(name, *words):
        return run(start.env, sys.executable, EXAMPLE / f"{name}.py", "--model", "tiny", *words)

    start.env = environment(HELPERS / "stand_ins", TENSORD_CLUSTER=cluster.file, HUB=folder.parent)
    yield start
    cluster.assert_empty()


def change_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps({"model_type": "gpt2", **CONFIG, **changes}))


def continued(prompt, count):
    return bytes(reference_greedy(CONFIG, WEIGHTS, prompt, count)).decode(errors="replace") + "\n"


def refusal(done):
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    return done.stderr


def test_generate_starts_its_own_workers(script, folder, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    script.env["TMPDIR"] = str(temporary)
    done = script("generate", "né", "--tokens", 12, "--workers", 2, "--model", folder)
    assert output(done) == "né" + continued("né".encode(), 12)
    assert not list(temporary.iterdir())


def test_generate_ends_with_the_context_or_the_end_token(script, folder):
    done = script("generate", "", "--workers", "w2,w0")
    assert output(done) == continued([10], 24)
    assert "context of 24 tokens is full" in done.stderr
    tokens = reference_greedy(CONFIG, WEIGHTS, b"a", 9)
    change_config(folder, eos_token_id=tokens[-1])
    assert output(script("generate", "a")) == "a" + continued(b"a", tokens.index(tokens[-1]))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["x" * 25], "the prompt has 25 tokens, but the model's context holds 24"),
        ([b"caf\xe9"], "the prompt is not UTF-8"),
        (["x", "--model", "nothing"], "nothing is no folder, and cannot be downloaded: 404"),
        (["x", "--workers", "w0,w0"], "a worker is named twice"),
    ],
)
def test_generate_refuses(script, words, cause):
    assert cause in refusal(script("generate", *words))


def test_finetune_saves_a_model_that_has_learnt(script, tmp_path):
    (tmp_path / "text").write_text(TEXT)
    (tmp_path / "notepad").write_text(TEXT, "utf-8-sig", newline="\r\n")
    first = losses(script("finetune", tmp_path / "text", tmp_path / "a", "--steps", 20, *SMALL))
    assert len(first) == 20 and first[-1] < first[0] - 1
    done = script("finetune", tmp_path / "notepad", tmp_path / "b", "--steps", 2, *SMALL)
    assert losses(done) == first[:2]
    again = ("--steps", 1, "--model", tmp_path / "a", *SMALL)
    assert losses(script("finetune", tmp_path / "text", tmp_path / "c", *again))[0] < first[0] - 1


def test_finetune_refuses_before_it_trains(script, folder, tmp_path):
    (text := tmp_path / "text").write_text("short")
    new = tmp_path / "new"
    assert "has 5 tokens, but one batch needs 16" in refusal(script("finetune", text, new, *SMALL))
    assert "context holds 24" in refusal(script("finetune", text, new))
    text.write_text(TEXT)
    assert "is there already" in refusal(script("finetune", text, folder, *SMALL))
    assert not new.exists()


def test_a_stopped_run_leaves_nothing(script, tmp_path):
    (tmp_path / "text").write_text(TEXT)
    words = ["--model", "tiny", tmp_path / "text", tmp_path / "out", "--steps", 10**4, *SMALL]
    command = [sys.executable, EXAMPLE / "finetune.py", *map(str, words)]
    with subprocess.Popen(command, env=script.env, stdout=subprocess.PIPE, bufsize=0) as process:
        assert read_line(process.stdout).startswith("step 1: loss")
        process.terminate()
        assert process.wait(PATIENCE) == 128 + signal.SIGTERM
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_text_is_the_same_however_it_was_saved(tmp_path, encoding, end):
    (tmp_path / "text").write_text("\N{BYTE ORDER MARK}" + TEXT, encoding, newline=end)
    assert read_text(tmp_path / "text") == TEXT


@pytest.mark.parametrize(
    ("data", "cause"), [(TEXT.encode("cp1252"), "not UTF-8: see byte 5"), (b"ab\0c", "NUL")]
)
def test_what_is_not_text_is_refused(tmp_path, data, cause):
    (tmp_path / "text").write_bytes(data)
    with pytest.raises(Problem, match=cause):
        read_text(tmp_path / "text")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "bert"}, "model_type is 'bert', so it is not a GPT-2"),
        ({"n_layer": 4}, "h.3.ln_1.weight is missing"),
        ({"n_embd": 8}, r"wte.weight has shape \[256, 16\], but config.json needs \[256, 8\]"),
        ({"n_head": "2"}, "n_head is '2', not a positive whole number"),
        ({"n_head": 3}, "n_head does not divide n_embd"),
        ({"attn_pdrop": 2}, "attn_pdrop is 2, not a number from 0 to 1"),
        ({"activation_function": "mish"}, "the activation 'mish' is none of"),
        ({"add_cross_attention": True}, "needs an encoder"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(folder, changes, cause):
    change_config(folder, **changes)
    with pytest.raises(Problem, match=cause):
        Checkpoint.open(folder)


def test_a_folder_that_is_no_model_is_refused(folder):
    config, weights = folder / "config.json", folder / "model.safetensors"
    config.write_bytes(codecs.BOM_UTF8 + config.read_bytes() + b"\r\n")
    assert Checkpoint.open(folder).config["n_layer"] == 3
    for damage, cause in [
        (lambda: weights.write_text("version https://git-lfs.github.com/spec/v1"), "LFS pointer"),
        (weights.unlink, "has no model.safetensors"),
        (lambda: config.write_text("{"), "is not JSON"),
        (config.unlink, "has no config.json"),
    ]:
        damage()
        with pytest.raises(Problem, match=cause):
            Checkpoint.open(folder)
