"""Hosts for tests: each has a network namespace and an /etc of its own, and all share one switch.

    with Network(tmp_path) as network:  # skips the test where namespaces cannot be made
        a, b = network.add("node-a"), network.add("node-b")
        subprocess.run([*a.enter, "tensorctl", "status"])
        with network.cut_off(b): ...

Nothing leads out of the switch. A namespace lasts as long as a process that reads a pipe of the
test's, so none is left behind, however the test ends.
"""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import PATIENCE

IS_ROOT = os.geteuid() == 0
ENV = {**os.environ, "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
OWN_FILES = {
    "hosts": "",
    "host.conf": "multi on\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    "passwd": "root:x:0:0::/root:/bin/sh\n",
    "group": "root:x:0:\n",
}


def make_etc(etc):
    """Links to the machine's files, which will be at /etc/.machine, except for OWN_FILES."""
    (etc / ".machine").mkdir(parents=True)
    etc.chmod(0o755)
    for name, text in OWN_FILES.items():
        (etc / name).write_text(text)
        (etc / name).chmod(0o644)
    for entry in Path("/etc").iterdir():
        if entry.name not in (*OWN_FILES, "tensord"):
            target = entry.readlink() if entry.is_symlink() else f".machine/{entry.name}"
            (etc / entry.name).symlink_to(target)


class Namespace:
    """`enter` goes before a command that is to run inside. It keeps the command's process id."""

    def __init__(self, stack, unshare):
        command = [*unshare, "--net", "--mount", "sh", "-c", "echo; exec cat"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        holder = stack.enter_context(subprocess.Popen(command, env=ENV, text=True, **pipes))
        if not holder.stdout.readline():
            raise OSError(holder.stderr.read().strip())
        self.pid = holder.pid
        user = [] if IS_ROOT else ["--user", "--preserve-credentials"]
        self.enter = ["nsenter", f"--target={self.pid}", *user, "--net", "--mount", "--wd=."]

    def configure(self, script, *arguments):
        command = [*self.enter, "sh", "-ec", script, "sh", *map(str, arguments)]
        done = subprocess.run(
            command, env=ENV, capture_output=True, text=True, timeout=PATIENCE, check=False
        )
        if done.returncode:
            raise OSError(done.stderr.strip())


class Host(Namespace):
    """It has a `name`, an `ipv4` and an `ipv6` address, and its /etc is the folder `etc`."""

    def __init__(self, network, name, number):
        super().__init__(network.stack, [*network.switch.enter, "unshare"])
        self.name, self.port, self.etc = name, f"port{number}", network.folder / name / "etc"
        self.ipv4, self.ipv6 = f"192.0.2.{number}", f"2001:db8::{number}"
        make_etc(self.etc)
        network.switch.configure(
            f"ip link add {self.port} type veth peer name eth0 netns {self.pid}\n"
            f"ip link set {self.port} master switch up"
        )
        self.configure(
            'mount -n --rbind /etc "$1/.machine"; mount -n --rbind "$1" /etc\n'
            f"ip link set lo up; ip link set eth0 up; ip address add {self.ipv4}/24 dev eth0",
            self.etc,
        )

    def enable_ipv6(self):
        try:
            self.configure(f"ip address add {self.ipv6}/64 dev eth0 nodad")
        except OSError as error:
            pytest.skip(f"there is no IPv6 here: {error}")


class Network(contextlib.AbstractContextManager):
    def __init__(self, folder):
        self.folder = Path(folder)
        self.stack = contextlib.ExitStack()
        self.hosts = {}
        self.names = {"localhost": ["127.0.0.1"]}

    def __enter__(self):
        with self.skipping():
            for tool in ("ip", "mount", "nsenter", "unshare"):
                if not shutil.which(tool, path=ENV["PATH"]):
                    raise OSError(f"{tool} is not installed")
            user = [] if IS_ROOT else ["--map-root-user"]
            self.switch = Namespace(self.stack, ["unshare", *user])
            self.switch.configure("ip link add switch type bridge; ip link set switch up")
        return self

    def __exit__(self, *exception):
        self.stack.close()

    @contextlib.contextmanager
    def skipping(self):
        """Once one host has been made, a failure is the test's own."""
        try:
            yield
        except OSError as error:
            if self.hosts:
                raise
            self.stack.close()
            pytest.skip(f"network namespaces cannot be made here: {error}")

    def add(self, name):
        with self.skipping():
            host = Host(self, name, len(self.hosts) + 1)
        self.hosts[name] = host
        self.resolve(name, host.ipv4)
        return host

    def resolve(self, name, *addresses):
        """Makes a host name stand for these addresses, on every host."""
        self.names[name] = addresses
        lines = [f"{address} {key}\n" for key, known in self.names.items() for address in known]
        for host in self.hosts.values():
            (host.etc / "hosts").write_text("".join(lines))

    @contextlib.contextmanager
    def cut_off(self, host):
        """Meanwhile the host's packets vanish, and nobody is told."""
        self.switch.configure(f"ip link set {host.port} nomaster")
        try:
            yield
        finally:
            self.switch.configure(f"ip link set {host.port} master switch")
