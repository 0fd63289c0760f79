#!/usr/bin/env python3
"""Fine-tunes a GPT-2 on a text file, in a pipeline of workers, and saves it in a new folder."""

import argparse
import json
import random
import shutil
import tempfile
from pathlib import Path

import command
import corpus
import published
from checkpoint import Checkpoint, Problem, read_json
from command import at_least


def read_options() -> argparse.Namespace:
    parser = command.new_parser(__doc__)
    add = parser.add_argument
    add("text", type=Path, help="the file to learn from")
    add("output", type=Path, help="a new or empty folder for the result")
    for flag, least, default, meaning in [
        ("--steps", 1, 100, "how many batches"),
        ("--batch", 1, 4, "sequences in a batch"),
        ("--length", 2, 128, "tokens in a sequence"),
        ("--micro-batches", 1, 4, "parts of a batch, which the workers overlap"),
        ("--lr", 0.0, 5e-5, "AdamW's learning rate"),
        ("--weight-decay", 0.0, 0, "AdamW's weight decay"),
        ("--max-norm", 1e-9, 1, "of the gradient, which is clipped to it"),
    ]:
        add(flag, type=at_least(least), default=default, help=f"{meaning} (default {default})")
    add("--no-dropout", action="store_true", help="leave out the dropout of config.json")
    return parser.parse_args()


def read_tokens(checkpoint: Checkpoint, options: argparse.Namespace) -> list[int]:
    if options.length > (most := checkpoint.config["n_positions"]):
        raise Problem(f"--length is {options.length}, but the model's context holds {most} tokens")
    tokens = published.Vocabulary(checkpoint).encode(corpus.read_text(options.text))
    if len(tokens) < (needed := options.batch * options.length):
        raise Problem(
            f"{options.text} has {len(tokens)} tokens, but one batch needs {needed};"
            " give more text, or a lower --batch or --length"
        )
    return tokens


def prepare(folder: Path) -> None:
    """Fails before the training, and not after it."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Problem(f"{folder} is there already; give a new or empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()


def copy_settings(source: Path, folder: Path) -> None:
    for name in published.SMALL_FILES:
        if (source / name).is_file():
            shutil.copyfile(source / name, folder / name)
    config = read_json(source / "config.json")
    config.update({key: "float32" for key in ("dtype", "torch_dtype") if key in config})
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def main() -> None:
    options = read_options()
    checkpoint = published.find(options.model)
    tokens = read_tokens(checkpoint, options)
    prepare(options.output)
    batches = corpus.batches(tokens, options.batch, options.length, random.Random(options.seed))
    dropout = None if options.no_dropout else random.Random(options.seed)
    settings = (options.micro_batches, options.lr, options.weight_decay, options.max_norm, dropout)
    with command.spread(checkpoint, options) as model:
        for step in range(1, options.steps + 1):
            print(f"step {step}: loss {model.train(next(batches), *settings):.5f}", flush=True)
        model.save(options.output / "model.safetensors")
        copy_settings(checkpoint.folder, options.output)


if __name__ == "__main__":
    command.run(main)
