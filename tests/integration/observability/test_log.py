"""The worker's log: its formats, what callers can put into it, and how much."""

import contextlib
import datetime
import json
import os
import re
import signal
import subprocess

from harness import PATIENCE, TENSORD, wait_until
from observing import clock, needs_faketime
from wire import Wire, handshake

FORGERY = 'bye\n2020-01-01T00:00:00.000Z w0 error: forged\r\x1b[2J\u2028\x9b\u202e "é" %s\\'
TAMED = 'bye?2020-01-01T00:00:00.000Z w0 error: forged??[2J??? "é" %s\\'


def hang_up_saying(cluster, text):
    with Wire(cluster) as wire:
        wire.write(error={"status": 1, "message": text})
        wait_until(lambda: "bye" in cluster.log("w0"), "the worker to log it")


def knock(cluster, times):
    """Callers without a certificate, each of which is worth a warning."""
    for _ in range(times):
        with handshake(cluster, "w0", None) as sock, contextlib.suppress(OSError):
            sock.recv(1)


def test_what_a_caller_says_stays_inside_its_line(new_cluster):
    cluster = new_cluster(1, "--log-level", "debug")
    hang_up_saying(cluster, FORGERY)
    lines = cluster.log("w0").splitlines()
    assert all(re.match(r"[\d-]+T[\d:.]+Z w0 (info|debug|warning): ", line) for line in lines)
    assert sum(line.endswith(TAMED) for line in lines) == 1, lines


def test_json_has_one_object_a_line(new_cluster):
    cluster = new_cluster(1, "--log-format", "json")
    hang_up_saying(cluster, FORGERY + "é" * 2000)
    cluster.kill("w0", signal.SIGTERM)
    events = [json.loads(line) for line in (cluster.folder / "w0.log").read_bytes().splitlines()]
    assert {tuple(event) for event in events} == {("time", "level", "worker", "message")}
    assert [e["level"] for e in events if TAMED in e["message"]] == ["warning"]
    assert (events[-1]["worker"], events[-1]["message"]) == ("w0", "stopped")
    assert datetime.datetime.fromisoformat(events[0]["time"]).tzinfo == datetime.UTC


def failed_start(path, *flags, stream=None):
    """The output of a worker that cannot start, told that the file `stream` is the journal."""
    with path.open("w") as log:
        journal = (stream or path).stat()
        env = {**os.environ, "JOURNAL_STREAM": f"{journal.st_dev}:{journal.st_ino}"}
        done = subprocess.run([TENSORD, *flags], stderr=log, env=env, timeout=PATIENCE, check=False)
    assert done.returncode == 2
    return path.read_text()


def test_a_failed_start_is_an_event_like_any_other(tmp_path):
    log = tmp_path / "log"
    assert failed_start(log).startswith("<3>'cluster' is not set")
    assert failed_start(log, stream=tmp_path).startswith("tensord: 'cluster' is not set")
    assert "'xml' is not text or json" in failed_start(log, "--log-format", "xml")
    event = json.loads(failed_start(log, "--log-format", "json", stream=tmp_path))
    assert (event["level"], event["worker"]) == ("error", None)
    assert event["message"].startswith("'cluster' is not set")


def test_the_journal_gets_priorities_and_no_times(new_cluster):
    cluster = new_cluster(1, "--log-level", "debug")
    cluster.kill("w0", signal.SIGTERM)
    before = len(cluster.log("w0"))
    journal = (cluster.folder / "w0.log").stat()
    cluster.restart("w0", "env", f"JOURNAL_STREAM={journal.st_dev}:{journal.st_ino}")
    hang_up_saying(cluster, "bye\n<0>forged")
    text = cluster.log("w0")[before:]
    assert {line[:3] for line in text.splitlines()} == {"<4>", "<6>", "<7>"}
    assert re.search(r"^<6>tensord \S+ listening on", text, re.M)


def test_a_noisy_caller_neither_fills_the_log_nor_hides_other_lines(new_cluster):
    cluster = new_cluster(1)
    knock(cluster, 100)
    hang_up_saying(cluster, "bye")
    cluster.kill("w0", signal.SIGTERM)
    log = cluster.log("w0")
    written = log.count("warning: caller at")
    left_out = re.findall(r"warning: lines left out: (\d+), the last of them: caller at", log)
    assert 30 <= written < 100 and written + sum(map(int, left_out)) == 100


@needs_faketime
def test_the_limit_ends_with_its_period(new_cluster):
    cluster = new_cluster(1)
    cluster.kill("w0", signal.SIGTERM)
    cluster.flags = ["--handshake-timeout", "1h"]
    cluster.restart("w0", *clock("+0 x40"))
    wait_until(lambda: knock(cluster, 40) or "lines left out" in cluster.log("w0"))
    knock(cluster, 1)
    assert "warning: caller at" in cluster.log("w0").partition("lines left out")[2]
