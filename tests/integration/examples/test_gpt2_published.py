"""examples/gpt2 on the published distilgpt2, against transformers. `-s` shows the differences."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from checkpoint import Checkpoint
from gpt2_example import EXAMPLE, HELPERS, environment, losses, output, run
from harness import ROOT
from hosting import TORCH_PYTHON, needs_torch
from model import Model

NAME = "distilbert/distilgpt2"
PROMPTS = [
    "The quick brown fox",
    "In a shocking finding, scientists discovered a herd of unicorns living in a remote valley.",
    "Café naïve 日本語:\ndef add(a, b):",
]
TRAINING = {"steps": 10, "batch": 2, "length": 24, "lr": 5e-5, "seed": 1}
FETCH = f"""
import importlib.util, sys
if not importlib.util.find_spec("transformers"):
    sys.exit("TENSORD_TORCH_PYTHON has no transformers")
import published
try:
    print(published.download({NAME!r}))
except published.Problem as problem:
    sys.exit(str(problem))
"""


@pytest.fixture
def folder():
    done = run(environment(), TORCH_PYTHON, "-c", FETCH)
    assert "Traceback" not in done.stderr, done.stderr
    if done.returncode:
        pytest.skip(done.stderr.splitlines()[-1])
    return Path(done.stdout.strip())


@needs_torch
def test_distilgpt2_generates_and_learns_as_in_transformers(folder, cluster, tmp_path, monkeypatch):
    env = environment(TENSORD_CLUSTER=cluster.file)
    text, saved = ROOT / "LICENSE", tmp_path / "tuned"
    flags = [f"--{key}={value}" for key, value in TRAINING.items()]
    tuning = run(env, TORCH_PYTHON, EXAMPLE / "finetune.py", text, saved, "--no-dropout", *flags)
    ours = losses(tuning)

    job = {"model": NAME, "prompts": PROMPTS, "tokens": 20, "text": text, "saved": saved}
    (tmp_path / "job").write_text(json.dumps(job | TRAINING, default=str))
    answers = tmp_path / "answers.npz"
    output(run(env, TORCH_PYTHON, HELPERS / "by_transformers.py", tmp_path / "job", answers))
    (saved / "model.safetensors").unlink()
    theirs = np.load(answers)
    print("losses differ by", np.abs(ours - theirs["losses"]).max())
    np.testing.assert_allclose(ours, theirs["losses"], rtol=0, atol=1e-3)
    np.testing.assert_allclose(*theirs["final_losses"], rtol=0, atol=1e-3)

    printed = output(run(env, TORCH_PYTHON, EXAMPLE / "generate.py", PROMPTS[2], "--tokens", 20))
    assert printed == f"{theirs['text2']}\n"

    monkeypatch.setenv("PATH", env["PATH"])
    for count in (1, 2, 3):
        with Model(Checkpoint.open(folder), str(cluster.file), cluster.workers[:count]) as model:
            for i in range(len(PROMPTS)):
                prompt, whole = theirs[f"prompt{i}"].tolist(), theirs[f"whole{i}"].tolist()
                difference = np.abs(model.logits(prompt) - theirs[f"logits{i}"]).max()
                print(f"{count} workers, prompt {i}: logits differ by", difference)
                assert difference < 1e-3
                assert prompt + list(itertools.islice(model.generate(prompt), 20)) == whole
