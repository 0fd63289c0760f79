"""The programs in examples/rpc against one process. The checks are in fixtures/rpc_examples.py."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from binding import PACKAGE, python_env
from harness import ROOT
from hosting import TORCH_PYTHON, needs_torch

EXAMPLES = ROOT / "examples" / "rpc"
PROGRAMS = [file.stem for file in sorted(EXAMPLES.glob("*.py")) if "__main__" in file.read_text()]


@pytest.fixture(scope="module")
def failures(request):
    """Runs the selected programs in one process."""
    names = [
        item.callspec.params["program"]
        for item in request.session.items
        if item.originalname == test_the_example_agrees_with_one_process.__name__
    ]
    command = [TORCH_PYTHON, Path(__file__).parents[1] / "fixtures" / "rpc_examples.py", *names]
    env = python_env(
        PYTHONPATH=f"{PACKAGE}{os.pathsep}{EXAMPLES}",
        PYTHONDONTWRITEBYTECODE=1,
        GLOO_SOCKET_IFNAME="lo",
    )
    done = subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=900, check=False
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@needs_torch
@pytest.mark.xdist_group("rpc_examples")
@pytest.mark.parametrize("program", PROGRAMS)
def test_the_example_agrees_with_one_process(failures, program):
    if failures[program]:
        pytest.fail(failures[program], pytrace=False)


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_manual_shows_all_of_the_examples_tensord_lines(program):
    """Its section's added lines are the program's own, and leave out none that uses the package."""
    sections = (ROOT / "docs" / "pytorch-rpc.md").read_text().split("\n### ")
    (section,) = [text for text in sections if f"/{program}.py)" in text]
    shown = {line.strip() for line in re.findall(r"^\+(.*)", section, re.MULTILINE)}
    files = re.findall(r"examples/rpc/(\w+\.py)", section)
    lines = {line.strip() for file in files for line in (EXAMPLES / file).read_text().splitlines()}
    assert shown <= lines
    assert {line for line in lines if re.search(r"@tensord|tensord[.\w]+\(", line)} <= shown
