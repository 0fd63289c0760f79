#!/usr/bin/env python3
"""Continues a text, or answers a message, with a language model that is spread over workers."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[1] / "common"))

import command
from command import Problem
from options import DEFAULT_MODEL, DTYPES, add_model_options, deployment
from tensord import llm


def read_options() -> argparse.Namespace:
    parser = command.generating_parser(__doc__, DEFAULT_MODEL)
    add = parser.add_argument
    add(
        "--top-p", type=float, default=1, help="draw among the likeliest with this much probability"
    )
    add("--chat", action="store_true", help="answer the prompt, as a user's message")
    add_model_options(parser)
    add("--cache-dtype", choices=DTYPES, help="(default: --dtype, or float16 with --quantize)")
    return parser.parse_args()


def encode_prompt(model: llm.CausalModel, text: str, is_chat: bool) -> list[int]:
    command.check_prompt(text)
    tokenizer = model.tokenizer
    if is_chat:
        if not tokenizer.chat_template:
            raise Problem(f"{model.source} has no chat template, so it cannot take --chat")
        message = {"role": "user", "content": text}
        text = tokenizer.apply_chat_template([message], add_generation_prompt=True, tokenize=False)
    tokens: list[int] = tokenizer.encode(text, add_special_tokens=not is_chat, verbose=False)
    if not tokens and model.generation_config.bos_token_id is None:
        raise Problem("the prompt is empty, and the model has no bos_token_id to start from")
    if (most := model.context) and len(tokens) > most:
        raise Problem(f"the prompt has {len(tokens)} tokens, but the model's context holds {most}")
    return tokens or [model.generation_config.bos_token_id]


def stream(tokenizer: Any, before: list[int], tokens: Iterable[int]) -> Iterator[str]:
    """A token may end inside a character, and its spaces may depend on the token before it."""

    def decode(tokens: list[int]) -> str:
        text = tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return str(text)

    waiting: list[int] = []
    for token in tokens:
        waiting.append(token)
        text = decode(before + waiting)[len(decode(before)) :]
        if text and not text.endswith("\N{REPLACEMENT CHARACTER}"):
            before, waiting = waiting, []
            yield text
    yield decode(before + waiting)[len(decode(before)) :]


def main() -> None:
    options = read_options()
    sampling = llm.Sampling(options.temperature, options.top_k, options.top_p)
    model = llm.CausalModel(options.model, options.adapter)
    prompt = encode_prompt(model, options.prompt, options.chat)
    ends = model.generation_config.eos_token_id
    ends = [model.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])]
    with (
        deployment(options) as where,
        llm.Generator(model, cache_dtype=options.cache_dtype, **where) as generator,
    ):
        tokens = generator.generate(prompt, sampling, options.seed)
        tokens = command.until_end(tokens, options.tokens, ends, model.context)
        print("" if options.chat else options.prompt, end="", flush=True)
        for text in stream(model.tokenizer, [] if options.chat else prompt, tokens):
            print(text, end="", flush=True)
        print(flush=True)


if __name__ == "__main__":
    command.run(main)
