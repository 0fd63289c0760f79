"""tensord itself: its settings, and how it starts and stops."""

import re
import signal
import subprocess

import pytest
from harness import PATIENCE, ROOT, TENSORD
from wire import Wire, handle


def tensord(*words):
    command = [TENSORD, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)


@pytest.fixture
def stopped(new_cluster):
    """The files of a worker w0 that is not running."""
    cluster = new_cluster(1)
    cluster.kill("w0", signal.SIGTERM)
    return cluster


@pytest.mark.quick
def test_help_and_the_manual_list_the_same_settings():
    shown = set(re.findall(r"^  --([a-z-]+) [A-Z]", tensord("--help").stdout, re.M))
    manual = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("daemon", "limits"))
    assert len(shown) > 10 and shown == set(re.findall(r"^\| `([a-z-]+)` \|", manual, re.M))
    assert re.fullmatch(r"tensord \d+\.\d+\.\d+\n", tensord("--version").stdout)


def test_help_tells_folders_and_addresses_from_files():
    values = dict(re.findall(r"^  --([a-z-]+) ([A-Z]\S*)", tensord("--help").stdout, re.M))
    keys = ("key", "state-dir", "rendezvous", "listen", "metrics-listen", "rank")
    assert [values[key] for key in keys] == ["FILE", "DIR", "DIR", "HOST:PORT", "HOST:PORT", "N"]


@pytest.mark.threads
def test_it_starts_from_flags_alone_and_stops_cleanly_with_work_in_flight(stopped):
    folder = stopped.folder
    flags = [
        "--cluster",
        stopped.file,
        "--certificate",
        folder / "w0.pem",
        f"--key={folder}/w0.key",
        "--stop-timeout=100ms",
    ]
    with subprocess.Popen([TENSORD, *flags], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "listening on 127.0.0.1:" in process.stderr.readline()
            context = stopped.ctl("context", "new", "w0")
            stopped.ctl("put", "w0", "[1.0]", "--requires-grad", "--context", context)
            with Wire(stopped) as wire:
                wire.start(context=context, fetch={"handles": [handle("1", pending=True)]})
                wire.ask(status={})
                process.terminate()
                assert wire.read()[0].error.message.endswith("the worker is stopping")
            assert process.wait(PATIENCE) == 0
            assert process.stderr.read().endswith("w0 info: stopped\n")
        finally:
            process.kill()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_config_file_as_people_save_it_and_flags_that_override_it(stopped, encoding):
    config = stopped.folder / "w0.conf"
    extra = '; café\n  Threads = "3"  \n\nmax_references: 1 ; only one\nmax-memory = 1.5 GiB\n'
    config.write_bytes((config.read_text() + extra).replace("\n", "\r\n").encode(encoding))
    stopped.flags = ["--max-references", "2"]
    stopped.restart("w0")
    assert stopped.status("w0")["threads"] == 3
    stopped.ctl.batch(["put w0 1 --name a", "put w0 1 --name b"])
    stopped.ctl.fails(7, "put", "w0", 1)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("treads = 2", "unknown key 'treads'; did you mean 'threads'?"),
        ("threads = 0", "threads: '0' is not a whole number from 1 to 1024"),
        ("threads = 1e1", "'1e1' is not a whole number"),
        ("max-memory = 1,5 GiB", "'1,5 GiB' is not a size"),
        ("max-memory = 4 parsecs", "is not a size"),
        ("stop-timeout = soon", "'soon' is not a time"),
        ("log-level = loud", "'loud' is not error, warning"),
        ("[cluster]\nca = x", "unknown section [cluster]"),
    ],
)
def test_a_bad_config_line_is_named(tmp_path, line, words):
    (tmp_path / "bad.conf").write_text(f"[worker]\n{line}\n")
    done = tensord("--config", tmp_path / "bad.conf")
    assert done.returncode == 2 and words in done.stderr, done.stderr
    assert re.match(r"tensord: \S+bad.conf:[23]: ", done.stderr)


def test_it_says_why_it_cannot_start(cluster, tmp_path):
    folder = cluster.folder
    config = ["--config", folder / "w0.conf"]
    elsewhere = [*config, "--pid-file", tmp_path / "pid"]
    admin = ["--certificate", folder / "admin.pem", "--key", folder / "admin.key"]
    for flags, words in [
        ([], "'cluster' is not set"),
        (["--thread", 2], "did you mean 'threads'?"),
        (["--threads"], "--threads needs a value"),
        (["--config", tmp_path / "absent"], "absent"),
        (config, "this worker is already running"),
        (elsewhere, "in use"),
        ([*elsewhere, "--listen-fd", 1], "not a listening socket"),
        ([*config, "--name", "w1"], "certificate of w0, not of w1"),
        ([*config, *admin], "has the role admin, not worker"),
    ]:
        done = tensord(*flags)
        assert done.returncode != 0 and words in done.stderr, done.stderr
