"""Groups from the shell, Python and Lua: forming them, messages, and averaged gradients."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensord
from collectives import run, start
from harness import PATIENCE
from scripts import lua, lua_fails

pytestmark = pytest.mark.threads

X = ("w0:x", "w1:x", "w2:x")


@pytest.fixture
def stocked(ctl):
    """w0:x is [1, 2, 3], w1:x ten times that, and w2:x a hundred times."""
    ctl.batch(f"put w{n} [{10**n}.0,{2 * 10**n},{3 * 10**n}] --name x" for n in range(3))
    return ctl


def results(ctl, *words):
    """The worker and the value of each reference that a command prints."""
    refs = ctl(*words).splitlines()
    found = [(ref.partition(":")[0], ctl.value("fetch", ref)) for ref in refs]
    ctl("drop", *refs)
    return found


def test_all_reduce_prints_a_reference_for_each_member(stocked):
    assert results(stocked, "all-reduce", "w2:x", "w0:x") == [
        ("w2", [101, 202, 303]),
        ("w0", [101, 202, 303]),
    ]
    assert stocked("all-reduce", *X, "--op", "avg", "--name", "x").split() == list(X)
    assert stocked.value("fetch", "w1:x") == [37, 74, 111]
    assert stocked("all-reduce", "w0:x", "w0:x", "--name", "y").split() == ["w0:y.0", "w0:y.1"]
    assert "unknown reduction 'mean'" in stocked.fails(2, "all-reduce", *X, "--op", "mean")
    assert "2 names for 3 results" in stocked.fails(2, "all-reduce", *X, "--name", "a,b")


def test_reduce_gives_the_root_alone_a_result(stocked):
    assert results(stocked, "reduce", *X, "--op", "min", "--root", 1) == [("w1", [1, 2, 3])]
    assert "from 0 to 2" in stocked.fails(2, "reduce", *X, "--root", 3)


def test_reduce_scatter_gives_the_first_ranks_more_rows(stocked):
    assert results(stocked, "reduce-scatter", *X[:2]) == [("w0", [11, 22]), ("w1", [33])]


def test_gather_follows_the_order_of_arguments(stocked):
    assert results(stocked, "gather", "w1:x,w0:x") == [("w1", [10, 20, 30, 1, 2, 3])]


def test_all_gather_binds_names_and_records_edges_in_a_batch(ctl):
    assert ctl.batch("""
        put w0 [1.0] --name p --requires-grad
        put w1 [2.0] --name p --requires-grad
        context new w2
        a b = all-gather w0:p w1:p --name both
        a b = all-reduce %a %b --op avg
        loss = remote w2 dot %a %b
        backward %loss
        grad w0:p
        grad w1:p
    """)[2:] == ["[2.0]", "[4.0]"]


def test_broadcast_counts_the_root_once(stocked):
    copy = [10, 20, 30]
    assert results(stocked, "broadcast", "w1:x", "w0") == [("w1", copy), ("w0", copy)]
    assert results(stocked, "broadcast", "w1:x", "w0", "w1") == [("w0", copy), ("w1", copy)]
    stocked("broadcast", "w1:x", "w2", "--name", "p", "--requires-grad")
    assert stocked.json("info", "w2:p")["leaf"]
    assert "w7" in stocked.fails(3, "broadcast", "w1:x", "w7")


def test_scatter_takes_splits(stocked):
    assert results(stocked, "scatter", "w0:x", "w1", "--splits", "0,3") == [
        ("w0", []),
        ("w1", [1, 2, 3]),
    ]
    assert "add up to 2 rows" in stocked.fails(2, "scatter", "w0:x", "w1", "--splits", "1,1")
    assert "numbers of rows" in stocked.fails(2, "scatter", "w0:x", "w1", "--splits", "4,-1")


def test_all_to_all_takes_splits_for_each_member(stocked):
    assert results(stocked, "all-to-all", *X[:2], "--splits", "1,2", "--splits", "3,0") == [
        ("w0", [1, 10, 20, 30]),
        ("w1", [2, 3]),
    ]
    assert "3 numbers for 2" in stocked.fails(2, "all-to-all", *X[:2], "--splits", "1,1,1")


def test_a_failure_leaves_no_result_and_keeps_the_names(stocked, new_cluster):
    assert "w1:y" in stocked.fails(3, "all-reduce", "w0:x", "w1:y", "w2:x", "--name", "x")
    assert stocked.value("fetch", "w0:x") == [1, 2, 3]
    # Here w0 succeeds, and w1 then has no room for its result.
    ctl = new_cluster(2, "--max-references", 2).ctl
    ctl.batch(["put w0 1 --name x", "put w1 2 --name x", "put w1 3 --name y"])
    ctl.fails(7, "all-reduce", "w0:x", "w1:x")
    ctl.fails(7, "all-reduce", "w0:x", "w1:x", "--name", "x")
    assert ctl.value("fetch", "w0:x") == 1


def test_send_waits_for_its_recv(stocked):
    stocked.fails(5, "send", "w0:x", "w1", "--timeout", 0.2)
    with stocked.start("send", "w2:x", "w1", "--tag", -4) as sender:
        assert stocked("recv", "w1", "--tag", -4, "--name", "got").split() == ["w1:got", "w2"]
        assert sender.wait(PATIENCE) == 0
    assert stocked.value("fetch", "w1:got") == [100, 200, 300]


def test_recv_in_a_context_carries_the_gradient_back(ctl):
    ctl("put", "w0", "3.0", "--name", "p", "--requires-grad")
    with ctl.context() as inside, inside.start("send", "w0:p", "w1") as sender:
        lines = ["p = recv w1 w0", "y = remote w1 mul %p %p", "backward %y", "grad w0:p"]
        assert inside.batch(lines) == ["6.0"]
        assert sender.wait(PATIENCE) == 0


def test_barrier_holds_scripts_until_all_have_come(ctl):
    assert "1 of 2 have come to 'b'" in ctl.fails(5, "barrier", "b", 2, "--timeout", 0.3)
    with ctl.start("barrier", "b", 3) as first, ctl.start("barrier", "b", 3) as second:
        ctl("barrier", "other", 1)
        assert (first.poll(), second.poll()) == (None, None)
        ctl("barrier", "b", 3)
        assert (first.wait(PATIENCE), second.wait(PATIENCE)) == (0, 0)


@pytest.mark.quick
def test_step_averages_replicas(ctl):
    parameters = [f"w{rank}:{name}" for rank in range(3) for name in "abc"]
    ctl.batch(f"put {p[:2]} [0.0,0] --name {p[3:]} --requires-grad" for p in parameters)
    with ctl.context() as inside:
        inside.batch(f"backward w{rank}:a --grad [{rank},3]" for rank in range(3))
        inside("backward", "w1:b", "--grad", "[3,6]")
        assert "same number" in inside.fails(2, "step", "sgd", *parameters[1:], "--average")
        inside("step", "sgd", *parameters, "lr=1", "--average")
        inside.fails(3, "grad", "w2:c")
    stepped = ["[-1.0, -3.0]", "[-1.0, -2.0]", "[0.0, 0.0]"]
    assert ctl.batch(f"fetch {p}" for p in parameters) == stepped * 3


def test_python_members_form_groups_and_use_them_at_once(rpc):
    def member(rank):
        everyone = tensord.new_group(["w0", "w1", "w2"], rank)
        total = everyone.all_reduce([rank], async_op=True)
        pair = tensord.new_group(["w2", "w1"], 2 - rank, name="pair") if rank else None
        gathered = pair.all_gather([rank]).to_here().tolist() if pair else None
        tensord.barrier("done", 3)
        return total.wait().to_here().tolist(), gathered

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(member, range(3))) == [([3], None), ([3], [2, 1]), ([3], [2, 1])]


def test_python_messages_match_in_order_for_each_sender_and_tag(rpc):
    first, second, third = tensord.new_group_members(range(3))
    sends = [
        first.send(np.ones(1 << 20), 2, async_op=True),
        first.send(np.ones(2), 2, async_op=True),
        first.send(np.ones(3), 2, tag=5, async_op=True),
        second.send(np.ones(4), 2, async_op=True),
    ]
    got = [third.recv(tag=5), third.recv(1), third.recv(), third.recv()]
    assert [(ref.info()["shape"], sender) for ref, sender in got] == [
        ([3], 0),
        ([4], 1),
        ([1 << 20], 0),
        ([2], 0),
    ]
    tensord.wait_all(sends)
    with pytest.raises(tensord.InvalidError, match="source 3 is out of range"):
        third.recv(3)


def test_python_averages_gradients_in_several_buckets(rpc):
    members = tensord.new_group_members(range(2))
    kinds = [(3, np.float32), (70000, np.float64), (2, np.float32)]
    replicas = [
        [tensord.put(rank, np.zeros(*kind), requires_grad=True) for kind in kinds]
        for rank in range(2)
    ]
    with tensord.context() as context:
        for rank, leaves in enumerate(replicas):
            gradients = [np.full(n, rank + 1 + 2 * n, dtype) for n, dtype in kinds]
            tensord.backward(context, leaves, gradients=gradients)
        tensord.wait_all(
            m.average_gradients(context, replicas[m.rank], async_op=True) for m in members
        )
        means = tensord.get_gradients(context, replicas[1]).values()
        assert [set(mean) for mean in means] == [{7.5}, {140001.5}, {5.5}]
        tensord.backward(context, replicas[0][0], gradients=[np.ones(3, np.float32)])
        tensord.DistributedOptimizer("sgd", replicas[0] + replicas[1], 1).step(
            context, average=True
        )
    assert [leaves[0].to_here().tolist() for leaves in replicas] == [[-8, -8, -8]] * 2


@pytest.mark.parametrize(
    ("operation", "tensor", "terms", "shown"),
    [
        ("all_gather", np.ones(2), {}, "all_gather of float64 [2]"),
        ("all_reduce", np.ones(70000), {}, "all_reduce (sum) of float64 [70000]"),
        ("all_reduce", np.ones(2, np.int32), {}, "all_reduce (sum) of int32 [2]"),
        ("all_reduce", np.ones(2), {"op": "max"}, "all_reduce (max) of float64 [2]"),
        ("barrier", None, {}, "barrier"),
    ],
)
def test_members_that_disagree_all_see_the_difference(rpc, operation, tensor, terms, shown):
    members = tensord.new_group_members(range(3))
    futures = [member.all_reduce(np.ones(2), async_op=True) for member in members[:2]]
    for future in [*futures, start(members[2], operation, tensor, **terms)]:
        with pytest.raises(tensord.InvalidError) as raised:
            future.wait()
        assert "has all_reduce (sum) of float64 [2]" in str(raised.value)
        assert f"w2 (rank 2) has {shown}" in str(raised.value)
    assert run(members, "all_reduce", [[1]] * 3)[0].to_here() == 3


def test_a_member_that_never_comes_is_named(rpc):
    with pytest.raises(tensord.TimedOutError, match=r"waiting for w2 \(rank 1\)"):
        tensord.new_group(["w1", "w2"], 0, timeout=0.3)
    members = tensord.new_group_members(range(3))
    run(members, "barrier", [None] * 3)
    for future in [member.barrier(timeout=1, async_op=True) for member in members[:2]]:
        with pytest.raises(tensord.TimedOutError, match="waiting for w2"):
            future.wait()
    with pytest.raises(tensord.TimedOutError, match="waiting for w2"):
        members[2].barrier()


EVERY_WORKER = """
local workers, futures = td.workers(), {}
for i, worker in ipairs(workers) do futures[i] = td.call_async(worker, member, workers, id) end
return table.unpack(td.wait_all(futures))
"""


@pytest.mark.quick
def test_lua_members_run_every_collective(ctl):
    source = """
    local function member(workers)
      local g = td.group(workers)
      local x = td.tensor({1, 2, 3}) * (g:rank() + 1)
      local later = g:all_gather_async(x[0])
      g:barrier()
      td.barrier("lua", g:size())
      local reduced, gathered = g:reduce(x, {root = 1, op = "max"}), g:gather(x[1], {root = 1})
      return td.cat({
        later:wait(), g:all_reduce(x), g:broadcast(g:rank() == 2 and x or nil, {root = 2}),
        g:scatter(x), g:reduce_scatter(x), g:all_to_all(x, {splits = {0, 1, 2}}),
        reduced or x, gathered or x,
      })
    end"""
    common = [1, 2, 3, 6, 12, 18, 3, 6, 9]
    assert lua(ctl, source + EVERY_WORKER) == (
        [*common, 1, 6, 1, 2, 3, 1, 2, 3],
        [*common, 2, 12, 1, 2, 3, 3, 6, 9, 2, 4, 6],
        [*common, 3, 18, 2, 3, 4, 6, 6, 9, 3, 6, 9, 3, 6, 9],
    )


@pytest.mark.quick
def test_lua_members_pass_messages_and_gradients_in_a_group_with_a_given_id(ctl):
    source = """
    local id = td.new_group_id()
    local function member(workers, id)
      local g = td.group(workers, {id = id})
      local sent = g:send_async({word = td.worker}, (g:rank() + 1) % 3, {tag = 2})
      local message, sender = g:recv({tag = 2})
      sent:wait()
      local context <close> = td.context()
      local w = td.tensor(g:rank() + 1.0, {requires_grad = true})
      local total = g:all_reduce(w * w)
      total:backward()
      local own = w.grad:item()
      g:average_gradients(w)
      return string.format("%s %d %g %g", message.word, sender, own, w.grad:item())
    end"""
    assert lua(ctl, source + EVERY_WORKER) == ("w2 2 6 12", "w0 0 12 12", "w1 1 18 12")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("td.group({'w1'})", "w0 is not among the members"),
        ("td.group({})", "out of range for a group of 0"),
        ("td.group({'w0', 'w0'})", "give `rank`"),
        ("td.group({'w0'}, {id = 'a b'})", "a group's id takes"),
        ("td.group({'w0'}):all_reduce()", "must give one tensor"),
        ("td.group({'w0'}):all_gather(td.ones(1), {op = 'sum'})", "op"),
        ("td.group({'w0'}):scatter(td.ones(1), {splits = {1, 0}})", "a list of 1 numbers"),
        ("td.group({'w0'}):send(1, -1)", "out of range"),
        ("td.group({'w0'}).barrier(3)", "must be a group"),
    ],
)
def test_lua_mistakes_are_named(ctl, source, message):
    assert message in lua_fails(ctl, 2, source)
