"""A backward pass holds about one gradient for a weight, however often the weight was used."""

import numpy as np
import pytest

pytestmark = pytest.mark.threads

USES = 96
SIZE = 512  # The weight takes 1 MiB, so a gradient for each use would be far over the limit.


def stacked(worker, terms):
    return [f"all = remote {worker} stack {','.join(terms)}", f"loss = remote {worker} sum %all"]


def added(template):
    def lines(worker, terms):
        chain = [f"total = remote {worker} clone {terms[0]}"]
        chain += [f"total = remote {worker} add {template.format(term)}" for term in terms[1:]]
        return [*chain, f"loss = remote {worker} sum %total"]

    return lines


def micro_batches(first, second):
    """Gives the lines, and the names of the terms of the loss."""
    lines = []
    for i in range(USES):
        lines += [
            f"x = remote {first} full [1,{SIZE}] {i + 1}.0",
            f"h = remote {first} matmul %x w0:w",
            f"y{i} = remote {second} neg %h",
        ]
    return lines, [f"%y{i}" for i in range(USES)]


def recurrence(first, second):
    """The weight is transposed anew in each step, and comes before the state."""
    lines = [f"h0 = remote {first} ones {SIZE} 1"]
    for i in range(1, USES):
        lines += [
            f"t = remote {first} t w0:w",
            f"h = remote {first} matmul %t %h{i - 1}",
            f"h{i} = remote {second} tanh %h",
        ]
    return lines, [f"%h{i}" for i in range(1, USES)]


def gradient(ctl, folder, model, loss):
    lines, terms = model
    file = folder / "gradient.npy"
    ctl.batch(["context new w0", *lines, *loss(terms), "backward %loss", f"grad w0:w -o {file}"])
    return np.load(file)


@pytest.fixture
def small(new_cluster):
    ctl = new_cluster(3, "--max-memory", "32M", "--threads", 2).ctl
    ctl("remote", "w0", "randn", SIZE, SIZE, "seed=1", "--name", "w", "--requires-grad")
    return ctl


@pytest.mark.parametrize("second", ["w0", "w1"])
@pytest.mark.parametrize("loss", [stacked, added("%total {}"), added("{} %total")])
def test_many_uses_of_a_weight_fit_in_little_memory(small, tmp_path, loss, second):
    def run(model):
        return gradient(small, tmp_path, model("w0", second), lambda terms: loss(second, terms))

    assert (run(micro_batches) == -USES * (USES + 1) // 2).all()
    first = run(recurrence)
    assert first.any() and first.tobytes() == run(recurrence).tobytes()


def test_a_hook_changes_neither_the_memory_nor_the_bits(small, tmp_path):
    def run():
        return gradient(small, tmp_path, micro_batches("w0", "w0"), lambda t: stacked("w0", t))

    plain = run()
    small("hook", "add", "w0:w", "neg")
    assert (-run()).tobytes() == plain.tobytes()


def test_tied_weights_under_a_hook_fit_too(small):
    script = f"""
        local w = td.get("w")
        local context <close> = td.context()
        local inputs, total = {{}}, td.zeros({{}})
        for i = 1, {USES} do inputs[i] = td.ones({{1, {SIZE}}}):matmul(w) end
        for i = 1, {USES} do total = total + inputs[i]:matmul(w):sum() end
        td.backward(total)
        return td.grad(w)"""
    plain = np.array(small.value("run", "w0", "-", stdin=script))
    small("hook", "add", "w0:w", "neg")
    assert plain.any() and (np.array(small.value("run", "w0", "-", stdin=script)) == -plain).all()


@pytest.mark.parametrize("workers", [("w1", "w2"), ("w0", "w1")])
def test_one_workers_gradients_do_not_wait_for_anothers(small, workers):
    script = f"""
        local w, a, b = ...
        local context <close> = td.context()
        local total = td.zeros({{}})
        for i = 1, {USES} do total = total + td.call(i % 2 == 0 and a or b, "sum", w) * i end
        td.backward(total)
        return td.grad(w):max()"""
    got = small.value("run", "w0", "-", "ref:w0:w", *workers, stdin=script)
    assert got == USES * (USES + 1) // 2


def test_gradients_for_another_workers_weight_do_not_pile_up(small):
    script = f"""
        local w = ...
        local context <close> = td.context()
        local total = w:to_here():sum()
        for i = 2, {USES} do total = total + w:to_here():sum() * i end
        td.backward(total)
        return td.grad(w):max()"""
    assert small.value("run", "w1", "-", "ref:w0:w", stdin=script) == USES * (USES + 1) // 2
