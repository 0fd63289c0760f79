"""Helpers for the tests of Lua functions."""

import json


def lua(ctl, source, *words, worker="w0"):
    """What a script returns: one value, or a tuple of several."""
    lines = ctl("run", worker, "-", *words, stdin=source).splitlines()
    values = tuple(map(parse, lines))
    return values[0] if len(values) == 1 else values


def parse(line):
    try:
        return json.loads(line)
    except ValueError:
        return line


def lua_fails(ctl, code, source, *words):
    """Expects this exit code, and gives the message with its traceback."""
    done = ctl.run("run", "w0", "-", *words, stdin=source)
    assert done.returncode == code, f"exit {done.returncode}: {done.stdout} {done.stderr}"
    assert done.stderr.startswith("tensorctl: "), done.stderr
    return done.stderr.removeprefix("tensorctl: ").removesuffix("\n")
