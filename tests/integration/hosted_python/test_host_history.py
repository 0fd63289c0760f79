"""Gradients through tensors that hosted code keeps, and through the calls that it makes."""

import os

import hosting
import numpy as np
import pytest
import tensord
from harness import Cluster, wait_until

pytestmark = [hosting.needs_torch, pytest.mark.threads]


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    flags = hosting.flags("stateful", hosting.TORCH_PYTHON)
    settings = {"TENSORD_CLUSTER": "/an/earlier/cluster.conf"}
    # The worker then names the library of its own build, which Python cannot load if sanitized.
    if "TENSORD_SANITIZER" not in os.environ:
        settings["TENSORD_LIBRARY"] = ""
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), 2, flags, settings)
    yield cluster
    cluster.stop()


@pytest.fixture
def leaves(started):
    """By name. The instances a and b are on w0, and x and y on either worker."""
    tensord.init_rpc(started.file)
    (a,) = tensord.rpc_sync("w0", "Cell", ("a", [0.5, -0.7]))
    (b,) = tensord.rpc_sync("w0", "Cell", ("b", [0.9, 0.2]))
    x = tensord.put("w0", [0.1, 0.2], requires_grad=True)
    y = tensord.put("w1", [0.3, -0.4], requires_grad=True)
    yield {"x": x, "y": y, "a.weight": a, "b.weight": b}
    for function in ("a.remove", "b.remove", "reset"):
        tensord.rpc_sync("w0", function)
    tensord.shutdown()
    started.drop_names()
    started.assert_empty()


def call(function, *arguments):
    return tensord.remote("w0", function, arguments).wait()


def total(*tensors):
    return tensord.remote("w1", "sum", (tensord.remote("w1", "stack", (list(tensors),)),))


def refused(context, result, cause):
    with pytest.raises(tensord.UnsupportedError, match=cause):
        total(result).backward(context)


def results_of(leaves, steps, wanted):
    values = dict(leaves)
    for index, step in enumerate(steps):
        function, *arguments = step.split()
        values[str(index)] = call(function, *(values[name] for name in arguments))
    return [values[str(index)] for index in wanted]


def assert_as_in_pytorch(context, leaves, steps, losses, times=1):
    found = tensord.get_gradients(context, leaves.values())
    found = {name: found[leaf] for name, leaf in leaves.items() if leaf in found}
    expected = tensord.rpc_sync("w1", "in_pytorch", (steps, losses))
    assert found.keys() == expected.keys()
    for name, gradient in expected.items():
        np.testing.assert_allclose(found[name], times * gradient, rtol=1e-5, err_msg=name)


# A step is a function and its arguments, of which a number is an earlier step's result.
@pytest.mark.parametrize(
    ("steps", "losses"),
    [
        (["a x", "a y", "a x"], [2]),
        (["a x", "a y", "a x"], [0, 1, 2]),
        (["a x", "b 0", "a 1", "b 2", "a y"], [1, 3, 4]),
        (["a x", "a.penalty"], [0, 1]),
        (["a x", "a.weight_penalty"], [0, 1]),
        (["a x", "a.detach", "a y"], [2]),
        (["a.share x", "b.share y", "kept"], [2]),
        (["a y", "keep 0", "kept", "b 2"], [3]),
        (["keep x", "kept"], [1]),
        (["a.expose x", "a.mask"], [0]),
        (["a.expose x", "a.mask", "a.expose y"], [0, 2]),
        (["a.expose x", "a.cut", "a.expose y"], [0, 2]),
        (["a.add x", "a.add y", "b 0"], [0, 1, 2]),
        (["a.average x", "a.average y"], [0, 1]),
        (["a.store x", "a.store y"], [0, 1]),
        (["a.adopt x", "a.mask", "a.add y", "b x"], [0, 2, 3]),
        (["a.count x", "a.count y"], [0, 1]),
        (["a x", "a.itself", "a.constant_view"], [0, 1, 2]),
        (["a.expose x", "a.clip_state", "a y"], [2]),
        (["a.expose x", "a.clip_in_function", "a y"], [2]),
        (["a.expose x", "a.clip_and_undo", "a.expose y"], [0, 2]),
        (["a.clip_weight", "a x", "a y", "a x"], [1, 2, 3]),
        (["a.clip_weight", "a x", "a.itself", "a.itself"], [2, 3]),
        (["a.clip_accumulated", "a x"], [1]),
    ],
    ids=str,
)
@pytest.mark.parametrize("passes", [1, 2])
def test_kept_tensors_give_pytorchs_gradients(leaves, steps, losses, passes):
    with tensord.context() as context:
        loss = total(*results_of(leaves, steps, losses)).wait()
        for left in reversed(range(passes)):
            loss.backward(context, retain_graph=left > 0)
        assert_as_in_pytorch(context, leaves, steps, losses, passes)


@pytest.mark.parametrize(
    ("steps", "losses", "cause"),
    [
        (["a.expose x", "a.clip_state", "a.expose y"], [0, 2], "a hook in"),
        (["a.expose x", "a.penalty", "a.clip_state"], [0, 1], "a hook in"),
        (["a.expose x", "a.clip_state", "a.add y"], [0, 2], "a hook in"),
        (["a.expose x", "a.clip_before_node", "a.expose y"], [0, 2], "a hook in"),
        (["a.expose x", "a.clip_after_node", "a.expose y"], [0, 2], "a hook in"),
        (["a.expose x", "a.clip_in_function", "a.expose y"], [1, 2], "autograd.Function"),
        (["a.clip_accumulated", "a x", "a y"], [1, 2], "a hook on a.weight"),
    ],
    ids=str,
)
def test_a_hook_that_would_get_its_gradient_in_parts_is_refused(leaves, steps, losses, cause):
    with tensord.context() as context:
        call("a", leaves["x"])
        refused(context, total(*results_of(leaves, steps, losses)), cause)


def test_a_retained_gradient_is_the_whole_one(leaves):
    with tensord.context() as context:
        (first,) = results_of(leaves, ["a.expose x", "a.retain"], [0])
        _, second = tensord.remote("w0", "a.both", (leaves["y"],), results=2)
        total(first, second).backward(context)
        assert tensord.rpc_sync("w0", "a.retained").tolist() == [2, 2]


def test_a_state_from_another_context_is_refused_until_it_is_detached(leaves):
    x = leaves["x"]
    with tensord.context():
        call("a", x)
        with tensord.context() as inner:
            refused(inner, call("a", x), r"another context.*detach\(\)")
    with tensord.context() as context:
        fresh, state = tensord.remote("w0", "a.both", (x,), results=2)
        total(fresh).backward(context, retain_graph=True)
        assert tensord.get_gradients(context, x)[x] == pytest.approx([0.5, -0.7])
        refused(context, state, "another context")
    call("a.detach")
    with tensord.context() as context:
        total(call("a", x)).backward(context)
        assert len(tensord.get_gradients(context, leaves.values())) == 2


def test_a_state_from_before_a_step_or_a_pass_is_refused(leaves):
    with tensord.context() as context:
        total(call("a", [1.0, 1.0])).backward(context, retain_graph=True)
        tensord.DistributedOptimizer("sgd", [leaves["a.weight"]], lr=0.1).step(context)
        refused(context, call("a", [1.0, 1.0]), "before a parameter changed")
    with tensord.context() as context:
        total(call("b", leaves["x"])).backward(context)
        refused(context, call("b", leaves["x"]), "an earlier pass freed")


def test_a_state_from_before_a_frozen_parameter_changed_is_refused(leaves):
    with tensord.context() as context:
        call("a", leaves["x"])
        tensord.put("w0", [2.0, 2.0], name="a.gain")
        refused(context, call("a", leaves["x"]), "before a parameter changed")


def test_a_state_that_cannot_be_followed_is_refused(started, leaves):
    with tensord.context() as context:
        with pytest.raises(tensord.FailedError, match="too late"):
            call("keep_and_fail", leaves["x"])
        refused(context, call("kept"), "a call that failed")
        call("a", leaves["x"])
        refused(context, call("a.hidden", leaves["y"]), "reentrant checkpoint")
        call("b", leaves["x"])
        second = call("b", leaves["x"])
        hosting.kill_python(started)
        refused(context, second, "process that has ended")


def test_arguments_are_held_only_while_something_depends_on_them(leaves):
    def nodes():
        return tensord.status("w0")["nodes"]

    with tensord.context():
        call("keep", leaves["x"])
        before = nodes()
        call("keep", call("exp", leaves["x"]))
        assert nodes() == before + 1
        call("reset")
        wait_until(lambda: nodes() == before)


@pytest.fixture
def far(leaves):
    tensord.put("w1", [3.0, 3.0], name="weight", requires_grad=True)
    tensord.put("w1", [3.0, 3.0], name="constant")
    tensord.rpc_sync("w1", "Cell", ("far", [1.0, 1.0]))
    for name in ("weighted", "tanh"):
        tensord.define("w1", name, 'return ... * td.ref("w1:weight"):to_here()')
    yield leaves["x"]
    for name in ("weighted", "tanh"):
        tensord.undefine("w1", name)
    tensord.rpc_sync("w1", "far.remove")


@pytest.mark.parametrize(
    "how",
    ["argument", "only", "parameter", "fetch", "instance", "checkpoint"]
    + ["script", "defined", "shadowed_op"],
)
def test_a_nested_call_that_would_lose_a_gradient_refuses_the_pass(far, how):
    with tensord.context() as context:
        refused(context, call("nested", far, how), r"called a worker with .*tensord\.no_grad")


@pytest.mark.parametrize(
    ("how", "gradient"),
    [("detached", 1), ("constant", 1), ("no_grad", 1), ("function", 4), ("mode", 4)]
    + [("script_no_grad", 1), ("defined_no_grad", 1)],
)
def test_a_nested_call_that_loses_nothing_works(far, how, gradient):
    with tensord.context() as context:
        result = call("nested", far, how)
        assert result.to_here() == pytest.approx([0.4, 0.8])
        total(result).backward(context)
        assert tensord.get_gradients(context, far)[far].tolist() == [gradient] * 2


def test_a_remote_parameter_counts_with_numpy_and_with_constant_arguments(far):
    assert tensord.rpc_sync("w0", "nested", (far, "parameter")) == pytest.approx([0.4, 0.8])
    with tensord.context() as context:
        total(call("nested_numpy", far, "w1:constant")).backward(context)
        assert tensord.get_gradients(context, far)[far].tolist() == [3, 3]
        refused(context, call("nested_numpy", far, "w1:weight"), "w1:weight")
        refused(context, call("nested", [1.0, 2.0], "parameter"), "w1:weight")
