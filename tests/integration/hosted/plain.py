"""NumPy functions for the tests of the Python host."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import tensord
from tensord import function


def unmarked():
    return 1


@function
def affine(x, scale=2, *, shift=0):
    """Scales and shifts."""
    return x * scale + shift


@function
def echo(*values, **keywords):
    return (*values, keywords) if keywords else values


@function(name="kinds")
def describe_kinds(plain, listed: list[float] = None, array: np.ndarray = None):
    return [f"{type(v).__name__} {getattr(v, 'dtype', v)}" for v in (plain, listed, array)]


@function
def evaluate(text):
    """For results that no argument could be."""
    return eval(text)


@function
def relu(x):
    return "shadowed"


@function
def pid():
    return os.getpid()


@function
def descriptors():
    found = Path("/proc/self/fd").iterdir()
    return sorted(int(link.name) for link in list(found) if link.is_symlink())


@function
def chatter(lines):
    os.write(1, b"straight to descriptor 1\n")
    for index in range(lines):
        print(index, "é" * 50)
    print("no end of line", end="")
    return lines


def recurse(depth, message):
    if depth == 0:
        raise ValueError(message)
    return (lambda: recurse(depth - 1, message))()


@function
def fail(depth=0, length=4):
    try:
        recurse(depth, "é" * length)
    except ValueError as error:
        raise KeyError("outer") from error


@function
def refuse():
    raise tensord.InvalidError("the batch is empty")


@function
def leave():
    sys.exit(3)


@function
def crash(how):
    if how == "exit":
        os._exit(9)
    if how == "forked" and os.fork() == 0:
        time.sleep(120)  # it keeps the socket open
        os._exit(0)
    ctypes.string_at(0) if how == "segv" else os.kill(os.getpid(), signal.SIGKILL)


@function
def garble(data):
    os.write(3, bytes.fromhex(data.removeprefix("x")))
    time.sleep(120)


@function
def wait_for(path=""):
    """Says which processes wait, and waits until the file exists."""
    with subprocess.Popen(["sleep", "120"]) as helper:
        print(os.getpid(), helper.pid)
        deadline = time.monotonic() + 120
        while not os.path.isfile(path) and time.monotonic() < deadline:
            time.sleep(0.01)
        helper.kill()
    return os.getpid()


@function
def hoard(mebibytes):
    held = np.ones(mebibytes << 20, np.uint8)
    time.sleep(120)
    return len(held)


def cube_backward(gradient, x, scale, unused):
    return 3 * x**2 * scale * gradient, (x**3 * gradient).sum(), None


@function(backward=cube_backward)
def cube(x, scale=1.0, unused=None):
    return x**3 * scale


def split_backward(gradients, parts, saved):
    return [gradient * factor for gradient, factor in zip(gradients, saved[0], strict=True)]


@function(backward=split_backward)
def scale_each(parts):
    factors = np.arange(2, len(parts) + 2)
    tensord.save_for_backward(factors)
    return ("scaled", *(part * int(f) for part, f in zip(parts, factors, strict=True)))


@function(backward=lambda gradient, x, y, text: eval(text))
def add_with_backward(x, y, text):
    return x + y
