"""Values and gradients of collectives, against a serial reference."""

import contextlib
import re
import subprocess

import numpy as np
import pytest
import tensord
from collectives import FOLDS, OPERATIONS, THOROUGH, reference, run, start, uneven_splits
from harness import PATIENCE, Cluster

pytestmark = pytest.mark.threads

SIZES = (1, 2, 3, 5, 8)
FLOATS = ("float32", "float64", "float16", "bfloat16")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8", "bool")


@pytest.fixture(scope="module")
def eight_workers(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), 8)
    yield cluster
    cluster.stop()


@pytest.fixture
def client(eight_workers):
    with tensord.Client(eight_workers.file, timeout=PATIENCE) as opened:
        yield opened
    eight_workers.assert_empty()


def check(client, operation, inputs, stored=None, **terms):
    """The inputs are small whole numbers, so that any order of reducing them is exact."""
    members = client.new_group_members(range(len(inputs)))
    results = run(members, operation, stored or inputs, **terms)
    for result, wanted in zip(results, reference(operation, inputs, **terms), strict=True):
        if wanted is None:
            assert result is None
        else:
            got = result.to_here()
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            assert np.array_equal(got, wanted)


def whole_numbers(rng, size, shape):
    return [rng.integers(-99, 99, shape, np.int8).astype(np.float32) for _ in range(size)]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_values_equal_the_serial_reference(client, operation, size):
    rng = np.random.default_rng(size)
    scalar = [] if operation in ("scatter", "reduce_scatter", "all_to_all") else [()]
    for shape in [*scalar, (0,), (0, 3), (4, 0), (1,), (7, 3), (23003, 3)]:
        inputs = [np.asarray(x) for x in whole_numbers(rng, size, shape)]
        check(client, operation, inputs, root=int(rng.integers(size)))
        if shape and (splits := uneven_splits(rng, operation, shape[0], size)):
            check(client, operation, inputs, root=size - 1, splits=splits)
    for shape in [(3, 7), (3, 23003)]:
        inputs = whole_numbers(rng, size, shape)
        strided = [
            client.remote(rank, "transpose", (client.put(rank, x), 0, 1))
            for rank, x in enumerate(inputs)
        ]
        check(client, operation, [x.T for x in inputs], strided, root=size // 2)


def is_sum(client, result, first, second):
    """Compares on the result's worker, which saves the download."""
    owner = result.owner()
    differs = client.remote(owner, "ne", (result, client.remote(owner, "add", (first, second))))
    same_shape = result.info()["shape"] == [len(first), len(second)]
    return same_shape and not client.rpc_sync(owner, "any", (differs,))


LARGE = [(operation, size) for operation in OPERATIONS for size in SIZES]


@pytest.mark.parametrize(
    ("operation", "size"), LARGE if THOROUGH else [("all_reduce", 3), ("all_to_all", 2)]
)
def test_values_of_64_mib(client, operation, size):
    """An element is its row's number plus its column's, so the reference needs only the rows."""
    rows = [(np.arange(257, dtype=np.int32)[:, None] * 8 + rank) << 16 for rank in range(size)]
    columns = np.arange(65281, dtype=np.int32)
    inputs = [client.remote(rank, "add", (x, columns)) for rank, x in enumerate(rows)]
    results = run(client.new_group_members(range(size)), operation, inputs, root=size - 1)
    columns *= size if "reduce" in operation else 1
    for result, wanted in zip(results, reference(operation, rows, size - 1), strict=True):
        assert (result is None) == (wanted is None)
        assert result is None or is_sum(client, result, wanted, columns)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_each_reduction_of_each_dtype(client, dtype):
    rng = np.random.default_rng(0)
    members = client.new_group_members(range(3))
    floating = dtype in FLOATS
    for count in (5, 140001):
        inputs = [rng.integers(-5, 6, count).astype(float if floating else dtype) for _ in members]
        stored = [client.put(rank, x, dtype=dtype) for rank, x in enumerate(inputs)]
        for op in FOLDS:
            if op in (("band", "bor", "bxor") if floating else ("avg",)):
                with pytest.raises(tensord.InvalidError, match=f"{op} does not apply to {dtype}"):
                    run(members, "all_reduce", stored, op=op)
                continue
            result = run(members, "all_reduce", stored, op=op)[count % 3]
            assert result.info()["dtype"] == dtype
            got = client.rpc_sync(result.owner(), "to", (result, "float64"))
            wanted = reference("all_reduce", inputs, op=op)[0]
            rounded = client.put(0, wanted, dtype=dtype)
            assert np.array_equal(got, client.rpc_sync(0, "to", (rounded, "float64"))), op


@pytest.mark.parametrize("count", [1001, 300001])
@pytest.mark.quick
def test_every_member_gets_the_same_bits_in_every_run(client, count):
    rng = np.random.default_rng(0)
    inputs = [(rng.normal(size=count) * 10.0**rank).astype(np.float32) for rank in range(5)]
    seen = set()
    for _ in range(3):
        members = client.new_group_members(range(5))
        arrivals = [members[rank] for rank in rng.permutation(5)]
        seen |= {result.to_here().tobytes() for result in run(arrivals, "all_reduce", inputs)}
    assert len(seen) == 1
    np.testing.assert_allclose(np.frombuffer(seen.pop(), np.float32), sum(inputs), atol=0.02)


def check_gradients(rng, operation, inputs, weights, gradients, terms):
    """Against central differences of the sum of weights[rank] * result, in a random direction."""
    directions = [rng.normal(size=x.shape) for x in inputs]

    def loss_terms(step):
        moved = [x + step * d for x, d in zip(inputs, directions, strict=True)]
        results = reference(operation, moved, **terms)
        return np.concatenate([(results[rank] * w).ravel() for rank, w in weights.items()])

    for rank, direction in enumerate(list(directions)):
        directions = [direction if r == rank else 0 for r in range(len(inputs))]
        slope = (loss_terms(1e-7) - loss_terms(-1e-7)).sum() / 2e-7
        assert (gradients[rank] * direction).sum() == pytest.approx(slope, rel=1e-5, abs=1e-5)


def gradient_cases(operations):
    reductions = ("sum", "avg", "product", "min", "max")
    return [(o, op) for o in operations for op in (reductions if "reduce" in o else ["sum"])]


def gradient_inputs(rng, operation, op, size, rows):
    """No two members' elements are close, so no step crosses a tie."""
    order = rng.permuted(np.broadcast_to(np.arange(size), (rows, 2, size)), axis=2)
    inputs = [order[..., rank] * 0.3 + rng.uniform(0.5, 0.7, (rows, 2)) for rank in range(size)]
    terms = {"root": size - 1, "op": op, "splits": uneven_splits(rng, operation, rows, size)}
    return inputs, terms


def weighted_sum(client, result, weights):
    owner = result.owner()
    return client.remote(owner, "sum", (client.remote(owner, "mul", (result, weights)),))


@pytest.mark.parametrize(("operation", "op"), gradient_cases(OPERATIONS))
def test_gradients_in_a_shared_context(client, operation, op):
    """Only the last two results are used, so the other members have to be enlisted."""
    rng = np.random.default_rng(0)
    for size, rows in [(1, 3), (2, 0), (5, 7), (3, 17001)]:
        inputs, terms = gradient_inputs(rng, operation, op, size, rows)
        leaves = [client.put(rank, x, requires_grad=True) for rank, x in enumerate(inputs)]
        with client.context() as context:
            results = run(client.new_group_members(range(size)), operation, leaves, **terms)
            used = [rank for rank, result in enumerate(results) if result is not None][-2:]
            weights = {rank: rng.normal(size=results[rank].info()["shape"]) for rank in used}
            parts = [weighted_sum(client, results[rank], w) for rank, w in weights.items()]
            client.backward(
                context, client.remote(0, "sum", (client.remote(0, "stack", (parts,)),))
            )
            found = client.get_gradients(context, leaves)
        gradients = [found.get(leaf, 0) for leaf in leaves]
        check_gradients(rng, operation, inputs, weights, gradients, terms)


@pytest.mark.parametrize(
    ("operation", "op"), gradient_cases(o for o in OPERATIONS if o not in ("reduce", "gather"))
)
def test_gradients_in_separate_contexts(client, eight_workers, operation, op):
    rng = np.random.default_rng(1)
    inputs, terms = gradient_inputs(rng, operation, op, 3, 7)
    leaves = [client.put(rank, x, requires_grad=True) for rank, x in enumerate(inputs)]
    with contextlib.ExitStack() as stack:
        contexts = [stack.enter_context(client.context(rank)) for rank in range(3)]
        futures, weights, passes = [], {}, []
        for member in client.new_group_members(range(3)):
            with client.use_context(contexts[member.rank]):
                futures.append(start(member, operation, leaves[member.rank], **terms))
        losses = []
        for rank, result in enumerate(tensord.wait_all(futures)):
            weights[rank] = rng.normal(size=result.info()["shape"])
            with client.use_context(contexts[rank]):
                losses.append(weighted_sum(client, result, weights[rank]).wait())
        for loss, context in zip(losses, contexts, strict=True):
            command = eight_workers.ctl.start("backward", loss, "--context", context)
            passes.append(stack.enter_context(command))
        assert [each.wait(PATIENCE) for each in passes] == [0, 0, 0]
        gradients = [
            client.get_gradients(context, leaf).get(leaf, 0)
            for context, leaf in zip(contexts, leaves, strict=True)
        ]
    check_gradients(rng, operation, inputs, weights, gradients, terms)


def test_a_pass_names_the_members_that_never_run_theirs(client, eight_workers):
    with contextlib.ExitStack() as stack:
        contexts = [stack.enter_context(client.context(rank)) for rank in range(3)]
        futures = []
        for member in client.new_group_members(range(3)):
            leaf = client.put(member.rank, np.ones(()), requires_grad=True)
            with client.use_context(contexts[member.rank]):
                futures.append(member.all_reduce(leaf, async_op=True))
        results = tensord.wait_all(futures)
        options = "--context", contexts[0], "--timeout", "1"
        message = eight_workers.ctl.fails(5, "backward", results[0], *options)
        assert message.strip().endswith("timed out waiting for w1, w2")


def bytes_sent(pids):
    """By the kernel's count, over all the TCP connections of each process."""
    listing = subprocess.run(
        ["ss", "-tinpHO"], capture_output=True, text=True, timeout=PATIENCE, check=True
    ).stdout
    totals = dict.fromkeys(pids, 0)
    for line in listing.splitlines():
        pid = re.search(r"pid=(\d+),", line)
        if pid and int(pid[1]) in totals:
            counts = dict(re.findall(r"bytes_(sent|retrans):(\d+)", line))
            totals[int(pid[1])] += int(counts.get("sent", 0)) - int(counts.get("retrans", 0))
    return np.array(list(totals.values()))


def test_each_of_32_members_sends_about_twice_the_tensor(new_cluster):
    cluster = new_cluster(32, "--threads", 1)
    count = (16 if THOROUGH else 1) << 20
    with tensord.Client(cluster.file, timeout=PATIENCE) as client:
        members = client.new_group_members(range(32))
        rows = np.arange(count >> 12, dtype=np.int32)[:, None] << 12
        columns = np.arange(1 << 12, dtype=np.int32)
        inputs = [client.remote(rank, "add", (rows + rank, columns)).wait() for rank in range(32)]
        run(members, "barrier", inputs)
        pids = [cluster.pid(worker) for worker in cluster.workers]
        before = bytes_sent(pids)
        results = run(members, "all_reduce", inputs)
        ratios = (bytes_sent(pids) - before) / (4 * count)
        rows = 32 * rows + sum(range(32))
        assert all(is_sum(client, result, rows, 32 * columns) for result in results)
    print(f"each member sent {ratios.min():.3f} to {ratios.max():.3f} times the tensor")
    assert 1.9 < ratios.min() <= ratios.max() < 2.1
