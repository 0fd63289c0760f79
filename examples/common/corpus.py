"""Reads a text file to train on, and cuts its tokens into batches."""

import argparse
import json
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from command import Problem
from numpy.typing import NDArray


def read_text(path: Path) -> str:
    """Neither a byte-order mark nor the kind of line ends changes the text."""
    data = path.read_bytes()
    # The standard library tells the forms of Unicode apart in its json module.
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise Problem(f"{path} is not {encoding.upper()}: see byte {error.start}") from error
    if "\0" in text:
        raise Problem(f"{path} has NUL characters: it is not text")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_tokens(
    options: argparse.Namespace, encode: Callable[[str], list[int]], most: int | None
) -> list[int]:
    if most is not None and options.length > most:
        raise Problem(f"--length is {options.length}, but the model's context holds {most} tokens")
    tokens = encode(read_text(options.text))
    if len(tokens) < (needed := options.batch * options.length):
        raise Problem(
            f"{options.text} has {len(tokens)} tokens, but one batch needs {needed};"
            " give more text, or a lower --batch or --length"
        )
    return tokens


def batches(
    tokens: Sequence[int], size: int, length: int, order: random.Random
) -> Iterator[NDArray[np.int64]]:
    """Goes through the text again and again, in a new order each time. It must fill a batch."""
    sequences = np.array(tokens[: len(tokens) // length * length], np.int64).reshape(-1, length)
    while True:
        shuffled = order.sample(range(len(sequences)), len(sequences))
        for start in range(0, len(shuffled) - size + 1, size):
            yield sequences[shuffled[start : start + size]]
