"""The driver for PyTorch's kernels: pytorch_kernels.py THREADS. kernels.lua has the same work."""

import functools
import sys

import torch
from loop import Work, drive, repeating
from torch.nn import functional

ROWS = (4096, 1024)


def adam() -> Work:
    parameter = torch.nn.Parameter(torch.randn(ROWS))
    parameter.grad = torch.randn(ROWS)
    return torch.optim.Adam([parameter], lr=1e-6, fused=True).step


def main() -> None:
    torch.set_num_threads(int(sys.argv[1]))
    x, y, scale = torch.randn(ROWS), torch.randn(ROWS), torch.randn(1024)
    square, images = torch.randn(1024, 1024), torch.randn(16, 64, 56, 56)
    filters, bias = torch.randn(64, 64, 3, 3), torch.randn(64)
    queries, keys = torch.randn(1, 9, 1024, 64), torch.randn(1, 3, 1024, 64)
    kernels: dict[str, Work] = {
        "matmul": functools.partial(torch.matmul, square, square),
        "conv2d": functools.partial(functional.conv2d, images, filters, bias, padding=1),
        "attention": lambda: functional.scaled_dot_product_attention(
            queries, keys, keys, is_causal=True, enable_gqa=True
        ),
        "softmax": functools.partial(torch.softmax, x, 1),
        "layer_norm": functools.partial(functional.layer_norm, x, (1024,), scale, scale),
        "gelu": functools.partial(functional.gelu, x),
        "sum": functools.partial(torch.sum, x),
        "add": functools.partial(torch.add, x, y),
        "adam": adam(),
    }
    drive({name: repeating(kernel) for name, kernel in kernels.items()})


if __name__ == "__main__":
    main()
