"""Gradients and PyTorch's modes, in async methods and in plain classes."""

import hosting
import pytest
from harness import wait_until

pytestmark = [hosting.needs_torch, pytest.mark.threads]
started, host = hosting.shared_host(*hosting.flags("waiting_torch", hosting.TORCH_PYTHON))


@pytest.fixture
def ctl(host):
    host.ctl("call", "w0", "Gate", "g")
    for name, value in (("x", "2.0"), ("u", "7.0")):
        host.ctl("put", "w0", value, "--name", name, "--requires-grad")
    return host.ctl


def park(ctl, *call):
    """What the call wrote to a buffer before its await shows while it waits."""
    before = ctl.value("fetch", "w0:g.entered")
    result = ctl("remote", "w0", *call, "--async")
    wait_until(lambda: ctl.value("fetch", "w0:g.entered") > before)
    return result


def refusal(ctl, *arguments):
    done = ctl.run("backward", *arguments)
    assert done.returncode == 8, done.stderr
    return done.stderr


def gradients(ctl, *names):
    return [ctl.value("grad", f"w0:{name}") for name in names]


def test_the_gradient_spans_an_await(ctl):
    with ctl.context() as inside:
        y = park(inside, "g", "w0:x", "early=true")
        inside("call", "w0", "g.open")
        inside("backward", y)
        assert gradients(inside, "x", "g.weight") == [9, 12]


def test_a_call_that_one_without_gradients_woke_is_refused(ctl):
    with ctl.context() as inside:
        y = park(inside, "g.batched", "w0:x")
        assert ctl.value("call", "w0", "g.batched", "w0:u") == 420
        assert inside.value("fetch", y) == 42
        assert "recorded no gradients" in refusal(inside, y)


@pytest.mark.parametrize("early", [False, True])
def test_a_parameter_that_changes_during_an_await(ctl, early):
    with ctl.context() as inside:
        y = park(inside, "g.nap", "w0:x", str(early).lower())
        ctl("put", "w0", "5.0", "--name", "g.weight")
        assert inside.value("fetch", y) == (30 if early else 20)
        if early:
            assert "before a parameter changed" in refusal(inside, y)
        else:
            inside("backward", y)
            assert gradients(inside, "x", "g.weight") == [10, 4]


def test_a_batch_of_one_context_has_the_whole_gradient(ctl):
    with ctl.context() as inside:
        first = park(inside, "g.batched", "w0:x")
        second = inside("remote", "w0", "g.batched", "w0:u")
        inside("backward", inside("remote", "w0", "add", first, second))
        assert gradients(inside, "x", "u", "g.weight") == [231, 66, 154]


def test_a_batch_of_two_contexts_is_refused(ctl):
    with ctl.context() as one, ctl.context() as other:
        first = park(one, "g.batched", "w0:x")
        second = other("remote", "w0", "g.batched", "w0:u")
        assert "another context" in refusal(one, first, "--retain-graph")
        assert "another context" in refusal(other, second)


def test_each_task_has_its_own_modes(ctl):
    plain = [True, False, False]
    expected = {
        "no_grad": [False, False, False],
        "inference": [False, True, False],
        "autocast": [True, False, True],
        "none": plain,
    }
    ctl("call", "w0", "Learner", "l", 1.0)
    with ctl.context() as inside:
        results = {name: park(inside, "g.within", "w0:x", name) for name in expected}
        unrecorded = park(ctl, "g.within", "w0:x", "none")
        assert str(plain) in ctl("call", "w0", "l.modes")
        ctl("call", "w0", "g.open")
        for name, modes in expected.items():
            assert str([modes, modes, plain]) in inside("fetch", results[name])
        assert str([[False] * 3] * 3) in ctl("fetch", unrecorded)
        ctl("drop", unrecorded)


def test_a_plain_class_trains_what_it_holds(ctl):
    ctl("call", "w0", "Learner", "l", 3.0)
    ctl("call", "w0", "l.fit", 2.0)
    assert ctl.value("call", "w0", "l.step") == 2
    with ctl.context() as inside:
        inside("backward", inside("remote", "w0", "l", "w0:x"))
        assert gradients(inside, "x") == [2]
    assert ctl.value("call", "w0", "l.step") == 1
    with ctl.context() as inside:
        inside("backward", inside("remote", "w0", "l", 4.0))
    assert ctl.value("call", "w0", "l.step") == -1


def test_a_hook_inside_a_plain_class_sees_the_whole_gradient(ctl):
    ctl("call", "w0", "Learner", "l", 3.0, "clip=8")
    with ctl.context() as inside:
        parts = [inside("remote", "w0", "l", name) for name in ("w0:x", "w0:u")]
        inside("backward", inside("remote", "w0", "add", *parts))
    assert ctl.value("call", "w0", "l.step") == -1


def test_a_lost_graph_is_not_made_again(host, ctl):
    ctl("call", "w0", "Learner", "l", 3.0)
    ctl("put", "w0", "5.0", "--name", "g.weight")
    with ctl.context() as inside:
        results = [inside("remote", "w0", name, "w0:x") for name in ("l", "g.nap")]
        hosting.kill_python(host)
        for result in results:
            assert "cannot be repeated" in refusal(inside, result)
