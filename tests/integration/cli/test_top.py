"""tensorctl top."""

import json
import os
import pty
import signal
import termios

import pytest
from harness import PATIENCE, read_line, read_terminal, wait_until


def frame_where(top, condition):
    """The next frame, by worker, that meets the condition."""

    def next_frame():
        frame = {row["name"]: row for row in json.loads(read_line(top.stdout))}
        return condition(frame) and frame

    return wait_until(next_frame)


def test_top_piped_is_a_table_of_plain_numbers(ctl):
    ctl("remote", "w1", "zeros", "[1024,512]", "--name", "x")
    # On a busy machine a worker may miss a round.
    words = ("top", "--count", 2, "--interval", 0.05)
    tables = wait_until(lambda: " no " not in (text := ctl(*words)) and text).split("\n\n")
    assert len(tables) == 2
    titles, *rows = [line.split() for line in tables[1].splitlines()]
    rows = [dict(zip(titles, row, strict=True)) for row in rows]
    assert [row["NAME"] for row in rows] == ["w0", "w1", "w2"]
    assert (rows[1]["REFS"], rows[1]["TENSORS"]) == ("1", str(2 << 20))
    (only,) = ctl.json("top", "w2", "--count", 1, "--interval", 0.05)
    assert only["name"] == "w2"


def test_top_rates_are_the_growth_of_the_counters(ctl):
    with ctl.start("top", "w0", "--json", "--interval", 0.05) as top:
        frames = [{}]

        def has_rates_with_an_error(frame):
            frames.append(frame["w0"])
            ctl.fails(3, "fetch", "w0:absent")
            return frame["w0"]["errors_per_second"] and frames[-2].get("up")

        frame_where(top, has_rates_with_an_error)
        top.stdout.close()
        assert top.wait(PATIENCE) == -signal.SIGPIPE
    before, after = frames[-2:]
    seconds = after["uptime"] - before["uptime"]
    errors = after["errors_total"] - before["errors_total"]
    assert after["errors_per_second"] == pytest.approx(errors / seconds, abs=0.06)
    grown = after["sent_bytes"] - before["sent_bytes"]
    assert after["sent_bytes_per_second"] == pytest.approx(grown / seconds, abs=1)


def test_top_goes_on_while_workers_freeze_die_and_return(new_cluster):
    cluster = new_cluster(2)
    with cluster.ctl.start("top", "--json", "--interval", 0.05) as top:
        frame_where(top, lambda frame: frame["w0"]["up"])
        with cluster.paused("w0"):
            for _ in range(3):
                frame = frame_where(top, lambda f: not f["w0"]["up"] and f["w1"]["up"])
                assert frame["w0"]["error"] == "w0: does not answer"
        frame_where(top, lambda frame: frame["w0"]["up"])
        cluster.kill("w0")
        frame_where(top, lambda frame: "refused" in frame["w0"].get("error", ""))
        cluster.restart("w0")
        assert frame_where(top, lambda frame: frame["w0"]["up"])["w0"]["cpu_percent"] is None


@pytest.mark.parametrize("way_out", ["q", signal.SIGINT])
def test_top_on_a_terminal_leaves_it_as_it_was(ctl, way_out):
    master, slave = pty.openpty()
    before = termios.tcgetattr(slave)
    with ctl.start("top", "--interval", 3600, stdin=slave, stdout=slave) as top:
        assert "\x1b[?1049h" in read_terminal(master, until="NAME")
        assert termios.tcgetattr(slave) != before
        os.write(master, b"q") if way_out == "q" else top.send_signal(way_out)
        read_terminal(master, until="\x1b[?1049l")
        assert top.wait(PATIENCE) == (0 if way_out == "q" else -way_out)
    assert termios.tcgetattr(slave) == before
    os.close(master)
    os.close(slave)


def test_top_on_a_narrow_terminal_leaves_out_whole_columns(ctl):
    master, slave = pty.openpty()
    termios.tcsetwinsize(slave, (24, 42))
    with ctl.start("top", stdin=slave, stdout=slave):
        shown = read_terminal(master, until="\x1b[J").replace("\x1b[K", "")
    assert "NAME  UP   CPU%  REQ/S  ERR/S  BUSY  REFS" in shown.splitlines()
    os.close(master)
    os.close(slave)


def test_top_refuses_bad_options(ctl):
    assert "--interval takes from" in ctl.fails(2, "top", "--interval", 0)
    assert "--count" in ctl.fails(2, "top", "--count", 0)
    ctl.fails(3, "top", "w9")
