"""PyTorch code that keeps tensors between calls, or calls workers itself."""

import gc
import os

import tensord
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.set_num_threads(1)
shared = {}


@tensord.function
def pid():
    return os.getpid()


@tensord.function
def reset():
    shared.clear()
    gc.collect()


@tensord.module
class Cell(nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(weight))
        self.gain = nn.Parameter(torch.ones(2), requires_grad=False)
        self.state = torch.ones(2)

    def forward(self, x):
        self.state = torch.tanh(self.state * self.weight + x * self.gain)
        self.size = self.weight.exp() * self.weight
        return self.state * 2

    @tensord.function
    def penalty(self):
        return self.state**2 + self.size

    @tensord.function
    def weight_penalty(self):
        return self.size**2

    @tensord.function
    def detach(self):
        self.state = self.state.detach()

    @tensord.function
    def share(self, x):
        shared["value"] = shared.get("value", 1.0) * (self.weight * x).sin()

    @tensord.function
    def both(self, x):
        return x * self.weight, self.state

    @tensord.function
    def hidden(self, x):
        return checkpoint(lambda x: x * self.state, x, use_reentrant=True)


@tensord.function(torch=True)
def keep(x):
    shared["value"] = x * x


@tensord.function(torch=True)
def keep_and_fail(x):
    keep(x)
    raise ValueError("too late")


@tensord.function(torch=True)
def kept():
    return shared["value"].exp()


@tensord.function
def in_pytorch(steps, losses: list):
    """The gradients that one process gives for test_host_history.py's steps."""
    values = {"x": torch.tensor([0.1, 0.2]), "y": torch.tensor([0.3, -0.4])}
    leaves = {name: value.requires_grad_() for name, value in values.items()}
    callees = {"a": Cell([0.5, -0.7]), "b": Cell([0.9, 0.2]), "keep": keep, "kept": kept}
    leaves |= {f"{name}.weight": callees[name].weight for name in "ab"}
    with torch.enable_grad():
        for index, step in enumerate(steps):
            function, *arguments = step.split()
            name, _, method = function.partition(".")
            target = getattr(callees[name], method) if method else callees[name]
            values[str(index)] = target(*(values[argument] for argument in arguments))
        sum(values[str(index)].sum() for index in losses).backward()
    shared.clear()
    return {name: leaf.grad for name, leaf in leaves.items() if leaf.grad is not None}


def _call(function, *arguments):
    with tensord.Client() as client:
        arguments = [client.get_rref(a) if isinstance(a, str) else a for a in arguments]
        return torch.as_tensor(client.rpc_sync("w1", function, arguments))


class _Triple(torch.autograd.Function):
    @staticmethod
    def forward(_context, x):
        return _call("mul", x, 3.0)

    @staticmethod
    def backward(_context, gradient):
        return _call("mul", gradient, 3.0)


def _fetch(text):
    with tensord.Client() as client:
        return torch.as_tensor(client.get_rref(text).to_here())


def _put(x):
    with tensord.Client() as client, tensord.no_grad():
        return torch.as_tensor(client.put("w1", x).to_here())


_NESTED = {
    "argument": lambda x: _call("mul", x, 3.0) + x,
    "only": lambda x: _call("mul", x, 3.0),
    "parameter": lambda x: _call("mul", x.detach(), "w1:weight") + x,
    "fetch": lambda x: _fetch("w1:weight") * x,
    "instance": lambda x: _call("far", x.detach()) + x,
    "checkpoint": lambda x: checkpoint(lambda x: _call("mul", x, 3.0) + x, x, use_reentrant=True),
    "detached": lambda x: _call("mul", x.detach(), 3.0) + x,
    "constant": lambda x: _call("mul", x.detach(), "w1:constant") + x,
    "no_grad": lambda x: _put(x) * 3 + x,
    "function": lambda x: _Triple.apply(x) + x,
}


@tensord.function(torch=True)
def nested(x, how):
    return _NESTED[how](x)


@tensord.function(backward=lambda gradient, _x, _factor: 3 * gradient)
def nested_numpy(x, factor):
    return _call("mul", x, factor).numpy()
