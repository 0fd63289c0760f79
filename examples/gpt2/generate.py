#!/usr/bin/env python3
"""Continues a text with a GPT-2 whose layers are spread over workers."""

import sys
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[1] / "common"))

import command
import published
from command import Problem
from model import spread


def encode_prompt(text: str, vocabulary: published.Vocabulary, config: dict[str, Any]) -> list[int]:
    command.check_prompt(text)
    tokens = vocabulary.encode(text) or [config["bos_token_id"]]
    if tokens[0] not in range(config["vocab_size"]):
        raise Problem("the prompt is empty, and the model has no bos_token_id to start from")
    if len(tokens) > (most := config["n_positions"]):
        raise Problem(f"the prompt has {len(tokens)} tokens, but the model's context holds {most}")
    return tokens


def main() -> None:
    options = command.generating_parser(__doc__, published.DEFAULT).parse_args()
    checkpoint = published.find(options.model)
    vocabulary = published.Vocabulary(checkpoint)
    prompt = encode_prompt(options.prompt, vocabulary, checkpoint.config)
    ends, context = checkpoint.config["eos_token_id"], checkpoint.config["n_positions"]
    ends = ends if isinstance(ends, list) else [ends]
    with spread(checkpoint, options) as model:
        tokens = model.generate(prompt, options.temperature, options.top_k, options.seed)
        print(options.prompt, end="", flush=True)
        for text in vocabulary.stream(command.until_end(tokens, options.tokens, ends, context)):
            print(text, end="", flush=True)
        print(flush=True)


if __name__ == "__main__":
    command.run(main)
