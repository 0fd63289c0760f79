"""The driver for examples/gpt2: package_gpt2.py FOLDER PROMPT TOKENS WORKER..."""

import itertools
import os
import sys
from pathlib import Path

from checkpoint import Checkpoint
from loop import drive, repeating
from model import Model


def main() -> None:
    folder, prompt, count, *workers = sys.argv[1:]
    with Model(Checkpoint.open(Path(folder)), os.environ["TENSORD_CLUSTER"], workers) as model:

        def generate() -> list[int]:
            return list(itertools.islice(model.generate(range(int(prompt))), int(count)))

        drive({"generate": repeating(generate)})


if __name__ == "__main__":
    main()
