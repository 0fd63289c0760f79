"""What a call's results depend on besides its own inputs: tensors kept from earlier calls."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ._hooks import guard, torch

# What the worker finds an edge by: a call's number with a variable, or a parameter's name.
Link: TypeAlias = list[int] | str

_CHANGED = "tensord.changed"
_parameters: weakref.WeakValueDictionary[int, Parameter] = weakref.WeakValueDictionary()


@dataclass(eq=False)
class Inputs:
    """Lives as long as a tensor depends on a call's arguments. The worker holds their edges."""

    number: int

    def mark(self, leaf: Any, variable: int) -> None:
        leaf.tensord_input = (self, variable)


@dataclass(eq=False)
class Parameter:
    """Says under which name the worker has a tensor, for as long as this object lives."""

    tensor: Any
    name: str
    changed: int = 0  # the sequence number at which a frozen one last changed

    def __post_init__(self) -> None:
        _parameters[id(self.tensor)] = self

    def note_change(self) -> None:
        if not self.tensor.requires_grad:
            self.changed = next_sequence_number()
            return
        # The note is on its AccumulateGrad node, which lives only while some graph has it.
        with torch.enable_grad():
            view = self.tensor.view_as(self.tensor)
        view.grad_fn.next_functions[0][0].metadata[_CHANGED] = next_sequence_number()


def next_sequence_number() -> int:
    """PyTorch numbers its nodes in the order in which they are made."""
    return int(torch.autograd._get_sequence_nr())


def is_argument(leaf: Any) -> bool:
    return hasattr(leaf, "tensord_input")


def link_of(leaf: Any) -> Link | None:
    if is_argument(leaf):
        inputs, variable = leaf.tensord_input
        return [inputs.number, variable]
    parameter = _parameters.get(id(leaf))
    return parameter.name if parameter else None


@dataclass
class History:
    is_shared: bool = False  # it has nodes that an earlier call made
    # The leaves that are not the call's own, but that the worker knows.
    leaves: list[Any] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    # Those that it does not know, such as the parameters inside a plain class, by their ids.
    others: dict[int, Any] = field(default_factory=dict)
    # The nodes that used a parameter which has changed since.
    outdated: list[Any] = field(default_factory=list)

    def _add_leaf(self, leaf: Any, known: set[int]) -> None:
        if id(leaf) in known:
            return
        known.add(id(leaf))
        if link := link_of(leaf):
            self.leaves.append(leaf)
            self.links.append(link)
        else:
            self.others[id(leaf)] = leaf

    def trace(self, roots: list[Any], own_leaves: Iterable[Any], first_node: int) -> None:
        known = set(map(id, own_leaves))
        stack, seen, frozen_change = list(roots), set(roots), 0
        while stack:
            node = stack.pop()
            is_earlier = node._sequence_nr() < first_node
            if is_earlier:
                guard(node)
            if is_earlier and not self.is_shared:
                self.is_shared = True
                frozen_change = max((each.changed for each in _parameters.values()), default=0)
            # No edge shows which nodes have used a frozen parameter.
            if is_earlier and node._sequence_nr() < frozen_change:
                self.outdated.append(node)
            for following, _ in node.next_functions:
                if type(following).__name__ == "AccumulateGrad":
                    self._add_leaf(following.variable, known)
                    if is_earlier and node._sequence_nr() < following.metadata.get(_CHANGED, 0):
                        self.outdated.append(node)
                elif following is not None and following not in seen:
                    seen.add(following)
                    stack.append(following)
