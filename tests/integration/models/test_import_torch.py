"""Deployed exports against eager PyTorch. The checks are in fixtures/exported."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from binding import python_env
from harness import Cluster
from hosting import TORCH_PYTHON, needs_torch

FOLDER = Path(__file__).parents[1] / "fixtures" / "exported"
CHECKS = [
    name
    for file in sorted(FOLDER.glob("*.py"))
    for name in re.findall(r"^def check_(\w+)", file.read_text(), re.MULTILINE)
]


@pytest.fixture(scope="module")
def failures(request, tmp_path_factory):
    """Runs the selected checks in one process."""
    names = [
        item.callspec.params["check"]
        for item in request.session.items
        if item.originalname == test_as_in_pytorch.__name__
    ]
    names = CHECKS if "the_other_checks_use_every_row" in names else names
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), 1)
    try:
        env = python_env(TENSORD_CLUSTER=cluster.file) | {"PATH": cluster.ctl.env["PATH"]}
        command = [TORCH_PYTHON, "-B", FOLDER / "main.py", *names]
        done = subprocess.run(
            command, env=env, capture_output=True, text=True, timeout=900, check=False
        )
    finally:
        cluster.stop()
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@needs_torch
@pytest.mark.xdist_group("import")
@pytest.mark.parametrize("check", CHECKS)
def test_as_in_pytorch(failures, check):
    if failures[check]:
        pytest.fail(failures[check], pytrace=False)
