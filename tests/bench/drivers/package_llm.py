"""The driver for tensord.llm, as examples/llm uses it: package_llm.py MODEL."""

import functools
import math
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import tensord
import torch
import transformers
from llm_work import cached_path, decode, mean_loss, seconds_of, serve, write_whole
from tensord import llm
from tensord.llm._files import WEIGHTS, require
from tensord.torch._deploy import _send

VALUE_BYTES = {"float16": 2, "bfloat16": 2, "q8_0": 34 / 32, "q4_0": 18 / 32}


class StoredExport:
    """Stands for the package's Exports, with the file of an earlier run."""

    def __init__(self, file: Path) -> None:
        self.file = file

    def send(self, client: tensord.Client, settings: Any, may_use_fewer: bool) -> dict[str, Any]:
        placement, failure = _send(client, settings, [self.file], may_use_fewer)
        if failure:
            raise failure
        return placement | {"lowered": []}


def deployed(kind: Any, model: Any, key: object, *arguments: object, **options: object) -> Any:
    """A Generator or a Trainer, whose export is made once. The model keeps that under `key`."""
    package = Path(tensord.__file__).parent
    file = cached_path(
        f"{kind.__name__.lower()}.pt2",
        *(key, model.lora, require(model.source, "config.json")),
        *(sys.version, torch.__version__, transformers.__version__),
        *sorted([*package.glob("llm/*.py"), *package.glob("torch/*.py")]),
    )
    if file.exists():
        model._exports[key] = StoredExport(file)
    else:
        print("bench: exporting the model", file=sys.stderr)
    deployment = kind(model, *arguments, **options)
    # Which ops are lowered depends on the C library too, so such an export could go stale.
    if not file.exists() and not deployment.placement["lowered"]:
        (made,) = model._exports[key]._files.values()
        write_whole(file, functools.partial(shutil.copyfile, made))
    return deployment


class Driver:
    """Each cluster has one generator, and is named by its file."""

    def __init__(self, source: str) -> None:
        self.model = llm.CausalModel(source)
        self.generators: dict[str, llm.Generator] = {}
        self.conversations: dict[str, llm.Conversation] = {}

    def describe(self, text: str) -> dict[str, Any]:
        config = self.model.module.config
        return {
            "folder": os.fspath(require(self.model.source, WEIGHTS).parent),
            "tokens": self.model.tokenizer.encode(Path(text).read_text(), verbose=False),
            "cached_values": 2
            * (config.num_hidden_layers * config.num_key_value_heads * config.head_dim),
        }

    def deploy(self, cluster: str, weights: str) -> float:
        """Gives the bytes of the weights."""
        options = {"quantize" if weights.startswith("q") else "dtype": weights}
        generator = self.generators[cluster] = deployed(
            *(llm.Generator, self.model, torch.float16),
            client=tensord.Client(cluster, timeout=3600),
            cache_dtype="float16",
            **options,
        )
        matrices = {key for key, x in self.model.module.named_parameters() if x.dim() == 2}
        items = generator.placement["weights"]
        if {item["dtype"] for item in items if matrices & set(item["keys"])} != {weights}:
            raise RuntimeError(f"not every matrix is {weights}, as llama.cpp's are")
        return sum(math.prod(item["shape"]) * VALUE_BYTES.get(item["dtype"], 4) for item in items)

    def remove(self, cluster: str) -> None:
        self.conversations.pop(cluster, None)
        with self.generators.pop(cluster) as generator:
            client = generator.client
        client.close()

    def prompt(self, cluster: str, tokens: list[int]) -> float:
        """Starts a new conversation."""
        self.conversations.pop(cluster, None)
        conversation = self.conversations[cluster] = self.generators[cluster].conversation()
        return seconds_of(lambda: conversation.next_token(tokens))

    fill = prompt

    def decode(self, cluster: str, token: int, count: int) -> float:
        return decode(self.conversations[cluster].next_token, token, count)

    def length(self, cluster: str) -> int:
        return self.conversations[cluster].length

    def mean_loss(self, cluster: str, tokens: list[int]) -> float:
        return mean_loss(self.generators[cluster].conversation().logits(tokens[:-1]), tokens[1:])

    def start_training(self, cluster: str, rank: int, length: int) -> None:
        model = llm.CausalModel(self.model.source)
        model.add_lora(rank, seed=0)
        self.trainer: llm.Trainer = deployed(
            *(llm.Trainer, model, ((1, length), False, True), 1, length),
            client=tensord.Client(cluster, timeout=3600),
            dtype="bfloat16",
            recompute=True,
        )

    def step(self, tokens: list[int]) -> tuple[float, float]:
        """Gives the seconds and the loss."""
        losses: list[float] = []
        return seconds_of(lambda: losses.append(self.trainer.step([tokens], 1e-4))), losses[0]

    def stop_training(self) -> None:
        self.trainer.close()
        self.trainer.client.close()


if __name__ == "__main__":
    serve(Driver(sys.argv[1]))
