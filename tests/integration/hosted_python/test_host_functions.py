"""NumPy functions on a worker: values, errors, printing and backwards."""

import hosting
import numpy as np
import pytest
import tensord

pytestmark = pytest.mark.threads

started, host = hosting.shared_host(*hosting.flags())


@pytest.fixture
def ctl(host):
    return host.ctl


@pytest.fixture
def call(host):
    with tensord.Client(host.file) as client:
        yield lambda name, *args, **kwargs: client.rpc_sync("w0", name, args, kwargs)


@pytest.mark.quick
def test_a_function_is_called_like_an_op(ctl):
    assert ctl("call", "w0", "affine", "[1,2]", 3, "shift=1") == "[4, 7]"
    ctl("put", "w0", "[[1.0,2.0],[3.0,4.0]]", "--name", "x")
    ctl("remote", "w0", "transpose", "w0:x", 0, 1, "--name", "t")
    ctl("remote", "w0", "affine", "w0:t", "--name", "y")
    assert ctl.value("fetch", "w0:y") == [[2, 6], [4, 8]]
    shown = ctl("ops", "affine")
    assert "(x, scale=2, *, shift=0)" in shown and "Scales and shifts." in shown


def test_only_what_is_marked_can_be_named(ctl, tmp_path):
    for name in ("unmarked", "plain.unmarked", "os.getpid", "describe_kinds", "function"):
        ctl.fails(3, "call", "w0", name)
    assert ctl("call", "w0", "relu", "[-1]") == "shadowed"
    assert ctl("call", "w0", "op.relu", "[-1]") == "[0]"
    (tmp_path / "f.lua").write_text("return 1")
    assert "operator" in ctl.fails(6, "define", "w0", "affine", tmp_path / "f.lua")


def test_literals_follow_the_annotations(ctl):
    kinds = ctl.value("call", "w0", "kinds", "[0.1]", "[0.1]", 2)
    assert kinds == ["ndarray float32", "list [0.1]", "ndarray int64"]
    assert ctl.value("call", "w0", "kinds", "[1]", "--dtype", "float64")[0] == "ndarray float64"
    assert ctl.value("call", "w0", "kinds", 0.1)[0] == "float 0.1"


def test_values_make_the_round_trip(call):
    plain = (None, True, -(2**63), -0.5, "é", ["a", {"k": [None, "b"], "": 1}])
    assert call("echo", *plain, key="v") == (*plain, {"key": "v"})
    for dtype in ("float32", "float64", "float16", "int64", "int32", "int16", "int8", "uint8", "?"):
        for shape in ((), (0, 3), (2, 3)):
            array = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
            np.testing.assert_array_equal(call("echo", array), array, strict=True)
    large = np.arange(3_000_001, dtype=np.float32)
    np.testing.assert_array_equal(call("affine", large), large * 2)


def test_a_marked_function_stands_for_its_name(call):
    assert call(tensord.function(name="affine")(lambda: None), 4) == 8


def test_references_make_the_round_trip(ctl):
    assert ctl("call", "w0", "echo", "ref:w0:a") == "w0:a"
    assert (
        ctl("call", "w0", "evaluate", "list(tensord.RefName('w0:'+n) for n in 'ab')") == "w0:a,w0:b"
    )


def test_arrays_of_any_layout_can_be_returned(call):
    assert call("evaluate", "np.arange(6, dtype='>i4').reshape(2, 3).T[::-1]").tolist() == [
        [2, 5],
        [1, 4],
        [0, 3],
    ]
    assert call("evaluate", "np.float32(2)").dtype == np.float32
    assert call("evaluate", "np.uint8([0, 7]).view(bool)").view(np.uint8).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("text", "code", "cause"),
    [
        ("{1}", 2, "type set"),
        ("{1: 2}", 2, "key 1"),
        ("2**64", 2, "int64"),
        ("chr(0)", 2, "NUL"),
        ("np.array([1j])", 2, "complex128"),
        ("np.array([None])", 2, "object"),
        ("tensord.RefName('nonsense')", 2, "nonsense"),
        ("np.zeros([1] * 13)", 7, "13 dimensions"),
        ("(lambda a: a.append(a) or a)([])", 7, "deep"),
        ("[None] * 2**21", 7, "values"),
        ("'x' * 2**25", 7, "limit"),
    ],
)
def test_what_cannot_be_returned_fails_only_the_call(ctl, text, code, cause):
    pid = ctl("call", "w0", "pid")
    assert cause in ctl.fails(code, "call", "w0", "evaluate", f"({text})")
    assert ctl("call", "w0", "pid") == pid


def test_wrong_arguments_show_the_signature(ctl):
    assert "it takes (x, scale=2, *, shift=0)" in ctl.fails(2, "call", "w0", "affine", "y=1")
    assert "twice" in ctl.fails(2, "call", "w0", "affine", "x=1", "x=2")


def test_an_exception_brings_its_traceback(ctl):
    done = ctl.run("call", "w0", "fail")
    first, *rest = done.stderr.splitlines()
    assert (done.returncode, first) == (1, "tensorctl: w0: fail: KeyError: 'outer'")
    assert all(line.startswith("  ") for line in rest if line)
    assert "in recurse" in done.stderr and "ValueError: éééé" in done.stderr
    assert "tensord/host" not in done.stderr
    done = ctl.run("call", "w0", "refuse")
    assert done.returncode == 2
    assert done.stderr.startswith("tensorctl: w0: refuse: the batch is empty\n")
    assert "SystemExit: 3" in ctl.run("call", "w0", "leave").stderr


def test_a_long_traceback_keeps_the_cause_and_the_innermost_frames(ctl):
    text = ctl.run("call", "w0", "fail", 200, 9000).stderr
    assert "outer frames left out" in text and "raise ValueError(message)" in text
    assert text.endswith("KeyError: 'outer'\n")


def test_prints_reach_the_caller_and_other_output_the_log(host):
    done = host.ctl.run("call", "w0", "chatter", 5000)
    assert done.stdout == "5000\n"
    assert done.stderr.splitlines() == [f"{i} {'é' * 50}" for i in range(5000)] + ["no end of line"]
    assert "straight to descriptor 1" in host.log("w0")


def test_the_process_inherits_no_descriptors(ctl):
    assert ctl.value("call", "w0", "descriptors") == [0, 1, 2, 3, 4]


def leaves(ctl, **values):
    for name, value in values.items():
        ctl("put", "w0", value, "--name", name, "--requires-grad")


@pytest.mark.quick
def test_a_backward_gives_the_gradients(host):
    leaves(host.ctl, x="[1.0,2.0]", s="2.0", u="1.0")
    with host.ctl.context() as ctl:
        y = ctl("remote", "w0", "cube", "w0:x", "unused=w0:u", "scale=w0:s")
        ctl("backward", y, "--grad", "[1.0,1.0]", "--retain-graph")
        assert (ctl.value("grad", "w0:x"), ctl.value("grad", "w0:s")) == ([6, 24], 9)
        ctl.fails(3, "grad", "w0:u")
        hosting.kill_python(host)
        ctl("backward", y, "--grad", "[1.0,0.0]")
        assert ctl.value("grad", "w0:x") == [12, 24]
        assert "--retain-graph" in ctl.fails(2, "backward", y, "--grad", "[1.0,0.0]")


def test_a_backward_gets_what_was_saved_and_zeros_for_unused_results(ctl):
    leaves(ctl, a="1.0", b="1.0")
    with ctl.context() as inside:
        _, _, second = inside("remote", "w0", "scale_each", "w0:a,w0:b").split()
        inside("backward", second)
        assert (inside.value("grad", "w0:a"), inside.value("grad", "w0:b")) == (0, 3)


def test_bfloat16_arrives_as_float32_and_its_gradient_is_rounded_back(ctl):
    ctl("put", "w0", "1.0078125", "--dtype", "bfloat16", "--name", "x", "--requires-grad")
    assert ctl.value("call", "w0", "kinds", "w0:x")[0] == "ndarray float32"
    with ctl.context() as inside:
        inside("backward", inside("remote", "w0", "cube", "w0:x"))
        gradient = inside.json("grad", "w0:x")
        assert (gradient["dtype"], gradient["data"]) == ("bfloat16", pytest.approx(3.046875, 2e-3))


@pytest.mark.parametrize(
    ("text", "code", "cause"),
    [
        ("(np.ones(3), None)", 2, "'x' has shape [3], but 'x' has []"),
        ("gradient", 2, "no gradient for 'y'"),
        ("(None,) * 4", 2, "4 gradients for 3 arguments"),
        ("('a', None)", 2, "not an array"),
        ("len(1)", 1, "TypeError"),
        ("os._exit(4)", 1, "exited with code 4"),
    ],
)
def test_a_bad_backward_fails_the_pass(ctl, text, code, cause):
    leaves(ctl, x="1.0")
    with ctl.context() as inside:
        done = inside.run(
            "backward", inside("remote", "w0", "add_with_backward", *["w0:x"] * 2, text)
        )
        assert done.returncode == code
        assert "w0: backward of add_with_backward: " in done.stderr and cause in done.stderr


def test_a_gradient_is_never_lost_in_a_function_without_a_backward(ctl):
    leaves(ctl, x="3.0")
    with ctl.context() as inside:
        y = inside("remote", "w0", "affine", "w0:x")
        assert "affine has no backward" in inside.fails(8, "backward", y)
        constant = inside("remote", "w0", "affine", "w0:x", "--no-grad")
        inside("backward", inside("remote", "w0", "mul", constant, "w0:x"))
        assert inside.value("grad", "w0:x") == 6
