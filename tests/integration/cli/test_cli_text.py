"""Control and direction characters do not reach a terminal, and scripts still get them."""

import os
import pty

from harness import PATIENCE, read_terminal

NAME = "a\u202e\x9b\u200fb"
SHOWN = r"a\u202e\u009b\u200fb"


def on_terminal(ctl, *words):
    reading, writing = pty.openpty()
    with ctl.start(*words, stdout=writing) as process:
        os.close(writing)
        shown = read_terminal(reading)
        assert process.wait(PATIENCE) == 0
    os.close(reading)
    return shown


def test_names_are_escaped_for_people_and_whole_for_scripts(ctl):
    assert ctl("put", "w0", "1", "--name", NAME) == f"w0:{NAME}"
    assert on_terminal(ctl, "put", "w0", "1", "--name", NAME).strip() == f"w0:{SHOWN}"
    assert SHOWN in ctl("ls", "w0")
    assert SHOWN in ctl("ls", "w0", "--json")
    assert ctl.json("ls", "w0")[0]["key"] == NAME


def test_errors_are_escaped(ctl):
    assert SHOWN in ctl.fails(3, "fetch", f"w0:{NAME}")
    assert "'a???b' is not a number" in ctl.fails(2, "put", "w0", "-", stdin=f"1\n{NAME}\n")


def test_a_returned_string_keeps_only_its_lines(ctl, tmp_path):
    script = tmp_path / "text.lua"
    script.write_text(r'return "a\27[2J\nb"')
    assert on_terminal(ctl, "run", "w0", script).split() == [r"a\x1b[2J", "b"]
    assert ctl("run", "w0", script) == "a\x1b[2J\nb"


def test_the_graph_is_escaped(ctl):
    leaf = ctl("put", "w0", "1.0", "--name", NAME, "--requires-grad")
    for command in ("graph %y", "graph %y --dot", f"node show {leaf}"):
        text = "\n".join(ctl.batch(["context new w0", f"y = remote w0 neg {leaf}", command]))
        assert "u202e" in text and not set(text) & set(NAME[1:-1])
