"""The Fashion-MNIST demo."""

import gzip
import json
import os
import re
import signal
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import BUILD, PATIENCE, ROOT, Ctl, is_running, read_line, wait_until

DEMO = ROOT / "examples" / "fashion-mnist" / "demo.sh"
DATASET = Path("/usr/share/datasets/fashion-mnist")

# Runs the demo, and notes what its workers hold just before it stops them.
WATCHED = """
tensorctl() {
    if [[ $1 == down ]]; then
        command tensorctl status --json >status.json
        command tensorctl ls --json >ls.json
    fi
    command tensorctl "$@"
}
export -f tensorctl
"$DEMO"
"""


def write_idx(path, array):
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    path.write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes(), 1))


@pytest.fixture
def demo(tmp_path):
    """The demo's environment, with small files in which the class is a bright row of pixels."""
    random = np.random.default_rng(0)
    for prefix, count in (("train", 1000), ("t10k", 100)):
        labels = random.integers(0, 10, count)
        images = random.integers(0, 50, (count, 28, 28))
        images[np.arange(count), labels] = 255
        write_idx(tmp_path / f"{prefix}-images-idx3-ubyte.gz", images)
        write_idx(tmp_path / f"{prefix}-labels-idx1-ubyte.gz", labels)
    return Ctl(DEMO=DEMO, TENSORD_BUILD=BUILD, TMPDIR=tmp_path, FASHION_MNIST=tmp_path, IMAGES=1000)


def accuracy(printed):
    return float(re.fullmatch(r"test accuracy (\d+\.\d)%", printed.splitlines()[-1])[1])


def test_only_the_named_tensors_remain(demo, tmp_path):
    printed = demo.shell(WATCHED, cwd=tmp_path)
    assert "epoch 3 of 3: loss" in printed
    assert accuracy(printed) > 95
    workers = json.loads((tmp_path / "status.json").read_text())
    refs = json.loads((tmp_path / "ls.json").read_text())
    assert {ref["ref"] for ref in refs} == {
        *("w0:train_images", "w0:test_images", "w0:weight1", "w0:bias1"),
        *("w1:train_labels", "w1:test_labels", "w1:weight2", "w1:bias2"),
    }
    for worker in workers:
        assert (worker["contexts"], worker["nodes"]) == (0, 0)
        # Adam keeps two moments beside each parameter.
        own = [ref for ref in refs if ref["worker"] == worker["name"]]
        assert worker["tensor_bytes"] == sum(
            ref["bytes"] * (3 if ref["leaf"] else 1) for ref in own
        )
        assert not is_running(worker["pid"])
    assert list(tmp_path.glob("tensord-*")) == []


def test_ctrl_c_leaves_no_process(demo, tmp_path):
    images = tmp_path / "train-images-idx3-ubyte.gz"
    images.unlink()
    os.mkfifo(images)  # nobody writes to it, so the demo cannot finish first
    with subprocess.Popen(
        [DEMO],
        env=demo.env,
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        writer = wait_until(lambda: open_if_read(images), "the upload to begin")
        assert read_line(process.stdout) == "uploading the data"
        pids = [int(path.read_text()) for path in tmp_path.glob("tensord-*/*.pid")]
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(PATIENCE) != 0
        os.close(writer)
    assert [is_running(pid) for pid in pids] == [False, False]
    assert list(tmp_path.glob("tensord-*")) == []


def open_if_read(fifo):
    try:
        return os.open(fifo, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return None


@pytest.mark.skipif(not DATASET.exists(), reason="needs the package dataset-fashion-mnist")
@pytest.mark.skipif("TENSORD_SANITIZER" in os.environ, reason="too slow under a sanitizer")
def test_accuracy_on_the_real_data(demo):
    assert accuracy(demo.with_env(FASHION_MNIST=DATASET, IMAGES=60000).shell('"$DEMO"')) >= 85
