"""Jobs across four workers that check their own results. Whole numbers keep those exact."""

import contextlib
import time

import numpy as np
import tensord

RELAY = """
    local x, hops = ...
    local function relay(x, hops, at)
        if at > #hops then return x end
        return relay(td.call(hops[at], function(y) return y + 1 end, x), hops, at + 1)
    end
    local kept = td.remote(hops[1], "mul", x, 2)
    return td.call(hops[2], function(y, last) return td.call(last, "add", y, 1) end, kept, hops[3])
        + relay(x, hops, 1)
"""
TRAINING = """
    local start, first, second = ...
    local w = td.put({first, requires_grad = true}, start)
    local context <close> = td.context()
    td.remote(first, "sum", td.remote(second, "mul", w, w)):backward()
    td.step("sgd", w, {lr = 0.25})
    return w:to_here()
"""


class Job:
    """One run of a job. `lateness` is how long after its deadline the slowest request ended."""

    def __init__(self, client, timeout, rng):
        self.client, self.timeout, self.rng = client, timeout, rng
        self.workers = rng.sample(["w0", "w1", "w2", "w3"], 4)
        # The largest travels in chunks, runs on an executor and goes round a ring.
        size = rng.choice([3, 3, 3, 1000, 100_000])
        self.x = (np.arange(size, dtype=np.float32) + rng.randrange(100)) % 17
        self.lateness = 0

    def ask(self, request, *arguments, **options):
        began = time.monotonic()
        try:
            return request(*arguments, **options)
        finally:
            self.lateness = max(self.lateness, time.monotonic() - began - self.timeout)

    def expect(self, ref, wanted):
        np.testing.assert_array_equal(self.ask(ref.to_here), wanted)

    def leaf(self, worker):
        return self.ask(self.client.put, worker, self.x, requires_grad=True)

    @contextlib.contextmanager
    def context(self):
        with contextlib.ExitStack() as stack:
            yield self.ask(stack.enter_context, self.client.context(self.rng.choice(self.workers)))
            self.ask(stack.close)

    def calls(self):
        futures = [self.client.rpc_async(w, "mul", (self.x, 3)) for w in self.workers]
        for future in futures:
            np.testing.assert_array_equal(self.ask(future.wait), self.x * 3)

    def references(self):
        a, b, c, d = self.workers
        first = self.ask(self.client.put, a, self.x)
        fork = self.ask(first.fork)
        second = self.client.remote(b, "add", (fork, first))
        third = self.client.remote(c, "mul", (second, first), from_=d)
        self.expect(third, 2 * self.x * self.x)
        self.ask(first.drop)
        self.expect(fork, self.x)

    def training(self):
        a, b, c, d = self.workers
        p, q = self.leaf(a), self.leaf(b)
        with self.context() as context:
            y = self.client.remote(c, "mul", (p, q))
            self.client.remote(a, "neg", (y,))
            loss = self.client.remote(d, "sum", (self.client.remote(b, "add", (y, p)),))
            self.ask(self.client.backward, context, [loss])
            gradients = self.ask(self.client.get_gradients, context, [p, q])
            np.testing.assert_array_equal([gradients[p], gradients[q]], [self.x + 1, self.x])
            stepped = {p: self.x - (self.x + 1) / 2, q: self.x / 2}
            try:
                self.ask(tensord.DistributedOptimizer("sgd", [p, q], lr=0.5).step, context)
            except tensord.Error as error:
                self.check_failed_step(str(error), stepped)
                raise
        for parameter, wanted in stepped.items():
            self.expect(parameter, wanted)

    def check_failed_step(self, message, stepped):
        """Each parameter is stepped whole or not at all, and as the message says."""
        for parameter, new in stepped.items():
            allowed = [self.x, new]
            for clause in message.split("; ")[1:]:
                if clause.startswith("applied on") and parameter.owner_name() in clause:
                    allowed = [new]
                if clause == "applied on no worker" or (
                    clause.startswith("not applied") and parameter.owner_name() in clause
                ):
                    allowed = [self.x]
            value = self.ask(parameter.to_here)
            assert any(np.array_equal(value, one) for one in allowed), message

    def script(self):
        result = self.ask(self.client.run, self.workers[0], RELAY, (self.x, self.workers[1:]))
        np.testing.assert_array_equal(result, 3 * self.x + 4)

    def scripted_training(self):
        result = self.ask(self.client.run, self.workers[0], TRAINING, (self.x, *self.workers[1:3]))
        np.testing.assert_array_equal(result, self.x / 2)

    def collective(self):
        count = self.rng.randint(2, 4)
        members = self.ask(self.client.new_group_members, self.workers[:count])
        leaves = [self.leaf(worker) for worker in self.workers[:count]]
        with self.context() as context:
            futures = [m.all_reduce(x, async_op=True) for m, x in zip(members, leaves, strict=True)]
            sums = [self.ask(future.wait) for future in futures]
            self.expect(sums[-1], self.x * count)
            loss = self.client.remote(self.workers[3], "sum", (sums[0],))
            self.ask(self.client.backward, context, [loss])
            gradient = self.ask(self.client.get_gradients, context, leaves[-1:])[leaves[-1]]
            np.testing.assert_array_equal(gradient, np.ones_like(self.x))

    def messages(self):
        sender, receiver = self.ask(self.client.new_group_members, self.workers[:2])
        sent = sender.send(self.x, 1, async_op=True)
        self.expect(self.ask(receiver.recv, 0)[0], self.x)
        self.ask(sent.wait)

    def cancelled(self):
        future = self.client.run_async(self.workers[0], TRAINING, (self.x, *self.workers[1:3]))
        time.sleep(self.rng.random() / 200)
        future.cancel()
        try:
            np.testing.assert_array_equal(self.ask(future.wait), self.x / 2)
        except tensord.FailedError as error:
            assert "cancelled" in str(error)


JOBS = [
    Job.calls,
    Job.references,
    Job.training,
    Job.script,
    Job.scripted_training,
    Job.collective,
    Job.messages,
    Job.cancelled,
]
