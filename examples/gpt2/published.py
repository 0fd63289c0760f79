"""What needs Hugging Face's packages: finding a model, and its tokenizer."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from checkpoint import Checkpoint, read_config, read_json
from command import Problem
from huggingface_hub import hf_hub_download, snapshot_download
from tokenizers import Tokenizer

DEFAULT = "distilbert/distilgpt2"
TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt"]
SMALL_FILES = ["config.json", "generation_config.json", *TOKENIZER_FILES]


def download(name: str) -> Path:
    try:
        # Another kind of model is refused before its weights are fetched.
        read_config(Path(hf_hub_download(name, "config.json")))
        return Path(snapshot_download(name, allow_patterns=[*SMALL_FILES, "model.safetensors"]))
    except Problem:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise Problem(f"{name} is no folder, and cannot be downloaded: {cause}") from error


def find(name: str) -> Checkpoint:
    """Opens a folder, or else the model of that name on the Hugging Face Hub."""
    if Path(name).is_file():
        raise Problem(f"{name} is a file; give the folder that has config.json")
    return Checkpoint.open(Path(name) if Path(name).is_dir() else download(name))


class Vocabulary:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.path = checkpoint.folder / "tokenizer.json"
        self.size = checkpoint.config["vocab_size"]
        if not self.path.is_file():
            raise Problem(f"{checkpoint.folder} has no tokenizer.json")
        settings = {**read_json(self.path), "truncation": None, "padding": None}
        try:
            described = Tokenizer.from_str(json.dumps(settings))
            # From version 1 of the package on, only a compiled tokenizer encodes.
            self.tokenizer = described.compile() if hasattr(described, "compile") else described
        except Exception as error:
            raise Problem(f"{self.path} is not a tokenizer: {error}") from error

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = list(self.tokenizer.encode(text).ids)
        if max(tokens, default=0) >= self.size:
            raise Problem(f"{self.path} gives token {max(tokens)}, but the model has {self.size}")
        return tokens

    def stream(self, tokens: Iterable[int]) -> Iterator[str]:
        """Yields text as it becomes complete: a token may end in the middle of a character."""
        waiting: list[int] = []
        for token in tokens:
            waiting.append(token)
            text = self.tokenizer.decode(waiting)
            if not text.endswith("\N{REPLACEMENT CHARACTER}"):
                waiting.clear()
                yield text
        yield self.tokenizer.decode(waiting)
