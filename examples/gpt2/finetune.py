#!/usr/bin/env python3
"""Fine-tunes a GPT-2 on a text file, in a pipeline of workers, and saves it in a new folder."""

import json
import random
import shutil
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "common"))

import command
import corpus
import published
from checkpoint import read_json
from model import spread


def copy_settings(source: Path, folder: Path) -> None:
    for name in published.SMALL_FILES:
        if (source / name).is_file():
            shutil.copyfile(source / name, folder / name)
    config = read_json(source / "config.json")
    config.update({key: "float32" for key in ("dtype", "torch_dtype") if key in config})
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def main() -> None:
    options = command.training_parser(__doc__, published.DEFAULT).parse_args()
    checkpoint = published.find(options.model)
    encode = published.Vocabulary(checkpoint).encode
    tokens = corpus.read_tokens(options, encode, checkpoint.config["n_positions"])
    command.prepare(options.output)
    batches = corpus.batches(tokens, options.batch, options.length, random.Random(options.seed))
    dropout = None if options.no_dropout else random.Random(options.seed)
    settings = (options.micro_batches, options.lr, options.weight_decay, options.max_norm, dropout)
    with spread(checkpoint, options) as model:
        for step in range(1, options.steps + 1):
            print(f"step {step}: loss {model.train(next(batches), *settings):.5f}", flush=True)
        model.save(options.output / "model.safetensors")
        copy_settings(checkpoint.folder, options.output)


if __name__ == "__main__":
    command.run(main)
