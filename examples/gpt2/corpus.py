"""Reads a text file to train on, and cuts its tokens into batches."""

import codecs
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from checkpoint import Problem
from numpy.typing import NDArray

# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


def read_text(path: Path) -> str:
    """Neither a byte-order mark nor the kind of line ends changes the text."""
    data = path.read_bytes()
    encoding = next((name for name, marks in MARKS.items() if data.startswith(marks)), "utf-8")
    try:
        text = data.decode(encoding).removeprefix("\N{BYTE ORDER MARK}")
    except UnicodeDecodeError as error:
        raise Problem(f"{path} is not {encoding.upper()}: see byte {error.start}") from error
    if "\0" in text:
        raise Problem(f"{path} has NUL characters: it is not text, or is UTF-16 without its mark")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def batches(
    tokens: Sequence[int], size: int, length: int, order: random.Random
) -> Iterator[NDArray[np.int64]]:
    """Goes through the text again and again, in a new order each time. It must fill a batch."""
    sequences = np.array(tokens[: len(tokens) // length * length], np.int64).reshape(-1, length)
    while True:
        shuffled = order.sample(range(len(sequences)), len(sequences))
        for start in range(0, len(shuffled) - size + 1, size):
            yield sequences[shuffled[start : start + size]]
