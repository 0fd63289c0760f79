"""Workers that a program starts for itself."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import tensord
from binding import python_env
from harness import PATIENCE, wait_until


def has_ended(pid):
    try:
        return ") Z" in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return True


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def test_the_workers_stop_with_the_block(folder):
    with pytest.raises(KeyError), tensord.local_cluster(2, flags=["--threads", 1]) as client:
        assert tensord.rpc_sync("w1", "add", ([1], [2])).tolist() == [3]
        pids = [client.status(worker)["pid"] for worker in tensord.workers()]
        raise KeyError
    assert len(pids) == 2 and all(map(has_ended, pids)) and not os.listdir(folder)
    with pytest.raises(RuntimeError, match="no client"):
        tensord.workers()


@pytest.mark.parametrize(
    ("count", "flags", "cause"), [(0, [], "number of workers"), (1, ["--no such"], "no such")]
)
def test_a_failure_to_start_says_why(folder, count, flags, cause):
    with (
        pytest.raises(tensord.InvalidError, match=cause),
        tensord.local_cluster(count, flags=flags),
    ):
        pass
    assert not os.listdir(folder)


KILLED = """
import os, sys, tensord
with tensord.local_cluster(1):
    pid = tensord.status("w0")["pid"]
    if os.fork():
        print(pid, flush=True)
    sys.stdin.read()
    os._exit(0)
"""


def test_the_workers_stop_when_the_program_is_killed_though_its_fork_lives(tmp_path):
    command, env = [sys.executable, "-c", KILLED], python_env(TMPDIR=tmp_path)
    with subprocess.Popen(
        command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as program:
        pid = int(program.stdout.readline())
        assert not has_ended(pid)
        program.send_signal(signal.SIGKILL)
        wait_until(lambda: has_ended(pid) and not os.listdir(tmp_path))


def test_hosted_functions_run_in_the_programs_interpreter(folder, monkeypatch):
    (folder / "hosted.py").write_text(
        "import sys, tensord\n@tensord.function\ndef interpreter():\n    return sys.executable\n"
    )
    (folder / "python3").write_text("#!/bin/sh\nexit 1\n")
    (folder / "python3").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    flags = ["--python-path", folder, "--python-modules", "hosted"]
    with tensord.local_cluster(1, flags=flags):
        assert tensord.rpc_sync("w0", "interpreter") == sys.executable
    with (
        pytest.raises(tensord.Error, match="exited with code 1"),
        tensord.local_cluster(1, flags=[*flags, "--python", "python3"]),
    ):
        pass


HOSTING = """
import subprocess, sys, tensord

@tensord.function
def twice(x):
    return 2 * x

def main():
    with tensord.local_cluster(1, host=__file__) as client:
        call = "import sys, tensord; print(tensord.Client(sys.argv[1]).rpc_sync(0, 'twice', (4,)))"
        subprocess.run([sys.executable, "-c", call, client.cluster], check=True)
"""


def run_file(file, source):
    file.write_text(source)
    return subprocess.run(
        [sys.executable, file.name],
        cwd=file.parent,
        env=python_env(),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )


def test_a_program_hosts_its_own_functions_for_another_process(tmp_path):
    done = run_file(tmp_path / "program.py", f"{HOSTING}if __name__ == '__main__': main()")
    assert done.stdout == "8\n", done.stderr


def test_a_hosted_file_cannot_start_workers_that_import_it_again(tmp_path):
    # The variable ends the recursion even if the package does not.
    unguarded = """import os
os.environ["DEPTH"] = os.environ.get("DEPTH", "") + "x"
if len(os.environ["DEPTH"]) < 3: main()"""
    done = run_file(tmp_path / "program.py", HOSTING + unguarded)
    assert done.returncode == 1 and "under `if __name__ == '__main__':`" in done.stderr


@pytest.mark.parametrize(
    ("names", "flags", "cause"),
    [
        (["missing.py"], [], "missing.py is not a .py file"),
        (["a-b.py"], [], "a-b.py is not a .py file"),
        (["a.py", "inner/a.py"], [], "the same name"),
        (["a.py"], ["--python-modules=b"], "either host"),
    ],
)
def test_files_that_cannot_be_hosted_are_refused(tmp_path, names, flags, cause):
    (tmp_path / "inner").mkdir()
    for name in ("a.py", "a-b.py", "inner/a.py"):
        (tmp_path / name).touch()
    with (
        pytest.raises(tensord.InvalidError, match=cause),
        tensord.local_cluster(1, host=[tmp_path / name for name in names], flags=flags),
    ):
        pass
