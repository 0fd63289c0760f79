"""What workers do with a program: values, gradients, schedules and state."""

import json
import math
import operator

import numpy as np
import pytest
from programs import Program, Seed, network

pytestmark = pytest.mark.threads

KEYS = ["w0:net.a", "w1:net.b", "w2:net.c"]
VARIANTS = [
    {},
    {"recompute": True},
    {"schedule": "gpipe"},
    {"schedule": "1f1b"},
    {"schedule": "1f1b", "recompute": True},
]


@pytest.fixture
def deploy(cluster):
    """Deploys a program as `net`, in place of any earlier one, and removes it after the test."""

    def replace(program):
        cluster.ctl.run("call", "w0", "net.remove")
        program.deploy(cluster)
        return program

    yield replace
    cluster.ctl.run("call", "w0", "net.remove")


def save_batch(folder, rows=11, width=6):
    x, target = np.random.default_rng(1).normal(size=(2, rows, width))
    np.save(folder / "x.npy", x)
    np.save(folder / "target.npy", target)
    return x, target


def train_once(ctl, folder, *before_backward):
    """The loss, the output, and the gradients of three times the loss for the weights and x."""
    ctl.batch([
        "context new w0",
        f"x = put w1 @{folder}/x.npy --requires-grad",
        f"loss y = remote w0 net %x @{folder}/target.npy",
        "scaled = remote w0 mul %loss 3",
        *before_backward,
        "backward %scaled",
        f"fetch %loss -o {folder}/0.npy",
        f"fetch %y -o {folder}/1.npy",
        *(f"grad {key} -o {folder}/{i + 2}.npy" for i, key in enumerate([*KEYS, "%x"])),
        "context close",
    ])  # fmt: skip
    return [np.load(folder / f"{index}.npy") for index in range(6)]


def by_hand(program, x, target):
    a, b, c, frozen = program.arrays
    first = np.tanh(x @ a.T)
    inner = np.tanh(first @ b.T)
    last = np.tanh((inner + frozen) @ c.T)
    y = (last + first) @ a.T
    dy = 3 * 2 * (y - target) / y.size
    d3 = dy @ a * (1 - last**2)
    d2 = d3 @ c * (1 - inner**2)
    d1 = (d2 @ b + dy @ a) * (1 - first**2)
    da = dy.T @ (last + first) + d1.T @ x
    return [((y - target) ** 2).mean(), y, da, d2.T @ first, d3.T @ (inner + frozen), d1 @ a]


@pytest.mark.parametrize("rows", [1, 11])
@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_every_schedule_gives_the_right_values_and_gradients(ctl, deploy, tmp_path, variant, rows):
    wanted = by_hand(deploy(network(**variant)), *save_batch(tmp_path, rows))
    got = train_once(ctl, tmp_path)
    for ours, theirs in zip(got, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-11, atol=1e-14)
    assert all(map(np.array_equal, got, train_once(ctl, tmp_path)))
    loss = ctl("call", "w0", "net", f"target=@{tmp_path}/target.npy", f"x=@{tmp_path}/x.npy")
    assert float(loss.splitlines()[0]) == pytest.approx(wanted[0])


@pytest.mark.parametrize("variant", [VARIANTS[1], VARIANTS[4]], ids=str)
def test_a_retained_graph_runs_again(ctl, deploy, tmp_path, variant):
    wanted = by_hand(deploy(network(**variant)), *save_batch(tmp_path))
    got = train_once(ctl, tmp_path, *["backward %scaled --retain-graph"] * 2)
    for ours, theirs in zip(got[2:], wanted[2:], strict=True):
        np.testing.assert_allclose(ours, 3 * theirs, rtol=1e-11, atol=1e-14)


@pytest.mark.parametrize("flags", ["--async", "--from w2"])
def test_a_call_from_elsewhere_is_clipped_and_stepped(ctl, deploy, tmp_path, flags):
    program = deploy(network(schedule="1f1b"))
    gradients = [each / 3 for each in by_hand(program, *save_batch(tmp_path))[2:5]]
    ctl.batch(f"""
        context new w0
        loss y = remote w0 net @{tmp_path}/x.npy @{tmp_path}/target.npy {flags}
        backward %loss
        clip-grad-norm {" ".join(KEYS)} max_norm=0.01
        step sgd {" ".join(KEYS)} lr=100
        fetch w1:net.b -o {tmp_path}/b.npy
        context close
    """)
    wanted = program.arrays[1] - gradients[1] / np.linalg.norm(gradients)
    np.testing.assert_allclose(np.load(tmp_path / "b.npy"), wanted, atol=1e-5)


@pytest.mark.parametrize("schedule", ["gpipe", "1f1b"])
def test_a_hook_sees_a_weights_whole_gradient(ctl, deploy, tmp_path, schedule):
    wanted = by_hand(deploy(network(schedule=schedule)), *save_batch(tmp_path))
    got = train_once(ctl, tmp_path, "hook add w1:net.b square")
    np.testing.assert_allclose(got[3], wanted[3] ** 2, rtol=1e-10)


def test_with_1f1b_only_the_loss_has_a_gradient(ctl, deploy, tmp_path):
    deploy(network(schedule="1f1b"))
    save_batch(tmp_path)
    with ctl.context() as inside:
        y = inside("remote", "w0", "net", f"@{tmp_path}/x.npy", f"@{tmp_path}/target.npy").split()[
            1
        ]
        assert "--schedule gpipe" in inside.fails(8, "backward", inside("remote", "w0", "sum", y))


def test_dropout_repeats_from_a_seed_also_when_recomputed(ctl, deploy, tmp_path):
    save_batch(tmp_path)
    deploy(network(dropout=0.5))
    first, second = train_once(ctl, tmp_path), train_once(ctl, tmp_path)
    assert not np.array_equal(first[1], second[1])
    ctl("call", "w0", "net.seed", 1)
    assert not np.array_equal(first[1], train_once(ctl, tmp_path)[1])
    ctl("call", "w0", "net.seed", 0)
    assert np.array_equal(first[1], train_once(ctl, tmp_path)[1])
    deploy(network(dropout=0.5, recompute=True))
    for ours, theirs in zip(train_once(ctl, tmp_path), first, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-15)


def test_each_micro_batch_and_op_draws_its_own_numbers(ctl, deploy):
    p = Program(1, micro_batches=2)
    x = p.input("x", "float32", 1, batched=True)
    p.stage(0)
    drawn = [p("rand_like", x, keywords={"seed": Seed(number)}) for number in (0, 1)]
    p.graph.joined.extend(drawn)
    deploy(p.returns(*drawn))
    lines = ctl("call", "w0", "net", "[0,0,0,0]").splitlines()
    assert len({number for line in lines for number in json.loads(line)}) == 8


def test_what_a_call_keeps_for_the_backward_pass(cluster, ctl, deploy, tmp_path):
    save_batch(tmp_path, rows=1000)

    def kept(**variant):
        deploy(network(depth=10, **variant))
        with ctl.context() as inside:
            inside("remote", "w0", "net", f"@{tmp_path}/x.npy", f"@{tmp_path}/target.npy")
            return cluster.status("w1")["tensor_bytes"] / (1000 * 6 * 8)

    assert kept() >= 10
    assert kept(recompute=True) < 2
    assert kept(schedule="1f1b") < 1


def test_values_are_freed_after_their_last_use(new_cluster):
    p = Program(1)
    p.stage(0)
    h = p("ones", 1 << 20)
    for _ in range(100):
        h = p("add", h, 1)
    p.returns(p("mean", h)).deploy(small := new_cluster(1, "--max-memory", "32M"))
    assert small.ctl.value("call", "w0", "net") == 101
    small.ctl("call", "w0", "net.remove")


def counter(micro_batches=0):
    p = Program(2, micro_batches=micro_batches)
    total = p.weight("total", np.zeros(1, np.float32), 1, trainable=False)
    x = p.input("x", "float32", 1, batched=True)
    p.stage(0)
    p.stage(1)
    p.update(total, new := p("add", total, p("sum", x)))
    return p.returns(new)


@pytest.mark.parametrize("micro_batches", [0, 3])
def test_no_update_of_a_buffer_is_lost(ctl, deploy, micro_batches):
    deploy(counter(micro_batches))
    ctl.batch([f"y{i} = remote w0 net [1,2,3,4] --async" for i in range(20)]
              + [f"fetch %y{i}" for i in range(20)])  # fmt: skip
    assert ctl.value("fetch", "w1:net.total") == [200]


def test_a_buffer_keeps_its_history_within_a_context(ctl, deploy):
    deploy(counter())
    lines = ["context new w0", "x = put w0 [1.0] --requires-grad", "a = remote w0 net %x"]
    lines += ["b = remote w0 net %x", "backward %b", "grad %x", "context close"]
    assert json.loads(ctl.batch(lines)[-1]) == [2]


def test_conditions_and_no_grad(ctl, deploy):
    p = Program(2)
    x = p.input("x", "float32", 1)
    p.stage(0)
    positive = p("$item", p("gt", p("sum", x), 0))
    doubled = p("mul", x, 2, condition=positive)
    p.stage(1)
    squared = p("mul", x, p("clone", x, no_grad=True), condition=p("$not", positive))
    deploy(p.returns(p("sum", p("$choose", positive, doubled, squared))))
    for x, wanted in (("[3.0]", ["6.0", "[2.0]"]), ("[-3.0]", ["9.0", "[-3.0]"])):
        lines = ["context new w0", f"x = put w0 {x} --requires-grad", "y = remote w0 net %x"]
        lines += ["backward %y", "fetch %y", "grad %x", "context close"]
        assert list(map(json.loads, ctl.batch(lines)[-2:])) == list(map(json.loads, wanted))


ARITHMETIC = {
    **{
        name: getattr(operator, name)
        for name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
    },
    **{name: getattr(operator, name) for name in ["eq", "ne", "lt", "le", "gt", "ge"]},
    "min": min,
    "max": max,
}
UNARY = {"neg": operator.neg, "abs": abs, "not": operator.not_, "round": round, "float": float}
UNARY |= {name: getattr(math, name) for name in ("floor", "ceil", "trunc")}
BITS = {name: getattr(operator, f"__{name}__") for name in ("and", "or", "xor", "lshift", "rshift")}


def test_arithmetic_is_pythons(ctl, deploy):
    numbers = [7, -7, 2, -3, 2.5, -0.5, 3.5]
    cases = [
        (name, f, a, b) for name, f in ARITHMETIC.items() for a in numbers for b in (2, -3, 4.0)
    ]
    cases += [(name, f, a) for name, f in UNARY.items() for a in numbers]
    cases += [(name, f, a, b) for name, f in BITS.items() for a, b in ((13, 2), (-13, 3))]
    cases += [(name, BITS[name], True, False) for name in ("and", "or", "xor")]
    cases += [("sqrt", math.sqrt, 2), ("log2", math.log2, 8), ("pow", pow, 3, 39)]
    p = Program(1)
    p.stage(0)
    deploy(p.returns([p(f"${name}", *arguments) for name, _, *arguments in cases]))
    got = json.loads(ctl("call", "w0", "net"))
    for (name, function, *arguments), ours in zip(cases, got, strict=True):
        theirs = function(*arguments)
        assert ours == pytest.approx(theirs, rel=1e-15), (name, arguments)
        assert name in ("min", "max") or type(ours) is type(theirs), (name, arguments)


@pytest.mark.parametrize(
    "case",
    [("$floordiv", 1, 0), ("$mod", -(2**63), -1), ("$truediv", 1, 0), ("$mul", 2**62, 2),
     ("$pow", 2, 63), ("$floor", 1e300), ("$lshift", 1, 64), ("$and", 1.5, 1), ("$add", "a", 1),
     ("$size", 1, 0), ("$same", [1])],
    ids=str,
)  # fmt: skip
def test_arithmetic_without_an_answer_is_an_error(ctl, deploy, case):
    p = Program(1)
    p.stage(0)
    deploy(p.returns(p(*case, module="body.0")))
    assert "w0: net: body.0: " in ctl.fails(2, "call", "w0", "net")


def test_arguments_are_matched_and_checked(ctl, deploy):
    p = Program(2)
    x = p.input("x", "int64", 1)
    p.parameter("extra", {"scale": (scale := p.input("extra['scale']", "int", parameter=False))})
    p.parameter("use_cache", False)
    p.stage(0)
    rows = p("$size", x, 0)
    p(
        "$require",
        p("$le", rows, 3),
        "input x: dimension 0 must be at most 3, not ",
        rows,
        results=0,
    )
    p.stage(1)
    deploy(p.returns({"y": p("reshape", p("mul", x, scale), [rows, 1]), "rows": rows}))
    scale = "extra_scale=2"
    for words in (["[1,2]", scale], [scale, "x=[1,2]", "use_cache=false"]):
        assert json.loads(ctl("call", "w0", "net", *words)) == {"y": [[2], [4]], "rows": 2}
    script = 'return td.call("w0", "net", {1, 2}, {extra = {scale = 3%s}}).y'
    assert ctl.value("run", "w1", "-", stdin=script % "") == [[3], [6]]
    assert "extra has a key that" in ctl.run("run", "w1", "-", stdin=script % ", more = 1").stderr
    floats = ctl("put", "w0", "[1.5]", "--name", "floats")
    for words, cause in [
        (["[1,2,3,4]", scale], "input x: dimension 0 must be at most 3, not 4"),
        (["[[1]]", scale], "input x must have 1 dimensions, but has the shape [1,1]"),
        ([floats, scale], "input x must be int64, not float32"),
        (["[1.5]", scale], "input x must be int64, not floats"),
        (["text", scale], "input x must be a tensor"),
        (["[1]"], "input extra['scale'] is missing"),
        (["[1]", "extra_scale=2.5"], "input extra['scale'] must be an integer"),
        (["[1]", "2"], "extra must be, or hold, a map of 1 items"),
        (["[1]", scale, "use_cache=true"], "the export has fixed use_cache"),
        (["[1]", "1", "false", "1"], "too many arguments; it takes (x, extra, use_cache)"),
        (["[1]", scale, "y=1"], "the export has no input 'y'"),
        (["[1]", scale, "x=[1]"], "x is given twice"),
    ]:
        assert cause in ctl.fails(2, "call", "w0", "net", *words)


def test_the_weights_are_ordinary_references(ctl, deploy, tmp_path):
    program = deploy(network())
    x, target = save_batch(tmp_path)
    assert ctl("call", "w0", "net.parameters") == ",".join(KEYS)
    gradient = by_hand(program, x, target)[2] / 3
    ctl.batch([
        "context new w0",
        f"loss y = remote w0 net @{tmp_path}/x.npy @{tmp_path}/target.npy",
        "backward %loss",
        f"step sgd {','.join(KEYS)} lr=0.5",
        "context close",
    ])  # fmt: skip
    np.testing.assert_allclose(ctl.value("fetch", "w0:net.tied"), program.arrays[0] - gradient / 2)

    np.savez(tmp_path / "weights.npz", **{f"net.{key}": np.zeros((6, 6)) for key in ("tied",)})
    ctl("load", "w0", tmp_path / "weights.npz")
    assert not train_once(ctl, tmp_path)[1].any()
    ctl("put", "w2", "[1.0]", "--name", "net.c")
    message = ctl.fails(2, "call", "w0", "net", f"@{tmp_path}/x.npy", f"@{tmp_path}/target.npy")
    assert "w2: net: the weight c must be float64[6,6], not float32[1]" in message


def test_modes_switch_between_graphs(ctl, deploy):
    p = Program(1, mode="EVAL")
    p.stage(0)
    deploy(p.returns("evaluating"))
    ctl("call", "w0", "net.eval")
    assert "exported in eval mode" in ctl.fails(8, "call", "w0", "net.train")
    p.wire.graphs.add(mode="TRAIN", value_count=1, stages=[{}], results=[{"text": "training"}])
    deploy(p)
    for method, wanted in (("eval", "evaluating"), ("train", "training"), ("eval", "evaluating")):
        ctl("call", "w0", f"net.{method}")
        assert wanted in ctl("call", "w0", "net")


@pytest.mark.parametrize("schedule", [None, "1f1b"])
def test_the_profile_has_module_paths(ctl, deploy, tmp_path, schedule):
    deploy(network(schedule=schedule))
    save_batch(tmp_path)
    lines = ["context new w0", f"loss y = remote w0 net @{tmp_path}/x.npy @{tmp_path}/target.npy"]
    ctl.batch([*lines, "backward %loss", "context close"], "--profile", tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    seen = {(e["cat"], e["name"].lower()[:4]) for e in events if "layers.2" in str(e.get("args"))}
    assert {("op", "tanh"), ("op", "line"), ("backward", "tanh")} <= seen


def test_the_graph_has_module_paths(ctl, deploy, tmp_path):
    save_batch(tmp_path)
    for recompute, name in ((False, "TanhBackward0"), (True, "RecomputeBackward0")):
        deploy(network(recompute=recompute))
        with ctl.context() as inside:
            loss = inside("remote", "w0", "net", f"@{tmp_path}/x.npy", f"@{tmp_path}/target.npy")
            lines = inside("graph", loss.split()[0]).splitlines()
        assert any(name in line and "w1:" in line and "module=layers.2" in line for line in lines)


def test_getitem_picks_from_a_map_or_a_list_with_its_gradient(ctl, deploy, tmp_path):
    p = Program(1)
    x = p.input("x", "float32", 1)
    p.stage(0)
    deploy(p.returns({"loss": p("sum", p("square", x)), "pair": [x, p("neg", x)]}))
    lines = ["context new w0", "x = put w0 [3.0] --requires-grad", "y = remote w0 net %x"]
    picks = ["loss = remote w1 getitem %y loss", "pair = remote w0 getitem %y 1"]
    picks += ["backward %loss", "grad %x", "call w0 getitem %pair -1", "context close"]
    assert list(map(json.loads, ctl.batch(lines + picks))) == [[6], [-3]]
    outputs = ctl("remote", "w0", "net", "[2]", "--name", "outputs")
    ctl("fetch", outputs, "-o", tmp_path / "outputs.npz")
    written = {key: array.tolist() for key, array in np.load(tmp_path / "outputs.npz").items()}
    assert written == {"loss": 4, "pair.0": [2], "pair.1": [-2]}
    assert "no key 'los'; it has loss, pair" in ctl.fails(
        3, "call", "w0", "getitem", outputs, "los"
    )
    assert "out of range for 2 items" in ctl.fails(2, "call", "w0", "getitem", outputs, 2)
    assert "takes a list, a map" in ctl.fails(2, "call", "w0", "getitem", 5, 0)
