"""Tensors, ops and named values in scripts, and the library functions that were replaced."""

import numpy as np
import pytest
import tensord
from scripts import lua, lua_fails

X = np.array([[1.0, -2.0, 3.0], [4.0, 5.0, -6.5]], np.float32)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x + 1 - x * x / 2", X + 1 - X * X / 2),
        ("1 - x", 1 - X),
        ("3 / -x", 3 / -X),
        ("2 ^ x + x ^ 2", 2**X + X**2),
        ("x // 2 + x % 2", X // 2 + X % 2),
        ("x + {10, 20, 30}", X + np.float32([10, 20, 30])),
        ("x:gt(0) & ~x:gt(4) | x:lt(-3) ~ x:lt(-100)", (X > 0) & ~(X > 4) | (X < -3)),
        ("x:index({nil, td.tensor({2, 0})})", X[:, [2, 0]]),
        ("x:index({[2] = td.tensor({-1})})", X[:, [-1]]),
        ("x:matmul(x.T)", X @ X.T),
        ("x:matmul({{1.0}, {2}, {3}})", X @ np.float32([[1], [2], [3]])),
        ("x:sum({0, 1}, {keepdim = true})", X.sum(keepdims=True)),
        ("td.cat({x, x}, {dim = 1})", np.concatenate([X, X], 1)),
        ("select(2, x:max(1))", X.argmax(1)),
        ("x:reshape(-1, 2):double()", X.reshape(-1, 2).astype(np.float64)),
        ("x:where(x:gt(0), 0)", np.where(X > 0, X, np.float32(0))),
        ("x:rep(2, 1):to(td.int32)", np.tile(X, (2, 1)).astype(np.int32)),
        ("x[-1] + x[0][1]", X[-1] + X[0][1]),
        ("x[{1, 1}] + x[td.tensor({0, 1})]", X[[1, 1]] + X),
        ("td.tensor(x.T:tolist())", X.T),
        ("td.tensor({{true}, {false}})", np.array([[True], [False]])),
        ("td.tensor({0.1}, {dtype = 'float64'})", np.array([0.1])),
        ("td.tensor({})", np.zeros(0, np.float32)),
        ("td.tensor(x:half():tolist(), {})", X),
        ("td.ones(400, 400):matmul(td.ones(400, 400))[0][0]", np.float32(400)),
    ],
)
def test_expressions_give_numpy_s_values(rpc, expression, expected):
    result = tensord.run("w0", f"local x = ...; return {expression}", (X,))
    assert result.dtype == expected.dtype
    np.testing.assert_allclose(result, expected, rtol=1e-6)


def test_a_tensor_describes_itself(ctl):
    source = """
        local x = td.arange(6):reshape(2, 3)
        return {x.shape, x:size(), x:size(-1), #x, x.ndim, x:dim(), x:numel(), x.dtype, x.device,
            x[1][2]:item(), x[0][1] < 2, 2 <= x[0][1], td.is_tensor(x), td.is_ref(x), "x = " .. x,
            tostring(td.tensor({0.1, 2, 1e20, 1/0})), tostring(td.arange(2000)),
            x[0]:bool():tolist()}
    """
    assert lua(ctl, source) == [
        *[[2, 3], [2, 3], 3, 2, 2, 2, 6, "int64", "cpu", 5, True, False, True, False],
        "x = [[0, 1, 2], [3, 4, 5]]",
        "[0.1, 2.0, 1e+20, inf]",
        "[0, 1, 2, ..., 1997, 1998, 1999]",
        [False, True, True],
    ]


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        ("td.ones(2):add(td.ones(3))", 2, "stdin:1: add: shapes [2] and [3]"),
        ("td.mtmul(1)", 3, "matmul"),
        ("td.ones(2):rleu()", 3, "relu"),
        ("td.ones(2):item()", 2, "shape [2] is not one number"),
        ("td.ones(2).size()", 2, "x:name"),
        ("td.ones(2):size(1)", 2, "no dimension 1"),
        ("return td.ones(2)[2]", 2, "select"),
        ("td.ones(2)[0] = 1", 2, "cannot be changed"),
        ("td.tensor({{1, 2}, {3}})", 2, "shape [2,2], but are not"),
        ("td.tensor({1}, {dtpye = 'int8'})", 2, "dtype"),
        ("td.arange(3):requires_grad_()", 2, "floating-point"),
        ("return print, 1", 2, "not a function"),
        ("return {1, a = 2}", 2, "list without gaps"),
        ("return {1, nil, 3}", 2, "list without gaps"),
        ("td.ones(2):index({[1 << 40] = td.arange(1)})", 2, "list without gaps"),
        ("return 'a\\0b'", 2, "NUL"),
        ("return '\\xff'", 2, "UTF-8"),
        ("td.get('missing')", 3, "w0:missing not found"),
        ("td.set('a b', 1)", 2, "a b"),
        ("td.set('a', td.ref('w0:b'))", 2, "to_here"),
        ("td.ref('w0:b'):relu()", 2, "to_here"),
    ],
)
def test_mistakes_name_their_cause(ctl, source, code, words):
    assert words in lua_fails(ctl, code, source)


def test_pcall_catches_an_op_that_failed_on_an_executor(ctl):
    source = """
        local ok, message, code = pcall(td.index_select, td.ones(1 << 20), 0, td.arange(1 << 21))
        return ok, message:match("index_select"), code, td.ones(1 << 20):sum()
    """
    assert lua(ctl, source) == (False, "index_select", 2, 1 << 20)


def test_named_values_last_from_call_to_call(ctl):
    source = """
        local cache = td.get("cache", {keys = td.zeros(0), calls = 0})
        td.set("cache", {keys = td.cat({cache.keys, ...}), calls = cache.calls + 1})
    """
    lua(ctl, source, "[1.0]")
    lua(ctl, source, "[2.0]")
    assert ctl.value("fetch", "w0:cache") == {"calls": 2, "keys": [1.0, 2.0]}
    assert lua(ctl, "td.set('cache', nil); return td.get('cache', nil)") is None


def test_the_replaced_library_functions_keep_their_meaning(ctl):
    source = """
        local function same(got, ...) assert(got == table.concat({...}, " "), got) end
        local function show(...) return table.concat({...}, " ") end
        local t = {5, 3, 9, 1, 3}
        table.sort(t); same(show(table.unpack(t)), 1, 3, 3, 5, 9)
        table.sort(t, function(a, b) td.sleep(0); return a > b end)
        table.insert(t, 2, 7); table.insert(t, 7, 0); table.insert(t, 4)
        same(table.concat(t, " "), 9, 7, 5, 3, 3, 1, 0, 4)
        same(show(table.remove(t, 1), table.remove(t), table.remove(t, #t), #t), 9, 4, 0, 5)
        assert(table.remove({}, 0) == nil and table.remove(t, 6) == nil and #t == 5)
        assert(not pcall(table.insert, t, 7, 1) and not pcall(table.remove, t, 7))
        same(table.concat(table.move({1, 2, 3}, 1, 3, 2), " "), 1, 1, 2, 3)
        same(table.concat(table.move({1, 2, 3}, 2, 3, 1), " ", 1, 2), 2, 3)
        same(("ab"):rep(3, "-") .. ("x"):rep(0) .. ("y"):rep(-1) .. ("z"):rep(1, "-"), "ab-ab-abz")
        same(show(("a.b.c"):find(".c", 1, true)), 4, 5)
        same(show(("abcabc"):find("bc", -3)), 5, 6)
        same(show(("abc"):find("", 4)), 4, 3)
        assert(not ("abc"):find("", 5))
        same(show(("k = [[v]] "):match("^(%w+)%s*=%s*(%b[])()")), "k", "[[v]]", 10)
        same(show(("the (cat) sat"):gsub("%f[%w](%w)(.-)%1", "<%2>")), "<he (ca>) sat", 1)
        for word in ("one two"):gmatch("[^%s]+", 4) do same(word, "two") end
        same(select(2, pcall(string.match, "a", "[a")), "malformed pattern (missing ']')")
        same(show(select(2, xpcall(error, function(e) return e .. "!" end, "x"))), "x!")
        same(show(select(2, xpcall(math.max, error, 1, 2))), 2)
        math.randomseed(1); local first = math.random(1000); math.randomseed(1)
        assert(math.random(1000) == first)
        return #(("word "):rep(100000):gsub("%a+", "x"))
    """
    assert lua(ctl, source) == 200000


def test_python_runs_and_defines_scripts(rpc, tmp_path, capfd):
    path = tmp_path / "scale.lua"
    path.write_text("local x, options = ...\nprint('by', options.by)\nreturn x * options.by")
    assert tensord.run("w0", path, (2,), {"by": 3}) == 6
    assert tensord.run_async("w0", "return ...", ("a", None)).wait() == ("a", None)
    tensord.define("w1", "scale", path)
    assert tensord.remote("w1", "scale", (X,), {"by": 2}).to_here().tolist() == (X * 2).tolist()
    tensord.undefine("w1", "scale")
    assert capfd.readouterr().err == "by\t3\nby\t2\n"
    with pytest.raises(tensord.NotFoundError):
        tensord.rpc_sync("w1", "scale")
    with pytest.raises(tensord.FailedError, match=r"w0: scale\.lua:2: attempt to index"):
        tensord.run("w0", path)
