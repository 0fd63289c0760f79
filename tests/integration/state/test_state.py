"""What a checkpoint holds, and what a restart and a restore make of it."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensord
from checkpoints import MODEL, crash, mark, marks, split_file, train
from harness import PATIENCE, is_running, wait_until
from hosting import TORCH_PYTHON, flags, needs_torch

pytestmark = pytest.mark.threads

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "state-v1"
OPTIMIZERS = ["sgd lr=0.1 momentum=0.9 dampening=0.5", "adam lr=0.05 amsgrad=true", "adamw"]
OPTIMIZERS += ["adagrad lr_decay=0.1", "adadelta", "adamax", "rmsprop centered=true", "rprop"]
OPTIMIZERS += ["nadam", "radam betas=[0.9,0.5]", "adafactor"]


def test_restore_after_a_crash_goes_on_bit_for_bit(new_saving, tmp_path):
    unbroken = new_saving(state=tmp_path / "unbroken")
    unbroken.ctl.batch(MODEL)
    train(unbroken.ctl, range(5))
    expected = train(unbroken.ctl, range(5, 15))

    cluster = new_saving()
    ctl = cluster.ctl
    ctl.batch(MODEL)
    train(ctl, range(5))
    assert ctl("checkpoint", "five") == ""
    train(ctl, range(5, 8))
    cluster.kill("w1")
    assert "w1" in ctl.fails(4, "restore", "five")
    cluster.restart("w1")
    ctl("restore", "five")
    assert train(ctl, range(5, 15)) == expected

    # A clean stop saves the newest state, and leaves the tag alone.
    for worker in cluster.workers:
        cluster.kill(worker, signal.SIGTERM)
        cluster.restart(worker)
    assert train(ctl, []) == expected[10:]
    ctl("restore", "five")
    crash(cluster, "w0")
    assert train(ctl, range(5, 15)) == expected


def test_checkpoint_has_the_state_of_every_optimizer(new_saving):
    ctl = new_saving().ctl
    for optimizer in OPTIMIZERS:
        ctl.batch(MODEL)
        train(ctl, range(2), optimizer)
        ctl("checkpoint", "two")
        expected = train(ctl, range(2, 4), optimizer)
        ctl("restore", "two")
        assert train(ctl, range(2, 4), optimizer) == expected, optimizer


@pytest.mark.quick
def test_checkpoint_keeps_values_sharing_functions_and_hooks(new_saving):
    cluster = new_saving(1)
    ctl = cluster.ctl
    dtypes = ["float32", "float64", "float16", "bfloat16", "bool"]
    dtypes += ["int64", "int32", "int16", "int8", "uint8"]
    ctl.batch([f"put w0 [[1,0,1]] --dtype {dtype} --name {dtype}" for dtype in dtypes])
    odd = "return {1, 0.1, -0.0, 1/0, 'é', {['$tensor'] = true}, {a = td.ones(2)}}"
    ctl("define", "w0", "odd", "-", stdin=odd)
    ctl("define", "w0", "twice", "-", stdin="-- Doubles.\nreturn 2 * ...")
    ctl.batch("""
        remote w0 odd --name tree
        put w0 [1.0,2.0] --name p --requires-grad
        fork w0:p --name tied
        put w0 7 --name __metadata__
        put w0 8 --name __state__.1
        put w0 9 --name __state__.p.momentum_buffer
        put w0 1 --name brief --ttl 3600
        remote w0 zeros 0 3 --name nothing
        remote w0 arange 24 --name flat
        remote w0 reshape w0:flat [2,3,4] --name block
        remote w0 permute w0:block [2,0,1] --name turned
        remote w0 narrow w0:turned 0 1 2 --name gaps
        remote w0 expand w0:float32 [4,3] --name wide
    """)
    hooks = [ctl("hook", "add", "w0:p", "mul", "[1.0,10.0]"), ctl("hook", "add", "w0:p", "twice")]
    step = ["context new w0", "s = remote w0 sum w0:p", "backward %s", "grad w0:tied"]
    step += ["step sgd w0:tied lr=1 momentum=0.5", "fetch w0:p"]
    assert ctl.batch(step) == ["[2.0, 20.0]", "[-1.0, -18.0]"]

    def contents():
        keys = ("ref", "dtype", "shape", "device", "holders", "leaf")
        listed = sorted([ref[key] for key in keys] for ref in ctl.json("ls"))
        return listed, ctl.batch([f"fetch {ref[0]}" for ref in listed]), ctl("ops", "twice")

    before = contents()
    ctl("checkpoint")
    crash(cluster, "w0")
    assert contents() == before
    assert 3000 < ctl.json("info", "w0:brief")["ttl"] <= 3600
    assert ctl.batch(step) == ["[2.0, 20.0]", "[-4.0, -48.0]"]
    ctl("hook", "remove", hooks[0])
    assert ctl.batch(step)[0] == "[2.0, 2.0]"


def test_checkpoint_of_views_needs_no_tensor_memory(new_saving):
    cluster = new_saving(1, "--max-memory", "5MiB")
    ctl = cluster.ctl
    ctl.batch("""
        a = remote w0 arange 0 1000000 dtype=int32
        a = remote w0 reshape %a [1000,1000]
        remote w0 t %a --name turned
        one = remote w0 ones 1
        remote w0 expand %one [1000000000] --name vast
    """)
    assert ctl.json("checkpoint")[0]["bytes"] < 4_010_000
    header, data = split_file(cluster.state / "w0" / "state.safetensors")
    saved = np.frombuffer(data[slice(*header["turned"]["data_offsets"])], np.int32)
    assert (saved.reshape(1000, 1000) == np.arange(1000000).reshape(1000, 1000).T).all()
    crash(cluster, "w0")
    assert ctl.json("info", "w0:vast")["shape"] == [1000000000]
    ctl("checkpoint")
    again = split_file(cluster.state / "w0" / "state.safetensors")
    assert again[1] == data
    assert again[0]["__metadata__"]["tensord.state"] == header["__metadata__"]["tensord.state"]


def test_checkpoint_says_what_it_left_out(new_saving):
    ctl = new_saving(1).ctl
    ctl("define", "w0", "slow", "-", stdin="td.sleep(600)")
    ctl("checkpoint", "before")
    ctl("remote", "w0", "slow", "--async", "--name", "late")
    done = ctl.run("checkpoint")
    assert done.returncode == 0
    assert done.stderr == "tensorctl: checkpoint: not saved: w0:late is still being computed\n"
    ctl("restore", "before")
    wait_until(lambda: ctl.json("status")[0]["requests"] == 0, "the call to be cancelled")


def test_restore_ends_all_that_came_later(new_saving):
    cluster = new_saving()
    ctl = cluster.ctl
    ctl.batch(MODEL)
    ctl("checkpoint", "start")
    fork = ctl("fork", "w0:weight1")
    ctl("put", "w1", 1, "--name", "later")
    ctl("define", "w1", "later", "-", stdin="return 1")
    hook = ctl("hook", "add", "w0:weight1", "neg")
    with ctl.context() as inside:
        inside("remote", "w1", "sum", "w0:weight1")
        ctl("restore", "start")
        inside.fails(3, "remote", "w1", "sum", "w0:weight1")
    for words in (["fetch", fork], ["fetch", "w1:later"], ["call", "w1", "later"]):
        ctl.fails(3, *words)
    ctl.fails(3, "hook", "remove", hook)
    assert len(train(ctl, range(1))) == 4


def test_tag_ls_says_what_can_be_restored(new_saving):
    cluster = new_saving()
    ctl = cluster.ctl
    assert ctl.json("tag", "ls") == []
    mark(cluster, 1)
    ctl.batch(["checkpoint a", "checkpoint b.2", "checkpoint c --workers w1"])
    tags = ctl.json("tag", "ls")
    assert [(tag["tag"], tag["workers"], tag["restorable"]) for tag in tags] == [
        ("a", ["w0", "w1"], True),
        ("b.2", ["w0", "w1"], True),
        ("c", ["w1"], False),
    ]
    assert tags[0]["bytes"] == sum(f.stat().st_size for f in cluster.state.glob("*/tags/a.*"))
    assert tags[2]["problem"] == "tag 'c' was saved without w0; name the workers that have it: w1"
    assert "b.2" in ctl("tag", "ls", "b.2")
    assert "would mix it" in ctl.fails(2, "checkpoint", "a", "--workers", "w0")
    mark(cluster, 2)
    ctl.fails(3, "restore", "c")
    ctl("restore", "c", "--workers", "w1")
    assert marks(cluster) == [2, 1]
    cluster.kill("w1")
    assert [("w1" in tag["problem"], tag["restorable"]) for tag in ctl.json("tag", "ls")] == [
        (True, False)
    ] * 2


def test_tag_remove_deletes_the_tag_alone(new_saving):
    cluster = new_saving()
    ctl = cluster.ctl
    mark(cluster, 1)
    ctl.batch(["checkpoint b.2", "put w1 2 --name x", "checkpoint a", "checkpoint c --workers w1"])
    ctl("tag", "remove", "a", "c")
    assert "tag 'a' not found" in ctl.fails(3, "tag", "remove", "a")
    assert "tag 'a' not found" in ctl.fails(3, "restore", "a")
    assert {file.name for file in cluster.state.glob("*/tags/*")} == {"b.2.safetensors"}
    crash(cluster, "w1")
    assert marks(cluster) == [1, 2]


def test_tags_are_names_and_workers_need_a_folder(ctl):
    for tag in ("../x", "a/b", ".", ".hidden", "a b", "é", "x" * 129):
        for command in (["checkpoint"], ["restore"], ["tag", "remove"], ["tag", "ls"]):
            assert "a tag is a name, not a path" in ctl.fails(2, *command, tag)
    assert "cannot be empty" in ctl.fails(2, "checkpoint", "")
    assert "given twice" in ctl.fails(2, "checkpoint", "--workers", "w0,w0")
    ctl.fails(3, "checkpoint", "--workers", "w0,w9")
    for command in (["checkpoint"], ["restore", "a"], ["tag", "ls"]):
        assert "start it with --state-dir" in ctl.fails(8, *command)


def test_python_package_saves_and_restores(new_saving):
    cluster = new_saving()
    with tensord.Client(cluster.file) as client:
        mark(cluster, 1)
        client.checkpoint("one")
        client.checkpoint(workers=["w1"])
        mark(cluster, 2)
        client.restore("one")
        assert marks(cluster) == [1, 1]
        assert [tag["tag"] for tag in client.list_tags()] == ["one"]
        client.remove_tag("one")
        assert client.list_tags() == []


@pytest.mark.quick
def test_version_1_opens_in_every_release(new_saving, tmp_path):
    shutil.copytree(VERSION_1, tmp_path / "state")
    cluster = new_saving()
    ctl = cluster.ctl
    assert ctl("fetch", "w0:after") == "1"
    ctl("restore", "first")
    ctl.fails(3, "fetch", "w0:after")
    assert ctl.value("fetch", "w1:turned") == [[1, 4], [2, 5], [3, 6]]
    assert ctl.value("fetch", "w1:wide") == [[True, False]] * 2
    assert ctl.value("fetch", "w1:tree") == [1, 0.5, "text", {"$a": [1.0, 1.0]}]
    assert ctl.value("call", "w1", "twice", 21) == 42
    # The hook triples the gradient, and the momentum is that of one earlier step.
    step = ["context new w0", "s = remote w0 sum w0:p", "backward %s"]
    assert ctl.batch([*step, "step sgd w0:tied lr=1 momentum=0.5", "fetch w0:p"]) == [
        "[-6.5, -5.5]"
    ]
    ctl("load", "w0", VERSION_1 / "w1" / "tags" / "first.safetensors", "--prefix", "copy.")
    assert ctl.value("fetch", "w0:copy.turned") == [[1, 4], [2, 5], [3, 6]]


@needs_torch
def test_safetensors_package_opens_a_checkpoint(new_saving):
    cluster = new_saving()
    cluster.ctl.batch(MODEL)
    train(cluster.ctl, range(1))
    cluster.ctl("checkpoint")
    program = """
import json, sys, safetensors.torch
print(json.dumps({k: v.tolist() for k, v in safetensors.torch.load_file(sys.argv[1]).items()}))
"""
    command = [TORCH_PYTHON, "-c", program, cluster.state / "w0" / "state.safetensors"]
    tensors = json.loads(subprocess.check_output(command, timeout=PATIENCE))
    assert np.shape(tensors["__state__.weight1.exp_avg"]) == (5, 6)
    for name in ("columns", "weight1"):
        assert (
            np.float32(tensors[name]) == np.float32(cluster.ctl.value("fetch", f"w0:{name}"))
        ).all()


@needs_torch
def test_checkpoint_has_python_instances(new_saving):
    settings = [*flags("models", TORCH_PYTHON), "--python-instances", "norm=Norm(1)"]
    cluster = new_saving(1, *settings)
    ctl = cluster.ctl
    ctl("call", "w0", "Tied", "tied")
    ctl("call", "w0", "Scale", "scale", "[2.0]", "dropout=1.0")
    ctl.batch(["call w0 norm [[1.0],[3.0]]", "put w0 [3.0] --name scale.weight"])
    ctl("call", "w0", "scale.eval")
    ctl("checkpoint", "t")
    calls = ["call w0 scale [1.0]", "call w0 tied [1.0]", "call w0 norm [[1.0],[3.0]]"]
    calls += ["fetch w0:norm.num_batches_tracked", "call w0 tied.parameters"]

    def results():
        return [ctl(*call.split()) for call in calls]

    expected = results()
    assert (expected[0], expected[1], expected[3]) == ("[9.0]", "[12.0]", "2")

    ctl.batch(["call w0 norm.eval", "call w0 tied.remove", "call w0 Tied later"])
    ctl.batch(["call w0 scale.train", "call w0 norm [[1.0],[3.0]]", "restore t"])
    assert results() == expected
    ctl.fails(3, "call", "w0", "later", "[1.0]")
    crash(cluster, "w0")
    assert results() == expected
    ctl.batch(["call w0 tied.remove", "call w0 scale.remove"])


def test_scripts_save_and_prune(new_saving):
    cluster = new_saving()
    script = """
        assert(td.checkpoint("a")[2].worker == "w1")
        td.checkpoint("b")
        td.remove_tag("a")
        td.checkpoint()
        local tags = td.list_tags()
        return #tags, tags[1].tag
    """
    assert cluster.ctl("run", "w1", "-", stdin=script).replace('"', "").split() == ["1", "b"]


def test_checkpoint_warns_of_a_hook_in_a_script(new_saving):
    ctl = new_saving(1).ctl
    ctl("put", "w0", "[1.0]", "--name", "p", "--requires-grad")
    script = """
        local p, calls = ..., 0
        p:register_hook(function(gradient) calls = calls + 1 end)
        return td.checkpoint("t")[1].left_out
    """
    assert "w0:p has a hook that lives in a script" in ctl("run", "w0", "-", "w0:p", stdin=script)
    ctl("restore", "t")
    assert ctl.json("hook", "ls", "w0") == []


def test_a_stop_saves_while_a_kernel_holds_the_only_executor(new_saving):
    cluster = new_saving(1, "--threads", 1)
    ctl = cluster.ctl
    mark(cluster, 7)
    ctl.batch(["one = remote w0 ones 1", "remote w0 expand %one [16000000000] --name vast"])
    stat = Path(f"/proc/{cluster.pid('w0')}/stat")
    ticks = int(stat.read_text().split()[13])
    ctl("remote", "w0", "prod", "w0:vast", "--async")
    wait_until(lambda: int(stat.read_text().split()[13]) > ticks + 5, "the kernel to run")
    ctl("stop", "w0", "--now")
    wait_until(lambda: not is_running(cluster.pid("w0")), "w0 to end")
    cluster.restart("w0")
    assert marks(cluster) == [7]
