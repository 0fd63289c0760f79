"""The Python package's modules form no circle, also through imports in functions or for types."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parents[2] / "client" / "python" / "tensord"


def imports(package):
    """For each module of a package, those of its modules that it imports."""
    files = {
        ".".join(file.relative_to(package.parent).with_suffix("").parts): file
        for file in package.rglob("*.py")
    }
    graph = {name.removesuffix(".__init__"): set() for name in files}
    graph |= {f"{package.name}.{stub.stem}": set() for stub in package.glob("*.pyi")}  # C modules
    for name, file in files.items():
        targets = set()
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                targets |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                named = [f"{base}.{alias.name}" for alias in node.names]
                targets |= {each if each in graph else base for each in named}
        graph[name.removesuffix(".__init__")] = targets & graph.keys()
    return graph


def test_the_modules_form_no_circle():
    graph = imports(PACKAGE)
    assert "tensord._values" in graph["tensord._rref"]
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    "closing",
    [
        "def f():\n    from ..a import x",
        "if TYPE_CHECKING:\n    from .. import a",
        "import p.a",
        "from .. import x",
    ],
)
def test_a_circle_is_found(tmp_path, closing):
    package = tmp_path / "p"
    (package / "inner").mkdir(parents=True)
    (package / "__init__.py").write_text("from .a import x")
    (package / "a.py").write_text("from .inner import b")
    (package / "inner" / "b.py").write_text(closing)
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(imports(package)).prepare()
