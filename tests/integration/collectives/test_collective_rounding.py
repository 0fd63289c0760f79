"""A reduction gives the same whether it goes straight to each member or round the ring."""

import math

import numpy as np
import pytest
import tensord
from collectives import HARD_CASES, check_hard_case, run
from harness import PATIENCE

DIRECT, RING = 9, 270_000
OVER_TLS = [
    ("float32", "avg", (2.0**127, 2.0**127, 2.0**127), 2.0**127),
    ("float32", "sum", (2.0**127, 2.0**127, -(2.0**127)), 2.0**127),
    ("float32", "sum", (2.0**127, 2.0**127, -math.inf), -math.inf),
    ("float32", "sum", (2.0**127, 2.0**127, 1), math.inf),
    ("int16", "product", (300, 300, 3), 7856),
    ("bool", "sum", (True, True, False), 1),
    ("bool", "bxor", (True, True, False), 0),
]


@pytest.fixture
def client(cluster):
    with tensord.Client(cluster.file, timeout=PATIENCE) as opened:
        yield opened


@pytest.mark.parametrize("count", [DIRECT, RING])
def test_partial_results_keep_their_range_and_digits(client, count):
    for case in HARD_CASES + OVER_TLS:
        check_hard_case(client, case, count)


@pytest.mark.parametrize("op", ["sum", "avg", "product"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_ring_gives_what_the_direct_way_gives(client, dtype, op):
    """Float32 holds any sum of these values exactly, and float64 any product."""
    rng = np.random.default_rng(0)
    parts = rng.uniform(0.5, 30, (3, 1000)) * rng.choice([-1, 1], (3, 1000))
    members, results = client.new_group_members(range(3)), []
    for repeats in (1, 300):
        stored = [client.put(r, np.tile(x, repeats), dtype=dtype) for r, x in enumerate(parts)]
        result = run(members, "all_reduce", stored, op=op)[0]
        results.append(client.rpc_sync(0, "to", (result, "float32")))
    assert np.array_equal(np.tile(results[0], 300), results[1])


def halves(client, count, value):
    full = np.full(count, value, np.float16)
    return [client.put(rank, full, requires_grad=True) for rank in range(3)]


def backward_with(client, context, tensors, gradient):
    wide = [client.remote(x.owner(), "to", (x, "float32")) for x in tensors]
    total = client.remote(0, "sum", (client.remote(0, "cat", (wide,)),))
    client.backward(context, client.remote(0, "mul", (total, gradient)))


@pytest.mark.parametrize("count", [DIRECT, RING])
@pytest.mark.parametrize(
    ("op", "value", "gradient", "wanted"),
    [
        ("avg", 1, 30000, 30000),
        ("max", 1, 30000, 30000),
        ("product", 0.5, 32000, 24000),
        ("product", 512, 2**-10, 768),
    ],
)
def test_a_gradient_is_rounded_only_at_the_end(client, count, op, value, gradient, wanted):
    leaves = halves(client, count, value)
    with client.context() as context:
        results = run(client.new_group_members(range(3)), "all_reduce", leaves, op=op)
        backward_with(client, context, results, gradient)
        gradients = client.get_gradients(context, leaves)
        for found in (gradients[leaf] for leaf in leaves):
            assert (found.dtype, np.unique(found).tolist()) == (np.float16, [wanted])


@pytest.mark.parametrize("count", [DIRECT, RING])
def test_a_step_averages_large_half_gradients(client, ctl, count):
    leaves = halves(client, count, 0)
    with client.context() as context:
        backward_with(client, context, leaves, 30000)
        ctl("step", "sgd", *leaves, "lr=1", "--average", "--context", context)
    assert [np.unique(leaf.to_here()).tolist() for leaf in leaves] == [[-30000]] * 3
