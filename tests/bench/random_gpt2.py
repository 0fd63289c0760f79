"""Writes a GPT-2 with random weights, in the form that transformers saves."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Weights = dict[str, NDArray[Any]]
CODES = {"float32": "F32", "float16": "F16"}


def random_weights(config: dict[str, Any], prefix: str = "transformer.") -> Weights:
    width, vocabulary = config["n_embd"], config["vocab_size"]
    inner = config.get("n_inner") or 4 * width
    layer = {
        "ln_1": (width,),
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
        "ln_2": (width,),
        "mlp.c_fc": (width, inner),
        "mlp.c_proj": (inner, width),
    }
    modules = {f"h.{i}.{name}": it for i in range(config["n_layer"]) for name, it in layer.items()}
    modules["ln_f"] = (width,)
    shapes = {f"{prefix}{name}.bias": shape[-1:] for name, shape in modules.items()}
    modules |= {"wte": (vocabulary, width), "wpe": (config["n_positions"], width)}
    shapes |= {f"{prefix}{name}.weight": shape for name, shape in modules.items()}
    if not config.get("tie_word_embeddings", True):
        shapes["lm_head.weight"] = (vocabulary, width)
    generator, scale = np.random.default_rng(0), np.float32(4 * width**-0.5)
    return {
        name: (generator.random(shape, np.float32) - np.float32(0.5)) * scale
        + np.float32(len(shape) == 1 and name.endswith("weight"))
        for name, shape in shapes.items()
    }


def write_gpt2(folder: Path, config: dict[str, Any], weights: Weights) -> None:
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, array in weights.items():
        start, end = end, end + array.nbytes
        code = CODES[array.dtype.name]
        header[name] = {"dtype": code, "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 64 + 56)
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"model_type": "gpt2", **config}))
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for array in weights.values():
            file.write(array.data)
