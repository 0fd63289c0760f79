"""Data from outside the repository: Fashion-MNIST, shorter copies of it, and recorded cases."""

import gzip
import math
import os
import struct
from pathlib import Path

DATASET = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
SHARED = Path(os.environ.get("TENSORD_SHARED", Path(__file__).resolve().parents[3] / "shared"))


def read_header(file):
    magic = file.read(4)
    return magic, struct.unpack(f">{magic[3]}I", file.read(4 * magic[3]))


def training_images():
    with gzip.open(DATASET / "train-labels-idx1-ubyte.gz") as file:
        return read_header(file)[1][0]


def copy_first(count, folder):
    for source in DATASET.glob("*.gz"):
        with gzip.open(source) as file:
            magic, sizes = read_header(file)
            sizes = [min(count, sizes[0]), *sizes[1:]]
            data = magic + struct.pack(f">{len(sizes)}I", *sizes) + file.read(math.prod(sizes))
        (folder / source.name).write_bytes(gzip.compress(data, 1))
    return folder
