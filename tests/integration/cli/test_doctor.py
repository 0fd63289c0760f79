"""tensorctl doctor, on clusters with one thing wrong."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from harness import PATIENCE, TENSORD, Ctl, wait_until
from observing import FAKETIME, METRICS, clock, get, metrics_port, needs_faketime
from trust import DAY, Authority
from wire import Wire, address


def examine(ctl, *words):
    """The findings that are not ok, by level, check and subject."""
    done = ctl.run("doctor", "--json", *words)
    findings = [found for found in json.loads(done.stdout) if found["level"] != "ok"]
    assert done.returncode == any(found["level"] == "problem" for found in findings), done.stderr
    assert all(found["fix"] for found in findings)
    return {
        (f["level"], f["check"], os.path.basename(f["subject"] or "")): f["message"] + f["fix"]
        for f in findings
    }


@pytest.fixture
def copy(cluster, tmp_path):
    """A copy of the shared cluster's files, to spoil."""
    return shutil.copytree(cluster.folder, tmp_path / "copy")


def issue(folder, name, role, days):
    command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-days", str(days)]
    command += ["-CA", "ca.pem", "-CAkey", "ca.key", "-subj", f"/CN={name}/OU={role}"]
    command += ["-addext", "basicConstraints=CA:FALSE"]
    command += ["-out", f"{name}.pem", "-keyout", f"{name}.key"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=PATIENCE)


def test_doctor_finds_nothing_in_a_sound_cluster(cluster, ctl):
    lines = ctl("doctor").splitlines()
    assert all(line.startswith("ok ") for line in lines)
    assert lines[-1].endswith("6 of the 6 paths between workers work")
    assert "6 of the 6" in Ctl()("doctor", cluster.folder / "w1.conf")
    assert "nothing to check" in Ctl().fails(2, "doctor")


def test_doctor_needs_only_a_viewer_and_warns_of_an_end_that_is_near(copy):
    issue(copy, "admin", "viewer", days=10)
    found = examine(Ctl(), "--cluster", copy / "cluster.conf")
    assert list(found) == [("warning", "certificate", "admin.pem")]
    assert re.search("good for (9|10) more days.*cert renew", *found.values())


def test_doctor_names_a_spoilt_file(copy):
    ctl = Ctl(TENSORD_CLUSTER=copy / "cluster.conf")
    (copy / "admin.key").chmod(0o644)
    (copy / "ca.key").chmod(0o640)
    (copy / "w0.conf").write_text("[worker]\ntreads = 2\n")
    found = examine(ctl, copy / "w0.conf")
    assert "chmod 600" in found.pop(("problem", "certificate", "admin.pem"))
    assert "mode 640" in found.pop(("problem", "key", "ca.key"))
    assert "did you mean 'threads'?" in found.pop(("problem", "config", "w0.conf"))
    assert list(found) == [("warning", "worker", "")]
    assert ctl.fails(1, "doctor") == "tensorctl: doctor: 2 problems"
    assert ("problem", "cluster", "absent") in examine(ctl, "--cluster", copy / "absent")


def test_doctor_sees_a_certificate_that_was_not_reloaded(copy):
    issue(copy, "w0", "worker", days=365)
    found = examine(Ctl(), copy / "w0.conf")
    assert list(found) == [("warning", "certificate", "w0")]
    assert "systemctl reload" in found["warning", "certificate", "w0"]


def test_doctor_sees_two_workers_at_one_address(cluster, copy):
    ports = [f":{address(cluster, worker)[1]}" for worker in ("w2", "w1")]
    (copy / "cluster.conf").write_text(cluster.file.read_text().replace(*ports))
    found = examine(Ctl(), "--cluster", copy / "cluster.conf")
    assert "w2 has the address of w1" in found["problem", "cluster", "cluster.conf"]
    assert ("problem", "worker", "w2") in found


def test_doctor_tells_a_dead_worker_once(new_cluster):
    cluster = new_cluster(3)
    cluster.kill("w1")
    found = examine(cluster.ctl)
    assert list(found) == [("problem", "worker", "w1")]
    assert re.search("refused.*start the worker", *found.values())


def test_doctor_finds_a_path_that_fails_one_way_and_a_file_that_differs(new_cluster):
    cluster = new_cluster(3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        text = cluster.file.read_text().replace("[worker w2]", "[worker w7]")
        text = text.replace(f":{address(cluster, 'w1')[1]}", f":{closed.getsockname()[1]}")
        (cluster.folder / "own.conf").write_text(text)
        cluster.kill("w0", signal.SIGTERM)
        cluster.flags = ["--cluster", cluster.folder / "own.conf"]
        cluster.restart("w0")
        found = examine(cluster.ctl)
        text = cluster.ctl.run("doctor").stdout
    assert "connection refused" in found.pop(("problem", "path", "w0 -> w1"))
    assert "lacks w2" in found.pop(("problem", "cluster", "w0"))
    assert list(found) == [("warning", "cluster", "w0")]
    assert "has w1 at" in text and "has a worker w7" in text and "4 of the 6 paths" in text


def test_doctor_follows_a_revocation_until_all_know_it(new_cluster):
    cluster = new_cluster(2, *METRICS)
    cluster.ctl("cert", "revoke", "w1")
    found = examine(cluster.ctl, cluster.folder / "w1.conf")
    assert "knows of 0 revoked" in found.pop(("problem", "revocations", "w0"))
    assert list(found) == [("problem", "config", "w1.conf"), ("problem", "worker", "w1")]
    assert all(re.search("revoked.*issue a new one", said) for said in found.values())
    os.kill(cluster.pid("w0"), signal.SIGHUP)
    wait_until(lambda: "reloaded" in cluster.log("w0"))
    assert list(examine(cluster.ctl)) == [("problem", "worker", "w1")]
    os.kill(cluster.pid("w1"), signal.SIGHUP)
    wait_until(
        lambda: get(metrics_port(cluster, "w1"), "/health") == (503, "certificate revoked\n")
    )
    cluster.kill("w1")


def test_doctor_warns_of_a_list_that_is_overdue(copy):
    ca, ctl = Authority(copy / "ca", copy / "desk"), Ctl(TENSORD_CLUSTER=copy / "cluster.conf")
    (copy / "ca.crl").write_text(ca.crl(due=DAY))
    assert not examine(ctl)
    (copy / "ca.crl").write_text(ca.crl(due=-DAY))
    found = examine(ctl)
    assert list(found) == [("warning", "revocations", "ca.crl")]
    assert "a newer list was due on" in found["warning", "revocations", "ca.crl"]


def test_doctor_warns_of_another_version(new_cluster, tmp_path):
    cluster = new_cluster(1)
    version = cluster.status("w0")["version"].encode()
    other = re.sub(rb"\d", b"9", version)
    program = Path(shutil.copy(TENSORD, tmp_path))
    program.write_bytes(program.read_bytes().replace(version + b"\0", other + b"\0"))
    cluster.kill("w0", signal.SIGTERM)
    cluster.restart("w0", "sh", "-c", 'shift; exec "$0" "$@"', program)
    found = examine(cluster.ctl)
    assert list(found) == [("warning", "version", "w0")]
    assert f"version {other.decode()}, and this is {version.decode()}" in found.popitem()[1]


def test_doctor_warns_of_a_cluster_without_workers(tmp_path):
    Ctl()("cert", "init", tmp_path)
    found = examine(Ctl(), "--cluster", tmp_path / "cluster.conf")
    assert "cert issue" in found["warning", "cluster", "cluster.conf"]


def test_doctor_sees_a_certificate_of_another_ca(copy, tmp_path):
    Ctl()("cert", "init", tmp_path / "other")
    for name in ("admin.pem", "admin.key"):
        shutil.copy(tmp_path / "other" / name, copy)
    found = examine(Ctl(), "--cluster", copy / "cluster.conf")
    assert "the same CA file" in found["problem", "certificate", "admin.pem"]


@needs_faketime
def test_doctor_sees_a_certificate_that_has_expired(copy):
    issue(copy, "admin", "admin", days=1)
    found = examine(Ctl(LD_PRELOAD=FAKETIME, FAKETIME="+2d"), "--cluster", copy / "cluster.conf")
    assert re.search("expired.*cert renew", found["problem", "certificate", "admin.pem"])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root makes files that root owns")
def test_doctor_sees_a_key_that_the_service_could_not_read(cluster, tmp_path):
    folder = shutil.copytree(cluster.folder, tmp_path / "etc/tensord")
    assert list(examine(Ctl(), folder / "w0.conf")) == [("warning", "key", "w0.key")]
    os.chown(folder / "w0.key", 65534, -1)
    assert not examine(Ctl(), folder / "w0.conf")


def test_a_probe_takes_only_a_name_from_the_cluster_file(cluster):
    with Wire(cluster) as wire:
        assert wire.ask(probe={"worker": "w1"}).HasField("done")
        assert wire.refused(probe={"worker": "w9"})[0] == 3
        assert wire.refused(probe={"worker": "{}:{}".format(*address(cluster, "w1"))})[0] == 2


@needs_faketime
def test_doctor_measures_clocks(new_cluster):
    cluster = new_cluster(2)
    cluster.kill("w1", signal.SIGTERM)
    cluster.restart("w1", *clock("+600"))
    found = examine(cluster.ctl)
    assert list(found) == [("warning", "clock", "w1")]
    ahead = re.search(r"is ([\d.]+) s ahead of", *found.values())[1]
    assert float(ahead) == pytest.approx(600, abs=PATIENCE)
