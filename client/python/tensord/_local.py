"""Workers on this machine, for as long as one program needs them."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import _native
from ._client import Client, init_rpc, shutdown
from ._errors import InvalidError, NotFoundError, error_for

File = str | os.PathLike[str]

# It stops the workers when its input ends, which a killed program cannot prevent.
_SUPERVISOR = """
trap '' PIPE
tensorctl=$1 folder=$2 count=$3
shift 3
"$tensorctl" up "$count" --dir "$folder" -- "$@" 2>&1 >/dev/null </dev/null
echo "$?"
exec >/dev/null 2>&1
read -r line
"$tensorctl" down --dir "$folder"
rm -rf "$folder"
"""
# `tensorctl down` kills a worker that has not stopped after 35 seconds.
_STOP_WAIT = 60.0


def _find_tensorctl() -> str:
    """The library's own, in a build tree or a wheel, or else the one on PATH. It finds tensord."""
    library = Path(_native.library_path())
    folders = [library.parent, library.parent.parent] if library.is_absolute() else []
    found = shutil.which("tensorctl", path=os.pathsep.join(map(str, folders))) if folders else None
    found = found or shutil.which("tensorctl")
    if found is None:
        raise NotFoundError("cannot find tensorctl beside tensord's library or on PATH")
    return found


def _hosting(host: File | Sequence[File], words: Sequence[str]) -> list[str]:
    """The flags with which workers import these files."""
    files = [Path(each) for each in ([host] if isinstance(host, (str, os.PathLike)) else host)]
    if not files:
        return []
    if "tensord.host._server" in sys.modules:  # each worker would start another, without end
        raise InvalidError(
            "a worker imports this file, so call local_cluster under `if __name__ == '__main__':`"
        )
    if any(word.startswith(("--python-path", "--python-modules")) for word in words):
        raise InvalidError("give either host, or the flags --python-path and --python-modules")
    for file in files:
        if not (file.is_file() and file.suffix == ".py" and file.stem.isidentifier()):
            raise InvalidError(f"host: {file} is not a .py file that Python can import by its name")
    if len({file.stem for file in files}) < len({file.absolute() for file in files}):
        raise InvalidError("host: two files have the same name, so only one could be imported")
    folders = ":".join(str(file.absolute().parent) for file in files)
    return ["--python-path", folders, "--python-modules", ",".join(file.stem for file in files)]


@contextlib.contextmanager
def local_cluster(
    n: int, *, host: File | Sequence[File] = (), flags: Sequence[str] = (), timeout: float = 60.0
) -> Iterator[Client]:
    """Starts the workers w0, w1 and so on, and opens the client that init_rpc() would.

    They stop when the block ends, and also if the program is killed. `host` is a Python file, or
    several, whose marked functions and classes they serve. `flags` are tensord's. Unless those name
    an interpreter or a config file, hosted functions run in this interpreter.
    """
    if isinstance(flags, str):
        raise TypeError("flags must be a list of words")
    tensorctl, words = _find_tensorctl(), [str(flag) for flag in flags]
    words += _hosting(host, words)
    if sys.executable and not any(word.startswith("--config") for word in words):
        words = ["--python", sys.executable, *words]  # the last one counts
    folder, pid = tempfile.mkdtemp(prefix="tensord-"), os.getpid()
    supervisor = subprocess.Popen(
        ["/bin/sh", "-c", _SUPERVISOR, "tensord-local-cluster", tensorctl, folder, str(n), *words],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,
    )
    assert supervisor.stdin and supervisor.stdout
    # A fork, such as a DataLoader's, must not keep the workers alive.
    os.register_at_fork(after_in_child=supervisor.stdin.close)
    try:
        with supervisor.stdout:
            complaint, _, code = supervisor.stdout.read().strip().rpartition(b"\n")
        if code != b"0":
            raise error_for(int(code) if code.isdigit() else 1, complaint or b"tensorctl up failed")
        client = init_rpc(Path(folder, "cluster.conf"), timeout=timeout)
        try:
            yield client
        finally:
            shutdown(graceful=False)
    finally:
        supervisor.stdin.close()
        if os.getpid() == pid:
            supervisor.wait(_STOP_WAIT)
