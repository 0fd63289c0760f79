"""The built-in functions for a client that keeps gradients and optimizer state itself."""

import contextvars
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensord

LARGE = np.ones(1 << 17, np.float32)  # work on it leaves the loop for an executor
ROUNDS = 30


def call(function, *arguments):
    return tensord.rpc_sync("w0", function, arguments)


def leaf(worker="w0"):
    return tensord.put(worker, [1.0, 2.0], requires_grad=True)


def step(x, gradient):
    with tensord.context() as context:
        call("set_gradients", x.as_reference(), np.float32(gradient))
        tensord.DistributedOptimizer("sgd", [x], lr=1, momentum=0.5).step(context)
    return x.to_here().tolist()


def test_gradients_are_taken_once(rpc):
    x, unused = leaf(), leaf()
    with tensord.context() as context:
        tensord.remote("w0", "dot", (x, x)).backward(context)
        found, gradient, none = call(
            "take_gradients", context, x.as_reference(), unused.as_reference()
        )
        assert (found, gradient.tolist(), none) == ([True, False], [2, 4], None)
        assert not tensord.get_gradients(context, [x])


def test_state_is_copied_both_ways_and_outlasts_a_new_value(rpc):
    x = leaf()
    assert call("get_optimizer_state", x.as_reference()) is None
    assert step(x, [2, 2]) == [-1, 0]
    kept = tensord.remote("w0", "get_optimizer_state", (x.as_reference(),)).wait()
    call("set_leaf", x.as_reference(), np.float32([10, 20]))
    assert step(x, [0, 0]) == [9, 19]
    for expected in ([8, 18], [7, 17]):
        call("set_optimizer_state", x.as_reference(), kept)
        assert step(x, [0, 0]) == expected
    call("set_optimizer_state", x.as_reference(), None)
    assert step(x, [0, 0]) == [7, 17]


def test_bad_arguments_are_refused(rpc):
    x, far, constant = leaf(), leaf("w1"), tensord.put("w0", [1.0])
    own, wide = x.as_reference(), np.ones(3, np.float32)
    state = {"name": "sgd", "steps": 1, "state": {"momentum_buffer": wide}}
    for cause, *arguments in [
        ("takes a context's id", "take_gradients"),
        ("not found", "take_gradients", "w0@gone", own),
        ("needs a context", "set_gradients", own, wide),
        ("takes a leaf and a value", "set_leaf", own),
        ("the reference itself", "set_leaf", x, wide),
        ("another worker", "set_leaf", far.as_reference(), wide),
        ("no leaf", "get_optimizer_state", constant.as_reference()),
        (r"float32 with shape \[2\]", "set_leaf", own, wide),
        ("must be a map", "set_optimizer_state", own, 1),
        ("incomplete", "set_optimizer_state", own, {"name": "sgd"}),
        ("does not fit", "set_optimizer_state", own, state),
    ]:
        with pytest.raises(tensord.Error, match=cause):
            call(*arguments)
    with pytest.raises(tensord.InvalidError, match=r"shape \[2\]"):
        step(x, wide)
    assert step(x, [1, 1]) == [0, 1]


def test_a_defined_function_of_the_same_name_wins(rpc):
    x = leaf()
    tensord.define("w0", "set_leaf", "return 7")
    try:
        assert call("set_leaf", x.as_reference(), np.float32([3, 4])) == 7
        assert x.to_here().tolist() == [1, 2]
        call("op.set_leaf", x.as_reference(), np.float32([3, 4]))
        assert x.to_here().tolist() == [3, 4]
    finally:
        tensord.undefine("w0", "set_leaf")


def repeat_together(*jobs):
    with ThreadPoolExecutor(len(jobs)) as pool:
        runs = [pool.submit(lambda job=job: [job() for _ in range(ROUNDS)]) for job in jobs]
        return [run.result() for run in runs]


def test_taking_during_backward_passes_loses_nothing(rpc):
    x = tensord.put("w0", LARGE, requires_grad=True)
    with tensord.context() as context:
        total = tensord.remote("w0", "sum", (x,))

        def backward():
            total.backward(context, True)

        def take():
            gradient = call("take_gradients", context, x.as_reference())[1]
            return 0 if gradient is None else gradient[0]

        *_, taken = repeat_together(backward, backward, backward, take)
        assert sum(taken) + take() == 3 * ROUNDS


def test_all_may_run_during_steps_and_clipping(rpc):
    x, replica = (tensord.put(worker, LARGE, requires_grad=True) for worker in ("w0", "w1"))
    own, optimizer = x.as_reference(), tensord.DistributedOptimizer("adam", [x, replica])
    with tensord.context() as context:
        total = tensord.remote("w0", "sum", (x,))

        def clip():
            try:
                tensord.clip_grad_norm_(context, [x], 1e-3)
            except tensord.Error as error:
                assert "changed while they were being clipped" in str(error)

        inside = contextvars.copy_context()
        repeat_together(
            clip,
            lambda: total.backward(context, True),
            lambda: optimizer.step(context, average=True),
            lambda: call("take_gradients", context, own),
            lambda: inside.run(call, "set_gradients", own, LARGE),
            lambda: call("set_leaf", own, LARGE),
            lambda: call("set_optimizer_state", own, call("get_optimizer_state", own)),
        )
    assert np.unique(x.to_here()).size == 1 and np.isfinite(x.to_here()).all()
