"""Float32 master weights for local half-precision parameters, as workers keep them for theirs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch

# The key of the setting, and of the tensor in a parameter's state.
MASTER = "master_weights"


def has_master(parameter: torch.Tensor, group: Mapping[str, Any]) -> bool:
    return bool(group.get(MASTER)) and parameter.dtype in (torch.float16, torch.bfloat16)


def converted(state: Mapping[str, Any], device: torch.device, dtype: torch.dtype) -> dict[str, Any]:
    """Converts the tensors that PyTorch's classes need in their parameter's dtype."""
    return {
        key: value.to(device, dtype)
        if torch.is_tensor(value) and key not in ("step", "mu_product")
        else value
        for key, value in state.items()
    }


def _unrounded(parameter: torch.Tensor, master: torch.Tensor | None) -> torch.Tensor:
    """A master weight that does not round to its parameter is older than a write to that."""
    value = parameter.detach()
    if master is None:
        return value.float()
    return torch.where(master.to(value.dtype) == value, master, value)


@contextlib.contextmanager
def using_masters(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """Puts master weights in the groups, and afterwards rounds them into their parameters."""
    states, pairs = optimizer.state, []
    try:
        for group in optimizer.param_groups:
            for place, parameter in enumerate(group["params"]):
                if parameter.grad is None:
                    continue
                if has_master(parameter, group):
                    state = converted(states.get(parameter, {}), parameter.device, torch.float32)
                    master = _unrounded(parameter, state.pop(MASTER, None))
                    master.grad = parameter.grad.float()
                    group["params"][place], states[master] = master, state
                    pairs.append((parameter, master))
                elif MASTER in states.get(parameter, ()):  # the setting has been turned off
                    del states[parameter][MASTER]
                    states[parameter] = converted(
                        states[parameter], parameter.device, parameter.dtype
                    )
        yield
        for parameter, master in pairs:
            parameter.detach().copy_(master)
            states[parameter] = states[master] | {MASTER: master.detach()}
    finally:
        for _, master in pairs:
            del states[master]
