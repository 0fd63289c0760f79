"""What generate.py and finetune.py share: the options for the model and the workers, and errors."""

import argparse
import contextlib
import math
import os
import shlex
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import tensord
from checkpoint import Checkpoint, Problem
from model import Model, tensorctl

Number = TypeVar("Number", int, float)


def at_least(least: Number) -> Callable[[str], Number]:
    """An option's type: a number of the same kind as `least`."""

    def number(text: str) -> Number:
        value = type(least)(text)
        if not least <= value < math.inf:
            raise argparse.ArgumentTypeError(f"{text} is not a finite number of at least {least}")
        return value

    return number


def new_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--model",
        default="distilbert/distilgpt2",
        help="a folder, or a name on the Hugging Face Hub (default %(default)s)",
    )
    parser.add_argument(
        "--workers",
        metavar="N|W,W...",
        help="start N local workers, or use these of TENSORD_CLUSTER (default: all of it, or 2)",
    )
    parser.add_argument("--threads", type=at_least(1), help="for each worker that is started")
    parser.add_argument("--seed", type=at_least(0), help="makes the run repeatable")
    return parser


@contextlib.contextmanager
def spread(checkpoint: Checkpoint, options: argparse.Namespace) -> Iterator[Model]:
    """The model on the workers that the options ask for."""
    cluster, workers = os.environ.get("TENSORD_CLUSTER", ""), options.workers or ""
    with contextlib.ExitStack() as stack:
        if workers.isdecimal() or not (cluster or workers):
            count = workers or min(2, checkpoint.config["n_layer"])
            flags = ["--threads", options.threads] if options.threads else []
            printed = tensorctl("up", count, "--", *flags)
            cluster, workers = shlex.split(printed)[1].partition("=")[2], ""
            stack.callback(tensorctl, "down", "--cluster", cluster)
        elif not cluster:
            raise Problem(f"--workers {workers} names workers, but TENSORD_CLUSTER is not set")
        elif options.threads:
            raise Problem("--threads is for workers that are started here, with --workers N")
        model = Model(checkpoint, cluster, workers.split(",") if workers else [])
        stack.enter_context(model)
        yield model


def run(main: Callable[[], None]) -> None:
    """Ends with one line for an error, and cleans up on a signal or a closed pipe too."""
    name = Path(sys.argv[0]).name
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)  # an ordinary exit would try to write again
    except (Problem, OSError, tensord.Error) as error:
        sys.exit(f"{name}: {error}")
