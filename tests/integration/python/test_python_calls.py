"""Calls, references and autograd from Python."""

import copy
import inspect
import pickle
import re

import numpy as np
import pytest
import tensord
from binding import run_python
from harness import ROOT, wait_until


@pytest.mark.quick
def test_calls_take_what_pytorch_takes(rpc):
    assert tensord.rpc_sync("w0", "add", args=([1, 2], [10, 20])).tolist() == [11, 22]
    assert tensord.rpc_sync(1, "add", (np.ones(1), 2), {"alpha": 3}).tolist() == [7]
    assert tensord.rpc_sync("w0", "relu", ([0.1],), dtype=np.float64).tolist() == [0.1]
    values, indices = tensord.rpc_sync(tensord.get_worker_info("w2"), "max", ([[1, 9]], 1))
    assert (values.tolist(), indices.tolist()) == ([9], [1])
    assert tensord.rpc_sync("w0", "reshape", (np.arange(6), (2, -1))).shape == (2, 3)


def test_rpc_async_takes_what_the_method_takes(rpc):
    own, method = (inspect.signature(x.rpc_async).parameters for x in (tensord, tensord.Client))
    assert list(own.values()) == list(method.values())[1:]
    future = tensord.rpc_async("w0", "add", ([0.1], 2), {"alpha": 3}, 30, dtype="float64")
    assert future.wait().tolist() == [6.1]


def test_indices_may_be_none_arrays_lists_and_references(rpc):
    x, rows = np.arange(24).reshape(2, 3, 4), np.array([1, 0])
    stored = tensord.put("w1", rows)
    for indices, expected in [
        ([None, rows], x[:, rows]),
        ([rows, rows], x[rows, rows]),
        (([1, 0], None, stored), x[rows, :, rows]),
    ]:
        assert tensord.rpc_sync("w0", "index", (x, indices)).tolist() == expected.tolist()


def test_each_failure_has_its_class(rpc):
    with pytest.raises(tensord.InvalidError, match=r"^w1: add: .*\[2\].*\[3\]") as caught:
        tensord.rpc_sync("w1", "add", ([1, 2], [1, 2, 3]))
    assert isinstance(caught.value, ValueError) and caught.value.status == 2
    assert type(pickle.loads(pickle.dumps(caught.value))) is tensord.InvalidError
    with pytest.raises(tensord.NotFoundError, match="w9"):
        tensord.rpc_sync("w9", "relu", (1,))
    with pytest.raises(tensord.NotFoundError, match="absent"):
        tensord.get_rref("w0:absent").to_here()
    with pytest.raises(TypeError, match="no code travels"):
        tensord.rpc_sync("w0", lambda: 1)
    with pytest.raises(TypeError, match="tuple or a list"):
        tensord.rpc_sync("w0", "relu", np.ones(2))
    assert [kind.status for kind in tensord.Error.__subclasses__()] == list(range(1, 9))


def test_a_failed_remote_is_raised_where_it_is_used(rpc):
    bad = tensord.remote("w0", "add", ([1, 2], [1, 2, 3]))
    later = tensord.remote("w1", "relu", (bad,))
    for use in (later.to_here, later.wait, later.info, bad.fork):
        with pytest.raises(tensord.InvalidError, match="^w0: add: "):
            use()
    assert not later.confirmed_by_owner()
    with pytest.raises(tensord.InvalidError, match="^w0: add: "):
        tensord.remote("w0", "add", ([1, 2], [1, 2, 3]), name="never")


@pytest.mark.threads
def test_arrays_may_change_once_a_call_has_started(rpc):
    batch = np.ones(1 << 20, np.float32)
    future, rref = tensord.rpc_async("w0", "sum", (batch,)), tensord.remote("w1", "sum", (batch,))
    batch[:] = 0
    assert future.wait() == rref.to_here() == 1 << 20


def test_references_say_what_they_are(rpc, ctl):
    values, indices = tensord.remote("w1", "max", ([[1.0, 9.0]], 1), results=2)
    assert values.wait().confirmed_by_owner()
    assert values.owner() == tensord.workers()[1] and values.owner().id == 1
    assert indices.info()["shape"] == [1]
    assert ctl.value("fetch", values) == [9]
    assert {values: 1}[tensord.get_rref(str(values))] == 1
    assert copy.deepcopy([values])[0] is values
    assert tensord.remote("w1", "relu", (values,), from_="w2").owner_name() == "w2"
    with pytest.raises(TypeError, match="get_rref"):
        pickle.dumps(values)


@pytest.mark.threads
def test_collected_references_are_dropped_while_the_program_is_idle(rpc, cluster):
    kept = tensord.put("w0", [1.0])
    chain = kept
    for step in range(100):
        chain = tensord.remote(step % 3, "add", (chain, kept))
    wait_until(chain.confirmed_by_owner)
    del chain
    wait_until(lambda: cluster.holdings().keys() == {"w0 refs", "w0 tensor_bytes"})
    assert kept.to_here() == 1
    del kept
    cluster.assert_empty()


def test_named_and_detached_references_outlive_the_client(cluster, ctl):
    with tensord.Client(cluster.file) as client:
        attached = client.put("w0", [1])
        client.put("w0", [2], name="kept")
        detached = str(attached.fork(detached=True))
    with pytest.raises(tensord.FailedError, match="client is closed"):
        attached.to_here()
    wait_until(lambda: cluster.status("w0")["refs"] == 2)
    assert ctl.value("fetch", "w0:kept") == [2]
    with tensord.Client(cluster.file) as client:
        client.get_rref(detached).drop()
        client.get_rref(detached).drop(missing_ok=True)
        assert [item["key"] for item in client.list_references("w0")] == ["kept"]


def test_listings_cover_every_page(rpc):
    one = tensord.put("w0", 1)
    many = [tensord.remote("w0", "relu", (one,)) for _ in range(2500)]
    keys = {str(rref.wait()).partition(":")[2] for rref in [one, *many]}
    assert {item["key"] for item in tensord.list_references("w0")} == keys
    assert tensord.status("w0")["refs"] == len(keys)
    assert tensord.list_ops("w0", "relu")[0]["differentiable"]


@pytest.mark.quick
def test_gradients_cross_workers(rpc):
    x = tensord.put("w0", [1.0, 2.0], requires_grad=True)
    y = tensord.put("w1", [3.0, 4.0], requires_grad=True)
    unused = tensord.put("w1", [5.0], requires_grad=True)
    with tensord.context() as context_id:
        product = tensord.remote("w2", "mul", (x, y))
        with tensord.no_grad():
            constant = tensord.remote("w0", "mul", (x, x))
        loss = tensord.remote("w0", "sum", (tensord.remote("w1", "add", (product, constant)),))
        tensord.backward(context_id, [loss, product], gradients=[None, np.float32([10, 0])])
        for leaves in (None, [x, y, unused]):
            gradients = tensord.get_gradients(context_id, leaves)
            assert {k: v.tolist() for k, v in gradients.items()} == {x: [33, 4], y: [11, 2]}
        with pytest.raises(tensord.NotFoundError, match="absent"):
            tensord.get_gradients(context_id, [tensord.get_rref("w0:absent")])
        assert tensord.clip_grad_norm_(context_id, [x, y], 1, "inf") == 33
    with pytest.raises(tensord.NotFoundError, match="not open"):
        tensord.get_gradients(context_id, [x])


def test_an_optimizer_fits_a_line(rpc):
    inputs = np.linspace(-1, 1, 16, dtype=np.float32)
    slope = tensord.put("w0", 0.0, requires_grad=True)
    offset = tensord.put("w1", 0.0, requires_grad=True)
    optimizer = tensord.DistributedOptimizer("Adam", [slope, offset], 0.3, betas=(0.5, 0.9))
    for _ in range(60):
        with tensord.context() as context_id:
            line = tensord.remote("w0", "mul", (slope, inputs))
            line = tensord.remote("w1", "add", (line, offset))
            error = tensord.remote("w1", "sub", (line, 2 * inputs - 1))
            loss = tensord.remote("w1", "sum", (tensord.remote("w1", "mul", (error, error)),))
            loss.backward(context_id)
            optimizer.step(context_id)
        optimizer.settings["lr"] *= 0.93
    assert [slope.to_here(), offset.to_here()] == pytest.approx([2, -1], abs=0.02)


@pytest.mark.threads
def test_leaving_a_context_waits_for_its_calls_unless_it_raises(rpc, cluster):
    x = tensord.put("w1", [-1.0, 1.0])
    with tensord.context("w2"):
        futures = [tensord.rpc_async("w0", "relu", (x,)) for _ in range(50)]
    assert all(future.value().tolist() == [0, 1] for future in futures)
    with pytest.raises(KeyError), tensord.context("w2") as context_id:
        assert [each["id"] for each in tensord.list_contexts("w2")] == [context_id]
        raise KeyError
    assert tensord.list_contexts("w2") == []


def test_a_lost_worker_is_named(new_cluster):
    private = new_cluster(1)
    with tensord.Client(private.file) as client:
        with private.paused("w0"):
            future = client.rpc_async("w0", "relu", (1,))
            private.kill("w0")
        with pytest.raises(tensord.UnreachableError, match="^w0: "):
            future.wait()
        private.restart("w0")
        assert client.rpc_sync("w0", "relu", (1,)) == 1


def test_the_package_imports_without_the_library_and_says_what_it_needs(tmp_path):
    source = "import tensord\ntry: tensord.init_rpc()\nexcept OSError as error: print(error)"
    assert "set TENSORD_LIBRARY" in run_python(source, TENSORD_LIBRARY=tmp_path / "none.so")
    with pytest.raises(RuntimeError, match="init_rpc"):
        tensord.status("w0")


def test_the_package_has_the_workers_version(rpc):
    assert tensord.__version__ == tensord.status("w0")["version"]


@pytest.mark.parametrize("page", ["python.md", "pytorch-rpc.md"])
def test_the_manual_runs_as_written(cluster, page):
    """Each whole program there ends with a comment that says what it prints."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    programs = [block for block in blocks if "tensord.init_rpc()" in block]
    assert programs
    for program in programs:
        expected = re.findall(r"print\(.*\)  # (.*)", program)
        assert run_python(program, TENSORD_CLUSTER=cluster.file).splitlines() == expected
