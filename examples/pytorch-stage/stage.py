"""The middle of the network: ordinary PyTorch, and one line that lets a worker create it."""

from typing import Any

import tensord
from torch import nn


@tensord.module
def Stage(width: int) -> Any:
    """Two layers with batch norm between them."""
    return nn.Sequential(
        nn.Linear(width, 2 * width, bias=False),
        nn.BatchNorm1d(2 * width),
        nn.GELU(),
        nn.Linear(2 * width, width),
    )
