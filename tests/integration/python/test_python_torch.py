"""tensord.torch against one process. The checks are in fixtures/torch_loop."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from binding import python_env, run_python
from hosting import TORCH_PYTHON, needs_torch

FOLDER = Path(__file__).parents[1] / "fixtures" / "torch_loop"
CHECKS = [
    name
    for file in sorted(FOLDER.glob("*.py"))
    for name in re.findall(r"^def check_(\w+)", file.read_text(), re.MULTILINE)
]


@pytest.fixture(scope="module")
def failures(request):
    """Runs the selected checks in one process."""
    names = [
        item.callspec.params["check"]
        for item in request.session.items
        if item.originalname == test_as_in_one_process.__name__
    ]
    command = [TORCH_PYTHON, "-B", FOLDER / "main.py", *names]
    done = subprocess.run(
        command, env=python_env(), capture_output=True, text=True, timeout=900, check=False
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@needs_torch
@pytest.mark.xdist_group("torch_loop")
@pytest.mark.parametrize("check", CHECKS)
def test_as_in_one_process(failures, check):
    if failures[check]:
        pytest.fail(failures[check], pytrace=False)


def test_the_package_imports_no_pytorch():
    source = "import sys, tensord; print([x for x in sys.modules if 'torch' in x.split('.')])"
    assert run_python(source) == "[]\n"
