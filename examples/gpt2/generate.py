#!/usr/bin/env python3
"""Continues a text with a GPT-2 whose layers are spread over workers."""

import argparse
import itertools
import sys
from collections.abc import Iterator
from typing import Any

import command
import published
from checkpoint import Problem
from command import at_least


def read_options() -> argparse.Namespace:
    parser = command.new_parser(__doc__)
    parser.add_argument("prompt", help="the start of the text; it may be empty")
    add = parser.add_argument
    add("--tokens", type=at_least(1), default=50, help="the most to add (default %(default)s)")
    add("--temperature", type=at_least(0.0), default=0, help="0, the default, takes the likeliest")
    add("--top-k", type=at_least(0), default=50, help="draw among so many (default 50); 0 is all")
    return parser.parse_args()


def encode_prompt(text: str, vocabulary: published.Vocabulary, config: dict[str, Any]) -> list[int]:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise Problem("the prompt is not UTF-8") from error
    tokens = vocabulary.encode(text) or [config["bos_token_id"]]
    if tokens[0] not in range(config["vocab_size"]):
        raise Problem("the prompt is empty, and the model has no bos_token_id to start from")
    if len(tokens) > (most := config["n_positions"]):
        raise Problem(f"the prompt has {len(tokens)} tokens, but the model's context holds {most}")
    return tokens


def until_end(tokens: Iterator[int], most: int, config: dict[str, Any]) -> Iterator[int]:
    ends = config["eos_token_id"]
    count = 0
    for token in itertools.islice(tokens, min(most, sys.maxsize)):
        if token in (ends if isinstance(ends, list) else [ends]):
            return
        count += 1
        yield token
    if count < most:
        print(f"\n[the context of {config['n_positions']} tokens is full]", end="", file=sys.stderr)


def main() -> None:
    options = read_options()
    checkpoint = published.find(options.model)
    vocabulary = published.Vocabulary(checkpoint)
    prompt = encode_prompt(options.prompt, vocabulary, checkpoint.config)
    with command.spread(checkpoint, options) as model:
        tokens = model.generate(prompt, options.temperature, options.top_k, options.seed)
        print(options.prompt, end="", flush=True)
        for text in vocabulary.stream(until_end(tokens, options.tokens, checkpoint.config)):
            print(text, end="", flush=True)
        print(flush=True)


if __name__ == "__main__":
    command.run(main)
