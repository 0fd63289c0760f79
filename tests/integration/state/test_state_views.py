"""Tensors that share memory still do after a checkpoint."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import tensord
from checkpoints import crash, refuses_to_start, split_file, write_file
from harness import PATIENCE

pytestmark = pytest.mark.threads

VERSION_2 = Path(__file__).parents[1] / "fixtures" / "state-v2"
BASE = """
flat = remote w0 arange 60000 dtype=float32
x = remote w0 reshape %flat [300,200]
"""
# Each has the lines that make its names, and how many elements its file stores.
CASES = {
    "base and parts": (
        "remote w0 narrow %x 0 0 240 --name a; remote w0 narrow %x 0 240 60 --name b;"
        "remote w0 detach %x --name whole",
        60000,
    ),
    "transposed": ("remote w0 t %x --name a; remote w0 detach %x --name b", 60000),
    "twice": ("remote w0 t %x --name a; remote w0 t %x --name b", 60000),
    "overlapping": (
        "remote w0 narrow %x 0 10 100 --name a; remote w0 narrow %x 0 60 100 --name b",
        30000,
    ),
    "apart": ("remote w0 narrow %x 0 0 5 --name a; remote w0 narrow %x 0 295 5 --name b", 2000),
    "columns": ("remote w0 select %x 1 0 --name a; remote w0 select %x 1 9 --name b", 600),
    "broadcast": (
        "row = remote w0 narrow %x 0 7 1 --name a; remote w0 expand %row [50,200] --name b;"
        "part = remote w0 narrow %row 1 3 1; remote w0 expand %part [4,5] --name c",
        200,
    ),
    "empty and 0-d": (
        "remote w0 narrow %x 0 300 0 --name a; remote w0 select %flat 0 77 --name b;"
        "remote w0 diagonal %x --name c; remote w0 detach %x --name whole",
        60000,
    ),
    "table": ("remote w0 parts %x --name a", 60000),
}
PARTS = "local x = ... return {all = x, some = {x:t(), x:narrow(1, 5, 100)}}"


def contents(cluster):
    names = sorted(ref["ref"] for ref in cluster.ctl.json("ls"))
    return names, cluster.ctl.batch([f"fetch {name}" for name in names])


@pytest.mark.parametrize("case", CASES)
def test_views_come_back_in_no_more_memory(new_saving, case):
    lines, stored = CASES[case]
    cluster = new_saving(1)
    cluster.ctl("define", "w0", "parts", "-", stdin=PARTS)
    cluster.ctl.batch(BASE + lines.replace(";", "\n"))
    before = contents(cluster)
    for _ in range(2):
        cluster.kill("w0", signal.SIGTERM)
        assert len(split_file(cluster.state / "w0/state.safetensors")[1]) == 4 * stored
        cluster.restart("w0")
        assert cluster.status("w0")["tensor_bytes"] == 4 * stored
        assert contents(cluster) == before


@pytest.mark.parametrize("case", sorted(set(CASES) - {"table"}))
def test_load_gives_every_named_view(new_saving, case):
    cluster = new_saving(1)
    cluster.ctl.batch(BASE + CASES[case][0].replace(";", "\n"))
    names, values = contents(cluster)
    cluster.ctl("checkpoint")
    cluster.ctl("drop", *names)
    cluster.ctl("load", "w0", cluster.state / "w0/state.safetensors")
    assert cluster.ctl.batch([f"fetch {name}" for name in names]) == values


def test_load_picks_converts_and_checks_a_view(new_saving, tmp_path):
    ctl, file = new_saving(1).ctl, tmp_path / "copy.safetensors"
    shutil.copy(VERSION_2 / "w0/state.safetensors", file)
    assert ctl("load", "w0", file, "--filter", "old,high", "--dtype", "float64").count("w0:") == 2
    assert ctl.value("fetch", "w0:high") == [2, 3, 4]
    assert ctl.json("fetch", "w0:old")["dtype"] == "float64"
    file.write_bytes(file.read_bytes().replace(b'offset\\":1', b'offset\\":9'))
    assert "does not lie within" in ctl.fails(2, "load", "w0", file, "--prefix", "bad.")
    assert "bad." not in ctl("ls")


def test_random_views_of_one_tensor_keep_their_values(new_saving):
    cluster, rng = new_saving(1), np.random.default_rng(0)
    wanted = {}
    with tensord.Client(cluster.file, timeout=PATIENCE) as client:
        for number in range(120):
            if number % 3 == 0:
                whole = rng.integers(0, 999, (4, 5, 6)).astype(np.int16)
                base = client.put(0, whole)
            view, value = base, whole
            for dim, size in enumerate(whole.shape):
                start = int(rng.integers(size // 2))
                end = int(rng.integers(start, size)) + 1
                view = client.remote(0, "narrow", (view, dim, start, end - start))
                value = value.take(range(start, end), dim)
            order = rng.permutation(3).tolist()
            client.remote(0, "permute", (view, order), name=f"v{number}").wait()
            wanted[f"w0:v{number}"] = value.transpose(order).tolist()
    cluster.ctl("checkpoint")
    crash(cluster, "w0")
    assert cluster.status("w0")["tensor_bytes"] <= 40 * whole.nbytes
    got = cluster.ctl.batch([f"fetch {name}" for name in wanted])
    assert list(map(json.loads, got)) == list(wanted.values())


def test_other_programs_find_the_base_and_can_rebuild_a_view(new_saving):
    cluster = new_saving(1)
    cluster.ctl.batch("""
        x = put w0 [[1,2,3],[4,5,6]]
        remote w0 narrow %x 1 1 2 --name right
        remote w0 detach %x --name whole
    """)
    cluster.ctl("checkpoint")
    file = cluster.state / "w0/state.safetensors"
    cells = json.loads(split_file(file)[0]["__metadata__"]["tensord.state"])["cells"]
    assert cells[0]["value"]["$tensor"] == {
        "key": "whole",
        "device": "cpu",
        "view": {"shape": [2, 2], "strides": [3, 1], "offset": 1},
    }
    assert cluster.ctl("load", "w0", file, "--prefix", "copy.") == "w0:copy.right\nw0:copy.whole"
    assert cluster.ctl.value("fetch", "w0:copy.whole") == [[1, 2, 3], [4, 5, 6]]


def test_version_2_opens_in_every_release(new_saving, tmp_path):
    shutil.copytree(VERSION_2, tmp_path / "state")
    ctl = new_saving(1).ctl
    assert ctl.value("fetch", "w0:turned") == [[1, 4], [2, 5], [3, 6]]
    assert ctl.value("fetch", "w0:wide") == [[4, 5, 6]] * 2
    assert (ctl.value("fetch", "w0:low"), ctl.value("fetch", "w0:high")) == ([1, 2, 3], [2, 3, 4])
    # The momentum is that of one earlier step, and the old value is a view of the parameter's.
    step = ["context new w0", "s = remote w0 sum w0:p", "backward %s"]
    step += ["step sgd w0:p lr=1 momentum=0.5", "fetch w0:p", "fetch w0:old"]
    assert ctl.batch(step) == ["[-1.5, -0.5]", "[0.0, 1.0]"]


def test_a_worker_does_not_trust_the_views_in_a_file(new_saving, tmp_path):
    shutil.copytree(VERSION_2, tmp_path / "state")
    cluster = new_saving(1)
    cluster.kill("w0")
    file = cluster.state / "w0/state.safetensors"
    header, data = split_file(file)
    sound = header["__metadata__"]["tensord.state"]

    def refusal(state):
        header["__metadata__"]["tensord.state"] = json.dumps(state)
        write_file(file, header, data)
        code, message = refuses_to_start(cluster, "w0")
        assert code == 2, message
        return message

    for change in [
        {"offset": 1},
        {"offset": -1},
        {"offset": 2**63 - 1},
        {"offset": None},
        {"strides": [1, 4]},
        {"strides": [-1, 3]},
        {"strides": [1]},
        {"strides": [2**62, 2**62]},
        {"shape": [1, 2], "strides": [2**62, 3]},
        {"shape": [2**62 + 1, 2], "strides": [4, 0]},
        {"shape": [0, 2]},
        {"shape": [1] * 99, "strides": [1] * 99},
    ]:
        state = json.loads(sound)
        cells = {cell["names"][0]: cell for cell in state["cells"]}
        cells["turned"]["value"]["$tensor"]["view"].update(change)
        assert "a view does not lie within 'whole'" in refusal(state), change
    state = json.loads(sound)
    (p,) = (cell for cell in state["cells"] if "optimizer" in cell)
    p["optimizer"]["state"]["momentum_buffer"] = p["value"]
    assert "an optimizer's state is a view" in refusal(state)
