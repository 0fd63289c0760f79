"""Between a module's own arguments and results, and the flat lists that workers see."""

from __future__ import annotations

import enum
import inspect
import itertools
import keyword
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import torch
from torch.utils import _pytree as pytree

from .._errors import InvalidError, UnsupportedError
from .._rref import RRef

_CONSTANTS = (type(None), bool, int, float, str, enum.Enum, torch.dtype, torch.device)
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def _leaves(path: str, value: object) -> Iterator[tuple[str, object]]:
    """Each with its path, such as batch['ids']."""
    if pytree.tree_is_leaf(value):
        yield path, value
        return
    keyed = value.items() if isinstance(value, Mapping) else None
    for key, item in keyed or enumerate(pytree.tree_leaves(value, lambda x: x is not value)):
        yield from _leaves(f"{path}[{key!r}]", item)


class Inputs:
    """The example's tensors become the export's inputs, and all else in it is fixed.

    Those of the argument `cache` come last. The export takes them as one list, and a call has a
    reference in their place.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        cache: str | None = None,
        dynamic: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        self.cache = cache
        self._signature = inspect.signature(module.forward)
        self._leaves, self._spec = pytree.tree_flatten((tuple(args), dict(kwargs)))
        # An example may give one tensor twice, so each place gets an object of its own.
        self._leaves = [x.detach() if torch.is_tensor(x) else x for x in self._leaves]
        self._example = self._by_path(*pytree.tree_unflatten(self._leaves, self._spec))
        paths = {id(value): path for path, value in self._example.items()}
        self.tensors = [leaf for leaf in self._leaves if torch.is_tensor(leaf)]
        self.tensors.sort(key=lambda tensor: self._is_cached(paths[id(tensor)]))
        self.paths = [paths[id(x)] for x in self.tensors if not self._is_cached(paths[id(x)])]
        if cache is not None and len(self.paths) == len(self.tensors):
            raise InvalidError(f"the example has no argument {cache!r} with tensors for a cache")
        for leaf in self._leaves:
            if not isinstance(leaf, (torch.Tensor, *_CONSTANTS)):
                raise UnsupportedError(
                    f"{paths[id(leaf)]} is a {type(leaf).__name__}, but a deployed module takes "
                    "only tensors and constants, alone or in lists, tuples and dicts"
                )
        self._example = {path: x for path, x in self._example.items() if not self._is_cached(path)}
        self._fixed = {path: x for path, x in self._example.items() if path not in self.paths}
        self._is_plain = cache is None and not kwargs and all(map(torch.is_tensor, args))
        every = [paths[id(tensor)] for tensor in self.tensors]
        self.dynamic = None if dynamic is None else self._dimensions(every, dynamic)

    def _dimensions(self, paths: list[str], dynamic: Mapping[str, Sequence[int]]) -> list[set[int]]:
        """For each tensor. A key stands for all tensors in that argument, or in that keyword."""
        extra = [p.name for p in self._signature.parameters.values() if p.kind is p.VAR_KEYWORD]
        found: list[set[int]] = [set() for _ in paths]
        for key, dimensions in dynamic.items():
            starts = (f"{key}[", *(f"{name}[{key!r}][" for name in extra))
            places = [i for i, path in enumerate(paths) if f"{path}[".startswith(starts)]
            if not places:
                raise InvalidError(f"dynamic: the example has no tensor in an argument {key!r}")
            for place, dimension in itertools.product(places, dimensions):
                shape = self.tensors[place].shape
                if not -len(shape) <= dimension < len(shape) or shape[dimension] < 2:
                    raise InvalidError(
                        f"dynamic: {paths[place]} needs a dimension {dimension} of at least 2"
                    )
                found[place].add(dimension % len(shape))
        return found

    def _is_cached(self, path: str) -> bool:
        return path.partition("[")[0] == self.cache

    def grouped(self, items: Sequence[Any]) -> tuple[Any, ...]:
        """The export's arguments, from an item for each tensor."""
        count = len(self.paths)
        return tuple(items) if self.cache is None else (*items[:count], list(items[count:]))

    def split_cache(self, returned: object) -> tuple[object, dict[str, list[Any]]]:
        """A result without the cache, and the cache as the export returns it."""
        if self.cache is None:
            return returned, {}
        if not isinstance(returned, dict) or self.cache not in returned:
            raise UnsupportedError(f"it must return a dict with the key {self.cache!r}")
        rest = {key: value for key, value in returned.items() if key != self.cache}
        tensors = [x for x in pytree.tree_leaves(returned[self.cache]) if torch.is_tensor(x)]
        return type(returned)(**rest), {self.cache: tensors}

    def _by_path(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, Any]:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return dict(leaf for item in bound.arguments.items() for leaf in _leaves(*item))

    def flat_signature(self) -> inspect.Signature:
        """Its names are those that a worker's errors and other clients use."""
        names: list[str] = []
        for path in self.paths:
            name = "_".join(re.findall(r"\w+", path, re.ASCII)) or "input"
            while name in (*names, self.cache) or keyword.iskeyword(name):
                name += "_"
            names.append(name)
        names += [] if self.cache is None else [self.cache]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature([inspect.Parameter(name, kind) for name in names])

    def unflatten(self, tensors: Sequence[torch.Tensor]) -> Any:
        """The example's args and kwargs, with other tensors."""
        given = dict(zip(map(id, self.tensors), tensors, strict=True))
        leaves = [given.get(id(leaf), leaf) for leaf in self._leaves]
        return pytree.tree_unflatten(leaves, self._spec)

    def flatten(
        self, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> tuple[list[torch.Tensor], dict[str, RRef]]:
        """A call's tensors, and its cache as a keyword."""
        is_plain = self._is_plain and not kwargs and all(map(torch.is_tensor, args))
        if is_plain and len(args) == len(self.tensors):
            return list(cast("Sequence[torch.Tensor]", args)), {}
        given = self._by_path(args, kwargs)
        keywords = {} if self.cache is None else {self.cache: given.pop(self.cache, None)}
        if not all(isinstance(cache, RRef) for cache in keywords.values()):
            raise InvalidError(f"{self.cache} must be what the module's new_cache() gave")
        advice = "call it as the example did, or deploy it with another"
        if different := sorted(given.keys() ^ self._example.keys()):
            raise InvalidError(f"the call and the example differ in {different[0]}; {advice}")
        for path, fixed in self._fixed.items():
            value = given[path]
            if value is not fixed and not (isinstance(value, _CONSTANTS) and value == fixed):
                raise InvalidError(f"the export has fixed {path} at {fixed!r}; {advice}")
        for path in self.paths:
            if not torch.is_tensor(given[path]):
                raise InvalidError(f"{path} must be a tensor; {advice}")
        return [given[path] for path in self.paths], keywords


class Results:
    """The form of what a module returned while it was exported.

    The inputs that it changed in place are results too, by their numbers.
    """

    def __init__(self, returned: object, written: dict[int, torch.Tensor]) -> None:
        leaves, self._spec = pytree.tree_flatten((returned, written))
        loss = returned.get("loss") if isinstance(returned, Mapping) else None
        self._is_one_tensor = torch.is_tensor(returned) and not written
        self._constants = {i: x for i, x in enumerate(leaves) if isinstance(x, _CONSTANTS)}
        self.keys: list[str] = []
        for place, leaf in enumerate(leaves):
            if isinstance(leaf, (torch.Tensor, *_SYMBOLIC)):
                is_loss = leaf is loss and "loss" not in self.keys
                self.keys.append("loss" if is_loss else f"result_{place}")
            elif place not in self._constants:
                hint = "; give it use_cache=False" if "Cache" in type(leaf).__name__ else ""
                raise UnsupportedError(f"it returns a {type(leaf).__name__}{hint}")
        if not self.keys:
            raise UnsupportedError("it returns no tensor")

    def flatten(self, returned: object, written: dict[int, torch.Tensor]) -> list[Any]:
        leaves = pytree.tree_leaves((returned, written))
        return [leaf for place, leaf in enumerate(leaves) if place not in self._constants]

    def unflatten(self, values: Sequence[object]) -> Any:
        if self._is_one_tensor:
            return values[0], {}
        given, places = iter(values), range(self._spec.num_leaves)
        leaves = [self._constants[i] if i in self._constants else next(given) for i in places]
        return pytree.tree_unflatten(leaves, self._spec)
