"""References as tensors, against NumPy. fixtures/references.py compares them with PyTorch."""

import json
import operator
import pprint
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensord
from binding import python_env
from hosting import TORCH_PYTHON, needs_torch
from tensord import _methods, _ops

CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
A, B = np.array([[7, -3], [2, 5]]), np.array([[1, 2], [2, 3]])
BINARY = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le gt ge"


def same(rref, expected):
    assert rref.shape == np.shape(expected)
    np.testing.assert_allclose(rref.to_here(), expected, rtol=1e-6)


def test_operators_with_every_kind_of_operand(rpc):
    a, b = tensord.put("w0", A), tensord.put("w1", B)
    for name in BINARY.split():
        run = getattr(operator, name)
        for left, right in ((a, b), (a, B), (A, b)):
            same(run(left, right), run(A, B))
        same(run(a, 2), run(A, 2))
        same(run(np.int64(3), b), run(3, B))
    for left, right in ((a, b), (a, B), (A, b)):
        same(left @ right, A @ B)
    for run in (operator.neg, operator.pos, operator.abs, operator.invert):
        same(run(a), run(A))
    assert ((a + b).owner_name(), (b + a).owner_name()) == ("w0", "w1")
    before = a
    a += 1
    same(a, A + 1)
    same(before, A)


def test_nothing_waits_for_the_call_that_makes_the_operand(rpc):
    failed = tensord.remote("w0", "matmul", (CUBE, CUBE))  # whatever waited for it would raise
    picked = (2 * failed.T)[0][1:, None, ..., ::2][:, failed > 0][[0, 1], failed]
    values, _ = picked.view(2, -1).float().max(dim=0).values.split([1, 1])[0].topk(1)
    with pytest.raises(tensord.InvalidError, match="matmul"):
        values.item()


def test_the_shape_of_another_clients_failed_call_is_its_error(rpc, ctl):
    failed = tensord.get_rref(ctl("remote", "w0", "mm", "[1,2]", "[1,2,3]", "--async"))
    with pytest.raises(tensord.InvalidError, match="mm"):
        failed.size()
    failed.drop()


def test_descriptions_and_downloads(rpc):
    x = tensord.put("w0", CUBE)
    assert (x.shape, x.size(), x.size(-1)) == ((2, 3, 4), (2, 3, 4), 4)
    assert (x.ndim, x.dim(), x.numel(), len(x), x.device) == (3, 3, 24, 2, "cpu")
    assert x.dtype == "float32" and x.dtype == np.float32 and x.dtype != np.float64
    assert x.long().to(x.dtype).dtype == CUBE.dtype
    total = x.sum()
    assert (total.item(), float(total), int(total), f"{total:.1f}") == (276, 276, 276, "276.0")
    assert x.tolist() == [row.tolist() for row in x] == CUBE.tolist()
    assert 5 in x and 24 not in x
    np.testing.assert_array_equal(np.asarray(x, np.float64), CUBE)
    with pytest.raises(TypeError, match="no dimensions"):
        iter(total)
    with pytest.raises(tensord.InvalidError, match="one element"):
        float(x)


def test_picking_from_a_list_or_a_map_keeps_the_gradient(rpc):
    script = "local x = ...; return {loss = (x * x):sum(), pair = {x * 2, x * 3}, n = {4, 5}}"
    tensord.define("w1", "outputs", script)
    x = tensord.put("w0", [1.0, 2.0], requires_grad=True)
    with tensord.context() as context:
        outputs = tensord.remote("w1", "outputs", (x,))
        double, triple = outputs["pair"]
        (outputs["loss"] + double[0] + outputs["pair"][-1][1] + x[1]).backward(context)
        assert tensord.get_gradients(context, [x])[x].tolist() == [4, 8]
        assert (sorted(outputs), len(outputs)) == (["loss", "n", "pair"], 3)
        assert triple.tolist() == [3, 6] and [int(n) for n in outputs["n"]] == [4, 5]
        assert "loss" in outputs and "logits" not in outputs and not hasattr(outputs, "shape")
        with pytest.raises(tensord.NotFoundError, match="no key 'logits'"):
            outputs["logits"].wait()
    tensord.undefine("w1", "outputs")


def test_a_user_function_does_not_take_the_place_of_an_operator(rpc):
    tensord.define("w0", "add", "return 0")
    same(tensord.put("w0", A) + 1, A + 1)
    tensord.undefine("w0", "add")


@pytest.mark.filterwarnings("error")
def test_references_are_still_keys_and_items(rpc):
    a, b = tensord.put("w0", A), tensord.put("w1", CUBE)
    alias = tensord.get_rref(str(a))
    assert (a == alias, a != alias, a == b, a != b) == (True, False, False, True)
    assert (operator.eq(a, None), operator.ne(a, None), a == "a") == (False, True, False)
    assert {a: 1, b: 2}[alias] == 1 and len({a, b, alias}) == 2
    assert [None, 7, "a", A, b, a].index(alias) == 5 and a not in [7, 2.0, b]
    assert str(a) in pprint.pformat({a: 1, b: 2})
    assert json.dumps([a], default=str) == f'["{a}"]' and f"{a}" == str(a)
    for array in (np.array([a, b]), np.array([a, b], object), np.append(np.full(1, a), b)):
        assert array.shape == (2,) and array[0] is a and array[1] is b
        assert (array == alias).tolist() == [True, False]


def test_equality_with_a_number_is_a_mask_whose_truth_is_identity(rpc):
    a = tensord.put("w0", A)
    same(a == 2, A == 2)
    same(B != a, A != B)  # noqa: SIM300
    assert (a == 2).any() and a[0, 0].eq(7)
    with pytest.warns(RuntimeWarning, match="item"):
        assert a[0, 0] not in [7]


def test_what_would_mislead_is_refused(rpc):
    x, y = tensord.put("w0", CUBE), tensord.put("w0", CUBE)
    for kind, cause, run in [
        (TypeError, "identity", lambda: x[x == y]),
        (TypeError, "identity", lambda: x * (x == y)),
        (TypeError, "identity", lambda: x.masked_fill(x == y, 0)),
        (TypeError, "immutable", lambda: operator.setitem(x, 0, 1)),
        (AttributeError, "immutable", lambda: x.add_(1)),
        (AttributeError, "no attribute 'summ'", lambda: x.summ),
        (TypeError, "unsupported operand", lambda: x + None),
        (TypeError, "numpy.dot", lambda: np.dot(x, x)),
        (TypeError, "nested lists", lambda: x[[[0, 1], [1, 0]]]),
        (TypeError, "not float64", lambda: x[[0.5]]),
        (TypeError, "one for each root", lambda: tensord.backward("w0@c", [x, y], gradients=x)),
        (tensord.InvalidError, "put takes", lambda: tensord.put("w1", [x, y])),
        (tensord.InvalidError, "positive", lambda: x[::-1]),
        (tensord.InvalidError, "one Ellipsis", lambda: x[..., 0, ...]),
        (tensord.InvalidError, "has no keys", lambda: x["loss"].wait()),
        (tensord.InvalidError, "out of range", lambda: x[2].wait()),
        (tensord.InvalidError, "dtype|int", lambda: x.view(np.int32).wait()),
    ]:
        with pytest.raises(kind, match=cause):
            run()


def test_the_tables_agree_with_the_workers_schemas(rpc):
    schemas = {op["name"]: op["signatures"] for op in tensord.list_ops("w0") if not op["language"]}
    assert {*_methods.SAME, *_methods.RENAMED.values(), *_ops.COUNTS} <= schemas.keys()
    for op, signatures in schemas.items():
        results = re.findall(r"-> (.*)", signatures)
        counts = {None if "[]" in each else each.count("Tensor") for each in results}
        count = _ops.COUNTS.get(op, 1)
        assert callable(count) or counts == {count} or op.endswith("_stats"), op


@needs_torch
def test_values_and_gradients_are_those_of_pytorch(cluster):
    command = [TORCH_PYTHON, "-B", Path(__file__).parents[1] / "fixtures" / "references.py"]
    env = python_env(TENSORD_CLUSTER=cluster.file)
    done = subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=600, check=False
    )
    assert done.stdout == "agreed\n", done.stdout + done.stderr
