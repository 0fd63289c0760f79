"""Stand-ins for what the hosts of pages.py lack. This file is their `systemctl`.

It runs the real unit's ExecStart and ExecReload as the unit's user, with none of its sandbox. Where
systemd would wait for a notification, it waits for a line in the log. Each host keeps the program
in /etc/.bin and the rest in /etc/.run, since /etc is the only folder that is its own.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from harness import PATIENCE, ROOT, TENSORD, is_running, wait_until

UNIT = ROOT / "systemd/tensord@.service.in"
RUN = Path("/etc/.run")


def settings(key):
    return re.findall(rf"^{key}=(.*)$", UNIT.read_text(), re.M)


def install(host, uid):
    """For `meson install` and `systemd-sysusers`."""
    user = re.search(r"^u (\S+)", (ROOT / "systemd/tensord.sysusers").read_text(), re.M)[1]
    for file, line in (("passwd", f"{user}:x:{uid}:{uid}::/:\n"), ("group", f"{user}:x:{uid}:\n")):
        with (host.etc / file).open("a") as table:
            table.write(line)
    for folder in (".bin", ".run"):
        (host.etc / folder).mkdir()
        (host.etc / folder).chmod(0o755)
    shutil.copy(TENSORD, host.etc / ".bin")
    (host.etc / ".bin/tensord").chmod(0o755)
    if uid:
        os.chown(host.etc / ".run", uid, uid)


def write_programs(folder, hosts):
    """Makes `ssh`, which reaches these hosts alone, and `systemctl`."""
    cases = "".join(f"root@{host.name}) pid={host.pid};;\n" for host in hosts)
    scripts = {
        "ssh": f"case $1 in\n{cases}*) exit 255;;\nesac\nshift\n"
        'exec nsenter --target $pid --net --mount sh -c "$*"',
        "systemctl": f'exec "{sys.executable}" -B "{__file__}" "$@"',
    }
    folder.mkdir()
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)


def stop(pid_file):
    pid = int(pid_file.read_text())
    pid_file.unlink()
    if is_running(pid):
        os.kill(pid, signal.SIGTERM)
    wait_until(lambda: not is_running(pid), "the service to stop")


def systemctl(*words):
    name = re.fullmatch(r"tensord@(\w+)", words[-1])[1]
    log, pid_file = RUN / f"{name}.log", RUN / f"{name}.pid"
    [user] = settings("User")

    def command(line):
        line = line.replace("@bindir@", "/etc/.bin").replace("%i", name).replace("%S", str(RUN))
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--keep-groups"]
        return [*become, "sh", "-c", f"exec {line}"]

    if words[:-1] == ("enable", "--now"):
        with log.open("w") as out:
            [line] = settings("ExecStart")
            main = subprocess.Popen(command(line), stdin=subprocess.DEVNULL, stdout=out, stderr=out)
        pid_file.write_text(str(main.pid))
        wait_until(lambda: main.poll() is not None or "listening on" in log.read_text())
        assert main.poll() is None, log.read_text()
    elif words[:-1] == ("reload",):
        before = len(log.read_text())
        env = {**os.environ, "MAINPID": pid_file.read_text()}
        for line in settings("ExecReload"):
            subprocess.run(command(line), env=env, check=True, timeout=PATIENCE)
        wait_until(lambda: re.search("reloaded:|cannot reload", log.read_text()[before:]))
        assert "reloaded:" in log.read_text()[before:], log.read_text()
    else:
        assert words[:-1] == ("disable", "--now"), words
        stop(pid_file)


if __name__ == "__main__":
    systemctl(*sys.argv[1:])
