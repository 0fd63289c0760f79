"""PyTorch functions and modules for the tests of the Python host."""

import gc
import os
import weakref

import tensord
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.set_num_threads(1)
watched = []


@tensord.function
def pid():
    return os.getpid()


@tensord.function
def alive():
    """How many of the watched tensors and modules the process still has."""
    gc.collect()
    return sum(thing() is not None for thing in watched)


@tensord.function(torch=True)
def square(x, unused=None):
    result = x.relu_() ** 2
    watched.append(weakref.ref(result))
    return result, result.detach(), str(x.dtype)


@tensord.function(torch=True)
def unrepeatable(x):
    return x * os.getpid()


@tensord.module
class Scale(nn.Module):
    """Multiplies by the square of its weight."""

    def __init__(self, values, dropout=0.0):
        super().__init__()
        assert isinstance(values, list)
        self.weight = nn.Parameter(torch.tensor(values))
        self.dropout = nn.Dropout(dropout)
        watched.append(weakref.ref(self))

    def forward(self, x):
        return self.dropout(x * self.weight**2)

    @tensord.function
    def address(self):
        self.pinned = [*getattr(self, "pinned", []), self.weight.data]
        return self.weight.data_ptr()

    @tensord.function
    def halve(self):
        self.weight.mul_(0.5)

    def unmarked(self):
        return 1


@tensord.module
class Knotted(nn.Module):
    """Computes x * weight ** 2, in a way that needs its parameter to stay the same object."""

    def __init__(self, how):
        super().__init__()
        self.how, self.weight = how, nn.Parameter(torch.tensor([3.0, 3.0]))
        self.listed = [self.weight]
        if how == "hook":
            self.weight.register_hook(lambda gradient: gradient * torch.tensor([1.0, 0.0]))

    def forward(self, x):
        if self.how == "checkpoint":
            return checkpoint(lambda x: x * self.weight**2, x.requires_grad_(), use_reentrant=True)
        return x * (self.listed[0] if self.how == "list" else self.weight) ** 2


@tensord.module
def Deep(layers):
    return nn.Sequential(*(nn.PReLU() for _ in range(layers)))


@tensord.module
class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(1, 1), nn.Linear(1, 1, bias=False)
        self.second.weight = self.first.weight
        self.first.bias.requires_grad_(False)
        nn.init.constant_(self.first.weight, 3.0)
        nn.init.constant_(self.first.bias, 1.0)

    def forward(self, x):
        return self.second(self.first(x))


@tensord.module
class Norm(nn.BatchNorm1d):
    @tensord.function
    def fail_after(self, x):
        self(x)
        raise ValueError("too late")
