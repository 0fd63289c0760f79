"""Collectives through NCCL: a stand-in on the emulated device, and the real one on two GPUs."""

import contextlib
import ctypes
import json
import os
import random
import signal
import subprocess

import numpy as np
import pytest
import tensord
from collectives import (
    FOLDS,
    HARD_CASES,
    OPERATIONS,
    check_hard_case,
    reference,
    run,
    start,
    uneven_splits,
)
from harness import PATIENCE, TENSORD, Cluster, wait_until

LARGE = 70_000  # elements of four bytes
OVER_TLS = "goes over TLS instead of NCCL"
DTYPES = [
    "float32",
    "float64",
    "float16",
    "bfloat16",
    "int64",
    "int32",
    "int16",
    "int8",
    "uint8",
    "bool",
]


class Team:
    """Workers that have opted in, each with a GPU of its own and one executor."""

    def __init__(self, folder, env, size):
        self.emulated = env["TENSORD_CUDA_MODULE"].endswith("emulated-cuda.so")
        self.wire = folder / "wire"
        self.wire.mkdir()
        env = {**env, "EMULATED_NCCL": self.wire, "NCCL_SOCKET_IFNAME": "lo", "NCCL_RAS_ENABLE": 0}
        self.cluster = Cluster(folder / "cluster", size, env=env)
        self.library = env["TENSORD_CUDA_MODULE"] if self.emulated else "libnccl.so.2"
        found = len(self.cluster.status("w0")["devices"])
        self.ranks = range(size if self.emulated else min(size, found))
        visible = None if self.emulated else os.environ.get("CUDA_VISIBLE_DEVICES")
        self.gpus = visible.split(",") if visible else self.ranks

    def restart(self, rank, nccl="on", gpu=None):
        self.cluster.kill(f"w{rank}")
        self.cluster.flags = ["--nccl", nccl, "--nccl-library", self.library, "--threads", "1"]
        self.cluster.flags += ["--stop-timeout", "0.2"]
        gpu = self.gpus[rank if gpu is None else gpu]
        self.cluster.restart(f"w{rank}", "env", f"CUDA_VISIBLE_DEVICES={gpu}")

    def calls(self, rank):
        """What the stand-in has been asked."""
        listed = self.wire / f"{self.cluster.pid(f'w{rank}')}.calls"
        return listed.read_text().split() if listed.exists() else []

    def put(self, inputs, ranks=None, **options):
        pairs = zip(ranks or self.ranks, inputs, strict=True)
        return [self.client.put(rank, x, device="cuda:0", **options) for rank, x in pairs]

    def members(self, ranks=None):
        return self.client.new_group_members(ranks or self.ranks)

    def check(self, operation, shape=(LARGE,), ranks=None, **terms):
        rng = np.random.default_rng(0)
        inputs = [rng.integers(-99, 99, shape).astype(np.float32) for _ in ranks or self.ranks]
        results = run(self.members(ranks), operation, self.put(inputs, ranks), **terms)
        for result, wanted in zip(results, reference(operation, inputs, **terms), strict=True):
            assert (result is None) == (wanted is None)
            if result:
                assert result.info()["device"] == "cuda:0"
                assert np.array_equal(result.to_here(), wanted)

    def stuck(self, **options):
        """Starts an all_reduce that every member gives to NCCL, and that does not end."""
        inputs = self.put([np.ones(LARGE)] * len(self.ranks))
        (self.wire / "stall").touch()
        before = [len(self.calls(rank)) for rank in self.ranks]
        futures = [start(m, "all_reduce", inputs[m.rank], **options) for m in self.members()]
        wait_until(lambda: all(len(self.calls(rank)) > before[rank] for rank in self.ranks))
        return futures


def has_real_nccl():
    for folder in ("", "/usr/local/cuda/lib64/"):
        with contextlib.suppress(OSError):
            return ctypes.CDLL(f"{folder}libnccl.so.2")
    return None


@contextlib.contextmanager
def started(folder, env, size=3):
    team = Team(folder, env, size)
    try:
        if len(team.ranks) < 2:
            pytest.skip("NCCL needs two GPUs")
        if not team.emulated and not has_real_nccl():
            pytest.skip("NCCL is not installed")
        for rank in team.ranks:
            team.restart(rank)
        with tensord.Client(team.cluster.file, timeout=PATIENCE) as team.client:
            yield team
        team.cluster.drop_names()
        team.cluster.assert_empty()
    finally:
        team.cluster.stop()


@pytest.fixture(scope="module")
def team(env, tmp_path_factory):
    with started(tmp_path_factory.mktemp("team"), env) as shared:
        yield shared


@pytest.fixture
def own_team(env, tmp_path):
    with started(tmp_path, env) as own:
        yield own


def used_nccl(team, command, count=LARGE):
    words = ["--device", "cuda:0", "--name", "x"]
    for rank in team.ranks:
        team.cluster.ctl("remote", f"w{rank}", "ones", f"[{count}]", *words)
    trace = team.wire.with_name("trace.json")
    refs = [f"w{rank}:x" for rank in team.ranks]
    team.cluster.ctl(command, *refs, "--name", "y", "--profile", trace)
    events = json.loads(trace.read_text())["traceEvents"]
    return sum(e["name"] == "nccl" and e["cat"] == "compute" for e in events)


def test_a_profile_shows_which_collectives_used_nccl(team):
    assert used_nccl(team, "all-reduce") == used_nccl(team, "all-to-all") == len(team.ranks)
    assert used_nccl(team, "all-reduce", 100) == 0


@pytest.mark.parametrize("operation", OPERATIONS)
def test_values_equal_the_serial_reference(team, operation):
    size, before = len(team.ranks), len(team.calls(0))
    for shape in [(6 * 4000, 3), (6 * 4000 + 1, 3), (1, LARGE)]:
        team.check(operation, shape, root=size - 1)
        if splits := uneven_splits(np.random.default_rng(1), operation, shape[0], size):
            team.check(operation, shape, splits=splits)
    team.check(operation, ranks=team.ranks[::-1])
    if team.emulated:
        call = {"gather": "send", "scatter": "recv", "all_to_all": "send"}.get(operation, operation)
        assert call in team.calls(0)[before:]


def test_an_all_to_all_of_large_and_small_strided_inputs(team):
    inputs = [np.arange(2.0 * (6 if rank else LARGE)).reshape(2, -1) for rank in team.ranks]
    strided = [team.client.remote(x.owner(), "transpose", (x, 0, 1)) for x in team.put(inputs)]
    wanted = reference("all_to_all", [x.T for x in inputs])
    for rank, result in enumerate(run(team.members(), "all_to_all", strided)):
        assert np.array_equal(result.to_here(), wanted[rank])


@pytest.mark.parametrize("dtype", DTYPES)
def test_what_nccl_lacks_goes_over_tls(team, dtype):
    floating, rng = "float" in dtype, np.random.default_rng(2)
    count = 4 * LARGE // (1 if dtype == "bool" else int(dtype.lstrip("bfloatuin")) // 8)
    inputs = [rng.integers(-5, 6, count).astype(float if floating else dtype) for _ in team.ranks]
    inputs[1][0] = np.nan if floating else 1
    stored = team.put(inputs, dtype=dtype)
    for op in set(FOLDS) - ({"band", "bor", "bxor"} if floating else {"avg"}):
        before = len(team.calls(0))
        result = run(team.members(), "all_reduce", stored, op=op)[-1]
        got = team.client.rpc_sync(result.owner(), "to", (result, "float64"))
        wanted = reference("all_reduce", inputs, op=op)[0].astype(float)
        assert np.allclose(got, wanted, 0.01 * (op == "avg"), 0, equal_nan=True), op
        offered = ("sum", "product", "avg") if floating else ("sum", "product", "min", "max")
        if team.emulated:
            used = len(team.calls(0)) > before
            assert used == (op in offered and dtype not in ("int16", "bool")), op


def test_partial_results_keep_their_range_and_digits(team):
    if len(team.ranks) < 3:
        pytest.skip("it takes three GPUs")
    for case in HARD_CASES:
        before = len(team.calls(0))
        check_hard_case(team.client, case, 4 * LARGE, device="cuda:0")
        assert not team.emulated or len(team.calls(0)) > before


@pytest.mark.parametrize("operation", OPERATIONS)
def test_gradients_equal_those_on_the_cpu(team, operation):
    client, found = team.client, []
    inputs = np.random.default_rng(3).integers(1, 9, (len(team.ranks), LARGE + 1)).astype("f4")
    for device in ("cpu", "cuda:0"):
        leaves = [client.put(r, x, device=device, requires_grad=True) for r, x in enumerate(inputs)]
        with client.context() as context:
            results = filter(None, run(team.members(), operation, leaves, op="product"))
            joined = client.remote(0, "cat", (list(results),))
            loss = client.remote(0, "sum", (client.remote(0, "square", (joined,)),))
            client.backward(context, loss)
            gradients = client.get_gradients(context, leaves)
            found.append(np.concatenate([gradients[x] for x in leaves if x in gradients]))
    assert found[0].any()
    assert np.array_equal(*found)


def test_groups_that_overlap_and_start_in_any_order(team):
    rng, parts = random.Random(4), []
    inputs = team.put([np.full(LARGE, rank + 1, np.int32) for rank in team.ranks])
    for _ in range(24):
        ranks = rng.sample(team.ranks, rng.randint(2, len(team.ranks)))
        op, fold = rng.choice([("sum", sum), ("max", max), ("min", min)])
        parts += [(m, ranks[m.rank], op, fold(r + 1 for r in ranks)) for m in team.members(ranks)]
    rng.shuffle(parts)
    futures = [start(member, "all_reduce", inputs[rank], op=op) for member, rank, op, _ in parts]
    for result, (*_, wanted) in zip(tensord.wait_all(futures), parts, strict=True):
        assert (result.to_here() == wanted).all()


def test_disagreement_and_absence_are_errors_as_over_tls(team):
    inputs, members = team.put([np.ones(LARGE + rank) for rank in team.ranks]), team.members()
    with pytest.raises(tensord.InvalidError, match="the members disagree"):
        run(members, "all_reduce", inputs)
    with pytest.raises(tensord.TimedOutError, match="waiting for w1"):
        team.members()[0].all_reduce(inputs[0], timeout=0.2)
    team.check("all_reduce")


@pytest.mark.parametrize(
    ("change", "ranks", "reason"),
    [
        ({"nccl": "off"}, None, "w1 has nccl off"),
        ({"gpu": 0}, None, "w0 and w1 share a GPU"),
        ({}, [0, 1, 0], "w0 has several ranks"),
    ],
)
def test_members_that_cannot_use_nccl_use_tls_and_say_so_once(own_team, change, ranks, reason):
    own_team.restart(1, **change)
    for operation in OPERATIONS:
        own_team.check(operation, ranks=ranks)
    log = own_team.cluster.log("w0")
    assert (log.count(OVER_TLS), log.count(reason), own_team.calls(0)) == (1, 1, [])


def test_a_new_communicator_forms_after_a_restart(own_team):
    own_team.check("all_reduce")
    own_team.restart(1)
    wait_until(lambda: own_team.cluster.ctl.run("call", "w1", "ones", "[1]").returncode == 0)
    own_team.check("all_reduce")
    assert OVER_TLS not in own_team.cluster.log("w0")


@pytest.mark.emulated
def test_communicators_are_reused_and_their_number_is_bounded(own_team):
    orders = [[0, 1], [1, 0], [0, 2], [2, 0], [0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0]]
    for ranks in orders * 2:
        own_team.check("all_reduce", ranks=ranks)
    assert (own_team.calls(0).count("init"), own_team.calls(0).count("abort")) == (8, 0)
    for ranks in ([2, 0, 1], orders[0]):  # w1 still has the one that w0 gives up
        own_team.check("all_reduce", ranks=ranks)
    assert own_team.calls(0).count("init") == 10
    wait_until(lambda: own_team.calls(0).count("abort") == 2)


@pytest.mark.emulated
@pytest.mark.parametrize("formed", [False, True], ids=["forming", "running"])
@pytest.mark.parametrize(
    ("harm", "error", "words"),
    [
        ("cancel", tensord.FailedError, "cancelled"),
        ("deadline", tensord.TimedOutError, "timed out"),
        ("kill", tensord.UnreachableError, "w1"),
        ("network", tensord.FailedError, "NCCL: remote error"),
    ],
)
def test_a_stuck_collective_is_aborted(own_team, formed, harm, error, words):
    team = own_team
    if formed:
        team.check("all_reduce")
    futures = team.stuck(timeout=1.5 if harm == "deadline" else PATIENCE)
    team.check("all_reduce", (3,))  # the executor and the device's stream are free
    if harm == "cancel":
        futures[1].cancel()
    elif harm == "kill":
        team.restart(1)
    elif harm == "network":
        (team.wire / "fail").touch()
    for rank in (0, 2):
        with pytest.raises(error, match=words):
            futures[rank].wait(PATIENCE)
        wait_until(lambda r=rank: "abort" in team.calls(r))
    for name in ("stall", "fail"):
        (team.wire / name).unlink(missing_ok=True)
    team.check("all_reduce")
    assert team.calls(0).count("init") == 2


@pytest.mark.emulated
def test_a_worker_stops_while_nccl_is_stuck(own_team):
    own_team.check("all_reduce")
    futures = own_team.stuck()
    own_team.cluster.kill("w1", signal.SIGTERM)
    assert "still running" not in own_team.cluster.log("w1")
    with pytest.raises(tensord.UnreachableError, match="w1"):
        futures[0].wait(PATIENCE)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--nccl", "maybe"], "'maybe' is not on or off"),
        (["--nccl", "on", "--nccl-library", "./missing.so"], "NCCL does not load: ./missing.so"),
        (["--nccl", "on", "--nccl-library", "libm.so.6"], "undefined symbol: ncclGetVersion"),
    ],
)
def test_a_worker_refuses_to_start_without_the_nccl_it_was_told_to_use(env, tmp_path, flags, words):
    cluster = Cluster(tmp_path, 1, env=env)
    cluster.kill("w0")
    command = [TENSORD, "--config", tmp_path / "w0.conf", *flags]
    done = subprocess.run(
        command,
        env=cluster.launcher.env,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    cluster.stop()
    assert done.returncode != 0
    assert words in done.stderr
