"""The serial reference of each collective, and a way to run one from the Python package."""

import contextlib
import math
import os

import numpy as np
import tensord
from harness import Cluster
from links import Links

THOROUGH = os.environ.get("TENSORD_THOROUGH") == "1"
OPERATIONS = (
    "broadcast",
    "reduce",
    "all_reduce",
    "gather",
    "all_gather",
    "scatter",
    "reduce_scatter",
    "all_to_all",
)
ROOTED = ("broadcast", "reduce", "gather", "scatter")
FOLDS = {
    "sum": np.add,
    "avg": np.add,
    "product": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "band": np.bitwise_and,
    "bor": np.bitwise_or,
    "bxor": np.bitwise_xor,
}


def reference(operation, inputs, root=0, op="sum", splits=None):
    """What each rank gets, or None. `splits` has a list for each rank."""
    size = len(inputs)

    def total():
        folded = FOLDS[op].reduce(np.stack(inputs), dtype=inputs[0].dtype)
        return folded / size if op == "avg" else folded

    def join(parts):
        return np.concatenate([np.atleast_1d(part) for part in parts])

    def cut(rank):
        return np.array_split(inputs[rank], np.cumsum(splits[rank])[:-1] if splits else size)

    def at_root(result):
        return [result if rank == root else None for rank in range(size)]

    return {
        "broadcast": lambda: [inputs[root]] * size,
        "reduce": lambda: at_root(total()),
        "all_reduce": lambda: [total()] * size,
        "gather": lambda: at_root(join(inputs)),
        "all_gather": lambda: [join(inputs)] * size,
        "scatter": lambda: cut(root),
        "reduce_scatter": lambda: np.array_split(total(), size),
        "all_to_all": lambda: [join(p) for p in zip(*map(cut, range(size)), strict=True)],
    }[operation]()


def start(group, operation, tensor, root=0, op="sum", splits=None, **options):
    """One member's part, as a future."""
    if operation == "barrier":
        return group.barrier(async_op=True, **options)
    if operation in ROOTED:
        options["root"] = root
    if "reduce" in operation:
        options["op"] = op
    if splits:
        options["splits"] = splits[group.rank]
    return getattr(group, operation)(tensor, async_op=True, **options)


def run(members, operation, inputs, **terms):
    """Every member's result."""
    return tensord.wait_all(start(m, operation, inputs[m.rank], **terms) for m in members)


# The dtype, the reduction, what three members have, and the exact result. In some order of the
# members, a partial result of each overflows, underflows or loses digits in that dtype.
HARD_CASES = [
    ("float16", "avg", (30000, 30000, 30000), 30000),
    ("float16", "sum", (60000, 60000, -60000), 60000),
    ("float16", "sum", (2048, 1, 1), 2050),
    ("float16", "product", (2**10, 2**10, 2**-10), 2**10),
    ("float16", "product", (2**-14, 2**-14, 2**15), 2**-13),
    ("bfloat16", "sum", (256, 1, 1), 258),
    ("bfloat16", "sum", (2**-133, 2**-133, 2**-133), 3 * 2**-133),
    ("bfloat16", "sum", (2.0**127, 2.0**127, -(2.0**127)), 2.0**127),
    ("bfloat16", "avg", (2.0**127, 2.0**127, 2.0**127), 2.0**127),
    ("float32", "product", (2.0**100, 2.0**100, 2**-100), 2.0**100),
    ("float32", "product", (2**-100, 2**-100, 2.0**100), 2**-100),
    ("int8", "sum", (100, 100, 100), 44),
    ("uint8", "product", (100, 100, 3), 48),
]


def check_hard_case(client, case, count, **options):
    """The members' parts are rotated from element to element, so every order is met."""
    dtype, op, parts, wanted = case
    members = client.new_group_members(range(3))
    rows = [client.put(r, np.roll([parts], r), dtype=dtype, **options) for r in range(3)]
    stored = [client.remote(r, "expand", (row, [count // 3, 3])) for r, row in enumerate(rows)]
    for operation in ("all_reduce", "reduce", "reduce_scatter"):
        for result in (r for r in run(members, operation, stored, op=op, root=1) if r is not None):
            assert result.info()["dtype"] == dtype
            owner = result.owner()
            ends = [client.remote(owner, end, (result,)) for end in ("amin", "amax")]
            wide = [client.rpc_sync(owner, "to", (end, "float64")) for end in ends]
            assert wide == [wanted, wanted], (case, count, operation)


def uneven_splits(rng, operation, rows, size):
    if operation not in ("scatter", "all_to_all"):
        return None
    return [rng.multinomial(rows, rng.dirichlet([0.5] * size)).tolist() for _ in range(size)]


@contextlib.contextmanager
def linked_cluster(folder, workers, rate=math.inf):
    """Yields a cluster whose workers reach each other through proxies, and those."""
    with contextlib.closing(Links(folder, workers, rate)) as links:
        cluster = Cluster(links.folder, workers, links.flags)
        try:
            yield cluster, links
            cluster.drop_names()
            cluster.assert_empty()
        finally:
            links.stall_after(math.inf)
            cluster.stop()
