"""What the scripts of examples/llm and examples/gpt2 share: options, workers, and errors."""

import argparse
import contextlib
import itertools
import math
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import TypeVar

import tensord

HERE = Path(__file__).resolve().parent
PATIENCE = 600  # seconds, for each request

Number = TypeVar("Number", int, float)


class Problem(Exception):
    """Something that the user can put right."""


def tensorctl(*words: object) -> str:
    """Runs the one on PATH, or else the one that was built in this checkout."""
    program = shutil.which("tensorctl") or shutil.which(HERE / "../../build/client/tensorctl")
    if not program:
        raise Problem("tensorctl is not on PATH; install tensord, or run ./dev build")
    env = {key: value for key, value in os.environ.items() if key != "TENSORD_CONTEXT"}
    command = [program, "--timeout", str(PATIENCE), *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    if done.returncode:
        raise Problem(done.stderr.strip() or f"tensorctl ended with status {done.returncode}")
    return done.stdout


def at_least(least: Number) -> Callable[[str], Number]:
    """An option's type: a number of the same kind as `least`."""

    def number(text: str) -> Number:
        value = type(least)(text)
        if not least <= value < math.inf:
            raise argparse.ArgumentTypeError(f"{text} is not a finite number of at least {least}")
        return value

    return number


def _new_parser(description: str | None, model: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--model",
        default=model,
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


def generating_parser(description: str | None, model: str) -> argparse.ArgumentParser:
    parser = _new_parser(description, model)
    parser.add_argument("prompt", help="the start of the text; it may be empty")
    add = parser.add_argument
    add("--tokens", type=at_least(1), default=50, help="the most to add (default %(default)s)")
    add("--temperature", type=at_least(0.0), default=0, help="0, the default, takes the likeliest")
    add("--top-k", type=at_least(0), default=50, help="draw among so many (default 50); 0 is all")
    return parser


def training_parser(description: str | None, model: str) -> argparse.ArgumentParser:
    parser = _new_parser(description, model)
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
    return parser


@contextlib.contextmanager
def cluster(options: argparse.Namespace, default_count: int) -> Iterator[tuple[str, list[str]]]:
    """The cluster file that the options ask for, and the workers that they name, if any."""
    file, workers = os.environ.get("TENSORD_CLUSTER", ""), options.workers or ""
    with contextlib.ExitStack() as stack:
        if workers.isdecimal() or not (file or workers):
            flags = ["--threads", options.threads] if options.threads else []
            printed = tensorctl("up", workers or default_count, "--", *flags)
            file, workers = shlex.split(printed)[1].partition("=")[2], ""
            stack.callback(tensorctl, "down", "--cluster", file)
        elif not file:
            raise Problem(f"--workers {workers} names workers, but TENSORD_CLUSTER is not set")
        elif options.threads:
            raise Problem("--threads is for workers that are started here, with --workers N")
        yield file, workers.split(",") if workers else []


def check_prompt(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise Problem("the prompt is not UTF-8") from error


def until_end(
    tokens: Iterator[int], most: int, ends: Container[int], context: int | None
) -> Iterator[int]:
    count = 0
    for token in itertools.islice(tokens, min(most, sys.maxsize)):
        if token in ends:
            return
        count += 1
        yield token
    if count < most:
        print(f"\n[the context of {context} tokens is full]", end="", file=sys.stderr)


def prepare(folder: Path) -> None:
    """Fails before the training, and not after it."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Problem(f"{folder} is there already; give a new or empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()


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
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # the exit writes again
        sys.exit(128 + signal.SIGPIPE)
    except (Problem, OSError, tensord.Error) as error:
        sys.exit(f"{name}: {error}")
