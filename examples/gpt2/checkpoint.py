"""Reads and checks a GPT-2 folder as Hugging Face saves it: config.json and model.safetensors."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from command import Problem

ACTIVATIONS = {
    **dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], "tanh_gelu"),
    **{op: op for op in ["gelu", "relu", "silu"]},
}
# What transformers assumes for the keys that a config leaves out.
DEFAULTS: dict[str, Any] = {
    "vocab_size": 50257,
    "n_positions": 1024,
    "n_embd": 768,
    "n_layer": 12,
    "n_head": 12,
    "activation_function": "gelu_new",
    "resid_pdrop": 0.1,
    "embd_pdrop": 0.1,
    "attn_pdrop": 0.1,
    "layer_norm_epsilon": 1e-5,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
    "add_cross_attention": False,
}
END_OF_TEXT = 50256
LONGEST_HEADER = 100_000_000

Shapes = dict[str, list[int]]


def read_json(path: Path) -> dict[str, Any]:
    try:
        found = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise Problem(f"{path} is not JSON: {error}") from error
    if not isinstance(found, dict):
        raise Problem(f"{path} is not a JSON object")
    return found


def read_config(path: Path) -> dict[str, Any]:
    config = {**DEFAULTS, "bos_token_id": END_OF_TEXT, "eos_token_id": END_OF_TEXT}
    config.update(read_json(path))
    if config.get("model_type") != "gpt2":
        raise Problem(f"{path}: model_type is {config.get('model_type')!r}, so it is not a GPT-2")
    for key, default in DEFAULTS.items():
        value, kind = config[key], type(default)
        if kind is float and not (type(value) in (int, float) and 0 <= value <= 1):
            raise Problem(f"{path}: {key} is {value!r}, not a number from 0 to 1")
        if kind is int and not (type(value) is int and value > 0):
            raise Problem(f"{path}: {key} is {value!r}, not a positive whole number")
        if kind is bool and type(value) is not bool:
            raise Problem(f"{path}: {key} is {value!r}, not true or false")
    if str(activation := config["activation_function"]) not in ACTIVATIONS:
        raise Problem(f"{path}: the activation {activation!r} is none of {', '.join(ACTIVATIONS)}")
    if config["add_cross_attention"]:
        raise Problem(f"{path}: a GPT-2 with cross-attention needs an encoder")
    if config["n_embd"] % config["n_head"]:
        raise Problem(f"{path}: n_head does not divide n_embd")
    return config


def read_shapes(path: Path) -> Shapes:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        try:
            header = json.loads(file.read(min(length, LONGEST_HEADER)))
            return {name: it["shape"] for name, it in header.items() if name != "__metadata__"}
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise Problem(
                f"{path} is not a safetensors file; is it cut short, or a Git LFS pointer?"
            ) from error


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    config: dict[str, Any]
    prefix: str  # of the tensors' names in the file: "transformer.", or none

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        if not (folder / "config.json").is_file():
            raise Problem(f"{folder} has no config.json, so it is not a model's folder")
        config = read_config(folder / "config.json")
        weights = folder / "model.safetensors"
        if not weights.is_file():
            raise Problem(f"{folder} has no model.safetensors; pickles and shards are not read")
        shapes = read_shapes(weights)
        found = cls(folder, config, "" if "wte.weight" in shapes else "transformer.")

        def check(wanted: Shapes) -> None:
            for name, shape in wanted.items():
                if shapes.get(name) != shape:
                    actual = f"has shape {shapes[name]}" if name in shapes else "is missing"
                    raise Problem(f"{weights}: {name} {actual}, but config.json needs {shape}")

        check(found.outer_shapes())
        for layer in range(config["n_layer"]):
            check(found.layer_shapes(layer))
        return found

    @property
    def head(self) -> str:
        """The name of the matrix that gives the logits."""
        tied = self.config["tie_word_embeddings"]
        return f"{self.prefix}wte.weight" if tied else "lm_head.weight"

    def outer_shapes(self) -> Shapes:
        """The parameters that belong to no layer."""
        width, vocabulary = self.config["n_embd"], self.config["vocab_size"]
        return {
            f"{self.prefix}wte.weight": [vocabulary, width],
            f"{self.prefix}wpe.weight": [self.config["n_positions"], width],
            f"{self.prefix}ln_f.weight": [width],
            f"{self.prefix}ln_f.bias": [width],
            self.head: [vocabulary, width],
        }

    def layer_shapes(self, layer: int) -> Shapes:
        width = self.config["n_embd"]
        inner = self.config.get("n_inner") or 4 * width
        weights = {
            "ln_1": [width],
            "attn.c_attn": [width, 3 * width],
            "attn.c_proj": [width, width],
            "ln_2": [width],
            "mlp.c_fc": [width, inner],
            "mlp.c_proj": [inner, width],
        }
        return {
            f"{self.prefix}h.{layer}.{name}.{kind}": shape if kind == "weight" else shape[-1:]
            for name, shape in weights.items()
            for kind in ("weight", "bias")
        }

    def stages(self, count: int) -> list[range]:
        """Shares the layers out so that work is even. The first stage also computes the logits."""
        layers = self.config["n_layer"]
        if count > layers:
            raise Problem(f"the model has {layers} layers, too few for {count} workers")
        layer_size = sum(map(math.prod, self.layer_shapes(0).values()))
        head = math.prod(self.outer_shapes()[self.head]) / layer_size
        first = max(1, round((layers + head) / count - head))
        ends = [first + (layers - first) * stage // max(count - 1, 1) for stage in range(count)]
        return [range(start, end) for start, end in zip([0, *ends], ends, strict=False)]
