"""Looking at the autograd graph, and changing the order of its nodes."""

import json
import re
import subprocess

import numpy as np
import pytest
import tensord
from harness import PATIENCE, ROOT, read_line, wait_until
from scripts import lua

NASTY = 'say "hi"\nC:\\new\\N &lt; <b>é\\'


@pytest.fixture
def inside(ctl):
    ctl("put", "w0", "[1.0,2.0,3.0]", "--name", "x", "--requires-grad")
    with ctl.context() as context:
        yield context


def square_on_w1(inside):
    return inside("remote", "w0", "sum", inside("remote", "w1", "mul", "w0:x", "w0:x"))


def render(dot, form):
    done = subprocess.run(
        ["dot", f"-T{form}"],
        input=dot,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=True,
    )
    assert done.stderr == ""
    return done.stdout


def test_graph_as_a_tree(inside):
    tree = inside("graph", square_on_w1(inside))
    assert re.sub(r"(?<=[:=])\d\w*", "#", tree).splitlines() == [
        "SumBackward0 w0:# float32[] seq=#",
        "└─ RecvRpcBackward w0:# float32[3] seq=# message=#",
        "   └─ SendRpcBackward w1:# float32[3] seq=# message=#",
        "      └─ MulBackward0 w1:# float32[3] seq=#",
        "         ├─ RecvRpcBackward w1:# float32[3] seq=# message=#",
        "         │  └─ SendRpcBackward w0:# float32[3] seq=# message=#",
        "         │     └─ AccumulateGrad w0:# float32[3] variable=w0:x",
        "         └─ RecvRpcBackward w1:# (see above)",
    ]


def test_graph_as_json_pairs_sends_with_recvs(inside):
    _, second, _ = inside("remote", "w0", "unbind", "w0:x").split()
    graph = inside.json("graph", inside("remote", "w1", "neg", second))
    assert graph["complete"] is True
    neg, recv, send, unbind, leaf = graph["nodes"]
    assert (neg["name"], neg["op"], neg["worker"]) == ("NegBackward0", "neg", "w1")
    assert neg["inputs"] == [{"dtype": "float32", "shape": [], "device": "cpu"}]
    assert neg["sequence_nr"] > recv["sequence_nr"]
    assert (recv["partners"], recv["message"]) == ([send["id"]], send["message"])
    assert send["next_functions"] == [{"node": unbind["id"], "input_nr": 1}]
    assert (leaf["variable"], leaf["op"], leaf["sequence_nr"]) == ("w0:x", None, 2**63 - 1)
    assert inside.json("graph", send["id"])["nodes"] == [send, unbind, leaf]


def test_graph_follows_the_members_of_a_collective(inside):
    inside("put", "w1", "[1.0,1.0,1.0]", "--name", "y", "--requires-grad")
    total, _ = inside("all-reduce", "w0:x", "w1:y").split()
    here, x, there, y = inside.json("graph", total)["nodes"]
    assert here["name"] == there["name"] == "AllReduceBackward"
    assert (here["partners"], there["partners"]) == ([there["id"]], [here["id"]])
    assert (x["variable"], y["variable"]) == ("w0:x", "w1:y")
    assert len(json.loads(render(inside("graph", total, "--dot"), "json"))["edges"]) == 3
    inside("hook", "add", there["id"], "mul", "5", "--post")
    inside("backward", total, "--grad", "[1.0,2.0,3.0]", "--detect-anomaly")
    assert inside.value("grad", "w1:y") == [5, 10, 15]


def test_the_example_draws_its_graph(ctl):
    assert "LinearBackward0" in render(ctl.shell(str(ROOT / "examples" / "graph.sh")), "svg")


def test_graphviz_renders_any_names_and_metadata(inside):
    name = 'a"b\\N&lt;'
    inside("put", "w1", "[1.0,2.0,3.0]", "--name", name, "--requires-grad")
    product = inside("remote", "w0", "mul", "w0:x", f"w1:{name}")
    inside("node", "set", product, f"{NASTY}={NASTY}", f"long={'é' * 5000}")
    drawing = json.loads(render(inside("graph", product, "--dot"), "json"))
    clusters = [item for item in drawing["objects"] if item["name"].startswith("cluster")]
    assert {item["label"]: len(item["nodes"]) for item in clusters} == {"w0": 3, "w1": 2}
    texts = [step.get("text") for item in drawing["objects"] for step in item["_ldraw_"]]
    quoted = json.dumps(NASTY, ensure_ascii=False)
    assert {f"w1:{name}", f"{quoted}={quoted}", "float32[3]"} <= set(texts)
    assert len(drawing["edges"]) == 4
    assert len(inside("graph", product).splitlines()) == 5
    assert "not shown" in render(inside("graph", product, "--dot", "--limit", "2"), "svg")


def test_a_long_graph_is_paged_and_bounded(inside):
    source = """
        local y = td.get("x")
        for i = 1, 3000 do y = i % 1000 == 0 and td.call("w1", "neg", y) or y + y end
        td.set("long", y)"""
    lua(inside, source)
    total = 2997 + 3 * 5 + 1
    graph = inside.json("graph", "w0:long", "--limit", "0")
    assert graph["complete"] is True
    assert len({node["id"] for node in graph["nodes"]}) == len(graph["nodes"]) == total
    cut = inside.run("graph", "w0:long", "--json")
    assert "past these 1000 nodes" in cut.stderr
    assert json.loads(cut.stdout)["complete"] is False
    lines = inside("graph", "w0:long", "--limit", "0").splitlines()
    assert sum("float32[3]" in line for line in lines) == total
    assert max(map(len, lines)) < 200


def test_a_node_with_too_many_links_says_so(inside):
    source = """
        local parts = {}
        for i = 1, 5000 do parts[i] = td.get("x") end
        td.set("wide", td.cat(parts))"""
    lua(inside, source)
    done = inside.run("graph", "w0:wide", "--json")
    assert "too many" in done.stderr
    assert json.loads(done.stdout)["complete"] is False


def test_graph_refuses_what_has_none(ctl, inside):
    ctl("put", "w0", "[1.0]", "--name", "constant")
    assert "does not require grad" in inside.fails(2, "graph", "w0:constant")
    inside.fails(3, "graph", "w0:nothing")
    ctl.fails(2, "graph", "w0:x")
    inside.fails(2, "graph", "w0:x", "--limit", "-1")
    inside.fails(2, "graph", "w0:x", "--dot", "--json")


def test_node_show_finds_a_node_only_while_it_is_there(ctl, inside):
    y = inside("remote", "w0", "log_softmax", "w0:x", "0")
    node = inside.json("node", "show", y)
    assert inside.json("node", "show", node["id"]) == node
    assert "name            LogSoftmaxBackward0" in inside("node", "show", y).splitlines()
    with ctl.context() as other:
        other.fails(3, "node", "show", node["id"])
    inside("drop", y)
    assert "no node of this context" in inside.fails(3, "node", "show", node["id"])


def test_node_set_changes_all_or_nothing(inside):
    y = inside("remote", "w0", "neg", "w0:x")
    inside("node", "set", y, "a=1", "b=w0:x", "c=3", "--sequence-nr", "77")
    inside("node", "set", y, "a=", "c=x=y", "never=")
    assert "limit" in inside.fails(7, "node", "set", y, f"d={'d' * 20000}", "--sequence-nr", "5")
    inside.fails(2, "node", "set", y, "--sequence-nr", "-1")
    inside.fails(2, "node", "set", y, "word")
    inside.fails(2, "node", "set", y)
    node = inside.json("node", "show", y)
    assert (node["metadata"], node["sequence_nr"]) == ({"b": "w0:x", "c": "x=y"}, 77)


def two_branches(inside):
    """On w0, one branch comes from w1, and a later one is local. Each prints when it runs."""
    inside("put", "w1", "[0.1,0.2,0.3]", "--name", "far", "--requires-grad")
    remote = inside("remote", "w0", "mul", "w1:far", "w0:x")
    local = inside("remote", "w0", "exp", "w0:x")
    loss = inside("remote", "w0", "dot", remote, local)
    recv = inside.json("node", "show", remote)["next_functions"][0]["node"]
    for name, node in {"remote": remote, "local": local, "recv": recv}.items():
        inside("hook", "add", node, "-", "--pre", stdin=f"print('{name}')")
    return loss, remote, recv


def test_a_sequence_number_changes_the_order_and_not_the_gradients(ctl, inside):
    outcomes = []
    for raised in range(3):
        with ctl.context() as context:
            loss, *branch = two_branches(context)
            for node in branch[:raised]:
                context("node", "set", node, "--sequence-nr", 10**15)
            order = context.run("backward", loss).stderr.split()
            outcomes.append((order, context("grad", "w0:x"), context("grad", "w1:far")))
    assert [outcome[0] for outcome in outcomes] == [
        ["local", "remote", "recv"],
        ["remote", "local", "recv"],
        ["remote", "recv", "local"],
    ]
    assert len({outcome[1:] for outcome in outcomes}) == 1


def test_prioritize_overlaps_the_transfer_with_the_local_branch(inside):
    loss, _, _ = two_branches(inside)
    local = inside.json("node", "show", loss)["next_functions"][1]["node"]
    gate = "while not td.get('open', false) do td.sleep(0.005) end"
    inside("hook", "add", local, "-", "--pre", stdin=gate)
    inside("prioritize", loss)
    with inside.start("backward", loss) as backward:
        assert [read_line(backward.stderr) for _ in range(3)] == ["remote", "recv", "local"]
        wait_until(lambda: inside.run("grad", "w1:far").returncode == 0, "the gradient on w1")
        assert backward.poll() is None
        lua(inside, "td.set('open', true)")
        assert backward.wait(PATIENCE) == 0


def test_nodes_from_lua(ctl):
    source = """
        local context <close> = td.context()
        local x = td.ones({2}, {requires_grad = true})
        local node = (td.call("w1", "neg", x) * x).grad_fn
        collectgarbage()
        local edges = node:next_functions()
        local send = edges[1].node:partners()[1]
        send:set_metadata("tags", {"a", {b = 2}})
        send:set_metadata("gone", 1)
        send:set_metadata("gone", nil)
        send:set_sequence_nr(5)
        return node:name(), edges[2].node == td.node(x), x.grad_fn == nil, send:info().worker,
          td.node(tostring(send)):metadata(), send:sequence_nr(), send:requires_grad(),
          td.prioritize(node), node:sequence_nr() > 1 << 52"""
    expected = ("MulBackward0", True, True, "w1", {"tags": ["a", {"b": 2}]}, 5, True, 1, True)
    assert lua(ctl, source) == expected


def test_nodes_from_python(rpc):
    x = tensord.put("w0", [1.0, 2.0], requires_grad=True)
    with tensord.context():
        node = tensord.remote("w1", "mul", (x, x)).grad_fn
        assert x.grad_fn is None
        assert tensord.remote("w1", "ones", ([1],)).grad_fn is None
        (recv, input_nr), again = node.next_functions
        assert (node.name(), node.requires_grad, again) == ("MulBackward0", True, (recv, input_nr))
        assert recv.partners[0].next_functions == ((x.node(), 0),)
        node.metadata.update(sizes=[1, 2.5], other={"a": None}, gone=True)
        del node.metadata["gone"]
        assert node.metadata == {"sizes": [1, 2.5], "other": {"a": None}}
        with pytest.raises(tensord.InvalidError, match="tensor"):
            node.metadata["array"] = np.ones(2)
        node.sequence_nr = 9
        assert (node.prioritize(), node.sequence_nr) == (1, 9 + 2**52)
        assert [item["worker"] for item in node.graph()] == ["w1", "w1", "w0", "w0"]
        assert len(node.graph(limit=3)) == 3
    with pytest.raises(tensord.NotFoundError):
        node.name()


def test_hooks_from_python(rpc):
    x = tensord.put("w0", [1.0, 2.0], requires_grad=True)
    with x.register_hook("clamp", kwargs={"max": 50}) as handle, tensord.context() as context_id:
        y = tensord.remote("w1", "mul", (x, x))
        y.retain_grad()
        y.register_hook(source="local g, by = ...; return g * by", args=(5,))
        y.grad_fn.register_prehook("mul", (np.array([2, 3], "float32"),))
        y.grad_fn.register_hook("add", (1,))
        assert [hook["id"] for hook in tensord.list_hooks(x)] == [handle.id]
        assert len(tensord.list_hooks("w1")) == len(tensord.list_hooks(y.grad_fn)) == 4
        loss = tensord.remote("w0", "sum", (y,))
        tensord.backward(context_id, loss, retain_graph=True)
        gradients = tensord.get_gradients(context_id, [x, y])
        assert (gradients[x].tolist(), gradients[y].tolist()) == ([22, 50], [5, 5])
        y.register_hook("mul", (float("nan"),))
        with pytest.raises(tensord.FailedError, match="gave NaN"):
            tensord.backward(context_id, loss, detect_anomaly=True)
    tensord.remove_hook(handle.id)
    assert tensord.list_hooks("w0") == tensord.list_hooks("w1") == []
