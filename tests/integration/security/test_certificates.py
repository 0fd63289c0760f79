"""Who gets in: roles, dates, key files, and certificates from a CA that is not tensorctl's."""

import os
import re
import time

import pytest
from harness import PATIENCE, ROOT, Ctl, wait_until
from trust import DAY, Authority, Worker, openssl, reserve_port, unpack, use_as
from wire import Wire

DENIED = 6
ROLES = ["viewer", "client", "worker", "admin"]


def least_roles():
    """Each request's least role, as the protocol's headings promise it."""
    protocol = (ROOT / "proto/tensord.proto").read_text()
    sections = re.findall(r"// Requests that take the role (\w+)\.\n((?:    .*\n)+)", protocol)
    return {name: role for role, fields in sections for name in re.findall(r"(\w+) = \d", fields)}


@pytest.mark.quick
def test_every_request_is_refused_below_its_role_and_no_further(new_cluster):
    cluster = new_cluster(2)
    table = (ROOT / "daemon/server/handlers.def").read_text()
    requests = re.findall(r"^TD_HANDLER\(\w+, (\w+),", table, re.M)
    least = least_roles()
    assert len(requests) > 40 and set(requests) - set(least) == set()
    requests.sort(key=lambda request: request == "stop")
    for role in ("viewer", "client"):
        cluster.ctl("cert", "issue", role, "--role", role)
    for role in ROLES:
        with Wire(cluster, "w0", "w1" if role == "worker" else role) as wire:
            for request in requests:
                error = wire.finish(wire.start(timeout=50_000, **{request: {}}))[0].error
                if ROLES.index(role) < ROLES.index(least[request]):
                    assert error.status == DENIED, (role, request, error)
                    assert f"takes the role {least[request]}," in error.message
                else:
                    assert error.status != DENIED, (role, request, error)
        if role != "admin":
            assert cluster.status("w0")["up"]
    wait_until(lambda: not cluster.ctl.json("status")[0]["up"], "the admin's stop")


@pytest.fixture
def folder(tmp_path):
    """For a cluster of one worker, w0, whose CA and certificates the test makes."""
    with reserve_port() as address:
        (tmp_path / "cluster.conf").write_text(
            "[cluster]\nca = ca.pem\nrevocations = ca.crl\ncertificate = admin.pem\n"
            f"key = admin.key\n[worker w0]\naddress = {address}\n"
        )
        (tmp_path / "w0.conf").write_text(
            "[worker]\ncluster = cluster.conf\ncertificate = w0.pem\nkey = w0.key\n"
        )
        yield tmp_path


@pytest.fixture
def ca(folder):
    authority = Authority.root(folder / "ca")
    (folder / "ca.crl").write_text(authority.crl())
    authority.issue(folder / "w0", "/CN=w0/OU=worker")
    authority.issue(folder / "admin", "/CN=admin/OU=admin")
    return authority


def as_holder(folder, name="admin"):
    return use_as(folder / "cluster.conf", name)


def why_it_does_not_start(folder):
    with Worker(folder / "w0.conf") as worker:
        assert worker.process.poll() == DENIED or worker.process.wait(PATIENCE) == DENIED
        return worker.log()


def test_a_chain_with_rsa_and_ecdsa_and_the_lists_of_both_cas(folder):
    root = Authority.root(folder / "ca", "rsa")
    team, other = root.intermediate(folder / "team", "ecdsa"), root.intermediate(folder / "other")
    both = "extendedKeyUsage=serverAuth,clientAuth"
    team.issue(folder / "w0", "/O=Example/OU=Research/OU=Worker/CN=w0", both, "rsa")
    team.issue(folder / "admin", "/CN=Ada L/OU=admin", "extendedKeyUsage=clientAuth", "ecdsa")
    team.issue(folder / "bare", "/CN=bare/OU=client")
    other.issue(folder / "guest", "/CN=guest/OU=client")
    openssl("rsa", "-in", "w0.key", "-traditional", "-out", "w0.key", cwd=folder)
    for name, issuer in (("w0", team), ("admin", team), ("guest", other)):
        with (folder / f"{name}.pem").open("a") as chain:
            chain.write(issuer.pem.read_text())
    (folder / "root.crl").write_text(root.crl())
    openssl("crl", "-in", "root.crl", "-outform", "DER", "-out", "ca.crl", cwd=folder)
    admin, guest, bare = (as_holder(folder, name) for name in ("admin", "guest", "bare"))
    with Worker(folder / "w0.conf") as worker:
        assert admin("call", "w0", "neg", "1") == guest("call", "w0", "neg", "1") == "-1"
        assert "lacks its intermediate CA" in bare.fails(6, "status", "w0")

        (folder / "ca.crl").write_text(root.crl(other.pem))
        worker.reload()
        assert "our certificate is revoked" in guest.fails(6, "status", "w0")
        wait_until(lambda: "has a CA that was revoked on" in worker.log())
        (folder / "ca.crl").write_text(root.crl() + team.crl(folder / "admin.pem"), newline="\r\n")
        assert "2 revocations" in worker.reload()
        assert "our certificate is revoked" in admin.fails(6, "status", "w0")


def test_an_intermediate_stands_alone_and_bundles_need_no_ca_key(tmp_path):
    folder = tmp_path / "cluster"
    folder.mkdir()
    root = Authority.root(tmp_path / "root")
    team = root.intermediate(tmp_path / "team")
    (folder / "ca.pem").write_text(team.pem.read_text())
    ctl = Ctl(TENSORD_CLUSTER=Ctl().json("cert", "init", folder)["cluster"])
    team.issue(folder / "w0", "/CN=node1.example.org", "subjectAltName=URI:tensord://worker/w0")
    team.issue(folder / "admin", "/CN=x/OU=admin", "subjectAltName=URI:tensord://viewer/admin")
    root.issue(folder / "eve", "/CN=eve/OU=admin")
    with reserve_port() as address:
        with (folder / "cluster.conf").open("a") as file:
            file.write(f"[worker w0]\naddress = {address}\n")
        with Worker(unpack(ctl, "w0", tmp_path) / "w0.conf"):
            assert ctl.json("status", "w0")[0]["up"]
            assert "admin has the role viewer" in ctl.fails(6, "call", "w0", "neg", "1")
            assert "from another CA" in as_holder(folder, "eve").fails(6, "status", "w0")


def test_a_flawed_caller_is_explained_on_both_sides(folder, ca):
    cases = [
        ({"start": -2 * DAY, "end": -DAY}, "our certificate has expired", "certificate expired on"),
        ({"start": DAY}, "not yet valid; check the clocks", "is not valid until"),
        ({"extensions": "extendedKeyUsage=serverAuth"}, "key usage", "a caller needs clientAuth"),
    ]
    with Worker(folder / "w0.conf") as worker:
        for flaw, told, logged in cases:
            ca.issue(folder / "bob", "/CN=bob/OU=client", **flaw)
            assert told in as_holder(folder, "bob").fails(6, "status", "w0")
            wait_until(lambda logged=logged: logged in worker.log(), logged)


@pytest.mark.parametrize(
    ("flaw", "words"),
    [
        ({"start": -2 * DAY, "end": -DAY}, "'w0' expired on"),
        ({"start": DAY}, "'w0' is not valid until"),
        ({"extensions": "extendedKeyUsage=serverAuth"}, "lacks the key usage clientAuth"),
        ({"extensions": "extendedKeyUsage=clientAuth"}, "lacks the key usage serverAuth"),
        ({"extensions": "subjectAltName=URI:tensord://w0"}, "tensord://ROLE/NAME"),
    ],
)
def test_a_worker_does_not_start_with_a_flawed_certificate(folder, ca, flaw, words):
    ca.issue(folder / "w0", "/CN=w0/OU=worker", **flaw)
    assert words in why_it_does_not_start(folder)


def test_a_worker_that_expires_keeps_its_connections_and_still_takes_revocations(folder, ca):
    ca.issue(folder / "bob", "/CN=bob/OU=client")
    admin, bob = as_holder(folder), as_holder(folder, "bob")
    with Worker(folder / "w0.conf") as worker, bob.start("batch") as batch:
        assert "expires on" in wait_until(lambda: re.search(".*renew it", worker.log()))[0]
        batch.stdin.write(b"call w0 neg 1\n")
        assert batch.stdout.readline() == b"-1\n"
        for seconds in (2, 8, 30):  # a slow machine may miss a short life altogether
            ca.issue(folder / "w0", "/CN=w0/OU=worker", end=seconds)
            if "reloaded:" in worker.reload():
                break
        time.sleep(1)
        wait_until(lambda: "certificate expired on" in admin.run("status", "w0").stderr)
        wait_until(lambda: "our certificate has expired" in worker.log())
        assert "no new connection will succeed" in worker.reload()
        batch.stdin.write(b"call w0 neg 2\n")
        assert batch.stdout.readline() == b"-2\n"
        (folder / "new.crl").write_text(ca.crl(folder / "bob.pem"))
        text = (folder / "cluster.conf").read_text()
        (folder / "cluster.conf").write_text(text.replace("ca.crl", "new.crl"))
        assert "disconnected bob" in worker.reload()


def test_a_list_that_is_out_of_date_still_holds_and_is_warned_of(folder, ca):
    ca.issue(folder / "bob", "/CN=bob/OU=client")
    (folder / "ca.crl").write_text(ca.crl(folder / "bob.pem", due=-DAY))
    with Worker(folder / "w0.conf") as worker:
        assert as_holder(folder)("call", "w0", "neg", "1") == "-1"
        assert "revoked" in as_holder(folder, "bob").fails(6, "status", "w0")
        assert "ca.crl has been out of date since" in worker.log()


def test_keys_that_others_can_read_are_refused(folder, ca):
    admin = as_holder(folder)
    for name in ("w0.key", "admin.key"):
        (folder / name).chmod(0o644)
    assert "w0.key is open to others (mode 0644)" in why_it_does_not_start(folder)
    assert "admin.key is open to others" in admin.fails(6, "status")
    (folder / "admin.key").chmod(0o640)
    if os.geteuid() == 0:
        admin("status")
        os.chown(folder / "admin.key", 65534, 65534)
    assert "(mode 0640)" in admin.fails(6, "status")


def test_a_certificate_in_binary_form_is_named_as_such(folder, ca):
    openssl("x509", "-in", "admin.pem", "-outform", "DER", "-out", "admin.pem", cwd=folder)
    assert "admin.pem is in DER or PKCS #12 form" in as_holder(folder).fails(2, "status")
