"""A script's limits hold, and the worker serves others meanwhile and afterwards."""

import signal

import pytest
import tensord
from harness import PATIENCE, wait_until
from scripts import lua, lua_fails

pytestmark = pytest.mark.threads

SPIN = "function() while true do end end"
HUGE = "setmetatable({}, {__len = function() return 1 << 60 end})"

ENDLESS = [
    "while true do end",
    "local function f() return f() end f()",
    f"while true do pcall({SPIN}) end",
    f"while true do xpcall(error, {SPIN}) end",
    f"xpcall({SPIN}, {SPIN})",
    f"local x <close> = setmetatable({{}}, {{__close = {SPIN}}})",
    f"pcall(function() local x <close> = setmetatable({{}}, {{__close = {SPIN}}}); error() end)",
    f"local m = {{}}; setmetatable({{}}, m); m.__gc = {SPIN}; while true do collectgarbage() end",
    f"table.sort({{1, 2}}, {SPIN})",
    f"table.insert({HUGE}, 1, 1)",
    f"table.remove({HUGE}, 1)",
    "table.move({}, 1, 1 << 60, 2)",
    "local s = ('x'):rep(1 << 24); while true do local t = s .. 'y' end",
    "local s = ('x'):rep(1 << 24); local t = {}; for i = 1, 1e4 do t[i] = s end table.sort(t)",
    "while true do string.find(('a'):rep(20), ('a*'):rep(5) .. 'b') end",
    "local x = td.ones(1); while true do x = x + 1 end",
    "while true do td.context(td.call, 'w0', 'ones', 1) end",
]


@pytest.mark.parametrize("source", ENDLESS)
def test_the_worker_serves_others_while_a_script_spins(cluster, rpc, source):
    future = tensord.run_async("w0", f"td.set('spinning', true); {source}", timeout=0)
    wait_until(lambda: tensord.run("w0", "return td.get('spinning', false)"))
    assert tensord.rpc_sync("w0", "add", (1, 2)) == 3
    assert not future.done()
    future.cancel()
    wait_until(lambda: tensord.status("w0")["requests"] == 0)


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        ("pcall(string.rep, 'x', 1 << 40)", 7, "max-script-memory"),
        ("pcall(string.rep, 'xx', math.maxinteger, 'y')", 7, "max-script-memory"),
        ("local s = 'x'; while true do pcall(function() s = s .. s end) end", 7, "script-memory"),
        ("xpcall(function() local t = {} for i = 1, 1e9 do t[i] = i end end, print)", 7, "memory"),
        ("td.ones(1):expand(1 << 30):tolist()", 7, "max-script-memory"),
        (
            "local s, t = ('x'):rep(1e6), {}; for i = 1, 1e3 do t[i] = s end table.concat(t)",
            7,
            "memory",
        ),
        (
            "local s = ('x'):rep(9e5); while true do td.call_async('w0', td.sleep, 99, s) end",
            7,
            "memory",
        ),
        ("table.concat(setmetatable({}, {__index = rawlen}), '', 1, 1 << 60)", 2, "not nil"),
        ("local function f() return 1 + f() end f()", 7, "in f\n  ..."),
        ("local function f() string.gsub('a', 'a', f) end f()", 7, "stack overflow"),
        (
            "local function f() for _ = 1, 30 do td.ones(1) end ('a'):gsub('a', f) end f()",
            7,
            "overflow",
        ),
        (
            "local t = setmetatable({[td.ones(1)] = 1}, {__mode = 'k'}); collectgarbage(); "
            "return next(t) + 1",
            2,
            "not a userdata",
        ),
        ("return " + "(" * 300 + "1" + ")" * 300, 2, "overflow"),
        ("string.find(('a'):rep(99), ('a*'):rep(30) .. 'b')", 7, "steps"),
        ("string.match(('a'):rep(99), ('a?'):rep(99) .. ('a'):rep(99))", 7, "steps"),
        ("string.gsub(('a'):rep(1e5), '.-b', '')", 7, "steps"),
        ("for _ in ('('):rep(1e5):gmatch('%b()') do end", 7, "steps"),
        ("string.gsub(('a'):rep(1e5), '', ('%0'):rep(1e5))", 7, "steps"),
        (f"while true do pcall(string.gsub, 'a', 'a', {SPIN}) end", 7, "ran for over 0.5 s"),
        (f"print(setmetatable({{}}, {{__tostring = {SPIN}}}))", 7, "ran for over 0.5 s"),
        ("string.gsub('a', 'a', function() td.call('w1', 'ones', 1) end)", 8, "cannot wait"),
        ("pcall(string.gsub, 'a', 'a', function() td.ones(1 << 22) end)", 8, "cannot wait"),
        (f"setmetatable({{}}, {{__gc = {SPIN}}})", 8, "__gc"),
        ("collectgarbage('stop')", 1, "invalid option"),
        ("local t = {}; t[1] = t; return t", 7, "contains itself"),
        ("local t = {}; for _ = 1, 1e5 do t = {t} end td.call('w1', 'f', t)", 7, "64 deep"),
        ("local t = {}; for _ = 1, 60 do t = {t, t} end return t", 7, "values"),
        ("local s, t = ('x'):rep(1e6), {}; for i = 1, 1e5 do t[i] = s end return t", 7, "text"),
        ("return ('x'):rep(1 << 21)", 7, "for a message"),
    ],
)
def test_a_script_that_goes_too_far_is_stopped(ctl, source, code, words):
    assert words in lua_fails(ctl, code, source)
    assert lua(ctl, "return 1 + 1") == 2


def test_work_that_lua_would_take_for_ever_over_is_quick(ctl):
    source = """
        local s = ("a"):rep(1 << 24)
        return (""):rep(1 << 60), s:find(s:sub(1 << 23) .. "b", 1, true),
            #tostring(td.zeros(1):expand(7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7)) < 9999
    """
    assert lua(ctl, source) == ("", None, True)


def test_a_script_cannot_reach_the_system(ctl):
    source = (
        "return {io, os, debug, package, coroutine, require, load, dofile, loadfile, string.dump}"
    )
    assert lua(ctl, source) == []


def test_each_limit_has_its_key(new_cluster):
    limits = {"script-memory": "1M", "script-time": "300ms", "script-size": 200, "scripts": 3}
    cluster = new_cluster(1, *(f"--max-{key}={value}" for key, value in limits.items()))
    ctl = cluster.ctl
    for source in ("while true do end", "pcall(td.sleep, 99)"):
        assert "(max-script-time)\n  w0: stdin:1" in lua_fails(ctl, 7, source, "--timeout", 0)
    assert "max-script-memory" in lua_fails(ctl, 7, "local s = ('x'):rep(1 << 20)")
    assert "max-script-size" in lua_fails(ctl, 7, " " * 201)
    assert "max-script-size" in ctl.fails(7, "define", "w0", "f", "-", stdin=" " * 201)
    assert "max-scripts" in lua_fails(ctl, 7, "local function f() td.call('w0', f) end f()")
    assert lua(ctl, "return 1") == 1


def test_memory_is_counted_for_each_call(new_cluster):
    cluster = new_cluster(1, "--max-script-memory", "1M")
    source = """
        local function hold(n)
          local s = ("x"):rep(400000)
          return #s + (n > 1 and td.call("w0", hold, n - 1) or 0)
        end
        return hold(10)
    """
    assert lua(cluster.ctl, source) == 4000000


def test_call_depth_counts_across_workers(ctl):
    source = """
        local function down(n)
          if n == 1 then return "bottom" end
          local result = td.remote("w" .. n % 3, down, n - 1)
          return result:to_here()
        end
        return down(...)
    """
    assert lua(ctl, source, 64) == "bottom"
    message = lua_fails(ctl, 7, source, 65)
    assert message.startswith("w2: stdin: calls are nested more than 64 deep (max-call-depth)\n")


def test_a_traceback_that_is_too_long_keeps_its_cause_and_innermost_frames(ctl):
    source = """
        local function down(n)
          if n == 0 then error("the cause") end
          if n % 10 == 0 then td.call("w1", down, n - 1) else down(n - 1) end
        end
        down(400)
    """
    lines = lua_fails(ctl, 1, source).splitlines()
    assert lines[:2] == ["w1: stdin:3: the cause", "  w1: stdin:3: in down"]
    assert lines[-1] == "  ..."


def test_garbage_tensors_do_not_fill_the_worker(new_cluster):
    cluster = new_cluster(1, "--max-memory", "16M")
    source = "local x = td.zeros(1 << 20); for _ = 1, 100 do x = x + 1 end return x[0]"
    assert lua(cluster.ctl, source) == 100
    hoard = "local t = {}; for i = 1, 100 do t[i] = td.zeros(1 << 20) end"
    assert "max-memory" in lua_fails(cluster.ctl, 7, hoard)
    assert cluster.holdings() == {}


def test_stopping_a_worker_ends_its_scripts(new_cluster):
    cluster = new_cluster(2, "--stop-timeout", "100ms")
    source = """
        local far, context = td.remote("w1", "ones", 1), td.context()
        td.call("w1", function() td.remote("w0", "ones", 1); td.set("there", 1); td.sleep(99) end)
    """
    with tensord.Client(cluster.file, timeout=PATIENCE) as client:
        future = client.run_async("w0", source)
        wait_until(lambda: client.run("w1", "return td.get('there', false)"))
        cluster.kill("w0", signal.SIGTERM)
        with pytest.raises(tensord.UnreachableError):
            future.wait()


def test_running_out_of_memory_among_tensors_frees_them(new_cluster):
    cluster = new_cluster(1, "--max-script-memory", "200K")
    source = "local t; while true do t = {t, td.ones(1) + 1, td.put('w0', td.ones(1))} end"
    assert "max-script-memory" in lua_fails(cluster.ctl, 7, source)
    cluster.assert_empty()


def test_a_long_loop_of_small_ops_does_not_run_out_of_memory(new_cluster):
    ctl = new_cluster(1, "--max-script-memory", "400K").ctl
    source = "local y = td.ones(1); for _ = 1, 100000 do y = -y end; return y"
    assert ctl("run", "w0", "-", stdin=source) == "[1.0]"
