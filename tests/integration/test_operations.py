"""Runs the commands of docs/operations.md, with each host in a network namespace of its own.

ssh, systemctl and the installation are stand-ins: see stand_ins.py.
"""

import os
import re
import shlex

import stand_ins
from harness import ROOT, Ctl, check_for_sanitizers
from namespaces import IS_ROOT, Network

BLOCKS = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/operations.md").read_text(), re.M | re.S)
# A comment that is a tensor, a reference or "fails: WORDS" is what its command must give.
PROMISE = re.compile(r"^(tensorctl .*?) +# (\[.*|w\d:\w+|fails: .*)$", re.M)
PRELUDE = """
set -euo pipefail
gives() {
    local got status=0
    got=$("${@:2}" 2>&1) || status=$?
    if [[ $1 == fails:* ]]; then [[ $status != 0 && $got == *"${1#fails: }"* ]]
    else [[ $status == 0 && $got == "$1" ]]
    fi || { echo "${*:2} gave: $got" >&2; return 1; }
    echo "as promised"
}
"""


def test_the_first_steps_are_ten_commands_at_most():
    assert len(BLOCKS[0].splitlines()) + 1 <= 10  # and the installation


def test_the_page_works_from_top_to_bottom(tmp_path):
    script, promises = PROMISE.subn(
        lambda found: f"gives {shlex.quote(found[2])} {found[1]}", "".join(BLOCKS)
    )
    (tmp_path / "page.sh").write_text(PRELUDE + script)
    # Only root has other users to give, and a sanitizer must be able to write its reports.
    uid = 4321 if IS_ROOT and not os.environ.get("TENSORD_SANITIZER") else 0
    with Network(tmp_path / "hosts") as network:
        desk = network.add("desk")
        nodes = [network.add(f"node{number}") for number in (1, 2, 3)]
        for node in nodes:
            stand_ins.install(node, uid)
            # As Debian has it.
            hosts = node.etc / "hosts"
            hosts.write_text(hosts.read_text().replace(node.ipv4, "127.0.1.1"))
        stand_ins.write_programs(tmp_path / "bin", nodes)
        ctl = Ctl(HOME=tmp_path)
        ctl.env["PATH"] = f"{tmp_path / 'bin'}:{ctl.env['PATH']}"
        try:
            printed = ctl.shell(shlex.join([*desk.enter, "bash", "page.sh"]), cwd=tmp_path)
        finally:
            for pid_file in network.folder.glob("*/etc/.run/*.pid"):
                stand_ins.stop(pid_file)
        assert printed.count("as promised") == promises >= 9
        for index, node in enumerate(nodes):
            key = (node.etc / f"tensord/w{index}.key").stat()
            assert (key.st_mode & 0o777, key.st_uid) == (0o600, uid or os.geteuid())
            assert not (node.etc / "tensord/ca.key").exists()
            check_for_sanitizers((node.etc / f".run/w{index}.log").read_text())
