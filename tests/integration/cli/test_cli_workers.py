"""Starting, looking at and stopping workers."""

import json
import os
import shutil
import signal
import stat
import subprocess

import pytest
from harness import TENSORCTL, Ctl, is_running


@pytest.fixture
def scratch(tmp_path):
    """A Ctl with a temporary folder of its own. Whatever it starts there is stopped."""
    ctl = Ctl(TMPDIR=tmp_path)
    yield ctl
    for note in list(tmp_path.rglob("up.conf")):
        ctl("down", "--dir", note.parent)


@pytest.mark.quick
def test_up_and_down_leave_nothing(scratch, tmp_path):
    ctl = scratch.with_env(TENSORD_CLUSTER=scratch.json("up", 2)["cluster"])
    [folder] = tmp_path.iterdir()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(key.stat().st_mode) for key in folder.glob("*.key")} == {0o600}
    workers = ctl.json("status")
    assert [(worker["name"], worker["up"]) for worker in workers] == [("w0", True), ("w1", True)]
    assert all(os.getsid(worker["pid"]) == worker["pid"] for worker in workers)
    assert ctl("down") == ""
    assert not any(is_running(worker["pid"]) for worker in workers)
    assert list(tmp_path.iterdir()) == []


def test_up_quotes_its_line_for_the_shell(scratch, tmp_path):
    folder = tmp_path / "new" / "it's $(touch made) a; #folder"
    script = (
        'eval "$(tensorctl up 1 --dir "$FOLDER")"; cd /; tensorctl call w0 neg 1; tensorctl down'
    )
    assert (
        scratch.with_env(FOLDER=folder.relative_to(tmp_path)).shell(script, cwd=tmp_path) == "-1\n"
    )
    assert not (tmp_path / "made").exists()
    assert (folder / "w0.log").exists()


def test_up_keeps_no_inherited_pipe_open(scratch):
    reading, writing = os.pipe()
    scratch("up", 1, pass_fds=[writing])
    os.close(writing)
    os.set_blocking(reading, False)
    assert os.read(reading, 1) == b""
    os.close(reading)


def test_up_passes_flags_to_the_daemons(new_cluster):
    assert new_cluster(1, "--threads", 3).status("w0")["threads"] == 3


def test_up_shows_why_a_worker_did_not_start(scratch, tmp_path):
    message = scratch.fails(2, "up", 2, "--", "--no-such-flag", "1")
    assert "w0 did not start" in message
    assert "no-such-flag" in message
    assert list(tmp_path.iterdir()) == []


def test_up_says_when_there_is_no_daemon(tmp_path):
    alone = shutil.copy(TENSORCTL, tmp_path)
    env = {**Ctl(TMPDIR=tmp_path).env, "PATH": str(tmp_path)}
    done = subprocess.run([alone, "up", "1"], env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 3
    assert "cannot find tensord" in done.stderr


def test_up_reuses_a_folder_only_once_it_is_down(scratch, tmp_path):
    scratch("up", 2, "--dir", tmp_path)
    assert "still running" in scratch.fails(2, "up", 1, "--dir", tmp_path)
    scratch("down", "--dir", tmp_path)
    scratch("down", "--dir", tmp_path)
    scratch("up", 1, "--dir", tmp_path)
    assert len(scratch.json("status", "--cluster", tmp_path / "cluster.conf")) == 1


def test_up_replaces_no_file_that_it_did_not_make(scratch, tmp_path):
    (tmp_path / "ca.key").write_text("precious")
    assert "ca.key exists" in scratch.fails(2, "up", 1, "--dir", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_up_stops_its_workers_if_it_cannot_print(scratch, tmp_path):
    with open("/dev/full", "wb") as full:
        assert "no space left" in scratch.fails(1, "up", 1, stdout=full)
    assert list(tmp_path.iterdir()) == []


def test_down_spares_other_files_and_processes(scratch, tmp_path):
    ctl = scratch.with_env(TENSORD_CLUSTER=scratch.json("up", 1)["cluster"])
    [folder] = tmp_path.iterdir()
    (folder / "notes.txt").write_text("mine")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        pid = ctl.json("status")[0]["pid"]
        (folder / "w0.pid").write_text(f"{bystander.pid}\n")
        os.kill(pid, signal.SIGSTOP)
        ctl("down")
        assert not is_running(pid)
        assert bystander.poll() is None
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_down_refuses_a_cluster_that_up_did_not_start(cluster, tmp_path):
    copy = shutil.copy(cluster.file, tmp_path)
    assert "not a cluster that 'tensorctl up' started" in cluster.ctl.fails(
        2, "down", "--cluster", copy
    )


def test_status_counts_what_workers_hold(ctl):
    ctl("put", "w1", "[1.0,2.0]", "--name", "x")
    with ctl.context("w1"):
        [w1] = ctl.json("status", "w1")
    assert (w1["name"], w1["up"], w1["refs"], w1["contexts"]) == ("w1", True, 1, 1)
    assert w1["tensor_bytes"] >= 8
    assert is_running(w1["pid"])
    header, *rows = (line.split() for line in ctl("status").splitlines())
    assert header[:3] == ["NAME", "ADDRESS", "UP"]
    assert rows[1][:5] == ["w1", w1["address"], "yes", str(w1["pid"]), "1"]


def test_status_and_others_with_a_worker_down(new_cluster):
    cluster = new_cluster(2)
    ctl = cluster.ctl
    ctl("put", "w1", "1", "--name", "x")
    cluster.kill("w0")
    w0, w1 = ctl.json("status")
    assert (w0["up"], w0["pid"], w0["refs"], w1["up"]) == (False, None, None, True)
    assert "w0" in ctl.fails(4, "status", "w0")
    assert "w0" in ctl.fails(4, "call", "w0", "neg", "1")
    assert "add" in ctl("ops").split()
    listed = ctl.run("ls", "--json")
    assert (listed.returncode, json.loads(listed.stdout)[0]["ref"]) == (4, "w1:x")
    cluster.restart("w0")
    assert ctl("call", "w0", "neg", "w1:x") == "-1"


def test_status_says_when_the_certificate_is_refused(cluster, new_cluster, tmp_path):
    stranger = new_cluster(1)
    for name, source in (
        ("ca.pem", cluster),
        ("ca.crl", cluster),
        ("cluster.conf", cluster),
        ("admin.pem", stranger),
        ("admin.key", stranger),
    ):
        shutil.copy(source.folder / name, tmp_path)
    assert "certificate" in cluster.ctl.fails(6, "status", "--cluster", tmp_path / "cluster.conf")


def test_ops_lists_and_describes(ctl):
    assert {"add", "matmul", "sum"} <= {op["name"] for op in ctl.json("ops")}
    assert ctl.json("ops", "add")["differentiable"] is True
    text = ctl("ops", "add")
    assert text.startswith("add(Tensor")
    assert "devices: cpu" in text
    assert "did you mean 'matmul'?" in ctl.fails(3, "ops", "matmull")


def test_a_request_that_gets_no_answer_times_out(new_cluster):
    cluster = new_cluster(1)
    with cluster.paused("w0"):
        assert "w0" in cluster.ctl.fails(5, "call", "w0", "neg", "1", "--timeout", "0.2")
        assert cluster.ctl.json("status", "--timeout", "0.2")[0]["up"] is False
    assert cluster.ctl("call", "w0", "neg", "1", "--timeout", "0") == "-1"
