#!/usr/bin/env python3
"""Fine-tunes a language model or a LoRA adapter on a text file, across workers, and saves it."""

import argparse
import functools
import random
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "common"))

import command
import corpus
from command import Problem, at_least
from options import DEFAULT_MODEL, add_model_options, deployment
from tensord import llm


def read_options() -> argparse.Namespace:
    parser = command.training_parser(__doc__, DEFAULT_MODEL)
    add_model_options(parser)
    add = parser.add_argument
    add("--lora", type=at_least(1), metavar="RANK", help="train only a new adapter of this rank")
    add("--lora-alpha", type=at_least(1e-9), help="scales it by this over RANK (default RANK)")
    add("--lora-targets", metavar="NAME,...", help="its layers, such as q_proj (default: all)")
    add("--recompute", action="store_true", help="keep only each layer's input, to save memory")
    options = parser.parse_args()
    if (options.lora_alpha or options.lora_targets) and not options.lora:
        raise Problem("--lora-alpha and --lora-targets need --lora RANK")
    return options


def main() -> None:
    options = read_options()
    model = llm.CausalModel(options.model, options.adapter)
    if options.lora:
        targets = options.lora_targets.split(",") if options.lora_targets else ()
        model.add_lora(options.lora, options.lora_alpha, targets, options.seed)
    encode = functools.partial(model.tokenizer.encode, verbose=False)
    tokens = corpus.read_tokens(options, encode, model.context)
    command.prepare(options.output)
    batches = corpus.batches(tokens, options.batch, options.length, random.Random(options.seed))
    with (
        deployment(options) as where,
        llm.Trainer(
            *(model, options.batch, options.length),
            recompute=options.recompute,
            micro_batches=options.micro_batches,
            dropout=not options.no_dropout,
            seed=random.Random(options.seed).getrandbits(62),
            **where,
        ) as trainer,
    ):
        for step in range(1, options.steps + 1):
            loss = trainer.step(next(batches), options.lr, options.weight_decay, options.max_norm)
            print(f"step {step}: loss {loss:.5f}", flush=True)
        trainer.save(options.output)
    if model.lora is None:
        model.tokenizer.save_pretrained(options.output)


if __name__ == "__main__":
    command.run(main)
