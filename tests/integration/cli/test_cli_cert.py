"""tensorctl cert, on its files alone. OpenSSL and tar are the judges."""

import contextlib
import io
import os
import pty
import resource
import stat
import subprocess
import tarfile
from datetime import datetime

import pytest
from harness import PATIENCE, Ctl
from trust import DAY, Authority, openssl, unpack

offline = Ctl()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "my cluster"


@pytest.fixture
def ca(folder):
    ctl = Ctl(TENSORD_CLUSTER=offline.json("cert", "init", folder)["cluster"])
    ctl("cert", "issue", "w0", "--address", "node1.example.org:7000")
    ctl("cert", "issue", "alice", "--role", "client")
    return ctl


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def states(ctl, *name):
    return [(row["name"], row["state"]) for row in ctl.json("cert", "ls", *name)]


def days_left(row):
    end = datetime.strptime(row["not_after"], "%Y-%m-%dT%H:%M:%S%z")
    return round((end - datetime.now(end.tzinfo)).total_seconds() / DAY)


def verify(folder, certificate):
    """What a strict OpenSSL makes of it, revocations included."""
    files = ["-CAfile", "ca.pem", "-CRLfile", "ca.crl", certificate]
    command = ["openssl", "verify", "-x509_strict", "-crl_check", *files]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


def test_cert_init_makes_a_private_folder_whatever_the_umask(folder):
    script = 'umask 0; eval "$(tensorctl cert init "$F")"; tensorctl cert issue a --role viewer'
    assert "viewer" in Ctl(F=folder).shell(script)
    assert mode(folder) == 0o700
    assert {key.name: mode(key) for key in folder.glob("*.key")} == dict.fromkeys(
        ("ca.key", "admin.key", "a.key"), 0o600
    )
    assert not any(mode(path) & 0o022 for path in folder.rglob("*"))
    assert verify(folder, "admin.pem") == "admin.pem: OK\n"


@pytest.mark.parametrize("name", ["cluster.conf", "ca.key", "ca.crl", "admin.pem", "admin.key"])
def test_cert_init_replaces_nothing(folder, name):
    folder.mkdir()
    (folder / name).write_text("precious")
    assert f"{name} exists" in offline.fails(2, "cert", "init", folder)
    assert contents(folder) == {folder / name: b"precious"}


@pytest.mark.parametrize("kind", ["rsa", "ed25519"])
def test_cert_init_adopts_an_intermediate_ca_and_keeps_the_roots_list(tmp_path, folder, kind):
    folder.mkdir()
    root = Authority.root(tmp_path / "root")
    own = root.intermediate(tmp_path / "own", kind)
    own.issue(folder / "old", "/CN=old/OU=client")
    roots_list = root.crl()
    (folder / "ca.crl").write_text(roots_list + own.crl(folder / "old.pem"))
    (folder / "ca.pem").write_text(root.pem.read_text() + own.pem.read_text())
    own.key.rename(folder / "ca.key")
    ctl = Ctl(TENSORD_CLUSTER=offline.json("cert", "init", folder)["cluster"])
    done = ctl.run("cert", "issue", "bob", "--role", "viewer")
    assert "no certificate outlasts the CA" in done.stderr
    assert days_left(ctl.json("cert", "ls", "bob")[0]) == 25
    ctl("cert", "revoke", "bob")
    assert states(ctl) == [("admin", "valid"), ("bob", "revoked"), ("old", "revoked")]
    assert roots_list in (folder / "ca.crl").read_text()
    assert "certificate revoked" in verify(folder, "bob.pem")


def test_cert_issue_names_the_holder_and_lists_a_worker(ca, folder):
    [row] = ca.json("cert", "issue", "w1", "--address", "[2001:db8::1]:7000", "--days", 30)
    assert (row["role"], row["state"], days_left(row)) == ("worker", "valid", 30)
    shown = openssl("x509", "-in", folder / "w1.pem", "-noout", "-subject", "-serial")
    assert shown.replace(" ", "") == f"subject=OU=worker,CN=w1\nserial={row['serial']}\n"
    assert verify(folder, "w1.pem") == "w1.pem: OK\n"
    assert (folder / "cluster.conf").read_text().endswith("w1]\naddress = [2001:db8::1]:7000\n")


@pytest.mark.parametrize(
    ("code", "line", "message"),
    [
        (2, "issue alice --role admin", "'tensorctl cert renew alice' replaces it"),
        (2, "issue bob", "give --address HOST:PORT for a worker, or --role"),
        (2, "issue bob --role root", "not viewer, client, worker or admin"),
        (2, "issue bob --role client --address a:1", "only a worker has an --address"),
        (2, "issue bob --role client --days 0", "--days must be from 1"),
        (2, "issue ../bob --role client", "is not a name"),
        (2, "issue CA --role client", "taken by the cluster's own files"),
        (2, "issue mine --role client", "mine.key exists"),
        (2, "issue w1 --role worker", "give its --address"),
        (2, "issue w1 --address node2", "it has no port"),
        (2, "issue w1 --address 0.0.0.0:7000", "others cannot dial"),
        (2, "issue w1 --address NODE1.example.org:7000", "already has the worker w0"),
        (3, "renew alice alcie", "did you mean 'alice'?"),
        (3, "revoke alcie", "did you mean 'alice'?"),
        (3, "revoke alice --remove", "no worker 'alice'"),
        (3, "bundle ca", "has no certificate of 'ca'"),
        (2, "bundle w0 -o w0.tar.gz", "must end in .tar"),
        (3, "ls bob", "has no certificate of 'bob'"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(ca, folder, code, line, message):
    (folder / "mine.key").write_text("precious")
    before = contents(folder)
    assert message in ca.fails(code, "cert", *line.split(), cwd=folder)
    assert contents(folder) == before


def test_a_write_that_fails_changes_nothing(ca, folder):
    def limit():  # a key fits, and a certificate does not
        resource.setrlimit(resource.RLIMIT_FSIZE, (400, 400))

    before = contents(folder)
    for line in ("renew alice", "issue w1 --address node2:7000"):
        assert "file too large" in ca.fails(1, "cert", *line.split(), preexec_fn=limit)
        assert contents(folder) == before


def test_commands_at_the_same_time_lose_nothing(ca, folder):
    lines = [["issue", f"n{i}", "--address", f"node:{i + 1}"] for i in range(6)]
    lines += [["revoke", name] for name in ("alice", "admin", "w0")]
    with contextlib.ExitStack() as stack:
        running = [stack.enter_context(ca.start("cert", *line)) for line in lines]
        assert [process.wait(PATIENCE) for process in running] == [0] * len(lines)
    assert (folder / "cluster.conf").read_text().count("[worker") == 7
    assert sorted(state for _, state in states(ca)) == ["revoked"] * 3 + ["valid"] * 6


def test_cert_ls_gives_every_state(ca, folder, tmp_path):
    own = Authority(folder / "ca", tmp_path / "desk")
    own.issue(folder / "late", "/CN=late/OU=viewer", start=-2 * DAY, end=-DAY)
    own.issue(folder / "soon", "/CN=soon/OU=viewer", start=DAY)
    Authority.root(tmp_path / "other").issue(folder / "eve", "/CN=eve/OU=admin")
    ca("cert", "renew", "w0")
    ca("cert", "revoke", "alice")
    (folder / "junk.pem").write_text("junk")
    assert states(ca) == [
        ("admin", "valid"),
        ("alice", "revoked"),
        ("eve", "untrusted"),
        ("late", "expired"),
        ("soon", "not-yet-valid"),
        ("w0", "replaced"),
        ("w0", "valid"),
    ]
    done = ca.run("cert", "ls")
    assert done.stdout.split()[:5] == ["NAME", "ROLE", "STATE", "EXPIRES", "SERIAL"]
    assert "junk.pem has no certificate" in done.stderr


def test_cert_renew_makes_a_new_key_and_the_old_certificate_can_be_revoked(ca, folder):
    key = (folder / "w0.key").read_text()
    [old] = ca.json("cert", "ls", "w0")
    assert [row["role"] for row in ca.json("cert", "renew", "w0", "alice")] == ["worker", "client"]
    assert (folder / "w0.key").read_text() != key and mode(folder / "w0.key") == 0o600
    ca("cert", "revoke", old["serial"].lower())
    assert states(ca, "w0") == [("w0", "revoked"), ("w0", "valid")]
    assert "certificate revoked" in verify(folder, f"issued/{old['serial']}.pem")
    assert verify(folder, "w0.pem") == "w0.pem: OK\n"


def test_cert_revoke_takes_all_of_a_holders_certificates_for_good(ca, folder):
    ca("cert", "renew", "alice")
    (folder / "alice.pem").unlink()
    (folder / "alice.key").unlink()
    ca("cert", "revoke", "alice")
    ca("cert", "revoke", "w0")
    before = contents(folder)
    ca("cert", "revoke", "w0")
    assert "is revoked" in ca.fails(6, "cert", "renew", "w0")
    assert "'w0' was revoked on" in ca.fails(6, "cert", "bundle", "w0")
    assert contents(folder) == before
    shown = openssl("crl", "-in", "ca.crl", "-CAfile", "ca.pem", "-text", "-crlnumber", cwd=folder)
    assert "verify OK" in shown and "crlNumber=0x03" in shown
    assert shown.count("Serial Number") == 3
    ca("cert", "issue", "w0", "--role", "worker")
    assert [state for _, state in states(ca)] == ["valid", *["revoked"] * 3, "valid"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_cert_revoke_edits_a_cluster_file_as_people_save_it(ca, folder, encoding):
    (folder / "ca.crl").unlink()
    head = "# ours\n [Cluster] ; first\n{}ca = ca.pem\n"
    gone = ' [worker "w0"]\naddress = a:1\n\n'
    tail = "# rack two\n[worker w00]\naddress = b:1"
    file = folder / "cluster.conf"
    file.write_text(head.format("") + gone + tail, encoding, newline="\r\n")
    file.chmod(0o640)
    ca("cert", "revoke", "w0", "--remove")
    assert file.read_text() == head.format("revocations = ca.crl\n") + tail + "\n"
    assert mode(file) == 0o640 and states(ca, "w0") == [("w0", "revoked")]


def test_a_lost_list_is_not_started_afresh(ca, folder):
    (folder / "ca.crl").unlink()
    assert "ca.crl: no such file" in ca.fails(3, "cert", "revoke", "alice")


def entries(ctl, *words):
    with tarfile.open(fileobj=io.BytesIO(ctl.run("cert", "bundle", *words).raw)) as archive:
        return {entry.name: (entry.mode, entry.uname) for entry in archive}


def test_cert_bundle_of_a_worker_drops_into_etc(ca, folder, tmp_path):
    public = ("ca.pem", "ca.crl", "w0.pem", "cluster.conf", "w0.conf")
    assert entries(ca, "w0") == {
        "tensord": (0o755, "root"),
        "tensord/w0.key": (0o600, "tensord"),
        **{f"tensord/{name}": (0o644, "root") for name in public},
    }
    assert "tensord/w0.conf" not in entries(ca, "w0", "--no-config")
    assert "listen = *:7000" in (unpack(ca, "w0", tmp_path) / "w0.conf").read_text()
    (folder / "w0.conf").write_text("[worker]\nthreads = 3\n")
    assert (unpack(ca, "w0", tmp_path) / "w0.conf").read_text() == "[worker]\nthreads = 3\n"


def test_cert_bundle_has_no_key_but_the_holders_in_its_own_file(ca, folder, tmp_path):
    name = "a" * 63
    ca("cert", "issue", name, "--role", "admin")
    for stem in ("ca", name):
        with (folder / f"{stem}.pem").open("a") as both:
            both.write((folder / f"{stem}.key").read_text())
    made = unpack(ca, name, tmp_path)
    assert (made.name, mode(made)) == (f"tensord-{name}", 0o700)
    secret = [path for path, text in contents(made).items() if b"PRIVATE" in text]
    assert [(path.name, mode(path)) for path in secret] == [(f"{name}.key", 0o600)]
    theirs = Ctl(TENSORD_CLUSTER=made / "cluster.conf")
    assert states(theirs) == [(name, "valid")]
    assert "where the CA's key is" in theirs.fails(3, "cert", "renew", name)


def test_cert_bundle_is_private_wherever_it_goes(ca, tmp_path):
    script = "umask 0; tensorctl cert bundle w0 >a.tar; tensorctl cert bundle w0 -o b.tar"
    ca.shell(script, cwd=tmp_path)
    assert [mode(tmp_path / name) for name in ("a.tar", "b.tar")] == [0o600, 0o600]
    assert "b.tar exists" in ca.fails(2, "cert", "bundle", "alice", "-o", tmp_path / "b.tar")
    with tarfile.open(tmp_path / "b.tar") as archive:
        assert "tensord/w0.key" in archive.getnames()
    master, slave = pty.openpty()
    assert "give -o FILE.tar" in ca.fails(2, "cert", "bundle", "w0", stdout=slave)
    os.close(slave)
    os.close(master)


def test_a_ca_key_that_others_can_read_is_not_used(ca, folder):
    (folder / "ca.key").chmod(0o604)
    assert "ca.key is open to others (mode 0604)" in ca.fails(6, "cert", "renew", "w0")
