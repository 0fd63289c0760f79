"""tensord.llm and examples/llm against `transformers` and PEFT. The checks are in fixtures/llm."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from gpt2_example import output, run
from harness import ROOT, Ctl
from hosting import TORCH_PYTHON, needs_torch

FOLDER = Path(__file__).parents[1] / "fixtures" / "llm"
PATH = ["client/python", "examples/common", "examples/llm", FOLDER.with_name("torch_loop")]

thorough = pytest.mark.skipif(
    os.environ.get("TENSORD_THOROUGH") != "1", reason="slow or large; set TENSORD_THOROUGH=1"
)
CHECKS = [
    pytest.param(name, marks=[thorough] if name.startswith("thorough") else [])
    for name in re.findall(r"^def check_(\w+)", (FOLDER / "checks.py").read_text(), re.MULTILINE)
]

pytestmark = [needs_torch, pytest.mark.xdist_group("llm")]


def printed(script, *words):
    env = Ctl(PYTHONPATH=os.pathsep.join(str(ROOT / folder) for folder in PATH)).env
    done = run(env, TORCH_PYTHON, "-B", FOLDER / script, *words)
    if missing := re.search(r"No module named '(peft|transformers)'", done.stderr):
        pytest.skip(f"TENSORD_TORCH_PYTHON has no {missing[1]}")
    return json.loads(output(done).splitlines()[-1])


@pytest.fixture(scope="module")
def failures(request):
    """Runs the selected checks in one process."""
    names = [
        item.callspec.params["check"]
        for item in request.session.items
        if item.originalname == test_as_in_transformers.__name__
        and not any(mark.args[0] for mark in item.iter_markers("skipif"))
    ]
    return printed("checks.py", *names)


@pytest.mark.parametrize("check", CHECKS)
def test_as_in_transformers(failures, check):
    failure = failures[check]
    if failure and failure.startswith("skip: "):
        pytest.skip(failure.removeprefix("skip: "))
    if failure:
        pytest.fail(failure, pytrace=False)


@thorough
def test_a_billion_parameters_on_workers_that_each_hold_half(tmp_path):
    """The client's memory is compared with that for a narrow model with as many layers."""
    seen = {}
    for width in (256, 2048):
        count = printed("large.py", tmp_path / "model", width)
        seen[width] = printed("large.py", tmp_path / "model")
        shutil.rmtree(tmp_path / "model")
    print(seen)
    large = seen[2048]
    assert count > 10**9 and len(large["tokens"]) == 4
    assert large["losses"][1] < large["losses"][0] < 12
    assert max(large["workers"]) < large["size"] / 2
    assert large["client"] < seen[256]["client"] + (64 << 20)
