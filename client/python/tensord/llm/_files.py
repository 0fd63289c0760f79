"""A published model's files, and its weights under the keys that its module has."""

from __future__ import annotations

import contextlib
import copy
import functools
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, dot_natural_key, rename_source_key
from transformers.utils import cached_file

from .._errors import Error, InvalidError, NotFoundError

WEIGHTS = "model.safetensors"
INDEX = f"{WEIGHTS}.index.json"
_SHARD_BYTES = 64 << 20
_COMPARED_ROWS = 1024


@contextlib.contextmanager
def reading(what: object) -> Iterator[None]:
    """Hugging Face's packages raise errors of any type for a bad file."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:400]
        raise InvalidError(f"cannot read {what}: {cause}") from error


def find(source: str, name: str) -> Path | None:
    """A file of a folder, or else of the Hub's model, which is downloaded."""
    if Path(source).is_file():
        raise InvalidError(f"{source} is a file; give the folder that has {name}")
    if Path(source).is_dir():
        return path if (path := Path(source, name)).is_file() else None
    with reading(f"{source}, which is no folder, from the Hugging Face Hub"):
        found = cached_file(source, name, _raise_exceptions_for_missing_entries=False)
    return Path(found) if found else None


def require(source: str, name: str) -> Path:
    if (path := find(source, name)) is None:
        raise NotFoundError(f"{source} has no {name}")
    return path


def write_shards(folder: Path, tensors: Iterable[tuple[str, torch.Tensor]]) -> Path:
    """Holds one shard at a time, and gives the index."""
    places: dict[str, str] = {}
    shard: dict[str, torch.Tensor] = {}

    def flush() -> None:
        name = f"model-{len(set(places.values())) + 1:05}.safetensors"
        save_file(shard, folder / name, {"format": "pt"})
        places.update(dict.fromkeys(shard, name))
        shard.clear()

    for key, tensor in tensors:
        shard[key] = tensor.detach().clone(memory_format=torch.contiguous_format)
        if sum(each.nbytes for each in shard.values()) >= _SHARD_BYTES:
            flush()
    if shard:
        flush()
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": places}, indent=2))
    return folder / INDEX


class Checkpoint:
    """Finds each of the module's keys in the files, by the rules of `from_pretrained`."""

    def __init__(self, source: str, module: Any) -> None:
        path = find(source, WEIGHTS) or find(source, INDEX)
        if path is None:
            raise NotFoundError(f"{source} has no {WEIGHTS} or {INDEX}; pickles are not read")
        self.path, shards = path, [path]
        if path.name == INDEX:
            with reading(path):
                names = sorted(set(json.loads(path.read_bytes())["weight_map"].values()))
                shards = [require(source, name) for name in names]
        self._files: dict[str, Path] = {}
        for shard in shards:
            with reading(shard), safe_open(shard, "pt") as file:
                self._files |= dict.fromkeys(file.keys(), shard)
        self._module = module
        self._names: dict[str, str] = {}  # in the files, by the module's key
        # The names that a conversion takes, with their patterns, by the first key that it makes.
        self._parts: dict[str, list[tuple[str, str]]] = {}
        rules = get_model_conversion_mapping(module)
        self._converters = [rule for rule in rules if isinstance(rule, WeightConverter)]
        self._match([rule for rule in rules if rule not in self._converters])

    def _match(self, renamings: list[Any]) -> None:
        keys, prefix = self._module.state_dict(), self._module.base_model_prefix
        for name in sorted(self._files, key=dot_natural_key):
            key, pattern = rename_source_key(name, renamings, self._converters, prefix, keys)
            if key not in keys:
                key, pattern = rename_source_key(name, [], [], prefix, keys)
            if key in keys and pattern is None:
                self._names[key] = name
            elif key in keys:
                self._parts.setdefault(key, []).append((name, pattern))

    def _convert(self, key: str) -> Iterator[tuple[str, torch.Tensor]]:
        parts = self._parts[key]
        rule = copy.deepcopy(next(x for x in self._converters if parts[0][1] in x.source_patterns))
        for name, pattern in parts:
            rule.add_tensor(key, name, pattern, functools.partial(self._read, name))
        with reading(f"{key} from {self.path}"):
            made = rule.convert(key, model=self._module, config=self._module.config)
        return ((each, x[0] if isinstance(x, list) else x) for each, x in made.items())

    def _read(self, name: str, rows: slice | None = None) -> torch.Tensor:
        with reading(self._files[name]), safe_open(self._files[name], "pt") as file:
            return file.get_tensor(name) if rows is None else file.get_slice(name)[rows]

    def differ(self, first: str, second: str, rows: int) -> bool:
        """Whether the files have both keys, with other values."""
        names = [self._names[key] for key in (first, second) if key in self._names]
        pieces = (slice(start, start + _COMPARED_ROWS) for start in range(0, rows, _COMPARED_ROWS))
        return len(names) == 2 and not all(
            torch.equal(*(self._read(name, piece).float() for name in names)) for piece in pieces
        )

    def supply(self, folder: Path, more: Mapping[str, torch.Tensor]) -> list[Path]:
        """Files for `deploy`. What it cannot stream from the model's own goes into the folder."""
        prefix = f"{self._module.base_model_prefix}."
        renamed = {key: name for key, name in self._names.items() if key != name}
        if not self._parts and all(key == prefix + name for key, name in renamed.items()):
            renamed = {}  # deploy finds a prefix by itself

        def tensors() -> Iterator[tuple[str, torch.Tensor]]:
            for key, name in renamed.items():
                yield key, self._read(name)
            for key in self._parts:
                yield from self._convert(key)
            yield from more.items()

        published = [self.path] if len(renamed) < len(self._names) or not renamed else []
        is_all = not (renamed or self._parts or more)
        return published if is_all else [*published, write_shards(folder, tensors())]
