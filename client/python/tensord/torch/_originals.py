"""Workers have copies of the parameters. A loop that counts on the originals is refused."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import NoReturn, cast

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .._errors import InvalidError
from ._stored import Weight
from ._tensor import RemoteTensor

deployed: weakref.WeakValueDictionary[int, RemoteTensor] = weakref.WeakValueDictionary()


def _copies() -> list[tuple[RemoteTensor, Weight]]:
    return [(copy, cast("Weight", copy._stored)) for copy in list(deployed.values())]


def _untied(weight: Weight) -> NoReturn:
    raise InvalidError(
        f"{weight.ref} is a copy of a parameter that another layer still uses, so they are no "
        "longer tied; deploy a module that has both layers, or a copy.deepcopy() to untie them"
    )


def will_get_gradient(leaf: torch.Tensor) -> bool:
    node = torch.autograd.graph.get_gradient_edge(leaf).node
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # it is an input of torch.autograd.grad()
        return True


def check_backward(weights: Iterable[Weight]) -> None:
    """The running backward pass must not reach both a weight and its original."""
    for weight in weights:
        original = weight.origin and weight.origin()
        if original is None or original._use_count() == 1:  # a graph that reached it would hold it
            continue
        if original.requires_grad and will_get_gradient(original):
            _untied(weight)


def check_ties(optimizer: torch.optim.Optimizer) -> None:
    held = {id(p) for group in optimizer.param_groups for p in group["params"]}
    origins = set()  # all copies of a parameter share one weak reference to it
    for weight in (weight for copy, weight in _copies() if id(copy) in held):
        if id(weight.origin()) in held or id(weight.origin) in origins:
            _untied(weight)
        origins.add(id(weight.origin))


def _before_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    if not deployed:
        return
    check_ties(optimizer)
    idle = {id(p) for group in optimizer.param_groups for p in group["params"] if p.grad is None}
    for copy, weight in _copies():
        original = weight.origin()
        if id(original) in idle and original.requires_grad and copy.grad is not None:
            raise InvalidError(
                f"this optimizer has the original of {weight.ref}, and would leave the "
                "deployed one as it is; make it after deploy(), with tensord.torch.optimizer()"
            )


register_optimizer_step_pre_hook(_before_step)
