"""For the tests of examples/gpt2: running its scripts, and GPT-2 in NumPy's float64."""

import os
import subprocess

import numpy as np
from harness import ROOT, Ctl

EXAMPLE = ROOT / "examples" / "gpt2"
HELPERS = ROOT / "tests" / "integration" / "fixtures" / "gpt2"
SLOWEST = 900  # seconds


def environment(*path, **variables):
    folders = [ROOT / "client" / "python", EXAMPLE, ROOT / "examples" / "common", *path]
    return Ctl(PYTHONPATH=os.pathsep.join(map(str, folders)), PYTHONUTF8=1, **variables).env


def run(env, *command):
    words = [word if isinstance(word, bytes) else str(word) for word in command]
    done = subprocess.run(words, env=env, capture_output=True, timeout=SLOWEST)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done


def output(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def losses(done):
    return [float(line.split()[-1]) for line in output(done).splitlines()]


def log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def reference_logits(config, weights, tokens):
    w = {name.removeprefix("transformer."): it.astype(float) for name, it in weights.items()}

    def norm(name, x):
        x = x - x.mean(-1, keepdims=True)
        deviation = np.sqrt(x.var(-1, keepdims=True) + config.get("layer_norm_epsilon", 1e-5))
        return x / deviation * w[f"{name}.weight"] + w[f"{name}.bias"]

    def dense(name, x):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    def activate(x):
        if config.get("activation_function") == "relu":
            return np.maximum(x, 0)
        return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))

    length = len(tokens)
    h = w["wte.weight"][list(tokens)] + w["wpe.weight"][:length]
    for layer in range(config["n_layer"]):
        at = f"h.{layer}."
        mixed = dense(at + "attn.c_attn", norm(at + "ln_1", h))
        q, k, v = mixed.reshape(length, 3, config["n_head"], -1).transpose(1, 2, 0, 3)
        scores = q @ k.transpose(0, 2, 1)
        scores /= np.sqrt(q.shape[-1]) if config.get("scale_attn_weights", True) else 1
        scores /= layer + 1 if config.get("scale_attn_by_inverse_layer_idx") else 1
        seen = np.exp(log_softmax(np.where(np.tri(length), scores, -np.inf))) @ v
        h = h + dense(at + "attn.c_proj", seen.transpose(1, 0, 2).reshape(length, -1))
        h = h + dense(at + "mlp.c_proj", activate(dense(at + "mlp.c_fc", norm(at + "ln_2", h))))
    return norm("ln_f", h) @ w.get("lm_head.weight", w["wte.weight"]).T


def reference_greedy(config, weights, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(reference_logits(config, weights, tokens)[-1].argmax()))
    return tokens[len(prompt) :]


def reference_loss(config, weights, batch):
    rows = [log_softmax(reference_logits(config, weights, row[:-1])) for row in batch]
    return -np.take_along_axis(np.array(rows), batch[:, 1:, None], 2).mean()
