"""The options that both scripts add to those of examples/common, and what they ask for."""

import argparse
import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import command
import tensord

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DTYPES = ("float32", "bfloat16", "float16")
PATIENCE = 3600  # seconds, for each request, such as a step of a large model


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--adapter", help="a LoRA adapter's folder or name, to use with --model")
    add("--dtype", choices=DTYPES, help="of the weights (default float32)")
    add("--quantize", choices=("q8_0", "q4_0"), help="keeps the matrices in 8 or 4 bits")


@contextlib.contextmanager
def deployment(options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Keywords for a Generator or a Trainer, while the workers run."""
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    with (
        command.cluster(options, 2) as (file, workers),
        tensord.Client(file, timeout=PATIENCE) as client,
    ):
        weights = {"dtype": options.dtype, "quantize": options.quantize}
        yield {"client": client, "workers": workers or None, **weights}
