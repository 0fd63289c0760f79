"""A GPT-2 whose layers are spread over workers. The Lua files do all of its arithmetic."""

import argparse
import contextlib
import random
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import command
import numpy as np
import tensord
from checkpoint import ACTIVATIONS, Checkpoint
from command import PATIENCE, Problem, tensorctl
from numpy.typing import ArrayLike, NDArray

HERE = Path(__file__).resolve().parent


class Model(contextlib.ExitStack):
    """Loads a checkpoint onto some workers, by default all, and removes it when it is closed."""

    def __init__(self, checkpoint: Checkpoint, cluster: str, workers: Sequence[str] = ()) -> None:
        super().__init__()
        self.checkpoint, self.cluster = checkpoint, cluster
        self.name = f"gpt2_{secrets.token_hex(4)}"  # so that several can share a cluster
        try:
            self.client = self.enter_context(tensord.Client(cluster, timeout=PATIENCE))
            self.workers = list(workers) or [worker.name for worker in self.client.workers()]
            if len(set(self.workers)) < len(self.workers):
                raise Problem(f"a worker is named twice in {','.join(self.workers)}")
            self.stages = dict(zip(self.workers, checkpoint.stages(len(self.workers)), strict=True))
            self.parameters: list[object] = []
            for worker in self.workers:
                self._load(worker)
            for function in ("next_token", "train_step"):
                self._define(self.workers[0], f"{self.name}_{function}", f"{function}.lua")
        except BaseException:
            self.close()
            raise
        self.description = self._describe()

    def _define(self, worker: str, name: str, file: str) -> None:
        self.client.define(worker, name, HERE / file)
        self.callback(self._undefine, worker, name)

    def _undefine(self, worker: str, name: str) -> None:
        with contextlib.suppress(tensord.UnreachableError, tensord.NotFoundError):
            self.client.undefine(worker, name)

    def _unload(self, worker: str, names: Sequence[str]) -> None:
        with contextlib.suppress(tensord.UnreachableError):
            for name in names:
                self.client.get_rref(f"{worker}:{name}").drop(missing_ok=True)

    def _load(self, worker: str) -> None:
        layers = self.stages[worker]
        names = list(self.checkpoint.outer_shapes()) if worker == self.workers[0] else []
        names += [name for layer in layers for name in self.checkpoint.layer_shapes(layer)]
        there = [f"{self.name}.{name}" for name in names]
        self._define(worker, self.name, "gpt2.lua")
        self.callback(self._unload, worker, there + [f"{self.name}_cache.{i}" for i in layers])
        tensorctl(
            *("load", worker, self.checkpoint.folder.resolve() / "model.safetensors"),
            *("--cluster", self.cluster, "--prefix", f"{self.name}."),
            *("--dtype", "float32", "--requires-grad"),
            *(f"--filter={name}" for name in names),
        )
        self.parameters += [self.client.get_rref(f"{worker}:{it}").as_reference() for it in there]

    def _describe(self) -> dict[str, Any]:
        """What gpt2.lua knows of the model."""
        config = self.checkpoint.config
        head_width = config["n_embd"] // config["n_head"]
        return {
            "name": self.name,
            "prefix": f"{self.name}.{self.checkpoint.prefix}",
            "head": f"{self.name}.{self.checkpoint.head}",
            "cache": f"{self.name}_cache.",
            "stages": [
                {"worker": worker, "first": layers[0], "last": layers[-1]}
                for worker, layers in self.stages.items()
            ],
            "width": config["n_embd"],
            "heads": config["n_head"],
            "eps": config["layer_norm_epsilon"],
            "scale": head_width**-0.5 if config["scale_attn_weights"] else 1.0,
            "scale_by_layer": config["scale_attn_by_inverse_layer_idx"],
            "activation": ACTIVATIONS[config["activation_function"]],
            "dropout": config["resid_pdrop"],
            "embedding_dropout": config["embd_pdrop"],
            "attention_dropout": config["attn_pdrop"],
        }

    def _call(self, suffix: str, tokens: ArrayLike, *rest: object) -> Any:
        arguments = (self.description, np.asarray(tokens, np.int64), *rest)
        return self.client.rpc_sync(self.workers[0], self.name + suffix, arguments)

    def logits(self, tokens: Sequence[int]) -> NDArray[np.float32]:
        """The logits after each token, as [length, vocabulary]."""
        return np.asarray(self._call("", [tokens], {"last": False})[0])

    def generate(
        self, prompt: Sequence[int], temperature: float = 0, top_k: int = 0, seed: int | None = None
    ) -> Iterator[int]:
        """Yields tokens until the context is full. The model has one cache, for the latest call."""
        config, seeds = self.checkpoint.config, random.Random(seed)
        vocabulary = config["vocab_size"]
        how = {"temperature": temperature, "top_k": min(top_k or vocabulary, vocabulary)}
        start, tokens = 0, list(prompt)
        while start + len(tokens) <= config["n_positions"]:
            step = {**how, "start": start, "seed": seeds.getrandbits(62)}
            start, tokens = start + len(tokens), [self._call("_next_token", [tokens], step)]
            yield tokens[0]

    def train(
        self,
        batch: NDArray[np.int64],
        micro_batches: int,
        lr: float,
        weight_decay: float = 0,
        max_norm: float = 1,
        dropout: random.Random | None = None,
    ) -> float:
        """Takes a step on [batch, length] tokens, and returns their loss before it."""
        how = {
            "micro_batches": min(micro_batches, len(batch)),
            "seed": dropout.getrandbits(62) if dropout else None,
            "lr": lr,
            "weight_decay": weight_decay,
            "max_norm": max_norm,
        }
        return float(self._call("_train_step", batch, self.parameters, how))

    def save(self, file: Path) -> None:
        """Writes all workers' parameters into one file, under the names that they came with."""
        tensorctl(
            *("save", file.resolve(), "--cluster", self.cluster, "--format", "safetensors"),
            *("--strip-prefix", f"{self.name}."),
            *(f"{worker}:{self.name}.*" for worker in self.workers),
        )


@contextlib.contextmanager
def spread(checkpoint: Checkpoint, options: argparse.Namespace) -> Iterator[Model]:
    """The model on the workers that the options ask for."""
    with (
        command.cluster(options, min(2, checkpoint.config["n_layer"])) as (cluster, workers),
        Model(checkpoint, cluster, workers) as model,
    ):
        yield model
