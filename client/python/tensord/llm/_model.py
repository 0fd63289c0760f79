"""A model of `transformers` without its weights, and its copies on workers."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import os
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
import transformers
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from .._calls import Worker
from .._client import Client, default_client
from .._errors import Error, InvalidError, UnsupportedError
from .._models import Settings
from ..torch._deploy import Exports, worker_names
from ..torch._model import Model
from . import _lora
from ._files import Checkpoint, find, reading, require

Source = str | os.PathLike[str]
D = TypeVar("D", bound="Deployment")
# Warnings of deploy about the prefix that `transformers` adds, and about adapters staying float32.
_EXPECTED = ("is read from", "trained beside frozen ones")


def _on_meta(_: nn.Module, name: str, parameter: nn.Parameter) -> nn.Parameter:
    if parameter.is_meta:  # it may be tied
        return parameter
    return nn.Parameter(parameter.detach().to("meta"), parameter.requires_grad)


def _build(config: Any) -> Any:
    """Only parameters go to `meta`, so the buffers that the model computes keep their values."""
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder:
        raise UnsupportedError(f"{config.model_type} is not a causal language model")
    text = config.get_text_config()
    both_ways = getattr(text, "use_bidirectional_attention", None) in (True, "all")
    if type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        both_ways |= not getattr(config, "is_decoder", False)
    if both_ways or not getattr(text, "is_causal", True):
        raise UnsupportedError(f"this {config.model_type} also attends to later tokens")
    if getattr(config, "quantization_config", None):
        raise UnsupportedError("the files are quantized already; give the original model")
    with register_module_parameter_registration_hook(_on_meta):
        return transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.float32, trust_remote_code=False
        )


def _fix_rotary(module: nn.Module) -> list[int]:
    """Some rotary embeddings change their frequencies past a length, on which an export cannot
    branch. They keep their first ones, and this gives the lengths up to which those are right."""
    lengths = []
    for rotary in module.modules():
        if not hasattr(rotary, "original_max_seq_len") or not hasattr(rotary, "rope_type"):
            continue
        by_layer = isinstance(rotary.rope_type, dict)
        kinds = dict(rotary.rope_type) if by_layer else {None: rotary.rope_type}
        for layer, kind in kinds.items():
            if kind == "longrope":
                settings = rotary.config.rope_parameters
                lengths.append(settings.get(layer, settings)["original_max_position_embeddings"])
            elif "dynamic" in kind:
                lengths.append(rotary.original_max_seq_len)
            else:
                continue
            kinds[layer] = "fixed"
        rotary.rope_type = kinds if by_layer else kinds[None]
    return lengths


class CausalModel:
    """A folder, or else a name on the Hugging Face Hub. An adapter's stands for the model that it
    names, with that adapter.

    `module` has its parameters on the `meta` device, except for an adapter's. `context` is the most
    tokens that it takes, or None.
    """

    def __init__(self, source: Source, adapter: Source | None = None) -> None:
        source, self.lora = os.fspath(source), None
        if adapter is None and not find(source, "config.json") and find(source, _lora.CONFIG):
            adapter, source = source, ""
        if adapter is not None:
            self.lora = _lora.read_settings(os.fspath(adapter))
            source = source or str(self.lora.get("base_model_name_or_path"))
        self.source = os.path.abspath(source) if os.path.isdir(source) else source
        with reading(require(self.source, "config.json")):
            config = transformers.AutoConfig.from_pretrained(self.source, trust_remote_code=False)
            self.module = _build(config)
        self._checkpoint = Checkpoint(self.source, self.module)
        self._untie()
        text = config.get_text_config()
        lengths = [getattr(text, key, None) for key in ("max_position_embeddings", "max_seq_len")]
        lengths += _fix_rotary(self.module)
        self.context: int | None = min((n for n in lengths if n and n > 0), default=None)
        self.vocabulary_size: int = len(self.module.get_input_embeddings().weight)
        if adapter is not None and self.lora is not None:
            _lora.add_saved(self.module, os.fspath(adapter), self.lora)
        self._exports: dict[object, Exports] = {}
        self._folder = tempfile.TemporaryDirectory(prefix="tensord-")

    def _untie(self) -> None:
        """As in `from_pretrained`, files with two values for a tied weight overrule the tie."""
        for key, other in self.module.all_tied_weights_keys.items():
            weight = self.module.get_parameter_or_buffer(key)
            if self._checkpoint.differ(key, other, len(weight)):
                path, _, name = key.rpartition(".")
                setattr(self.module.get_submodule(path), name, copy.deepcopy(weight))

    def add_lora(
        self,
        rank: int,
        alpha: float | None = None,
        targets: Sequence[str] = (),
        seed: int | None = None,
    ) -> None:
        """Gives a new adapter to the linear layers whose paths end in one of `targets`, by default
        all but the output layer. It is scaled by alpha / rank, by default 1."""
        if self.lora is not None:
            raise InvalidError("the model has an adapter already")
        if rank < 1:
            raise InvalidError(f"the rank must be at least 1, not {rank}")
        self.lora = _lora.add_new(self.module, rank, alpha or rank, targets, seed)
        self._exports.clear()
        vars(self).pop("_weights", None)

    @functools.cached_property
    def tokenizer(self) -> Any:
        with reading(f"the tokenizer of {self.source}"):
            found = transformers.AutoTokenizer.from_pretrained(self.source, trust_remote_code=False)
        # Without its files, a tokenizer is made that knows only the special tokens.
        if len(found) <= len(found.all_special_ids):
            raise InvalidError(f"{self.source} has no tokenizer")
        return found

    @functools.cached_property
    def generation_config(self) -> Any:
        if (path := find(self.source, "generation_config.json")) is None:
            return self.module.generation_config
        with reading(path):
            return transformers.GenerationConfig.from_pretrained(self.source)

    @functools.cached_property
    def _weights(self) -> list[Path]:
        adapter = {key: x for key, x in self.module.named_parameters() if not x.is_meta}
        return self._checkpoint.supply(Path(self._folder.name), adapter)

    def _with_forward(self, forward: Callable[..., Any], trains_all: bool) -> Any:
        """A module with the same layers and keys, whose `forward` gets the model's own first."""
        for parameter in self.module.parameters():
            # A frozen adapter would be quantized with the rest.
            parameter.requires_grad_(trains_all or not parameter.is_meta)
        module = copy.copy(self.module)
        module.forward = functools.partial(forward, module.forward)
        return module


class Deployment:
    """A model on workers, until it is closed or collected. `placement` is as `deploy` gives it."""

    def __init__(
        self,
        model: CausalModel,
        exports: Exports,
        workers: Sequence[Worker] | None,
        client: Client | None,
        **options: Any,
    ) -> None:
        self.model, self.client = model, client or default_client()
        names = worker_names(self.client, workers)
        self._remote = Model(self.client, names[0], None)
        self.name, self.worker = self._remote.name, names[0]
        settings = Settings(self.name, names, weights=model._weights, **options)
        try:
            self.placement = exports.send(self.client, settings, workers is None)
        except UnsupportedError as error:
            if not str(error).startswith("--micro-batches"):
                raise
            warnings.warn(f"{error}, so batches stay whole", stacklevel=3)
            settings = dataclasses.replace(settings, micro_batches=1)
            self.placement = exports.send(self.client, settings, workers is None)
        for warning in self.placement["warnings"]:
            if not any(words in warning for words in _EXPECTED):
                warnings.warn(warning, stacklevel=3)

    def close(self) -> None:
        with contextlib.suppress(Error):  # a lost worker or client has taken it along
            self._remote.remove()

    def __enter__(self: D) -> D:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
