"""Deployed models whose cache stays on the workers."""

import json
import signal

import numpy as np
import pytest
from deploying import as_array, deployed
from harness import read_line, wait_until
from programs import summing
from pt2 import BATCH, GRAPH, LEAF, Export, tuple_spec, write
from wire import Wire, stored

pytestmark = pytest.mark.threads

WIDTH = 256


@pytest.fixture
def net(cluster):
    summing(WIDTH).deploy(cluster)
    yield
    cluster.ctl("call", "w0", "net.remove")


def new_cache(ctl, name, *source):
    return ctl("remote", "w0", "net.new_cache", *source, "--name", name)


def words(cache, x):
    return "call", "w0", "net", json.dumps(x).replace(" ", ""), f"past={cache}"


def say(ctl, cache, x):
    """The sums of all that the conversation has heard, and its length before this call."""
    result = ctl.json(*words(cache, x))
    return (as_array(result["total"]) / 3).tolist(), result["length"]


def refs(cluster):
    return [cluster.status(worker)["refs"] for worker in cluster.workers]


@pytest.mark.quick
def test_each_conversation_has_its_own_cache_and_batch(cluster, ctl, net):
    a, b = new_cache(ctl, "a"), new_cache(ctl, "b")
    assert say(ctl, a, [[1, 2]]) == ([3], 0)
    assert say(ctl, b, [[10], [20]]) == ([10, 20], 0)
    assert say(ctl, a, [[4]]) == ([7], 2)
    assert say(ctl, b, [[], []]) == ([10, 20], 1)
    fork = new_cache(ctl, "fork", a)
    assert say(ctl, a, [[100]]) == ([107], 3)
    assert say(ctl, fork, [[200]]) == ([207], 3)
    ctl("drop", a, b)
    wait_until(lambda: refs(cluster) == [2, 1, 1], "only the fork's cache to be left")
    assert say(ctl, fork, [[1]]) == ([208], 4)


def test_a_call_that_fails_changes_nothing(cluster, ctl, net):
    cache = new_cache(ctl, "a")
    assert "x is negative" in ctl.fails(2, *words(cache, [[-1], [-1]]))
    assert say(ctl, cache, [[1]]) == ([1], 0)
    assert "x is negative" in ctl.fails(2, *words(cache, [[-5]]))
    assert "differ outside dim 1" in ctl.fails(2, *words(cache, [[1], [1]]))
    assert "not 2" in ctl.fails(2, "remote", *words(cache, [[7]])[1:], "--results", 2)
    with cluster.paused("w2"):
        ctl.fails(5, *words(cache, [[50]]), "--timeout", 0.2)
    assert say(ctl, cache, [[2]]) == ([3], 1)
    wait_until(lambda: refs(cluster) == [2, 1, 1], "the failed calls' tensors to go")


def test_calls_with_one_cache_run_in_order_and_others_overlap(cluster, ctl, net):
    a, b = new_cache(ctl, "a"), new_cache(ctl, "b")
    with cluster.paused("w2"):
        for number, cache in enumerate([a, a, a, b]):
            ctl("remote", *words(cache, [[number + 1]])[1:], "--async", "--name", f"y{number}")
        wait_until(lambda: cluster.status("w1")["refs"] == 2, "one call of each to pass w1")
    results = [ctl.json("fetch", f"w0:y{number}") for number in range(4)]
    seen = [(as_array(result["total"]).item() / 3, result["length"]) for result in results]
    assert seen == [(1, 0), (3, 1), (6, 2), (4, 0)]


def test_a_token_neither_copies_nor_sends_the_old_rows(cluster, ctl, net):
    """A fork keeps the old rows, so a copy of them would show in the tensors' bytes."""

    def counted(key):
        return np.array([cluster.status(worker)[key] for worker in cluster.workers])

    cache = new_cache(ctl, "a")
    say(ctl, cache, [[1] * 1000])
    new_cache(ctl, "fork", cache)
    held, sent = counted("tensor_bytes"), counted("sent_bytes")
    assert all(held > 1000 * WIDTH * 4) and all(held < 1150 * WIDTH * 4)
    ctl.batch([" ".join(words(cache, [[1]]))] * 50)
    assert all(counted("tensor_bytes") - held < WIDTH * 4)
    assert all(counted("sent_bytes") - sent < 200 * WIDTH * 4)
    assert say(ctl, cache, [[1] * 100]) == ([1150], 1050)
    assert all(counted("tensor_bytes") > 2 * held)
    assert say(ctl, "w0:fork", [[5]]) == ([1005], 1000)


def test_a_killed_clients_caches_are_freed_on_all_workers(cluster, ctl, net):
    before = cluster.holdings()
    with ctl.start("batch") as client:
        client.stdin.write(b"cache = remote w0 net.new_cache\ncall w0 net [[1,2]] past=%cache\n")
        read_line(client.stdout)
        assert refs(cluster) == [2, 1, 1]
    wait_until(lambda: cluster.holdings() == before, "the cache to be freed")


def test_a_script_can_hold_a_conversation(ctl, net, tmp_path):
    (tmp_path / "talk.lua").write_text("""
        local cache = td.remote("w0", "net.new_cache")
        td.call("w0", "net", td.ones({1, 2}), cache)
        return td.call("w0", "net", td.ones({1, 1}), cache).total""")
    for worker in ("w0", "w1"):
        assert ctl.value("run", worker, tmp_path / "talk.lua") == [9]


def test_only_a_live_cache_of_the_model_is_taken(cluster, ctl):
    summing(WIDTH).deploy(cluster)
    assert "with remote, not call" in ctl.fails(2, "call", "w0", "net.new_cache")
    assert "that net.new_cache gave" in ctl.fails(2, *words("[1]", [[1]]))
    assert "input past is missing" in ctl.fails(2, "call", "w0", "net", "[[1]]")
    say(ctl, cache := new_cache(ctl, "a"), [[1]])
    ctl("call", "w1", "net.remove")
    wait_until(lambda: refs(cluster) == [1, 0, 0], "the cache to go with the model")
    summing(WIDTH).deploy(cluster)
    assert "or has ended" in ctl.fails(3, *words(cache, [[1]]))
    ctl("call", "w0", "net.remove")


def test_a_cache_outlasts_no_restart_or_restore(new_saving):
    cluster = new_saving(3)
    ctl = cluster.ctl
    summing(WIDTH).deploy(cluster)
    say(ctl, cache := new_cache(ctl, "a"), [[1]])
    ctl("checkpoint", "one")
    assert say(ctl, cache, [[1]]) == ([2], 1)
    cluster.kill("w1", signal.SIGTERM)
    cluster.restart("w1")
    assert "w1: net: this worker has lost its part of the cache" in ctl.fails(
        3, *words(cache, [[1]])
    )
    ctl("restore", "one")
    assert "or has ended" in ctl.fails(3, *words(cache, [[1]]))
    assert say(ctl, new_cache(ctl, "b"), [[4]]) == ([4], 0)
    cluster.kill("w0")
    wait_until(lambda: not cluster.status("w2")["refs"], "the cache to end with the first worker")
    cluster.restart("w0")
    ctl("call", "w0", "net.remove")


def test_a_variable_in_the_place_of_a_cached_tensor_is_a_constant(cluster, ctl, net):
    say(ctl, cache := new_cache(ctl, "a"), [[1]])
    (key,) = (item["key"] for item in ctl.json("ls", "w0") if item["key"] != "a")
    ctl("drop", f"w0:{key}")
    ctl("remote", "w0", "ones", 1, 1, WIDTH, "--name", "leaf", "--requires-grad")
    ctl("define", "w0", "forge", "-", stdin="return 0, {(...) * 4}")
    with ctl.context() as inside, Wire(cluster) as wire:
        call = {"function": "forge", "arguments": [stored("leaf")]}
        keep = {"id": key.removesuffix("_1"), "attached": True}
        wire.ask(remote_call={"call": call, "keep": keep}, context=inside.context_id)
        assert say(inside, cache, [[1]]) == ([3], 1)
    ctl("undefine", "w0", "forge")


def cached(p, stage=0):
    return p.graph.stages[stage].cached[0]


DAMAGE = {
    "needs version 2": lambda p: setattr(p.wire, "version", 1),
    "an input of its own": lambda p: setattr(p.graph, "cache", 1 << 30),
    "cached sizes, but no cache": lambda p: setattr(p.graph, "cache", 0),
    "no dimension of an input": lambda p: setattr(p.graph.cached_sizes[0], "dim", 2),
    "used before it is defined": lambda p: setattr(p.graph.cached_sizes[0], "next", 1 << 30),
    "defined twice": lambda p: setattr(cached(p), "value", 1),
    "is not sound": lambda p: cached(p).shape.extend([cached(p).shape[0]] * 40),
    "size is no integer": lambda p: cached(p).shape.add(real=1),
    "gives the next cached value": lambda p: setattr(cached(p, 1), "next", cached(p).next),
    "used outside its stage": lambda p: p.graph.results.add(value=cached(p).value),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_malformed_cache_is_refused(cluster, cause):
    DAMAGE[cause](program := summing(WIDTH))
    status, message = program.try_to_deploy(cluster)
    assert status == 2 and "the program is malformed" in message and cause in message


# ---- From an export


def export(path, weights, past_length="s1"):
    """Layers that append their output to a cache, and pass on its running sum. The arguments are
    `x` [batch, length, 3] and the list `past`, and the result is a dict of `y` and `past`."""
    model = Export()
    y = model.input("x", [BATCH, "s2", 3])
    pasts = [model.input(f"past_{i}", [BATCH, past_length, 3]) for i in range(len(weights))]
    nexts = []
    for i, (weight, past) in enumerate(zip(weights, pasts, strict=True)):
        module, w = f"layers.{i}", model.parameter(f"layers.{i}.weight", weight)
        y = model.op("linear.default", [BATCH, "s2", 3], module, input=y, weight=w)
        nexts.append(model.op("cat.default", [BATCH, "s3", 3], module, tensors=[past, y], dim=1))
        total = model.op(
            "sum.dim_IntList", [BATCH, 1, 3], module, self=nexts[-1], dim=[1], keepdim=True
        )
        y = model.op("add.Tensor", [BATCH, "s2", 3], module, self=y, other=total)
    members = model.returns(y, *nexts).members()
    call = members[GRAPH]["graph_module"]["module_call_graph"][0]["signature"]
    trees = [LEAF, tuple_spec([LEAF] * len(pasts))]
    keywords = {"type": "builtins.dict", "context": "[]", "children_spec": []}
    call["in_spec"] = json.dumps([1, tuple_spec([tuple_spec(trees), keywords])])
    call["out_spec"] = json.dumps(
        [1, keywords | {"context": '["y", "past"]', "children_spec": trees}]
    )
    call["forward_arg_names"] = ["x", "past"]
    return write(path, members)


WEIGHTS = list(np.random.default_rng(0).standard_normal((3, 3, 3), np.float32))


@pytest.mark.parametrize("flags", [["w0"], ["w0", "w1", "w2"], ["w0", "w1", "--recompute"]])
def test_deploy_keeps_an_exports_cache(ctl, tmp_path, flags):
    rng, sums = np.random.default_rng(1), [0] * len(WEIGHTS)
    with deployed(ctl, export(tmp_path / "net.pt2", WEIGHTS), *flags, "--cache", "past") as model:
        cache = new_cache(ctl, "a")
        for length in (3, 1, 1):
            x = y = rng.standard_normal((2, length, 3), np.float32)
            for i, weight in enumerate(WEIGHTS):
                y, last = y @ weight.T, y
                sums[i] = sums[i] + y.sum(1, keepdims=True)
                y = y + sums[i]
            with ctl.context() as inside:
                result = inside("remote", *words(cache, x.tolist())[1:])
                assert list(ctl.json("fetch", result)) == ["y"]
                got = inside("remote", "w0", "getitem", result, "y")
                np.testing.assert_allclose(as_array(ctl.json("fetch", got)), y, 1e-4, 1e-4)
                # Only this call's rows have a gradient.
                inside("backward", inside("remote", "w0", "sum", got))
                gradient = as_array(inside.json("grad", model.ref("layers.2.weight")))
                wanted = np.tile((1 + length) * last.sum((0, 1)), (3, 1))
                np.testing.assert_allclose(gradient, wanted, 1e-4, 1e-4)
        message = ctl.fails(2, *words(cache, [[[1, 2, 3]]]))
        assert "past[0]: dimension 0 must be 1 to go with dimension 0 of input x, not 2" in message


def test_deploy_says_why_it_cannot_keep_a_cache(ctl, tmp_path):
    def refusal(code, file, *flags):
        return ctl.fails(code, "deploy", file, "w0", "--cache", *flags)

    good = export(tmp_path / "good.pt2", WEIGHTS)
    assert "has no argument 'cache'" in refusal(2, good, "cache")
    assert "must return a dict with that key" in refusal(2, good, "x")
    assert "--micro-batches" in refusal(8, good, "past", "--micro-batches", 2)
    fixed = export(tmp_path / "fixed.pt2", WEIGHTS, 2)
    assert "changes dimension 1 of past[0]" in refusal(2, fixed, "past")
