"""Runs the shell examples of the manual, as its pages have them.

A comment after a command is a promise if it is a tensor, a number or a reference, which the command
must print; `about` one of the first two, which may be off by one in the last digit shown; or
`fails:` and words of its error.
"""

import contextlib
import os
import re
import shlex

import stand_ins
from harness import ROOT, Ctl, check_for_sanitizers
from namespaces import IS_ROOT, Network

PROMISE = re.compile(r"^(\w.*?) +# (\[.*|-?[\d.]+|w\d:\S+|about .*|fails: .*)$", re.M)
NUMBER = re.compile(r"-?\d+\.?(\d*)(?:e-?\d+)?")
PRELUDE = """set -euo pipefail
record() {
    local got status=0
    got=$("$@" 2>&1) || status=$?
    printf '%s %s\\0' $status "$got" >>answers
}
"""
# Only root has other users to give, and a sanitizer must be able to write its reports.
SERVICE_UID = 4321 if IS_ROOT and not os.environ.get("TENSORD_SANITIZER") else 0


def read(page):
    return (ROOT / page).read_text()


def blocks(text):
    return re.findall(r"^```sh\n(.*?)^```", text, re.M | re.S)


def keeps(promise, status, printed):
    if promise.startswith("fails: "):
        return status != 0 and promise.removeprefix("fails: ") in printed
    if status != 0 or not promise.startswith("about "):
        return status == 0 and printed == promise
    shown = promise.removeprefix("about ")
    return NUMBER.sub("0", shown) == NUMBER.sub("0", printed) and all(
        abs(float(want[0]) - float(got[0])) <= 10 ** -len(want[1])
        for want, got in zip(NUMBER.finditer(shown), NUMBER.finditer(printed), strict=True)
    )


def run(script, folder, ctl, enter=()):
    """Every command must succeed or keep its promise. Gives the number of promises."""
    (folder / "page.sh").write_text(PRELUDE + PROMISE.sub(r"record \1", script))
    (folder / "answers").write_text("")
    promises = PROMISE.findall(script)
    try:
        ctl.shell(shlex.join([*enter, "bash", "page.sh"]), cwd=folder)
    finally:
        # A broken promise is the likelier cause of a later command's failure.
        answers = (folder / "answers").read_text().split("\0")[:-1]
        for (command, promise), answer in zip(promises, answers, strict=False):
            status, _, printed = answer.partition(" ")
            check_for_sanitizers(printed)
            assert keeps(promise, int(status), printed), f"{command} gave {status}: {printed}"
    assert len(answers) == len(promises)
    return len(promises)


@contextlib.contextmanager
def hosts(folder, count):
    """Yields `run` for a script on a machine that has ssh to node1, node2 and so on, and those.

    Each is a network namespace. ssh, systemctl and the installation are stand-ins.
    """
    with Network(folder / "hosts") as network:
        desk = network.add("desk")
        nodes = [network.add(f"node{number + 1}") for number in range(count)]
        for node in nodes:
            stand_ins.install(node, SERVICE_UID)
            # As Debian has it.
            names = node.etc / "hosts"
            names.write_text(names.read_text().replace(node.ipv4, "127.0.1.1"))
        stand_ins.write_programs(folder / "bin", nodes)
        ctl = Ctl(HOME=folder)
        ctl.env["PATH"] = f"{folder / 'bin'}:{ctl.env['PATH']}"
        try:
            yield (lambda script: run(script, folder, ctl, desk.enter)), nodes
        finally:
            for pid_file in network.folder.glob("*/etc/.run/*.pid"):
                stand_ins.stop(pid_file)
        for log in network.folder.glob("*/etc/.run/*.log"):
            check_for_sanitizers(log.read_text())
