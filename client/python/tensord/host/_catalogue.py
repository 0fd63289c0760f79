"""Finding what the config names."""

from __future__ import annotations

import ast
import importlib
import os
import sys
from typing import Any

from .._errors import InvalidError, NotFoundError
from .._marks import Mark, mark_of
from ._convert import to_wire


def _import(name: str) -> dict[str, Any]:
    if name.endswith(".py") or not all(part.isidentifier() for part in name.split(".")):
        raise InvalidError(
            f"python-modules: '{name}' is not a module's name; its folder goes in python-path"
        )
    try:
        return vars(importlib.import_module(name))
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
    raise NotFoundError(
        f"python-modules: {sys.executable} finds no module '{name}'; its folder goes in python-path"
    )


def find_marks(modules: str, path: str | None) -> dict[str, Mark]:
    # After the worker's own copy of this package.
    sys.path[1:1] = [os.path.abspath(folder) for folder in (path or "").split(":") if folder]
    marks: dict[str, Mark] = {}
    for name in modules.replace(",", " ").split():
        found = [mark for mark in map(mark_of, list(_import(name).values())) if mark]
        if not found:
            raise InvalidError(
                f"python-modules: '{name}' marks nothing with tensord.function or tensord.module"
            )
        for mark in found:
            if marks.setdefault(mark.name, mark) is not mark:
                raise InvalidError(f"python-modules: two functions are called '{mark.name}'")
    return marks


def _recipe(node: ast.expr, marks: dict[str, Mark]) -> dict[str, Any]:
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    name = ast.unparse(call.func)
    if name not in marks or marks[name].sort != "module":
        raise NotFoundError(f"python-instances: '{name}' is not marked with tensord.module")
    values = [*call.args, *(keyword.value for keyword in call.keywords)]
    return {
        "function": name,
        "arguments": [to_wire(ast.literal_eval(value)) for value in values],
        "keywords": [None] * len(call.args) + [keyword.arg for keyword in call.keywords],
        "dtype": 0,
    }


def parse_instances(text: str | None, marks: dict[str, Mark]) -> list[Any]:
    """Each of "NAME=MODULE(ARGUMENTS), ..." as its name and its recipe. It runs no code."""
    try:
        listed = ast.parse(f"dict({text or ''})", mode="eval").body
        if isinstance(listed, ast.Call) and not listed.args and all(k.arg for k in listed.keywords):
            return [[keyword.arg, _recipe(keyword.value, marks)] for keyword in listed.keywords]
    except (SyntaxError, ValueError):
        pass
    raise InvalidError(
        f"python-instances: cannot read '{text}'; write NAME=MODULE(ARGUMENTS) with literal "
        "arguments, and commas between instances"
    )
