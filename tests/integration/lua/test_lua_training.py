"""Autograd in scripts, custom functions, and the examples."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from harness import PATIENCE, ROOT, read_line, wait_until
from scripts import lua, lua_fails, parse

from examples import test_demo

demo = test_demo.demo
EXAMPLES = ROOT / "examples" / "lua"

CUBE = """
    local cube = td.custom_function{
      name = "cube",
      forward = function(saved, scale, x) saved.x = x; return scale * x ^ 3, x * 0, "text" end,
      backward = function(saved, gradient, unused)
        assert(unused:sum():item() == 0 and saved.needs_input_grad[2])
        %s
      end,
    }
"""
DERIVATIVE = "return nil, td.call('w2', 'mul', 3 * saved.x ^ 2, gradient)"


@pytest.mark.quick
def test_edges_follow_nested_calls_both_ways(ctl):
    ctl("put", "w0", "[1.0,2.0]", "--name", "x", "--requires-grad")
    ctl("put", "w2", "[3.0,5.0]", "--name", "w", "--requires-grad")
    source = """
        local function inner(y) return y * td.get("w"), y:exp() end
        return td.call("w2", inner, td.call("w0", "square", ...)):sum()
    """
    ctl("define", "w1", "model", "-", stdin=source)
    with ctl.context("w2") as inside:
        inside("backward", inside("remote", "w1", "model", "w0:x"))
        assert inside.value("grad", "w0:x") == [6.0, 20.0]
        assert inside.value("grad", "w2:w") == [1.0, 4.0]
        assert lua(inside, "local x = ...; (x * 2):sum():backward(); return x.grad", "w0:x") == [
            8.0,
            22.0,
        ]
        assert lua(inside, "return (... * 2).requires_grad", "w0:x", "--no-grad") is False
    ctl("undefine", "w1", "model")


def test_edges_follow_a_put_unless_it_makes_a_leaf(ctl):
    source = """
        local x = td.tensor({1.0, 2.0}, {requires_grad = true})
        local context <close> = td.context()
        local same, wide = td.put("w1", x), td.put({"w2", dtype = "float64"}, x * 2)
        local leaf = td.put({"w1", requires_grad = true}, x)
        td.remote("w1", function(a, b, c) return (a + b + 10 * c):sum() end, same, wide, leaf)
            :backward()
        return x.grad, td.grad(leaf), wide:to_here().dtype
    """
    assert lua(ctl, source) == ([3.0, 3.0], [10.0, 10.0], "float64")


def test_leaves_are_parameters_in_each_context_of_the_script(ctl):
    ctl("put", "w0", "[1.0]", "--name", "a", "--requires-grad")
    ctl("fork", "w0:a", "--name", "twin", "--requires-grad")
    ctl("put", "w1", "[1.0]", "--name", "far", "--requires-grad")
    source = """
        local far, list, keywords = ...
        local a, twin, made = list[1], keywords.twin, td.ones(1, {requires_grad = true})
        td.set("made", made)
        for _ = 1, 2 do
          td.context(function()
            td.backward(a + 2 * twin + 3 * made + 4 * far:to_here())
            td.step("sgd", {a = a, rest = {twin, made, far}}, {lr = 1})
          end)
        end
        return a, twin, made, far:to_here(), a.grad
    """
    expected = ([-1.0], [-3.0], [-5.0], [-7.0], None)
    assert lua(ctl, source, "ref:w1:far", "w0:a,w0:a", "twin=w0:twin") == expected
    assert ctl("fetch", "w0:made") == "[-5.0]"


def test_contexts_nest_and_no_grad_records_nothing(cluster, ctl):
    source = """
        local x = td.tensor({3.0, 4.0}, {requires_grad = true})
        local outer = td.context()
        local y = x * x
        local inner = td.context(function()
          assert(not y.requires_grad);
          (x * y):backward({1, 0}, {retain_graph = true})
          return td.grad(x)
        end)
        assert(not td.no_grad(td.neg, x).requires_grad and (-x).requires_grad)
        assert(not pcall(td.no_grad, error) and (-x).requires_grad)
        td.remote("w1", "sum", y):backward()
        local norm = td.clip_grad_norm(x, 0.5, {norm_type = math.huge})
        return inner, norm, x.grad:round({decimals = 3})
    """
    assert lua(ctl, source) == ([9.0, 0.0], 8.0, [0.375, 0.5])
    assert cluster.holdings() == {}


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        ("x:backward()", 2, "needs a context"),
        ("td.context(); x:detach():backward()", 2, "does not require grad"),
        ("td.context(); td.grad(x)", 3, "has no gradient"),
        ("td.context(); td.step('sgd', {x, x * 2})", 2, "parameter 2 is not a leaf"),
        ("td.context(); td.step('sdg', x)", 3, "sgd"),
        ("td.context(); local t = {}; t[1] = t; td.step('sgd', t)", 7, "contains itself"),
        ("td.context(); local y = x * x; y:backward(); y:backward()", 2, "retain"),
    ],
)
def test_mistakes_in_training_name_their_cause(ctl, source, code, words):
    assert words in lua_fails(ctl, code, f"local x = td.ones(1):requires_grad_(); {source}")


@pytest.mark.threads
def test_a_custom_backward_runs_after_its_script_has_ended(ctl):
    ctl("put", "w0", "[1.0,2.0]", "--name", "x", "--requires-grad")
    ctl("define", "w1", "cube", "-", stdin=CUBE % DERIVATIVE + "return cube(1, ...):sum()")
    with ctl.context() as inside:
        root = inside("remote", "w1", "cube", "w0:x")
        ctl("undefine", "w1", "cube")
        assert lua(ctl, "return 'other calls come between'", worker="w1")
        inside("backward", root)
        assert inside.value("grad", "w0:x") == [3.0, 12.0]


@pytest.mark.threads
def test_a_custom_backward_runs_while_its_script_waits(ctl):
    source = (
        CUBE % ("print('back'); " + DERIVATIVE)
        + """
        local x = td.tensor({2.0}, {requires_grad = true})
        for _ = 1, 2 do
          local context <close> = td.context()
          local y = cube(1, (cube(1, x)))
          td.set("y", y)
          y:backward()
          td.set("gradient", x.grad)
        end
        return td.get("gradient"), cube(2, x)
    """
    )
    done = ctl.run("run", "w0", "-", stdin=source)
    assert (done.stdout, done.stderr) == ("[2304.0]\n[16.0]\n[0.0]\ntext\n", "back\n" * 4)


@pytest.mark.parametrize(
    ("backward", "code", "words"),
    [
        ("return nil, td.ones(3)", 2, "cube: argument 2: the gradient has shape [3], but"),
        ("return nil, gradient:double()", 2, "the gradient is float64"),
        ("return nil, 1", 2, "must be a tensor or nil"),
        ("return gradient", 2, "backward gave 1 gradients for 2 arguments"),
        ("error('stop')", 1, "w0: stdin:7: stop\n  w0: stdin:7\n  w0: stdin:10"),
        ("return nil, ('x'):rep(1 << 30)", 7, "max-script-memory"),
        ("while true do end", 5, "timed out"),
    ],
)
def test_a_bad_backward_ends_the_pass(ctl, backward, code, words):
    source = CUBE % backward + "td.context(); cube(1, td.ones(1):requires_grad_()):backward()"
    assert words in lua_fails(ctl, code, source, "--timeout", 0.5 if code == 5 else PATIENCE)


@pytest.mark.threads
def test_closing_the_caller_s_context_ends_the_script(ctl, tmp_path):
    (tmp_path / "f.lua").write_text("print('running'); while true do td.ones(1) end")
    with ctl.context() as inside, inside.start("run", "w1", tmp_path / "f.lua") as process:
        assert read_line(process.stderr) == "running"
        inside("context", "close")
        assert process.wait(PATIENCE) == 3


def resident_kib(pid):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def test_a_long_training_loop_keeps_memory_flat(new_cluster, tmp_path):
    """TENSORD_LONG_STEPS=100000 runs it in full."""
    steps = int(os.environ.get("TENSORD_LONG_STEPS", "2000"))
    thrifty = ":quarantine_size_mb=1:detect_stack_use_after_return=0"
    cluster = new_cluster(2, env={"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + thrifty})
    (tmp_path / "train.lua").write_text("""
        local steps = ...
        local first = td.randn({16, 8}, {seed = 1, requires_grad = true})
        local second = td.remote({"w1", requires_grad = true}, "zeros", {1, 16})
        local tanh = td.custom_function{
          forward = function(saved, x) saved.y = x:tanh(); return saved.y end,
          backward = function(saved, gradient) return gradient * (1 - saved.y ^ 2) end,
        }
        local function head(h, y) return td.mse_loss(td.linear(h, second:to_here()), y) end
        for step = 1, steps do
          local context <close> = td.context()
          local x = td.randn({64, 8}, {seed = step})
          local loss = td.remote("w1", head, tanh(td.linear(x, first)), x:sum(1, true):tanh())
          loss:backward()
          td.step("adam", {first, second}, {lr = 0.01})
          if step == steps // 5 or step == steps then
            print(loss:to_here(), collectgarbage("count"))
            while not td.get("seen." .. step, false) do td.sleep(0.01) end
          end
        end
    """)
    sizes = []
    with cluster.ctl.start("run", "w0", tmp_path / "train.lua", steps, "--timeout", 0) as process:
        for step in (steps // 5, steps):
            loss, heap = map(float, wait_until(process.stderr.readline).split())
            sizes.append([heap, *(resident_kib(cluster.pid(worker)) for worker in ("w0", "w1"))])
            assert cluster.status("w0")["tensor_bytes"] < 4 << 20
            assert max(cluster.holdings().get(key, 0) for key in ("w0 nodes", "w1 refs")) < 50
            cluster.ctl("put", "w0", 1, "--name", f"seen.{step}")
        assert process.wait(PATIENCE) == 0
    print("KiB in Lua, w0 and w1:", sizes)
    assert loss < 0.05
    allowed = 20000 if "TENSORD_SANITIZER" in os.environ else 1500
    assert np.max(np.subtract(sizes[1], sizes[0])) < allowed


def test_the_fashion_mnist_example_learns(demo):
    printed = demo.with_env(DEMO=EXAMPLES / "fashion_mnist.sh").shell('"$DEMO" epochs=4 2>&1')
    assert "epoch 4 of 4: loss" in printed
    assert test_demo.accuracy(printed) > 95


@pytest.mark.threads
def test_the_parameter_server_example_converges(new_cluster):
    cluster = new_cluster(4)
    done = cluster.ctl.run("run", "w0", EXAMPLES / "parameter_server.lua")
    assert sorted(re.findall(r"(w\d) took 100 steps", done.stderr)) == ["w1", "w2", "w3"]
    weight, bias = map(parse, done.stdout.splitlines())
    np.testing.assert_allclose([*weight[0], *bias], [2, -3, 0.5, 1], atol=1e-3)
    assert cluster.holdings() == {}
