"""Writes a Llama model of `transformers` as GGUF, without its tokenizer."""

import importlib.metadata
import json
from pathlib import Path

import gguf
from llm_work import cached_path, write_whole

TYPES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16", "q8_0": "Q8_0", "q4_0": "Q4_0"}


def write(folder: Path, weights: str, path: Path) -> None:
    """Every matrix has the type `weights`, the embedding too."""
    config = json.loads((folder / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    with gguf.utility.SafetensorsLocal(folder / "model.safetensors") as tensors:
        for key, tensor in tensors.items():
            values = gguf.dequantize(tensor.mmap_bytes(), gguf.GGMLQuantizationType[tensor.dtype])
            if count := heads.get(key.split(".")[-2]):
                # The rotary embedding pairs a head's halves there, and its neighbours here.
                values = values.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2)
            kind = gguf.GGMLQuantizationType[TYPES[weights if tensor.shape[1:] else "float32"]]
            data = gguf.quantize(values.reshape(tensor.shape), kind)
            writer.add_tensor(names.get_name(key, try_suffixes=[".weight"]), data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gguf_file(folder: Path, weights: str) -> Path:
    source = (folder / "model.safetensors").resolve()
    path = cached_path(
        f"{weights}.gguf",
        *(str(source), source.stat().st_mtime_ns, folder / "config.json"),
        *(Path(__file__), importlib.metadata.version("gguf")),
    )
    if not path.exists():
        write_whole(path, lambda partial: write(folder, weights, partial))
    return path
