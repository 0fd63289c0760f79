"""Calls between scripts: futures, references, printing, tracebacks and cancelling."""

import os
import signal

import pytest
import tensord
from harness import PATIENCE, read_line, wait_until
from scripts import lua, lua_fails

pytestmark = pytest.mark.threads


def requests(cluster):
    return [worker["requests"] for worker in cluster.ctl.json("status") if worker["up"]]


def test_a_call_takes_ops_names_and_keywords(ctl):
    source = """
        local shift = 1
        td.define("w1", "scale", function(x, options) return x * options.by, td.worker end)
        local y, where = td.call("w1", "scale", td.ones(1), {by = 3})
        td.define("w1", "scale", nil)
        assert(not pcall(td.define, "w1", "f", function() return shift end))
        return y, where, td.call("w2", "sum", {{1, 2}, {3, 4}}, {dim = 0}),
            td.call({"w0", dtype = "float64"}, "ones", 1).dtype
    """
    assert lua(ctl, source) == ([3.0], "w1", [4, 6], "float64")


def test_a_sent_function_takes_its_variables_along(ctl):
    source = """
        local sqrt, relu, lib, settings = math.sqrt, td.relu, string, {n = 5, x = td.ones(1)}
        local function factorial(n) return n < 2 and 1 or n * factorial(n - 1) end
        local function work(a, b)
          settings.n = settings.n + 1
          return {factorial(settings.n), sqrt(a), relu(settings.x), lib.upper(td.worker), b == nil}
        end
        local one, two = function() return 1 end, function() return 2 end
        return td.call("w1", work, 16), settings.n, td.call("w1", two), td.call("w1", td.neg, 1)
    """
    assert lua(ctl, source) == ([720, 4.0, [1.0], "W1", True], 5, 2, -1)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("local n <const> = 1; td.call('w1', function() return n end)", "<const>"),
        ("local t = {print}; td.call('w1', function() return t end)", "not a function"),
        (
            "local x = 1; local function f() return x end\nlocal x = 2\n"
            "td.call('w1', function() return x + f() end)",
            "two variables named 'x'",
        ),
        (
            "local x = 1; td.call('w1', function() return x + 1 end, function() return x + 2 end)",
            "a line of its own",
        ),
    ],
)
def test_a_function_that_cannot_be_sent_says_why(ctl, source, words):
    assert words in lua_fails(ctl, 2, source)


def test_put_says_where_its_options_go(ctl):
    assert "options with the worker" in lua_fails(ctl, 2, "td.put('w1', td.ones(1), {name = 'x'})")


def test_futures_run_side_by_side(ctl):
    source = """
        local function meet(mine, other)
          td.set(mine, true)
          while not td.get(other, false) do td.sleep(0.001) end
          return mine, other
        end
        local a = td.call_async("w1", meet, "a", "b")
        assert(not a:done())
        local all = td.wait_all{a, td.call_async("w1", meet, "b", "a"),
          td.call_async("w2", function() end), td.call_async("w2", "neg", 1)}
        return all, a:done(), a:wait()
    """
    assert lua(ctl, source) == ([["a", "b"], ["b", "a"], True, -1], True, "a", "b")


def test_a_thousand_nested_calls_need_one_executor_thread(new_cluster):
    cluster = new_cluster(2, "--threads", 1)
    # None comes back from its last hop before all have got there.
    source = """
        local function hop(n, x)
          x = x + td.ones(200, 200):sum()
          if n < 4 then return td.call(n % 2 == 1 and "w1" or "w0", hop, n + 1, x) end
          td.set("here." .. x:long():item(), true)
          while not td.get("go", false) do td.sleep(0.25) end
          return x
        end
        return hop(1, ...)
    """
    with tensord.Client(cluster.file, timeout=PATIENCE) as client:
        futures = [client.run_async("w0", source, (i,)) for i in range(1000)]
        wait_until(lambda: cluster.status("w1")["refs"] == 1000, "all calls to get there")
        assert requests(cluster) == [2000, 2000]
        client.put("w1", 1, name="go")
        assert [future.wait() for future in futures] == [i + 160000 for i in range(1000)]


def test_references_end_with_the_script_unless_returned_or_named(cluster, ctl):
    source = """
        local values, indices = td.remote("w1", "topk", {3, 9, 4}, 1)
        local sum = td.remote_async("w2", "add", values, indices):wait()
        td.remote_async("w1", "topk", {1}, 1)
        td.put("w0", td.ones(2)):fork()
        td.put({"w1", name = "put"}, td.ones(1))
        sum:fork{name = "forked"}
        assert(sum:owner() == "w2" and not sum:is_owner() and td.ref(tostring(sum)) == sum)
        local function negate(r) return td.remote("w2", "neg", r), r end
        return (td.call("w1", negate, sum:itself()))
    """
    returned = lua(ctl, source)
    assert ctl("fetch", returned) == "[-10]"
    wait_until(lambda: len(ctl.json("ls")) == 3)
    assert {ref["ref"] for ref in ctl.json("ls")} == {returned, "w1:put", "w2:forked"}
    assert lua(ctl, "return ...", f"ref:{returned}") == returned
    ctl("drop", returned)


@pytest.mark.parametrize(
    "ending", ["error('stop')", "while true do end", "return far, ('x'):rep(1e6), ('x'):rep(1e6)"]
)
def test_a_failed_script_leaves_nothing(cluster, ctl, ending):
    source = f"""
        local far, x = td.remote("w1", "ones", 3), td.ones(3):requires_grad_()
        local context = td.context()
        local y = td.remote("w2", "mul", x, far)
        td.call_async("w1", function() return td.remote("w2", "ones", 1) end)
        td.remote_async("w1", "split", td.ones(4), 1)
        {ending}
    """
    assert ctl.run("run", "w0", "-", "--timeout", 1, stdin=source).returncode in (1, 5, 7)
    cluster.assert_empty()


def test_references_that_a_script_lets_go_are_dropped_as_it_runs(new_cluster):
    cluster = new_cluster(2, "--max-references", 100)
    source = "for i = 1, 1000 do td.remote('w1', 'ones', 1); td.remote('w0', 'ones', 1) end"
    lua(cluster.ctl, source)
    assert cluster.holdings() == {}


def test_a_script_s_references_end_when_its_worker_dies(new_cluster):
    cluster = new_cluster(2)
    source = """
        local far, context = td.remote("w1", "ones", 3), td.context()
        td.call("w1", function() print("ready"); td.sleep(1000) end)
    """
    with cluster.ctl.start("run", "w0", "-") as process:
        process.stdin.write(source.encode())
        process.stdin.close()
        assert read_line(process.stderr) == "ready"
        cluster.kill("w0")
        assert process.wait(PATIENCE) == 4
    cluster.assert_empty()
    wait_until(lambda: requests(cluster) == [0])


def test_a_script_can_catch_a_lost_worker_and_a_timeout(new_cluster):
    cluster = new_cluster(3)
    cluster.kill("w2")
    source = """
        local function code(...) return (select(3, pcall(td.call, ...))) end
        return code("w2", "ones", 1), code("w9", "ones", 1),
            code({"w1", timeout = 0.01}, td.sleep, 99),
            code({"w0", timeout = 0.01}, td.sleep, 99), td.call("w1", "ones", 1)
    """
    assert lua(cluster.ctl, source) == (4, 3, 5, 5, [1.0])


@pytest.mark.quick
def test_an_error_has_the_traceback_of_each_worker(ctl):
    source = """local function layer(x)
          local y = x:matmul(td.ones(4, 5))
          return y
        end
        local function middle()
          local y = td.call("w2", function() local y = layer(td.ones(2, 3)); return y end)
          return y
        end
        td.context(function() td.call("w1", middle) end)
    """
    assert lua_fails(ctl, 2, source).splitlines() == [
        "w2: stdin:2: matmul: shapes [2,3] and [4,5] do not match",
        "  w2: stdin:2: in layer",
        "  w2: stdin:6",
        "  w1: stdin:6",
        "  w0: stdin:9",
        "  w0: stdin:9",
    ]


@pytest.mark.parametrize(
    ("source", "code", "start"),
    [
        ("error('stop')", 1, "w0: stdin:1: stop\n"),
        ("error({message = 'stop'})", 1, "w0: stdin: stop\n"),
        ("error()", 1, "w0: stdin: the script raised a nil value"),
        ("error('\\xff' .. ('é'):rep(9999))", 1, "w0: stdin:1: ?éé"),
        ("local _, e = pcall(td.get, 'x'); error('oh: ' .. e)", 3, "w0: stdin:1: oh: reference"),
        ("pcall(td.get, 'x'); error('other')", 1, "w0: stdin:1: other"),
    ],
)
def test_errors_keep_their_code(ctl, source, code, start):
    assert lua_fails(ctl, code, source).startswith(start)


NESTED = """
    local function innermost() print("running on", td.worker); %s end
    local function middle() td.call("w2", innermost) end
    td.call("w1", function() td.call("w1", middle) end)
"""


@pytest.mark.parametrize("work", ["while true do end", "td.sleep(1000)"])
@pytest.mark.quick
def test_ctrl_c_cancels_the_script_and_its_calls(cluster, ctl, tmp_path, work):
    (tmp_path / "f.lua").write_text(NESTED % work)
    with ctl.start("run", "w0", tmp_path / "f.lua", "--timeout", 0) as process:
        assert read_line(process.stderr) == "running on\tw2"
        assert requests(cluster) == [1, 2, 1]
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == -signal.SIGINT
    wait_until(lambda: requests(cluster) == [0, 0, 0])


def test_the_deadline_cancels_the_script_and_its_calls(cluster, ctl):
    done = ctl.run("run", "w0", "-", "--timeout", 0.3, stdin=NESTED % "while true do end")
    assert done.returncode == 5
    wait_until(lambda: requests(cluster) == [0, 0, 0])


@pytest.mark.parametrize("then", ["future:wait()", "while true do end"])
def test_cancelling_catches_up_with_calls_that_go_on_calling(new_cluster, then):
    cluster = new_cluster(1, "--max-call-depth", 1000)
    source = """
        local function f(depth)
          td.set("depth", depth)
          local future = td.call_async("w0", f, depth + 1)
          %s
        end
        td.call_async("w0", f, 1)
        while td.get("depth", 0) < 30 do td.call("w0", "neg", 1) end
        return td.get("depth")
    """
    at_the_end = lua(cluster.ctl, source % then)
    wait_until(lambda: requests(cluster) == [0])
    assert cluster.ctl.value("fetch", "w0:depth") < at_the_end + 10
    cluster.drop_names()


def test_a_script_waits_for_a_caller_that_does_not_read(ctl, tmp_path):
    lines = 8000
    work = f"for i = 1, {lines} do print(('x'):rep(9990) .. i); td.set('n', i) end"
    (tmp_path / "f.lua").write_text(NESTED % work)
    with ctl.start("run", "w0", tmp_path / "f.lua", "--timeout", 0) as process:
        assert read_line(process.stderr) == "running on\tw2"
        still = "local n = td.get('n', 0); td.sleep(0.3); return n > 0 and td.get('n') == n and n"
        assert wait_until(lambda: lua(ctl, still, worker="w2")) < lines
        with os.fdopen(os.dup(process.stderr.fileno()), "rb") as text:
            assert [int(line[9990:]) for line in text] == list(range(1, lines + 1))
        assert process.wait(PATIENCE) == 0
