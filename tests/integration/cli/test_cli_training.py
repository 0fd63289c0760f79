"""Contexts, gradients and optimizers."""

import json
import os
import signal

import numpy as np
import pytest
from harness import PATIENCE, Ctl, read_line


@pytest.fixture
def graph(ctl):
    """In a context, x = [3, 4] on w0, and y = x * x on w1."""
    ctl("put", "w0", "[3.0,4.0]", "--name", "x", "--requires-grad")
    with ctl.context() as inside:
        inside("remote", "w1", "mul", "w0:x", "w0:x", "--name", "y")
        yield inside


def test_the_first_script_of_the_manual(tmp_path):
    script = """
        eval "$(tensorctl up 2)"
        trap 'tensorctl down 2>/dev/null || true' EXIT
        tensorctl call w0 add '[1,2]' '[10,20]'

        tensorctl put w0 '[1.0,2.0,3.0]' --name x --requires-grad
        TENSORD_CONTEXT=$(tensorctl context new w0); export TENSORD_CONTEXT
        y=$(tensorctl remote w1 mul w0:x w0:x)
        loss=$(tensorctl remote w0 sum "$y")
        tensorctl backward "$loss"
        tensorctl grad w0:x
        tensorctl step sgd w0:x lr=0.1
        tensorctl context close; unset TENSORD_CONTEXT
        tensorctl fetch w0:x
        tensorctl down
    """
    *printed, stepped = Ctl(TMPDIR=tmp_path).shell(script).splitlines()
    assert printed == ["[11, 22]", "w0:x", "[2.0, 4.0, 6.0]"]
    assert json.loads(stepped) == pytest.approx([0.8, 1.6, 2.4])
    assert list(tmp_path.iterdir()) == []


def test_a_shell_loop_feeds_a_training_batch(ctl, tmp_path):
    random = np.random.default_rng(0)
    images = random.standard_normal((1280, 4), np.float32)
    np.savez(
        tmp_path / "w0.npz",
        weight1=random.standard_normal((8, 4), np.float32),
        bias1=np.zeros(8, np.float32),
    )
    np.savez(
        tmp_path / "w1.npz", weight2=np.zeros((4, 8), np.float32), bias2=np.zeros(4, np.float32)
    )
    np.save(tmp_path / "images.npy", images)
    np.save(tmp_path / "labels.npy", images.argmax(1))
    script = """
tensorctl batch >/dev/null <<END
load w0 w0.npz --requires-grad
load w1 w1.npz --requires-grad
put w0 images.npy --name images
put w1 labels.npy --name labels
END
for ((i = 0; i + 64 <= 1280; i += 64)); do cat <<END
context new w0
x = remote w0 narrow w0:images 0 $i 64
h = remote w0 linear %x w0:weight1 w0:bias1
h = remote w0 relu %h
y = remote w1 narrow w1:labels 0 $i 64
z = remote w1 linear %h w1:weight2 w1:bias2
loss = remote w1 cross_entropy %z %y
backward %loss
step adam w0:weight1 w0:bias1 w1:weight2 w1:bias2 lr=0.02
fetch %loss
context close
END
done | tensorctl batch
"""
    losses = [float(line) for line in ctl.shell(script, cwd=tmp_path).splitlines()]
    assert len(losses) == 20
    assert losses[0] == pytest.approx(np.log(4))
    assert losses[-1] < 0.7 * losses[0]
    assert len(ctl.json("ls")) == 6


def test_context_new_outlives_its_command(ctl):
    context = ctl("context", "new", "w1")
    ref = ctl("remote", "w0", "neg", "1", "--context", context)
    assert ctl.json("info", ref)["context"] == context
    ctl("context", "close", context)
    ctl.fails(3, "fetch", ref)


def test_context_ls_shows_members(graph):
    [context] = graph.json("context", "ls")
    assert (context["id"], context["members"], context["attached"]) == (
        graph.context_id,
        ["w0", "w1"],
        False,
    )
    assert graph("context", "ls").splitlines()[1].split()[:2] == [graph.context_id, "w0,w1"]
    assert graph.json("context", "ls", "w2") == []


def test_context_close_makes_the_context_an_error(graph, ctl):
    assert graph("context", "close") == ""
    assert graph.context_id in graph.fails(3, "call", "w1", "neg", "1")
    graph.fails(3, "context", "close")
    assert "no context" in ctl.fails(2, "context", "close")


def test_an_empty_or_missing_context_is_an_error(ctl):
    assert "empty" in ctl.with_env(TENSORD_CONTEXT="").fails(2, "call", "w0", "neg", "1")
    assert "empty" in ctl.fails(2, "remote", "w0", "neg", "1", "--context", "")
    for line in ("backward w0:x", "grad w0:x", "step sgd w0:x", "clip-grad-norm w0:x max_norm=1"):
        assert "needs a context" in ctl.fails(2, *line.split())


def test_backward_takes_a_gradient_and_retains_the_graph(graph):
    assert graph("backward", "w1:y", "--grad", "[1,0]", "--retain-graph") == ""
    assert graph("grad", "w0:x") == "[6.0, 0.0]"
    graph("backward", "w1:y", "--grad", "w0:x")
    assert graph("grad", "w0:x") == "[24.0, 32.0]"


def test_backward_finds_no_edges_under_no_grad(graph):
    loss = graph("remote", "w0", "sum", "w1:y", "--no-grad")
    assert "grad" in graph.fails(2, "backward", loss)


def test_grad_is_written_to_a_file(graph, tmp_path):
    graph.fails(3, "grad", "w0:x")
    graph("backward", "w1:y", "--grad", "[1,1]")
    graph("grad", "w0:x", "-o", tmp_path / "g.npy")
    assert np.load(tmp_path / "g.npy").tolist() == [6, 8]


def test_step_takes_hyperparameters(graph):
    graph("backward", "w1:y", "--grad", "[1,1]")
    assert graph("step", "sgd", "lr=0.5", "w0:x", "maximize=true") == ""
    assert graph("fetch", "w0:x") == "[6.0, 8.0]"
    graph("step", "adam", "w0:x", "lr=1", "betas=[0.5,0.5]")
    assert graph.value("fetch", "w0:x") == pytest.approx([5, 7])
    assert "momentun" in graph.fails(2, "step", "sgd", "w0:x", "momentun=0.9")
    assert "no reference" in graph.fails(2, "step", "sgd", "lr=0.1")


def test_clip_grad_norm_scales_and_prints_the_norm(graph):
    graph("backward", "w1:y", "--grad", "[1,1]")
    assert graph.value("clip-grad-norm", "w0:x", "max_norm=100", "norm_type=inf") == 8
    assert graph.value("clip-grad-norm", "w0:x", "max_norm=1") == 10
    assert graph.value("grad", "w0:x") == pytest.approx([0.6, 0.8])
    assert "max_norm" in graph.fails(2, "clip-grad-norm", "w0:x")
    assert "did you mean 'max_norm'?" in graph.fails(2, "clip-grad-norm", "w0:x", "maxnorm=1")


def test_clip_grad_norm_can_refuse_what_is_not_finite(graph):
    graph("backward", "w1:y", "--grad", "[1,inf]")
    assert "finite" in graph.fails(
        1, "clip-grad-norm", "w0:x", "max_norm=1", "error_if_nonfinite=true"
    )


def test_with_context_runs_a_command_and_frees_the_context(cluster):
    script = 'echo "$TENSORD_CONTEXT"; tensorctl remote w2 neg 1 --json >/dev/null; cat; exit 42'
    line = ["with-context", "w1", "--cluster", cluster.file, "--", "sh", "-c", script]
    done = Ctl().run(*line, stdin="input")
    assert (done.returncode, done.stderr) == (42, "")
    assert done.stdout.startswith("w1@")
    assert done.stdout.endswith("\ninput")
    assert cluster.holdings() == {}


def test_with_context_does_not_time_its_command(ctl):
    assert (
        ctl(
            "with-context", "--timeout", "2", "--", "sh", "-c", "sleep 2.2; tensorctl call w0 neg 1"
        )
        == "-1"
    )


def test_with_context_reports_like_a_shell(ctl):
    assert "no-such-program" in ctl.fails(127, "with-context", "--", "no-such-program")
    assert ctl.run("with-context", "--", "sh", "-c", "kill -9 $$").returncode == 128 + 9
    assert ctl("with-context", "--", "tensorctl", "context", "close") == ""
    assert "no command" in ctl.fails(2, "with-context", "w0")


def test_with_context_forwards_signals(ctl):
    script = "trap 'exit 7' TERM; echo ready; read line"
    with ctl.start("with-context", "--", "bash", "-c", script) as process:
        assert read_line(process.stdout) == "ready"
        process.terminate()
        assert process.wait(PATIENCE) == 7


def test_with_context_frees_the_context_when_it_is_killed(cluster):
    script = "tensorctl remote w1 neg 1; read line"
    with cluster.ctl.start("with-context", "--", "sh", "-c", script) as process:
        ref = read_line(process.stdout)
        assert cluster.ctl("fetch", ref) == "-1"
        os.kill(process.pid, signal.SIGKILL)
        cluster.assert_empty()
