"""Real interactive shells on a terminal, with the completions loaded."""

import os
import pty
import select
import shutil
import subprocess
import time

import pytest
from harness import PATIENCE, ROOT

SCRIPTS = ROOT / "packaging" / "completions"
STARTS = {
    "bash": (["--noprofile", "--norc", "-i"], "source $C/tensorctl.bash; source $C/tensord.bash"),
    "zsh": (
        ["-f", "-i"],
        "bindkey -e; fpath=($HOME $fpath); autoload compinit; compinit -u -D",
    ),
    "fish": (["--no-config", "-i"], "source $C/tensorctl.fish; source $C/tensord.fish"),
}


class Shell:
    def __init__(self, name, home, env):
        if not shutil.which(name):
            pytest.skip(f"{name} is not installed")
        for program in ("tensorctl", "tensord"):
            shutil.copy(SCRIPTS / f"{program}.zsh", home / f"_{program}")
        env = {key: value for key, value in env.items() if not key.startswith("XDG_")}
        env |= {"HOME": str(home), "C": str(SCRIPTS), "LC_ALL": "C.UTF-8", "TERM": "dumb"}
        if name == "zsh":
            env["TERM"] = "xterm"
        self.home, self.seen, self.turn = home, b"", 0
        self.master, terminal = pty.openpty()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", name, *STARTS[name][0]],
            stdin=terminal,
            stdout=terminal,
            stderr=terminal,
            env=env,
            cwd=home,
        )
        os.close(terminal)
        (home / "record").write_text(
            '#!/bin/sh\nturn=$1; shift; printf "%s\\0" "$@" >words; echo "recorded-$turn."\n'
        )
        (home / "record").chmod(0o755)
        self.press(f"{STARTS[name][1]}; ./record 0\n")

    def press(self, keys):
        """Waits until the line has run."""
        os.write(self.master, keys.encode())
        deadline = time.monotonic() + PATIENCE
        while f"recorded-{self.turn}.".encode() not in self.seen:
            left = max(0, deadline - time.monotonic())
            assert select.select([self.master], [], [], left)[0], self.seen
            self.seen += os.read(self.master, 65536)
        self.turn += 1

    def words(self, keys):
        """Types a line with tabs in it, and gives the words that a program would get."""
        self.press(f"{keys}\x01./record {self.turn} \n")
        return (self.home / "words").read_text().split("\0")[:-1]

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
