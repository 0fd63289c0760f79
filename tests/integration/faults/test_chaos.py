"""Mixed work on four workers that are killed, stopped, frozen and partitioned.

The seed fixes the faults and each client's jobs, though not how they interleave. For a long run:

    TENSORD_FAULTS=1000 TENSORD_SEED=7 /usr/bin/python3 -m pytest -s tests/integration -k chaos
"""

import collections
import contextlib
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensord
from chaos import CLIENT, WORKERS, Stage
from harness import PATIENCE
from workload import JOBS, Job

pytestmark = pytest.mark.threads

FAULTS = int(
    os.environ.get("TENSORD_FAULTS", "100" if os.environ.get("TENSORD_THOROUGH") else "10")
)
SEED = os.environ.get("TENSORD_SEED", "1")
KINDS = ["kill", "stop", "freeze", "partition", "reset"]
LONG_EVERY = 10  # rounds
LONG = 10  # seconds: past the heartbeats' patience
MOST_JOBS = 100_000  # of one client in one round
# The last is for work that another's failure ended, when that is the first news to arrive.
FAULT_ERRORS = (
    tensord.UnreachableError,
    tensord.TimedOutError,
    tensord.NotFoundError,
    tensord.FailedError,
)


def work(stage, rng, timeout, over):
    """Gives each job's name, outcome and lateness."""
    outcomes = []
    client = tensord.Client(stage.files[CLIENT], timeout=timeout)
    try:
        while not over.is_set() and len(outcomes) < MOST_JOBS:
            job, run = Job(client, timeout, rng), rng.choice(JOBS)
            try:
                run(job)
                outcomes.append((run.__name__, "right", job.lateness))
            except FAULT_ERRORS as error:
                outcomes.append((run.__name__, type(error).__name__, job.lateness))
                if isinstance(error, tensord.FailedError):
                    print(error)
    finally:
        client.close(graceful=False)
    return outcomes


def inflict(stage, kinds, rng, long):
    """One fault after another, or two at once. With `long`, the first silent one outlasts them."""
    victims = rng.sample(WORKERS, 3)
    with contextlib.ExitStack() as lasting:
        for kind in kinds:
            time.sleep(rng.uniform(0, 0.15))
            if long and kind in ("freeze", "partition"):
                lasting.enter_context(stage.fault(kind, victims.pop(), rng))
                lasting.callback(time.sleep, LONG)
                long = False
            elif len(victims) > 1 and rng.random() < 0.2:
                lasting.enter_context(stage.fault(kind, victims.pop(), rng))
            else:
                with stage.fault(kind, rng.choice(victims), rng):
                    time.sleep(rng.choice([0, 0.02, 0.1, 0.4]))


def play_round(stage, name, count, long):
    """One worker at least lives through it, and so shows what was left behind."""
    rng, over = random.Random(name), threading.Event()
    timeouts = [0.05, 0.4, 1.5 * LONG if long else 1]  # one for each client
    with ThreadPoolExecutor(len(timeouts)) as pool:
        clients = [
            pool.submit(work, stage, random.Random(f"{name} {timeout}"), timeout, over)
            for timeout in timeouts
        ]
        try:
            inflict(stage, rng.sample(KINDS, count), rng, long)
        finally:
            over.set()
        return [outcome for client in clients for outcome in client.result(PATIENCE)]


def check_that_all_works(stage, rng):
    with tensord.Client(stage.files[CLIENT], timeout=PATIENCE) as client:
        for run in JOBS:
            run(Job(client, PATIENCE, rng))


def test_every_request_ends_right_or_with_an_error_and_nothing_is_left(tmp_path):
    outcomes = []
    with Stage(tmp_path / "workers") as stage:
        for number, done in enumerate(range(0, FAULTS, len(KINDS)), 1):
            name = f"seed {SEED}, round {number}"
            print(name, flush=True)
            count = min(len(KINDS), FAULTS - done)
            outcomes += play_round(stage, name, count, long=number % LONG_EVERY == 0)
            stage.assert_empty()
            check_that_all_works(stage, random.Random(name))
        stage.assert_empty()
    tally = collections.Counter(outcome for _, outcome, _ in outcomes)
    lateness = max(late for _, _, late in outcomes)
    print(f"{FAULTS} faults: {dict(tally)}; at worst {lateness:.2f} s after a deadline")
    assert tally["right"] < len(outcomes), "no fault hit any work"
    # In a long run, that is less than a request would take that only a heartbeat ended.
    allowed = LONG / 2 if len(KINDS) * LONG_EVERY <= FAULTS else PATIENCE
    assert lateness < allowed
