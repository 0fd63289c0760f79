"""Files on their way to and from workers."""

import gzip
import io
import os
import pty
import select
import shlex
import signal
import struct
import sys

import numpy as np
import pytest
from harness import PATIENCE, PEAK_OF_CHILD, TENSORCTL, read_terminal, wait_until

MIB = 1 << 20


def npy_header(size):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "|u1", "fortran_order": False, "shape": (size,)}
    )
    return header.getvalue()


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "model.npz"
    tensors = {"h.0.w": np.eye(2), "h.1.w": np.ones(3, np.float32), "h.1.steps": np.array(7)}
    np.savez(path, **tensors)
    return path


def names(ctl):
    return [ref["ref"] for ref in ctl.json("ls")]


def test_put_tells_the_format_from_the_content(ctl, tmp_path):
    idx = gzip.compress(struct.pack(">BBBBII", 0, 0, 8, 2, 1, 3) + bytes([1, 2, 250]))
    (tmp_path / "images").write_bytes(idx)
    for word in (tmp_path / "images", f"@{tmp_path}/images", "-", "@-"):
        ctl("put", "w0", word, "--name", "x", stdin=idx)
        tensor = ctl.json("fetch", "w0:x")
        assert (tensor["dtype"], tensor["data"]) == ("uint8", [[1, 2, 250]])


def test_put_takes_the_options_of_tables(ctl):
    def put(text, *flags):
        ctl("put", "w0", "-", "--name", "x", *flags, stdin=text)
        return ctl.value("fetch", "w0:x")

    people = "name;age;height\nAda;36;1,5\nBo;4;0,75\n"
    assert put(people, "--columns", "height", "--columns", "age") == [[1.5, 36], [0.75, 4]]
    assert put("1,5|2\n3|4\n", "--delimiter", "|", "--decimal", ",") == [[1.5, 2], [3, 4]]
    assert put("1,2\n3,4\n5,6\n", "--header") == [[3, 4], [5, 6]]
    assert put("7,8,9\n1,2\n3,4\n", "--skip-lines", "1") == [[1, 2], [3, 4]]
    assert put("1,2\n,\n3,4\n", "--empty-rows", "skip") == [[1, 2], [3, 4]]
    assert put("a 1\n# 2\n", "--columns", "2", "--hash-rows", "keep") == [1, 2]
    assert "line 1" in ctl.fails(2, "put", "w0", "-", "--no-header", stdin="a,b\n1,2\n")


@pytest.mark.threads
def test_put_of_a_cut_file_keeps_the_old_value(ctl, tmp_path):
    ctl("put", "w0", "1", "--name", "x")
    cut = npy_header(8 * MIB) + bytes(4 * MIB)
    assert "standard input" in ctl.fails(2, "put", "w0", "-", "--name", "x", stdin=cut)
    assert ctl("fetch", "w0:x") == "1"


def test_put_and_load_point_to_each_other(ctl, model):
    assert "tensorctl load" in ctl.fails(2, "put", "w0", model)
    assert "tensorctl put" in ctl.fails(2, "load", "w0", "-", stdin="[1]")


@pytest.mark.threads
def test_load_uploads_tensors_under_their_names(ctl, model):
    printed = ctl("load", "w1", model, "--requires-grad", "--dtype", "float16").split()
    assert printed == ["w1:h.0.w", "w1:h.1.w", "w1:h.1.steps"]
    listed = [(ref["dtype"], ref["leaf"], ref["holders"]) for ref in ctl.json("ls")]
    assert listed == [("float16", True, 1), ("float16", True, 1), ("int64", False, 1)]
    assert ctl.value("fetch", "w1:h.0.w") == [[1, 0], [0, 1]]


def test_load_filters_and_renames(ctl, model):
    ctl(
        "load",
        "w0",
        model,
        "--filter",
        "*.0.*",
        "--filter",
        "*steps",
        "--strip-prefix",
        "h.",
        "--prefix",
        "m.",
    )
    assert names(ctl) == ["w0:m.0.w", "w0:m.1.steps"]
    assert "'g.*'" in ctl.fails(3, "load", "w0", model, "--filter", "h.*,g.*")


def test_load_of_a_damaged_file_changes_no_name(ctl, model):
    ctl("put", "w0", "5", "--name", "h.0.w")
    model.write_bytes(model.read_bytes().replace(np.ones(3, np.float32).tobytes(), bytes(12)))
    assert "model.npz" in ctl.fails(2, "load", "w0", model)
    assert names(ctl) == ["w0:h.0.w"]
    assert ctl("fetch", "w0:h.0.w") == "5"


@pytest.mark.threads
def test_save_writes_references_of_several_workers(ctl, model, tmp_path):
    ctl("load", "w0", model)
    ctl("put", "w1", "[]", "--name", "empty")
    pending = ctl("remote", "w2", "neg", "w0:h.0.w", "--async")
    assert ctl("save", tmp_path / "out.npz", "w0:h.1.*", "w1:empty", f"minus={pending}") == ""
    saved = {name: array.tolist() for name, array in np.load(tmp_path / "out.npz").items()}
    assert saved == {"h.1.w": [1, 1, 1], "h.1.steps": 7, "empty": [], "minus": [[-1, 0], [0, -1]]}
    ctl("drop", pending)


@pytest.mark.quick
def test_save_and_load_keep_every_bit(ctl, tmp_path):
    path = tmp_path / "x.safetensors"
    ctl("put", "w0", "[0.1,-0.0,nan]", "--dtype", "bfloat16", "--name", "x")
    ctl("save", "w0:x", "-o", path, "--prefix", "copy.")
    assert ctl("load", "w1", path) == "w1:copy.x"
    assert ctl("fetch", "w1:copy.x", "--json") == ctl("fetch", "w0:x", "--json")


def test_save_that_fails_leaves_the_file_as_it_was(ctl, tmp_path):
    path = tmp_path / "x.npz"
    path.write_text("old")
    ctl.batch(
        ["put w0 1 --name x", "put w1 2 --name x", "remote w0 add [1,2] [1,2,3] --async --name bad"]
    )
    assert "absent" in ctl.fails(3, "save", path, "w0:x", "w1:absent")
    assert "'y*'" in ctl.fails(3, "save", path, "w0:y*")
    assert "'x'" in ctl.fails(2, "save", path, "w0:x", "w1:x")
    assert "w0: add: " in ctl.fails(2, "save", path, "w0:x", "w0:bad")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.threads
def test_memory_does_not_grow_with_a_file(ctl, tmp_path):
    def peak(*words):
        line = [sys.executable, "-S", "-c", PEAK_OF_CHILD, TENSORCTL, *words]
        printed = ctl.for_measuring_memory().shell(shlex.join(map(str, line)))
        return int(printed.split()[-1]) * 1024

    def peaks(size):
        with (tmp_path / "in.npy").open("wb") as file:
            file.truncate(file.write(npy_header(size)) + size)
        return [
            peak("put", "w0", tmp_path / "in.npy", "--name", "x"),
            peak("fetch", "w0:x", "-o", tmp_path / "out.npy"),
            peak("save", tmp_path / "out.safetensors", "w0:x"),
            peak("load", "w0", tmp_path / "out.safetensors"),
        ]

    growth = np.subtract(peaks(80 * MIB), peaks(16 * MIB))
    assert growth.max() < 24 * MIB


@pytest.mark.parametrize("on_terminal", [True, False])
def test_a_slow_transfer_shows_a_bar_only_on_a_terminal(ctl, on_terminal):
    pieces, piece = 16, bytes(MIB // 2)
    reading, writing = pty.openpty() if on_terminal else os.pipe()
    with ctl.start("put", "w0", "-", "--name", "x", stderr=writing) as process:
        os.close(writing)
        process.stdin.write(npy_header(pieces * len(piece)))
        for _ in range(pieces):
            process.stdin.write(piece)
            select.select([reading], [], [], 0.1)
        process.stdin.close()
        shown = read_terminal(reading)
        assert (process.wait(PATIENCE), process.stdout.read()) == (0, b"w0:x\n")
    os.close(reading)
    if on_terminal:
        assert "uploading [" in shown
        assert "% of 8.0 MiB" in shown
        assert shown.endswith("\r\033[K")
    else:
        assert shown == ""


@pytest.mark.threads
def test_ctrl_c_cancels_a_request_that_waits(new_cluster):
    cluster = new_cluster(2)
    cluster.ctl("put", "w1", "1", "--name", "x")
    with (
        cluster.paused("w1"),
        cluster.ctl.start("remote", "w0", "neg", "w1:x", "--timeout", "0") as process,
    ):
        wait_until(lambda: cluster.status("w0")["requests"] > 0, "the request to arrive")
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=PATIENCE) == (b"", b"")
        assert process.returncode == -signal.SIGINT
        wait_until(lambda: cluster.status("w0")["requests"] == 0, "the request to end")
