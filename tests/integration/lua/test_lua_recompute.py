"""td.recompute gives the gradients of a plain call, in less memory."""

import numpy as np
import pytest
from scripts import lua, lua_fails

# Each block gets x, and has the leaves w and b, the reference `far` and the number `scale`.
GRADIENTS = """
    local function gradients(wrap)
      local x = td.randn({5, 4}, {seed = 1, requires_grad = true})
      local w = td.randn({4, 4}, {seed = 2, requires_grad = true})
      local b = td.randn({4}, {seed = 3, requires_grad = true})
      local far = td.remote({"w1", requires_grad = true}, "randn", {4}, {seed = 4})
      local scale = 2
      local context <close> = td.context()
      local function block(x) %s end
      local y = wrap(block, x:sin())
      scale = 3
      local loss = (y ^ 2):sum() + (w:sum() + b:sum() + far:to_here():sum() + x:sum())
      loss:backward({retain_graph = true})
      loss:backward()
      return {td.grad(x):tolist(), td.grad(w):tolist(), td.grad(b):tolist(), td.grad(far):tolist()}
    end
    return gradients(td.recompute), gradients(function(f, ...) return f(...) end)
"""
BLOCKS = {
    "upvalues": "return td.linear(x, w, b):tanh() * scale",
    "reference": "return (x * far:to_here()):exp():sin()",
    "call": "return td.call('w2', 'mul', x:tanh(), b):cos()",
    "several_results": "local a, c = x:cos():chunk(2, 1); return td.cat({c * a, c:exp()}, 1)",
    "constants": "return (x * x:detach():exp()):masked_fill(x:gt(0), 1):matmul(w)",
    "nested": "return td.recompute(function() return x:matmul(w):tanh() end):exp() * x",
    "unused": "local _ = x:exp():log(); return x:sigmoid() * b",
    "seeded": "return td.dropout(x:exp(), 0.5, {seed = 5})",
    "hook": "local h = x:exp(); h:register_hook(function(g) return 2 * g end); return h:sin()",
}


@pytest.mark.parametrize("block", BLOCKS)
def test_gradients_are_those_of_a_plain_call(ctl, block):
    recomputed, plain = lua(ctl, GRADIENTS % BLOCKS[block])
    assert recomputed == plain


def test_unseeded_random_ops_draw_the_same_again(ctl):
    source = """
        local x = td.ones({1000}, {requires_grad = true})
        local context <close> = td.context()
        local function noisy() return td.dropout(x * td.rand({1000}), 0.5) end
        local y, other = td.recompute(noisy), td.recompute(noisy)
        y:sum():backward()
        return y:tolist(), td.grad(x):tolist(), other:tolist()
    """
    y, gradient, other = map(np.array, lua(ctl, source))
    np.testing.assert_allclose(gradient, y, rtol=1e-6)
    assert 0 < np.count_nonzero(y) < 1000
    assert not np.array_equal(y == 0, other == 0)


def test_the_backward_pass_may_come_after_the_script(ctl):
    ctl("put", "w0", "[1.0,2.0]", "--name", "x", "--requires-grad")
    source = "return td.recompute(function(x) return (x ^ 2):square():sum() end, ...)"
    ctl("define", "w1", "fourth", "-", stdin=source)
    with ctl.context() as inside:
        inside("backward", inside("remote", "w1", "fourth", "w0:x"))
        assert inside.value("grad", "w0:x") == [4, 32]


def test_it_trains_in_memory_that_a_plain_call_exceeds(new_cluster):
    ctl = new_cluster(1, "--max-memory", "64M").ctl
    source = """
        local wrap = ... and td.recompute or function(f, ...) return f(...) end
        local x = td.ones({1 << 18}, {requires_grad = true})
        local context <close> = td.context()
        local function block(h)
          for _ = 1, 10 do h = h:sin(); collectgarbage() end
          return h
        end
        local h = x
        for _ = 1, 10 do h = wrap(block, h) end
        h:sum():backward()
        return td.grad(x):min():item() > 0
    """
    assert lua(ctl, source, "true") is True
    assert "max-memory" in lua_fails(ctl, 7, source, "false")


def test_an_error_ends_it(ctl):
    assert "a function" in lua_fails(ctl, 2, "td.recompute(1)")
    source = """
        local x = td.tensor({2.0}, {requires_grad = true})
        local context <close> = td.context()
        local ok = pcall(td.recompute, function() error(x:exp():item()) end)
        td.recompute(td.square, x):backward()
        return ok, td.grad(x):item()
    """
    assert lua(ctl, source) == (False, 4)
