#!/usr/bin/env python3
"""Generates what follows from the declarations in tensord.h.

    from_header.py blocking HEADER OUTPUT      the blocking form of each request, in C
    from_header.py signatures HEADER OUTPUT    the Python package's table of functions

The build makes the first. The second is committed, so that the package runs from the source tree.
"""

import re
import sys
from pathlib import Path
from typing import NamedTuple

# The words of _TYPES in _native.py, for the pointers that are more than an address to Python.
POINTERS = {
    "const char *": "text",
    "const int64_t *": "int64s",
    "const tensord_collective *": "collective",
    "const tensord_input *": "input",
    "tensord_error *": "error",
}


class Function(NamedTuple):
    result: str
    parameters: dict[str, str]  # the type of each name


def declarations(header: str) -> dict[str, Function]:
    """The functions by name, without "tensord_". An array parameter counts as a pointer."""
    code = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    code = re.sub(r"(\w+)\[\w+\]", r"*\1", code)
    functions = {}
    for result, name, inside in re.findall(r"^(\w[\w *]*)\btensord_(\w+)\(([^)]*)\);", code, re.M):
        parameters = re.findall(r"(\w[^,]*[ *])(\w+)(?:,|$)", " ".join(inside.split()))
        functions[name] = Function(result.strip(), {key: kind.strip() for kind, key in parameters})
    return functions


def requests(functions: dict[str, Function]) -> list[str]:
    names = [name.removesuffix("_async") for name in functions if name.endswith("_async")]
    if missing := [name for name in names if name not in functions]:
        sys.exit(f"tensord.h declares tensord_{missing[0]}_async() without its blocking form")
    return names


def blocking(functions: dict[str, Function]) -> str:
    """Leaves out a form that gives its result as anything but a tensord_value or handles."""
    lines = ['#include "client/lib/keep.h"']
    for name in requests(functions):
        given, every = functions[f"{name}_async"].parameters, functions[name].parameters
        added = [key for key in every if key not in given]
        if added not in (["error"], ["result", "error"]):
            continue
        future = f"tensord_{name}_async({', '.join(given)})"
        handles = next((key for key in given if given[key] == "tensord_ref **"), None)
        if "result" in added:
            body = f"tensord_future_finish({future}, result, error)"
        elif handles:
            count = "count" if f"{handles}, count" in future else "1"
            body = f"td_finish_kept({future}, {handles}, {count}, error)"
        else:
            body = f"tensord_future_finish({future}, NULL, error)"
        parameters = ", ".join(f"{kind} {key}" for key, kind in every.items())
        lines += ["", f"tensord_status tensord_{name}({parameters})", f"{{\n    return {body};\n}}"]
    return "\n".join(lines)


def word(kind: str) -> str:
    if kind.endswith("*"):
        return POINTERS.get(kind, "pointer")
    return "enum" if kind.startswith("tensord_") else kind


def signatures(functions: dict[str, Function]) -> str:
    lines = ['"""Generated from tensord.h by `ninja -C build python-signatures`."""', ""]
    lines += ["# The types of each function's result and arguments.", "SIGNATURES = {"]
    for name in sorted(functions.keys() - requests(functions)):
        result, parameters = functions[name]
        lines.append(f'    "{name}": "{" ".join(map(word, [result, *parameters.values()]))}",')
    return "\n".join([*lines, "}"])


if __name__ == "__main__":
    what, header, output = sys.argv[1:]
    generate = {"blocking": blocking, "signatures": signatures}[what]
    Path(output).write_text(generate(declarations(Path(header).read_text())) + "\n")
