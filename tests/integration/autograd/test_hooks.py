"""Hooks, retained gradients and anomalies, from the command line and from Lua."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import torch_orders
from harness import PATIENCE, wait_until
from scripts import lua, lua_fails

pytestmark = pytest.mark.threads

EXPECTED = json.loads((Path(__file__).parents[1] / "fixtures/torch_orders.json").read_text())


def leaf(ctl, ref, data="[1.0,2.0,3.0]"):
    worker, name = ref.split(":")
    return ctl("put", worker, data, "--name", name, "--requires-grad")


def square_on_w1(inside):
    """w0:x -> w1:y -> the loss on w0."""
    y = inside("remote", "w1", "mul", "w0:x", "w0:x")
    return y, inside("remote", "w0", "sum", y)


def gradient_of_squares(ctl):
    with ctl.context() as inside:
        inside("backward", square_on_w1(inside)[1])
        return inside.value("grad", "w0:x")


def script_for(graph):
    calls, raised, names = torch_orders.parse(graph)
    lines = ["local context <close> = td.context()", "local v, order = {}, {}"]
    for name, data in torch_orders.LEAVES.items():
        lines.append(f"v.{name} = td.tensor({{{str(data)[1:-1]}}}, {{requires_grad = true}})")
    for results, op, arguments in calls:
        left, right = (", ".join(f"v.{name}" for name in side) for side in (results, arguments))
        lines.append(f"{left} = td.{op}({right})")
        lines += [f"v.{name}:retain_grad()" for name in results]
    lines += [f"v.{name}.grad_fn:set_sequence_nr({torch_orders.FIRST})" for name in raised]
    lines.append("""
        local function make(kind, label)
          return function(gradients)
            order[#order + 1] = label
            if not label:find("1") then return end
            if kind == "tensor" then return gradients * 2 end
            for i, g in ipairs(gradients) do gradients[i] = -g end
            return gradients
          end
        end""")
    for kind, name, label in torch_orders.hooks(graph):
        owner = f"v.{name}" if kind == "tensor" else f"td.node(v.{name})"
        method = "register_prehook" if kind == "pre" else "register_hook"
        lines.append(f'{owner}:{method}(make("{kind}", "{label}"))')
    lines.append(f"""
        v.{names[-1]}:backward()
        local names, gradients = {{}}, {{}}
        for name in ("{" ".join(names)}"):gmatch("%S+") do
          names[#names + 1] = td.node(v[name]):name()
          gradients[name] = v[name].grad
        end
        return table.concat(order, ", "), table.concat(names, " "), gradients""")
    return "\n".join(lines)


@pytest.mark.parametrize("name", torch_orders.GRAPHS)
@pytest.mark.quick
def test_nodes_and_hooks_run_in_pytorchs_order(ctl, name):
    order, names, gradients = lua(ctl, script_for(torch_orders.GRAPHS[name]))
    assert order.split(", ") == EXPECTED[name]["order"].split(", ")
    assert names == EXPECTED[name]["names"]
    assert gradients == json.loads(EXPECTED[name]["gradients"])


@pytest.mark.skipif(
    not os.environ.get("TENSORD_TORCH_PYTHON"), reason="TENSORD_TORCH_PYTHON is not set"
)
def test_the_expected_orders_are_those_of_the_installed_pytorch():
    command = [os.environ["TENSORD_TORCH_PYTHON"], torch_orders.__file__]
    assert json.loads(subprocess.check_output(command, timeout=PATIENCE)) == EXPECTED


def test_hook_add_on_a_leaf_fires_in_every_context(ctl):
    leaf(ctl, "w0:x")
    hook = ctl("hook", "add", "w0:x", "clamp", "min=-1", "max=5")
    assert gradient_of_squares(ctl) == gradient_of_squares(ctl) == [2, 4, 5]
    ctl("hook", "remove", hook)
    assert gradient_of_squares(ctl) == [2, 4, 6]


def test_hook_remove_says_what_is_missing(ctl):
    leaf(ctl, "w0:x")
    hook = ctl("hook", "add", "w0:x", "neg")
    leaf(ctl, "w0:x")  # a new cell, so the hook has gone with the old one
    assert f"hook {hook} not found" in ctl.fails(3, "hook", "remove", hook)
    ctl("hook", "remove", hook, "--missing-ok")
    assert "is not a hook's id" in ctl.fails(2, "hook", "remove", "w0:x")
    assert ctl.batch(["h = hook add w0:x neg", "hook remove %h", "hook ls --json"]) == ["[]"]


def test_hook_ls_shows_leaves_and_nodes(ctl):
    leaf(ctl, "w0:x")
    on_leaf = ctl("hook", "add", "w0:x", "clamp", "min=-1", "max=0.5")
    with ctl.context() as inside:
        y, _ = square_on_w1(inside)
        on_node = inside("hook", "add", y, "neg", "--post")
        first, second = ctl.json("hook", "ls")
        assert first == {
            **{"id": on_leaf, "kind": "tensor", "function": "clamp", "variable": "w0:x"},
            **{"arguments": "min=-1 max=0.5", "node": None, "name": None, "context": None},
            "input_nr": 0,
        }
        assert (second["id"], second["kind"], second["name"]) == (on_node, "post", "MulBackward0")
        assert second["context"] == inside.context_id
        for where in ("w1", y, second["node"]):
            assert inside.json("hook", "ls", where) == [second]
        assert inside.json("hook", "ls", "w0:x") == [first]
    assert ctl("hook", "ls").splitlines()[1].split()[:3] == [on_leaf, "tensor", "w0:x"]
    assert ctl.json("hook", "ls") == [first]


def test_hooks_are_limited_and_listed_in_pages(ctl):
    leaf(ctl, "w0:x")
    source = """
        local x = td.get("x")
        for _ = 1, 1024 do x:register_hook("neg") end
        return #td.hooks(x), #td.hooks()"""
    assert lua(ctl, source) == (1024, 1024)
    assert "has 1024 hooks" in ctl.fails(7, "hook", "add", "w0:x", "neg")
    assert len({hook["id"] for hook in ctl.json("hook", "ls", "w0")}) == 1024
    assert gradient_of_squares(ctl) == [2, 4, 6]


def test_a_hook_keeps_its_tensor_arguments(ctl):
    leaf(ctl, "w0:x")
    ctl("put", "w2", "[1.0,0.0,1.0]", "--name", "mask")
    ctl("hook", "add", "w0:x", "mul", "w2:mask")
    ctl("drop", "w2:mask")
    assert gradient_of_squares(ctl) == [2, 0, 6]


def test_op_hooks_on_nodes_and_large_gradients(ctl):
    ctl("remote", "w0", "ones", "[300,400]", "--name", "x", "--requires-grad")
    with ctl.context() as inside:
        y, loss = square_on_w1(inside)
        inside("hook", "add", y, "add", "1", "--post")
        inside("hook", "add", y, "mul", "3", "--pre")
        inside("hook", "add", y, "add", "4")
        inside("backward", loss, "--detect-anomaly")
        assert inside.value("grad", "w0:x") == [[2 * ((1 + 4) * 3 + 1)] * 400] * 300


def test_hooks_on_send_and_recv_nodes(ctl):
    leaf(ctl, "w0:x")
    with ctl.context() as inside:
        _, loss = square_on_w1(inside)
        recv, send = (node["id"] for node in inside.json("graph", loss)["nodes"][1:3])
        inside("hook", "add", recv, "mul", "10", "--pre")
        inside("hook", "add", send, "neg", "--post")
        inside("hook", "add", recv, "-", "--post", stdin="local a, b = ...; print(#a, b[1][0])")
        assert "only pre- and post-hooks" in inside.fails(2, "hook", "add", recv, "neg")
        assert re.fullmatch(r"0\t\D*10\b.*\n", inside.run("backward", loss).stderr)
        assert inside.value("grad", "w0:x") == [-20, -40, -60]


def test_scripts_and_functions_as_hooks_print_to_the_caller(ctl, tmp_path):
    leaf(ctl, "w0:x")
    script = tmp_path / "scale.lua"
    script.write_text("return function(g, o) print(td.worker, #g); return g * o.by end")
    ctl("define", "w0", "scale_hook", script)
    ctl("hook", "add", "w0:x", "scale_hook", "by=10")
    with ctl.context() as inside:
        y, loss = square_on_w1(inside)
        inside("hook", "add", y, script, "by=-1")
        assert inside.run("backward", loss).stderr == "w1\t3\nw0\t3\n"
        assert inside.value("grad", "w0:x") == [-20, -40, -60]
    ctl("undefine", "w0", "scale_hook")


@pytest.mark.parametrize(
    ("words", "source", "code", "cause"),
    [
        (["sum"], "", 2, "the gradient has shape [], but its tensor has [3]"),
        (["to", "float64"], "", 2, "the gradient is float64, but its tensor is float32"),
        (["matmul", "[1.0,2.0]"], "", 2, "matmul: shapes [3] and [2] do not match"),
        (["sort"], "", 2, "it gave 2 gradients for 1"),
        (["-"], "return 1.5", 2, "it gave a gradient that is not a tensor"),
        (["-"], "error('too steep')", 1, "too steep"),
        (["-", "--post"], "local g = ...; return {g[1]}", 2, "it gave 1 gradients for 2"),
    ],
)
def test_a_hook_that_fails_ends_the_pass_everywhere(cluster, words, source, code, cause):
    ctl = cluster.ctl
    leaf(ctl, "w0:x")
    with ctl.context() as inside:
        y, loss = square_on_w1(inside)
        hook = inside("hook", "add", y, *words, stdin=source)
        done = inside.run("backward", loss, "--retain-graph")
        assert done.returncode == code
        assert re.match(f"tensorctl: w1: backward: \\w+ hook {hook} on MulBackward0: ", done.stderr)
        assert cause in done.stderr.splitlines()[0]
        wait_until(lambda: not any(worker["requests"] for worker in ctl.json("status")))
        inside.fails(3, "grad", "w0:x")
        inside("hook", "remove", hook)
        inside("backward", loss)
        assert inside.value("grad", "w0:x") == [2, 4, 6]


def test_a_hook_that_never_returns_ends_with_the_deadline(ctl):
    leaf(ctl, "w0:x")
    ctl("hook", "add", "w0:x", "-", stdin="td.sleep(1000)")
    with ctl.context() as inside:
        inside.fails(5, "backward", square_on_w1(inside)[1], "--timeout", "0.3")


def test_a_late_pass_names_the_worker_that_it_waits_for(ctl):
    leaf(ctl, "w1:x")
    ctl("hook", "add", "w1:x", "-", stdin="td.sleep(1000)")
    with ctl.context() as inside:
        # Of the two gradients that go to w1, one is left without an answer.
        loss = inside("remote", "w0", "sum", inside("remote", "w0", "mul", "w1:x", "2"))
        more = inside("remote", "w0", "sum", inside("remote", "w1", "neg", "w1:x"))
        total = inside("remote", "w0", "add", loss, more)
        assert "w1" in inside.fails(5, "backward", total, "--timeout", "1")


def test_mistakes_show_when_a_hook_is_added(ctl):
    leaf(ctl, "w0:x")
    ctl("put", "w0", "[1.0]", "--name", "constant")
    assert "clamp" in ctl.fails(3, "hook", "add", "w0:x", "clmap")
    assert "minimum" in ctl.fails(2, "hook", "add", "w0:x", "clamp", "minimum=1")
    assert "stdin:1" in ctl.fails(2, "hook", "add", "w0:x", "-", stdin="return (")
    assert "context" in ctl.fails(2, "hook", "add", "w0:x", "neg", "--pre")
    ctl.fails(2, "hook", "add", "w0:x", "neg", "--pre", "--post")
    ctl.fails(3, "hook", "add", "w0:nothing", "neg")
    with ctl.context() as inside:
        assert "does not require grad" in inside.fails(2, "hook", "add", "w0:constant", "neg")
    assert ctl.json("hook", "ls") == []


def test_a_profile_shows_hooks_and_their_node_once(ctl, tmp_path):
    leaf(ctl, "w0:x")
    with ctl.context() as inside:
        y, loss = square_on_w1(inside)
        inside("hook", "add", y, "neg", "--post")
        inside("backward", loss, "--profile", tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    seen = [(event.get("cat"), event["name"]) for event in events if event["ph"] == "X"]
    assert (seen.count(("hook", "neg")), seen.count(("backward", "MulBackward0"))) == (2, 1)


def test_retain_grad_sums_over_passes(ctl):
    leaf(ctl, "w0:x")
    with ctl.context() as inside:
        y, loss = square_on_w1(inside)
        assert "retain-grad" in inside.fails(2, "grad", y)
        inside("retain-grad", y, y, "w0:x")
        inside.fails(3, "grad", y)
        inside("hook", "add", y, "mul", "3")
        inside("backward", loss, "--retain-graph")
        assert inside.value("grad", y) == [3, 3, 3]
        inside("backward", loss)
        assert inside.value("grad", y) == [6, 6, 6]
        assert [hook["kind"] for hook in inside.json("hook", "ls")] == ["retain_grad", "tensor"]


@pytest.mark.parametrize(("op", "found"), [("sqrt", "infinity"), ("log", "NaN")])
def test_backward_detects_the_first_anomaly_on_another_worker(ctl, op, found):
    leaf(ctl, "w0:x", "[0.0,4.0]")
    with ctl.context() as inside:
        y = inside("remote", "w1", op, "w0:x")
        loss = inside("remote", "w2", "dot", y, "[1.0,1.0]" if op == "sqrt" else "[0.0,1.0]")
        node = inside.json("node", "show", y)
        assert inside.fails(1, "backward", loss, "--detect-anomaly", "--retain-graph") == (
            f"tensorctl: w1: backward: {node['name']} (node {node['id']}, forward op {op}) "
            f"gave {found} in its gradient 0"
        )
        inside("backward", loss)


def test_anomalies_of_hooks_sums_and_the_root(ctl):
    leaf(ctl, "w0:x", "1.0")
    with ctl.context() as inside:
        y = inside("remote", "w0", "add", "w0:x", "w0:x")
        words = ("backward", y, "--detect-anomaly", "--grad")
        assert inside.fails(1, *words, "nan").endswith("the gradient of the root has NaN")
        assert re.search(
            "reach AccumulateGrad .* add up to infinity", inside.fails(1, *words, 3e38)
        )
        hook = inside("hook", "add", y, "div", "0")
        assert f"hook {hook} (div) on AddBackward0" in inside.fails(1, *words, 1)


def test_lua_hooks_on_references_and_other_workers_nodes(ctl):
    source = """
        local context <close> = td.context()
        local x, scale = td.tensor({1.0, 2.0}, {requires_grad = true}), 3
        local y = td.remote("w1", "mul", x, x)
        y:register_hook(function(g, shift) return g * scale + shift end, 1)
        y:retain_grad()
        td.node(y):register_hook(function(gradients) return nil, gradients[2] end)
        local doubling = x:register_hook("mul", 2)
        x:register_hook("clamp", {max = 7})
        local listed = #td.hooks(y)
        doubling:remove()
        doubling:remove()
        y:to_here():sum():backward({detect_anomaly = true})
        return x.grad, td.grad(y), listed, td.hooks(x)[1]["function"]"""
    assert lua(ctl, source) == ([4, 7], [4, 4], 3, "clamp")


def test_a_lua_closure_outlives_its_script_and_may_remove_itself(ctl):
    leaf(ctl, "w0:x")
    source = """
        local left, handle = 2
        handle = td.get("x"):register_hook(function(g)
          left = left - 1
          if left == 0 then handle:remove() end
          return g + left + 10
        end)"""
    lua(ctl, source)
    assert [gradient_of_squares(ctl)[0] for _ in range(3)] == [13, 12, 2]


def test_a_closure_that_holds_its_own_tensor_ends_with_the_context(ctl):
    source = """
        local x = td.ones({1}, {requires_grad = true})
        td.context(function()
          local y = x * 2
          y:register_hook(function(g) return g * y end)
          y:backward()
        end)
        while #td.hooks() > 0 do td.sleep(0.01) end
        return true"""
    assert lua(ctl, source) is True


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("x:register_hook(function() error('no') end); x:backward()", 1, "no"),
        ("x:register_hook(function() return td.ones(2) end); x:backward()", 2, "shape [2]"),
        ("td.ones(1):register_hook(print)", 2, "does not require grad"),
        ("x:register_hook(5)", 2, "must be a function"),
        ("td.node('w0:0gone'):register_prehook(print)", 3, "no node"),
        ("td.node(x):register_hook(function() return x end); x:backward()", 2, "1 gradients for 0"),
    ],
)
def test_mistakes_with_lua_hooks(ctl, line, code, cause):
    start = "local c <close> = td.context(); local x = td.ones({1}, {requires_grad = true})\n"
    assert cause in lua_fails(ctl, code, start + line).splitlines()[0]
