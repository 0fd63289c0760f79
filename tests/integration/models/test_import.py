"""What deploy makes of graphs that are damaged, huge or unsupported. These need no PyTorch."""

import copy
import json
import random

import numpy as np
import pt2
import pytest
from deploying import deployed
from pt2 import BATCH, GRAPH, Export, Tensor

SHAPE = [BATCH, 2]
X = np.array([[1, 2], [3, 4], [5, 6]], np.float32)


def start():
    model = Export()
    weight = model.parameter("w", np.full(2, 2, np.float32))
    return model, model.op("mul.Tensor", SHAPE, "first", self=model.input("x", SHAPE), other=weight)


def changed(path, change):
    """Saves a small model, after `change` has had its JSON."""
    model, y = start()
    members = model.returns(model.op("neg.default", SHAPE, "second", self=y)).members()
    members[GRAPH] = change(members[GRAPH]) or members[GRAPH]
    return pt2.write(path / "net.pt2", members)


def setting(*path):
    """The last item is the value. The others lead to its place, from the top or from the graph."""

    def change(export):
        place = export if path[0] in export else export["graph_module"]["graph"]
        for key in path[:-2]:
            place = place[key]
        place[path[-2]] = path[-1]

    return change


def refusal(ctl, file, status):
    done = ctl.run("deploy", file, "w0", "--name", "net", "--dry-run")
    assert done.returncode == status, done.stderr
    return done.stderr


def nested(depth, inner, wrap):
    for _ in range(depth):
        inner = wrap(inner)
    return inner


CALL = ("graph_module", "module_call_graph", 0, "signature")
FIRST_ARGUMENT = ("nodes", 0, "inputs", 0, "arg")


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        (setting(*FIRST_ARGUMENT, pt2.argument(Tensor("neg_1"))), 2, "neg_1 is used before"),
        (setting(*FIRST_ARGUMENT, pt2.argument(Tensor("mul_0"))), 2, "cyclic"),
        (setting(*FIRST_ARGUMENT, 3), 2, "an argument is not one of the schema's"),
        (setting("nodes", 1, "outputs", [pt2.argument(Tensor("x"))]), 2, "x is defined twice"),
        (setting("nodes", 1, "target", None), 2, "a node has no target"),
        (setting("nodes", 1, "target", "torch.ops.higher_order.cond"), 2, "lacks a subgraph"),
        (setting("nodes", None), 2, "no list of nodes"),
        (setting("inputs", []), 2, "signature does not have all of its inputs"),
        (setting("outputs", []), 2, "signature does not have all of its outputs"),
        (setting("tensor_values", "x", "sizes", [{"as_int": -1}]), 2, "a negative size"),
        (
            setting("tensor_values", "x", "sizes", [{"as_int": 1}] * 13),
            8,
            "more than 12 dimensions",
        ),
        (setting("tensor_values", "x", "dtype", 10), 8, "input x (complex numbers"),
        (setting("tensor_values", "neg_1", "layout", 1), 8, "a sparse tensor"),
        (setting(*CALL, "in_spec", "[1,"), 2, "tree of its inputs or results cannot be read"),
        (setting(*CALL, "out_spec", json.dumps([1, pt2.tuple_spec([])])), 2, "a tree of 0 items"),
        (
            setting(
                *CALL,
                "out_spec",
                json.dumps([1, nested(40, pt2.LEAF, lambda it: pt2.tuple_spec([it]))]),
            ),
            7,
            "nested over 32 deep",
        ),
        (setting("nodes", nested(300, [], lambda it: [it])), 7, "256 levels"),
    ],
)
def test_a_damaged_graph_is_refused(ctl, tmp_path, change, status, words):
    assert words in refusal(ctl, changed(tmp_path, change), status)


@pytest.mark.parametrize(
    "guard",
    [
        "L['x'].is_contiguous()",
        "L['y'].size()[0] == 2",
        "L['x'].size()[2] == 2",
        "L['x']",
        "L['x'].size()[0] in (1, 2)",
        "zeros(3) == 0",
        "(" * 100_000,
        "1" + " + 1" * 100_000,
        "1 if 1 else " * 100_000,
        "-" * 100_000,
    ],
    ids=lambda guard: guard[:30],
)
def test_a_guard_that_cannot_be_read_is_refused(ctl, tmp_path, guard):
    assert "the guard " in refusal(ctl, changed(tmp_path, setting("guards_code", [guard])), 8)


@pytest.mark.parametrize("guard", ["", 3])
def test_a_guard_without_a_text_is_refused(ctl, tmp_path, guard):
    assert "the guard " in refusal(ctl, changed(tmp_path, setting("guards_code", [guard])), 8)


def test_a_guard_that_takes_for_ever_is_refused(ctl, tmp_path):
    guard = nested(60, "1", lambda it: f"(0 < {it} < 2)")
    assert "too large" in refusal(ctl, changed(tmp_path, setting("guards_code", [guard])), 7)


def test_guards_have_the_semantics_of_python(ctl, tmp_path):
    guard = "1 < N <= 2 ** 3 and not (-N // 2 == -2 or max(N, 5, 1) % 7 == 0)"
    guard += " and math.floor(N / 4) != 2"
    file = changed(tmp_path, setting("guards_code", [guard.replace("N", "L['x'].size()[0]")]))
    with deployed(ctl, file, "w0"):
        for rows in range(1, 10):
            done = ctl.run("call", "w0", "net", json.dumps([[1.5, 2]] * rows))
            assert (done.returncode == 0) == (rows in (2, 5, 6)), rows
            assert done.returncode == 0 or "must satisfy 1 < x.size()[0] <= 2 ** 3" in done.stderr


def test_an_argument_is_never_dropped(ctl, tmp_path):
    model, y = start()
    model.op("relu.default", SHAPE, "a", self=y, novel=3)
    model.op("relu.default", SHAPE, "b", self=y, novel=None, memory_format={"as_memory_format": 2})
    model.op("softmax.int", SHAPE, "c", self=y)
    model.op("mse_loss.default", [], "d", self=y, target=y, reduction=3)
    message = refusal(ctl, model.returns(y).save(tmp_path / "net.pt2"), 8)
    assert "aten.relu.default (novel=3, in a); aten.softmax.int (no argument dim, in c)" in message
    assert "aten.mse_loss.default (a setting or an index that is out of range" in message


def test_a_long_list_of_unsupported_ops_is_cut(ctl, tmp_path):
    model, y = start()
    for number in range(500):
        y = model.op(f"strange{number}.default", SHAPE, "odd\x1b", self=y)
    message = refusal(ctl, model.returns(y).save(tmp_path / "net.pt2"), 8)
    assert r"aten.strange0.default (in odd\x1b)" in message
    assert " more" in message


def test_strides_are_those_of_the_export(ctl, tmp_path):
    model, y = start()
    model.values[y.name] = pt2.tensor_meta("float32", SHAPE, [1, BATCH], 7)
    for target, arguments in ("sym_stride.int", {"dim": -1}), ("sym_storage_offset.default", {}):
        number = {"as_sym_int": {"as_name": target}}
        model.op(target, [], self=Tensor("mul_0"), **arguments)
        model.nodes[-1]["outputs"] = [number]
        y = model.op("add.Tensor", SHAPE, self=y, other=number)
    with deployed(ctl, model.returns(y).save(tmp_path / "net.pt2"), "w0") as net:
        assert (net(X) == 2 * X + len(X) + 7).all()


def test_what_nothing_uses_is_not_run(ctl, tmp_path):
    model, y = start()
    model.op("select.int", [2], "unused", self=y, dim=0, index=99)
    with deployed(ctl, model.returns(y).save(tmp_path / "net.pt2"), "w0") as net:
        assert (net(X) == 2 * X).all()


def test_a_write_goes_through_a_long_chain_of_views(ctl, tmp_path):
    model, y = start()
    view = y
    for _ in range(20_000):
        view = model.op("alias.default", SHAPE, self=view)
    model.op("add_.Tensor", SHAPE, self=view, other=1)
    model.op("mul_.Tensor", SHAPE, self=y, other=3)
    with deployed(ctl, model.returns(view).save(tmp_path / "net.pt2"), "w0") as net:
        assert (net(X) == (2 * X + 1) * 3).all()


def test_writes_that_would_take_quadratic_time_are_refused(ctl, tmp_path):
    model, view = start()
    for _ in range(5000):
        view = model.op("alias.default", SHAPE, self=view)
        model.op("neg_.default", SHAPE, self=view)
    assert "too large" in refusal(ctl, model.returns(view).save(tmp_path / "net.pt2"), 7)


def places(tree, path=()):
    items = (
        tree.items()
        if isinstance(tree, dict)
        else enumerate(tree)
        if isinstance(tree, list)
        else ()
    )
    for key, item in items:
        yield (*path, key)
        yield from places(item, (*path, key))


def test_no_wrong_value_in_the_json_crashes(ctl, tmp_path):
    model, y = start()
    row = model.op("select.int", [2], self=y, dim=0, index=0)
    model.op("copy_.default", [2], self=row, src=model.op("sum.dim_IntList", [2], self=y, dim=[0]))
    members = model.returns(y).members()
    generator, sound = random.Random(0), members[GRAPH]
    for path in generator.sample(list(places(sound)), 150):
        members[GRAPH] = copy.deepcopy(sound)
        value = generator.choice([None, -1, 2**63 - 1, "x", [], [[]], {}, {"as_int": 0}])
        setting(*path, value)(members[GRAPH])
        file = pt2.write(tmp_path / "net.pt2", members)
        done = ctl.run("deploy", file, "w0", "--name", "net", "--dry-run")
        assert done.returncode in (0, 2, 7, 8), (path, value, done.stderr)
