"""Makes a man page: write_page.py TEMPLATE PROGRAM SCDOC OUTPUT.

A line @NAME@ in the template stands for a part that is made from the program's own help.
"""

import itertools
import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def run(*command: str, stdin: str = "") -> str:
    return subprocess.run(
        command, input=stdin, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def escape(text: str) -> str:
    """One line of text, in which scdoc is to see no markup."""
    line = re.sub(r"[\\*_+]", r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"^[-.#|\[\];`]", r"\\\g<0>", line)


def literal(text: str, indent: str) -> str:
    lines = ["```", *text.replace("\\", "\\\\").splitlines(), "```"]
    return "\n".join(indent + line for line in lines)


def entry(name: str, value: str | None, summary: str, indent: str = "") -> str:
    head = f"*{name}* _{escape(value)}_" if value else f"*{name}*"
    return f"{indent}{head}\n{indent}\t{escape(summary)}"


def option_entries(options: Iterable[Json], indent: str = "") -> Iterator[str]:
    for option in options:
        names = ", ".join(filter(None, [option["short"], option["name"]]))
        yield entry(names, option["value"], option["summary"], indent)


def read_commands(program: str) -> tuple[list[Json], list[Json]]:
    """The commands, and the options that all of them take."""
    commands = json.loads(run(program, "help", "--json"))
    return commands, [o for o in commands[0]["options"] if all(o in c["options"] for c in commands)]


def common_options(program: str) -> Iterator[str]:
    return option_entries(read_commands(program)[1])


def command_entries(program: str) -> Iterator[str]:
    commands, common = read_commands(program)
    for group, members in itertools.groupby(commands, lambda command: command["group"]):
        yield f"## {group}"
        for command in members:
            summary = command["summary"]
            sentence = f"{summary[0].upper()}{summary[1:]}."
            yield entry(f"tensorctl {command['name']}", command["usage"], sentence)
            for paragraph in filter(None, (command["details"] or "").split("\n\n")):
                is_table = re.search(r"^ |\S  +\S", paragraph, re.MULTILINE)
                yield literal(paragraph, "\t") if is_table else f"\t{escape(paragraph)}"
            yield from option_entries((o for o in command["options"] if o not in common), "\t")
            yield "\tExamples:\n" + literal(command["examples"], "\t")


def key_entries(program: str) -> Iterator[str]:
    rows = re.findall(r"^  --([a-z-]+) ([A-Z]\S*) +(.*)$", run(program, "--help"), re.MULTILINE)
    for key, value, summary in rows:
        yield f"*{key}* = _{escape(value)}_\n\t{escape(summary)}"


def examples(program: str) -> Iterator[str]:
    text = run(program, "--help").partition("Examples:\n")[2].partition("\n\n")[0]
    yield literal(re.sub(r"^  ", "", text, flags=re.MULTILINE), "")


PARTS: dict[str, Callable[[str], Iterator[str]]] = {
    "COMMANDS": command_entries,
    "EXAMPLES": examples,
    "KEYS": key_entries,
    "OPTIONS": common_options,
}


def main(template: str, program: str, scdoc: str, output: str) -> None:
    program = str(Path(program).resolve())
    source = re.sub(
        r"^@(\w+)@$",
        lambda match: "\n\n".join(PARTS[match[1]](program)),
        Path(template).read_text(),
        flags=re.MULTILINE,
    )
    Path(output).write_text(run(scdoc, stdin=source))


if __name__ == "__main__":
    main(*sys.argv[1:])
