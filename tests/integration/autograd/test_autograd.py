"""Backward passes across workers."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import wait_until
from wire import Wire, handle, stored

pytestmark = pytest.mark.threads

WORKERS = ["w0", "w1", "w2"]
UNARY = ["tanh %a", "sin %a", "neg %a", "mul %a 0.5", "transpose %a 0 1", "softmax %a 1"]
BINARY = ["add %a %b", "sub %a %b", "mul %a %b", "matmul %a %b", "maximum %a %b"]
CUTS = ["detach %a", "tanh %a --no-grad"]


def random_graph(seed, place):
    """A batch that prints each leaf's gradient. `place()` picks the worker of each line."""
    rng = random.Random(seed)
    lines = [f"context new {place()}"]
    leaves = [f"v{index}" for index in range(rng.randint(1, 4))]
    for leaf in leaves:
        values = [[rng.uniform(-1, 1) for _ in range(3)] for _ in range(3)]
        literal = json.dumps(values, separators=(",", ":"))
        lines.append(f"{leaf} = put {place()} {literal} --dtype float64 --requires-grad")
    names = list(leaves)
    for _ in range(rng.randint(5, 40)):
        name, a, b = f"v{len(names)}", rng.choice(names[-6:]), rng.choice(names)
        names.append(name)
        if rng.random() < 0.1:  # a node with two results, of which one goes unused
            lines.append(f"both = remote {place()} stack %{a},%{b}")
            pair = rng.sample([name, "unused"], 2)
            lines.append(f"{' '.join(pair)} = remote {place()} unbind %both")
            continue
        call = rng.choice(UNARY + BINARY * 2 + CUTS).replace("%a", f"%{a}").replace("%b", f"%{b}")
        how = rng.choice(["", "", " --async", " --from {}"]).format(place())
        lines.append(f"{name} = remote {place()} {call}{how}")
    # Every leaf gets a gradient, and whatever is not picked here is an unused branch.
    used = leaves + rng.sample(names, 2) + [rng.choice(names[-3:])]
    lines.append(f"all = remote {place()} stack {','.join('%' + name for name in used)}")
    lines += [f"loss = remote {place()} sum %all", "backward %loss"]
    return lines + [f"grad %{leaf}" for leaf in leaves] + ["context close"]


def gradients(ctl, seeds, place):
    lines = [line for seed in seeds for line in random_graph(seed, place)]
    return [json.loads(line) for line in ctl.batch(lines)]


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_graphs_over_three_workers_give_the_gradients_of_one(ctl, first):
    seeds = range(first, first + 50)
    placement = random.Random(first)
    alone = gradients(ctl, seeds, lambda: "w0")
    spread = gradients(ctl, seeds, lambda: placement.choice(WORKERS))
    assert sum(np.ptp(gradient) > 0 for gradient in alone) > len(alone) // 2
    np.testing.assert_allclose(spread, alone, rtol=1e-11, atol=1e-12)


@pytest.mark.quick
def test_the_engine_agrees_with_finite_differences_across_workers(ctl):
    def forward(x):
        return [
            f"x = put w0 {json.dumps(x, separators=(',', ':'))} --dtype float64 --requires-grad",
            "a = remote w1 tanh %x",
            "b = remote w2 mul %a %x --from w1",
            "unused = remote w0 exp %b",
            "c = remote w0 atan2 %b %a",
            "d = remote w2 add %c %b",
            "loss = remote w1 prod %d",
        ]

    x, step = np.array([0.3, -1.2, 0.7]), 1e-6
    [gradient] = ctl.batch(["context new w2", *forward(x.tolist()), "backward %loss", "grad %x"])
    moved = [x + sign * step * unit for unit in np.eye(3) for sign in (1, -1)]
    lines = [line for point in moved for line in [*forward(point.tolist()), "fetch %loss"]]
    losses = np.array(ctl.batch(lines), float)
    expected = (losses[::2] - losses[1::2]) / (2 * step)
    np.testing.assert_allclose(json.loads(gradient), expected, rtol=1e-7)


def test_gradients_repeat_bit_for_bit(ctl):
    """Float32 terms of very different sizes come from racing workers, so their order shows."""
    rng = random.Random(0)
    lines = ["context new w0", "x = put w0 [1.0] --requires-grad"]
    for index in range(30):
        factor = rng.choice([-1, 1]) * 10 ** rng.uniform(-4, 4)
        lines.append(f"t{index} = remote {WORKERS[index % 3]} mul %x {factor}")
    lines.append(f"all = remote w1 cat {','.join(f'%t{index}' for index in range(30))}")
    lines += ["loss = remote w2 sum %all", "backward %loss", "grad %x", "context close"]
    assert len(set(ctl.batch(lines * 30))) == 1


@pytest.mark.quick
def test_a_pass_crosses_workers_any_number_of_times(ctl):
    hops = [f"y = remote {WORKERS[index % 3]} add %y %x" for index in range(1500)]
    lines = ["context new w1", "x = put w0 1.0 --requires-grad", "y = fork %x", *hops]
    assert ctl.batch([*lines, "backward %y", "grad %x"]) == ["1501.0"]


def test_more_crossings_than_one_message_can_list(ctl):
    """w1 has over 4096 recv nodes to report to the root's worker, and w0 as many sends to hear."""
    lines = ["context new w2", "x = put w0 1.0 --requires-grad", "y = put w1 0.0"]
    lines += ["y = remote w1 add %y %x"] * 4200
    assert ctl.batch([*lines, "z = remote w2 neg %y", "backward %z", "grad %x"]) == ["-4200.0"]


def test_large_gradients_accumulate_from_concurrent_passes(cluster):
    ctl = cluster.ctl
    ctl("remote", "w0", "ones", "[200000]", "--name", "x", "--requires-grad")
    with ctl.context("w1") as inside:
        doubled = inside("remote", "w1", "mul", "w0:x", "w0:x")
        loss = inside("remote", "w2", "sum", inside("remote", "w2", "flip", doubled, "[0]"))
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: inside("backward", loss, "--retain-graph"), range(16)))
        assert set(inside.value("grad", "w0:x")) == {32}


@pytest.fixture
def x(ctl):
    return ctl("put", "w0", "[1.0,2.0]", "--name", "x", "--requires-grad")


def square_sum(inside, x):
    return inside("remote", "w2", "sum", inside("remote", "w1", "mul", x, x))


def test_contexts_that_share_a_parameter_do_not_disturb_each_other(ctl, x):
    with ctl.context("w0") as first, ctl.context("w1") as second:
        one, other = square_sum(first, x), second("remote", "w1", "sum", x)
        first("backward", one)
        second("backward", other)
        assert (first.value("grad", x), second.value("grad", x)) == ([2, 4], [1, 1])


def test_outside_its_context_a_result_is_a_constant(ctl, x):
    with ctl.context() as first, ctl.context() as second:
        first("remote", "w1", "mul", x, x, "--name", "y")
        assert "does not require grad" in second.fails(2, "backward", "w1:y", "--grad", "[1,1]")
        second("backward", second("remote", "w2", "dot", "w1:y", x))
        assert second.value("grad", x) == [1, 4]
    assert ctl.value("fetch", "w1:y") == [1, 4]
    assert ctl.json("status", "w1")[0]["nodes"] == 0


def test_a_second_pass_needs_the_graph_retained_and_fails_everywhere(cluster, x):
    with cluster.ctl.context() as inside:
        loss = square_sum(inside, x)
        inside("backward", loss)
        message = inside.fails(2, "backward", loss)
        assert message.startswith("tensorctl: w1: backward:") and "--retain-graph" in message
        wait_until(lambda: not any(w["requests"] for w in cluster.ctl.json("status")))
        assert inside.value("grad", x) == [2, 4]


def test_as_in_pytorch_a_graph_that_saved_nothing_can_run_again(ctl, x):
    with ctl.context() as inside:
        loss = inside("remote", "w2", "sum", inside("remote", "w1", "add", x, 1))
        inside("backward", loss)
        inside("backward", loss)
        assert inside.value("grad", x) == [2, 2]


def test_backward_explains_a_bad_root_or_gradient(ctl, x):
    with ctl.context() as inside:
        y = inside("remote", "w1", "mul", x, 3)
        assert "shape [2]" in inside.fails(2, "backward", y)
        assert "shape [3], but its tensor has [2]" in inside.fails(
            2, "backward", y, "--grad", "[1,2,3]"
        )
        assert "no backward pass" in inside.fails(3, "grad", x)
        assert "not a leaf" in inside.fails(2, "grad", y)
        inside("backward", y, "--grad", inside("put", "w2", "[10,20]"))
        assert inside.value("grad", x) == [30, 60]


def test_a_graph_keeps_the_value_that_a_step_replaced(ctl, x):
    with ctl.context() as slow, ctl.context() as fast:
        loss = slow("remote", "w0", "dot", x, x)
        fast("backward", square_sum(fast, x))
        fast("step", "sgd", x, "lr=0.25")
        slow("backward", loss)
        assert (slow.value("grad", x), ctl.value("fetch", x)) == ([2, 4], [0.5, 1])


def test_forks_share_a_leaf_and_a_step_updates_it_once(ctl, x):
    fork = ctl("fork", x, "--name", "twin")
    ctl("put", "w1", "[5.0]", "--name", "idle", "--requires-grad")
    with ctl.context("w2") as inside:
        inside("backward", inside("remote", "w1", "sum", fork))
        inside("step", "sgd", x, fork, "w1:idle", "lr=1")
        assert inside.value("grad", x) == [1, 1]
    assert (ctl.value("fetch", fork), ctl.value("fetch", "w1:idle")) == ([0, 1], [5])


def test_a_name_bound_again_is_a_new_leaf_with_no_state(ctl):
    def first_step():
        ctl("put", "w0", "[0.0]", "--name", "p", "--requires-grad")
        lines = ["context new w0", "loss = remote w1 sum w0:p", "backward %loss"]
        return ctl.batch([*lines, "step sgd w0:p lr=1 momentum=0.5", "fetch w0:p"])

    assert first_step() == first_step() == ["[-1.0]"]


@pytest.mark.quick
def test_several_trainers_step_one_parameter_and_lose_no_update(ctl):
    ctl("remote", "w0", "zeros", "[50000]", "--name", "p", "--requires-grad")
    step = (
        "context new w1\nl = remote w2 sum w0:p\nbackward %l\nstep sgd w0:p lr=1\ncontext close\n"
    )
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ctl.batch, [step * 25] * 4))
    assert set(ctl.value("fetch", "w0:p")) == {-100}


def test_a_step_that_fails_says_which_workers_applied_it(ctl, x):
    with ctl.context("w2") as inside:
        inside("backward", square_sum(inside, x))
        message = inside.fails(3, "step", "sgd", x, "w1:missing", "lr=0.5")
        assert message.endswith("w1:missing not found; applied on w0; not applied on w1")
        assert "applied on no worker" in inside.fails(2, "step", "sgd", x, "lr=-1")
        assert "not applied" not in inside.fails(3, "step", "sgd", x, "w0:missing", "lr=0.5")
    assert ctl.value("fetch", x) == [0, 0]


@pytest.mark.parametrize("order", [1, 2, 3.5, float("inf")])
def test_gradients_are_clipped_by_their_norm_across_workers(ctl, order):
    a, b = np.array([3.0, -4.0]), np.array([12.0])
    lines = ["context new w2"]
    for name, worker, values in (("a", "w0", a), ("b", "w1", b)):
        literal = json.dumps(values.tolist(), separators=(",", ":"))
        lines.append(f"{name} = put {worker} {literal} --dtype float64 --requires-grad")
        lines.append(f"backward %{name} --grad {literal}")
    lines += [f"clip-grad-norm %a %b max_norm=2 norm_type={order}", "grad %a", "grad %b"]
    norm, clipped_a, clipped_b = map(json.loads, ctl.batch(lines))
    both = np.concatenate([a, b])
    assert norm == pytest.approx(np.linalg.norm(both, order), rel=1e-12)
    np.testing.assert_allclose(clipped_a + clipped_b, both * 2 / (norm + 1e-6), rtol=1e-12)


@pytest.mark.quick
def test_closing_cancels_calls_in_flight_on_every_worker(cluster, x):
    with Wire(cluster, "w0") as home, Wire(cluster, "w1") as member:
        context = home.ask(open_context={}).context.id
        call = {"function": "mul", "arguments": [stored("x", worker="w0"), stored("1", True, "w2")]}
        parked = member.start(context=context, remote_call={"call": call, "keep": {"id": "2"}})
        later = {"call": call, "keep": {"names": ["late"]}, "async": True}
        member.ask(context=context, remote_call=later)
        wait_until(lambda: cluster.status("w2")["requests"] == 2)
        home.ask(close_context={"id": context})

        assert cluster.holdings() == {"w0 refs": 1, "w0 tensor_bytes": 8, "w1 refs": 1}
        for status, message in (
            member.failure(parked),
            member.refused(fetch={"handles": [handle("late")]}),
            member.refused(context=context, call=call),
        ):
            assert status == 3 and "closed" in message
        assert cluster.status("w1")["contexts"] == 0


def test_a_close_that_races_with_first_uses_leaves_nothing(cluster, x):
    call = {"function": "neg", "arguments": [stored("x", worker="w0")]}
    with Wire(cluster, "w0") as home, Wire(cluster, "w1") as member:
        for index in range(300):
            context = home.ask(open_context={}).context.id
            keep = {"id": str(index)}
            use = member.start(context=context, remote_call={"call": call, "keep": keep})
            for _ in range(index % 4):
                home.ask(status={})
            home.ask(close_context={"id": context})
            assert member.finish(use)[0].error.status in (0, 3)
    wait_until(lambda: cluster.holdings() == {"w0 refs": 1, "w0 tensor_bytes": 8})


def test_an_argument_may_be_dropped_as_soon_as_an_async_call_returns(cluster):
    with Wire(cluster, "w0") as owner, Wire(cluster, "w1") as callee:
        for index in range(100):
            owner.ask(np.array([index]), put={"keep": {"id": "1"}})
            call = {"function": "neg", "arguments": [stored("1", worker="w0")]}
            keep = {"id": str(index), "attached": True}
            callee.ask(remote_call={"call": call, "keep": keep, "async": True})
            owner.ask(drop={"handles": [handle("1")]})
            assert callee.fetch(str(index)) == [-index]


def test_a_call_leaves_no_send_node_on_the_owner_of_its_argument(cluster):
    cluster.ctl("put", "w0", "[1.0]", "--name", "x", "--requires-grad")
    with cluster.ctl.context("w0") as inside:
        assert inside.value("call", "w1", "neg", "w0:x") == [-1]
        assert cluster.status("w0")["nodes"] == 0


def test_a_pass_may_have_more_gradients_to_ship_than_a_connection_takes_requests(new_cluster):
    ctl = new_cluster(2, "--max-requests", 300).ctl
    ctl("remote", "w0", "ones", 33000, "--name", "x", "--requires-grad")
    ctl("remote", "w1", "ones", 33000, "--name", "g")
    sums = ["y = remote w1 add %y w0:x"] * 450
    lines = ["context new w0", "y = fork w1:g", *sums, "backward %y --grad w1:g"]
    assert ctl.batch([*lines, "g = grad w0:x", "call w0 min %g"]) == ["450.0"]
