"""For tests of certificates: a CA that is not tensorctl's, bundles, and reloading."""

import contextlib
import io
import os
import signal
import socket
import subprocess
import tarfile
import time
from pathlib import Path

from harness import PATIENCE, TENSORD, Ctl, check_for_sanitizers, wait_until

KEYS = {
    "rsa": ["-newkey", "rsa:2048"],
    "ecdsa": ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-384"],
    "ed25519": ["-newkey", "ed25519"],
}
CA_EXTENSIONS = "basicConstraints=critical,CA:TRUE\nkeyUsage=keyCertSign,cRLSign"
DAY = 24 * 60 * 60


def openssl(*words, cwd=None):
    command = ["openssl", *map(str, words)]
    done = subprocess.run(
        command, cwd=cwd, capture_output=True, text=True, timeout=PATIENCE, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def stamp(seconds_from_now):
    return time.strftime("%Y%m%d%H%M%SZ", time.gmtime(time.time() + seconds_from_now))


class Authority:
    """Runs `openssl ca` with the files STEM.pem and STEM.key."""

    def __init__(self, stem, desk):
        self.pem, self.key, self.desk = Path(f"{stem}.pem"), Path(f"{stem}.key"), Path(desk)
        self.desk.mkdir()
        (self.desk / "index").touch()
        (self.desk / "config").write_text(
            "[ca]\ndefault_ca = own\n[anything]\n[own]\ndatabase = index\nnew_certs_dir = .\n"
            "rand_serial = yes\nunique_subject = no\ndefault_md = default\npolicy = anything\n"
            f"certificate = {self.pem}\nprivate_key = {self.key}\n"
        )

    @classmethod
    def root(cls, stem, kind="ed25519"):
        files = ["-out", f"{stem}.pem", "-keyout", f"{stem}.key"]
        openssl("req", "-x509", *KEYS[kind], "-nodes", "-subj", f"/CN={stem.name}", *files)
        return cls(stem, f"{stem}.desk")

    def run(self, *words):
        return openssl("ca", "-config", "config", "-batch", *words, cwd=self.desk)

    def issue(self, stem, subject, extensions="", kind="ed25519", start=-DAY, end=20 * DAY):
        """Writes STEM.pem and STEM.key. The times are seconds from now."""
        request = self.desk / "request"
        files = ["-out", request, "-keyout", f"{stem}.key"]
        openssl("req", *KEYS[kind], "-nodes", "-subj", subject, *files)
        (self.desk / "extensions").write_text(f"subjectKeyIdentifier=hash\n{extensions}\n")
        dates = ["-startdate", stamp(start), "-enddate", stamp(end)]
        files = ["-in", request, "-out", f"{stem}.pem", "-extfile", "extensions"]
        self.run("-preserveDN", *files, *dates)

    def intermediate(self, stem, kind="ed25519"):
        self.issue(stem, f"/CN={stem.name}", CA_EXTENSIONS, kind, end=25 * DAY)
        return Authority(stem, f"{stem}.desk")

    def crl(self, *revoked, due=DAY):
        """Revokes these certificate files too, and gives the list in PEM form."""
        for path in revoked:
            self.run("-revoke", path)
        dates = ["-crl_lastupdate", stamp(-2 * DAY), "-crl_nextupdate", stamp(due)]
        self.run("-gencrl", *dates, "-out", "list")
        return (self.desk / "list").read_text()


def unpack(ctl, name, folder):
    """Unpacks a holder's bundle, and gives the folder that was in it."""
    done = ctl.run("cert", "bundle", name)
    assert done.returncode == 0, done.stderr
    Path(folder).mkdir(exist_ok=True)
    subprocess.run(["tar", "-xC", folder], input=done.raw, check=True, timeout=PATIENCE)
    with tarfile.open(fileobj=io.BytesIO(done.raw)) as archive:
        return Path(folder, archive.getnames()[0])


def enrol(ctl, name, role, folder):
    """Issues a certificate, and gives a tensorctl that has only that holder's bundle."""
    ctl("cert", "issue", name, "--role", role)
    return Ctl(TENSORD_CLUSTER=unpack(ctl, name, folder) / "cluster.conf")


def use_as(cluster_file, name):
    """A tensorctl with another certificate from the same folder."""
    path = cluster_file.with_name(f"as-{name}.conf")
    path.write_text(cluster_file.read_text().replace("= admin.", f"= {name}."))
    return Ctl(TENSORD_CLUSTER=path)


def hang_up(pid, read_log):
    """Sends SIGHUP, and gives what is logged up to the end of the reload."""
    before = len(read_log())
    os.kill(pid, signal.SIGHUP)
    wait_until(lambda: any(w in read_log()[before:] for w in ("reloaded:", "cannot reload")))
    return read_log()[before:]


def reload(cluster, worker):
    return hang_up(cluster.pid(worker), lambda: cluster.log(worker))


@contextlib.contextmanager
def reserve_port(host="127.0.0.1"):
    """Yields an address on which a worker can listen, and which nobody else is given meanwhile."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind((host, 0))
        yield f"{f'[{host}]' if ':' in host else host}:{held.getsockname()[1]}"


class Worker(contextlib.AbstractContextManager):
    """A tensord that listens by the time it is made. `enter` goes before its command."""

    def __init__(self, config, enter=()):
        self.log_file = Path(config).with_suffix(".log")
        command = [*enter, TENSORD, "--config", config, "--threads", "1"]
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log)
        wait_until(lambda: self.process.poll() is not None or "listening on" in self.log())

    def log(self):
        return self.log_file.read_text()

    def reload(self):
        return hang_up(self.process.pid, self.log)

    def __exit__(self, *exception):
        self.process.terminate()
        self.process.wait(PATIENCE)
        check_for_sanitizers(self.log())
