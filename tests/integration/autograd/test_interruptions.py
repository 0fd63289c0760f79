"""Training steps that are cancelled, timed out, closed and cut off at random points.

Whatever succeeds must be right, and in the end no worker may hold anything. Sanitizers see the
rest. TENSORD_STRESS_ROUNDS makes it longer.
"""

import contextlib
import itertools
import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import wait_until
from wire import Wire, describe, handle, stored

pytestmark = pytest.mark.threads

ROUNDS = int(os.environ.get("TENSORD_STRESS_ROUNDS", "30"))
TRAINERS = 3
# Ops on the loop; on an executor; and also in chunks between workers.
SIZES = (3, 20_000, 70_000)
# Failed, not found and timed out: what an interruption may cause.
INTERRUPTED = (1, 3, 5)


class Round:
    """One step, sent without waiting, on connections of its own."""

    def __init__(self, cluster, seed, stack):
        self.random = random.Random(seed)
        self.wires = {name: stack.enter_context(Wire(cluster, name)) for name in cluster.workers}
        self.ids = (f"{seed}_{index}" for index in itertools.count())
        self.size = self.random.choice(SIZES)
        self.hostility = self.random.choice((0, 0.03, 0.15))
        self.home = self.any_worker()
        self.context = self.wires[self.home].ask(open_context={"attached": True}).context.id
        self.sent = []
        self.undisturbed = True

    def any_worker(self):
        return self.random.choice(list(self.wires))

    def disturb(self):
        self.undisturbed = False
        worker, request = self.random.choice(self.sent)
        wire, choice = self.wires[worker], self.random.random()
        if choice < 0.6:
            wire.write(cancel={"id": request})
        elif choice < 0.8:
            self.wires[self.home].start(close_context={"id": self.context})
        else:
            wire.last_id += 1
            tensors = [describe(np.empty(70_000, np.float32))]
            put = {"keep": {"id": next(self.ids)}}
            wire.write(id=wire.last_id, put=put, tensors=tensors, transfer=wire.last_id)
            wire.write(bytes(1000), chunk={"transfer": wire.last_id})

    def send(self, worker, **fields):
        if self.random.random() < self.hostility:
            self.undisturbed = False
            fields["timeout"] = int(2 ** self.random.uniform(0, 14))
        self.sent.append((worker, self.wires[worker].start(context=self.context, **fields)))
        if self.random.random() < self.hostility:
            self.disturb()

    def remote(self, op, *arguments):
        worker, key = self.any_worker(), next(self.ids)
        body = {
            "call": {"function": op, "arguments": arguments},
            "keep": {"id": key},
            "async": self.random.random() < 0.3,
            "callee": self.any_worker() if self.random.random() < 0.3 else "",
        }
        self.send(worker, remote_call=body)
        return stored(key, True, worker)

    def settle(self):
        """False at the first failure, or at a random point: the connections then just end."""
        if not self.undisturbed and self.random.random() < 0.3:
            return False
        for worker, request in self.sent:
            answer = self.wires[worker].finish(request)[0]
            if answer.HasField("error"):
                assert not self.undisturbed and answer.error.status in INTERRUPTED, answer.error
                return False
        self.sent.clear()
        return True

    def run(self):
        """Whether it got to its end."""
        leaves = [stored(f"x{self.size}", worker=worker) for worker in self.wires]
        values = list(zip(leaves, np.eye(len(leaves)), strict=True))
        for _ in range(self.random.randrange(2, 10)):
            (a, da), (b, db) = self.random.choice(values), self.random.choice(values[-2:])
            values.append((self.remote("add", a, b), da + db))
        root = self.remote("sum", values[-1][0])["stored"]
        if not self.settle():
            return False
        for _ in range(2):
            self.send(root["worker"], backward={"root": root})
        if not self.settle():
            return False
        for worker, expected in zip(self.wires, 2 * values[-1][1], strict=True):
            if expected and self.size == SIZES[0] and self.undisturbed:
                wire = self.wires[worker]
                request = wire.start(context=self.context, gradient=handle(f"x{self.size}"))
                assert wire.array(request) == [expected] * self.size
        parameters = [leaf["stored"] for leaf in leaves]
        clip = {"parameters": parameters, "max_norm": 1, "norm_type": 2}
        self.send(self.home, clip_gradients=clip)
        self.send(self.home, step={"optimizer": "adam", "parameters": parameters})
        return self.settle()


def play(cluster, seed):
    with contextlib.ExitStack() as stack:
        return Round(cluster, seed, stack).run()


def test_steps_survive_interruptions_at_random_points(cluster):
    cluster.ctl.batch(
        f"remote {worker} ones {size} --name x{size} --requires-grad"
        for worker in cluster.workers
        for size in SIZES
    )
    with ThreadPoolExecutor(TRAINERS) as pool:
        finished = list(pool.map(lambda seed: play(cluster, seed), range(1, ROUNDS + 1)))
    assert any(finished) and not all(finished)
    wait_until(lambda: not any(worker["requests"] for worker in cluster.ctl.json("status")))
