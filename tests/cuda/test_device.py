"""The op harness, the collectives and the demo on a device, and that a wrong index fails each."""

import gzip
import json
import math
import os
import re
import subprocess
import sys

import gpu_check
import numpy as np
import pytest
from harness import BUILD, ROOT, Cluster, Ctl
from images import DATASET, SHARED, copy_first, training_images

CONFORMANCE = SHARED / "conformance"
OPS = BUILD / "tests" / "unit" / "ops"
PROGRAMS = ["test_samples", "test_pointwise", "test_reductions", "shapes/test_shapes"]
PROGRAMS += ["layers/test_layers"]


def run_unit(program, env, **more):
    variables = Ctl(**env, **more, TENSORD_TEST_DEVICE="cuda:0", CK_TIMEOUT_MULTIPLIER=10).env
    return subprocess.run(
        [OPS / program], env=variables, capture_output=True, text=True, timeout=1800, check=False
    )


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_op_harness(env, program):
    done = run_unit(program, env)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]


@pytest.mark.skipif(not CONFORMANCE.exists(), reason="the conformance cases are not here")
def test_the_conformance_cases(env):
    """On the emulated device it takes every eighth, unless it is to be thorough."""
    with gzip.open(CONFORMANCE / "cases.jsonl.gz", "rt") as cases:
        names = [json.loads(case)["id"] for case in cases]
    whole = "1" in (os.environ.get("TENSORD_THOROUGH"), os.environ.get("TENSORD_TEST_GPU"))
    names = names if whole else names[::8]
    command = [sys.executable, "-Es", CONFORMANCE / "run.py", "--device", "cuda:0", *names]
    done = subprocess.run(
        command,
        cwd=ROOT,
        env=Ctl(**env).env,
        capture_output=True,
        text=True,
        timeout=1800,
        check=False,
    )
    assert f"{len(names)} of {len(names)} cases pass" in done.stdout, done.stdout + done.stderr


@pytest.mark.emulated
def test_the_gpu_check_can_time_its_work(cluster, ctl, monkeypatch):
    monkeypatch.setattr(gpu_check, "REPEATS", 3)
    for _, _, dtype, commands, _ in gpu_check.WORK:
        assert math.isfinite(float(gpu_check.time_ours(cluster, 8, dtype, commands)))


def collective(ctl, folder, operation, inputs):
    """Each rank's result, which must be on the device."""
    lines = []
    for rank, x in enumerate(inputs):
        np.save(folder / f"in{rank}.npy", x)
        lines += [f"x{rank} = put w{rank} {folder}/in{rank}.npy --device cuda:0"]
    ranks = range(len(inputs))
    lines += [f"r0 r1 r2 = {operation} %x0 %x1 %x2"]
    for rank in ranks:
        lines += [f"fetch %r{rank} -o {folder}/out{rank}.npy", f"info %r{rank} --json"]
    assert sum('"cuda:0"' in line for line in ctl.batch(lines)) == len(inputs)
    return [np.load(folder / f"out{rank}.npy") for rank in ranks]


SERIAL = {
    "all-reduce": lambda xs: [sum(xs)] * 3,
    "all-gather": lambda xs: [np.concatenate(xs)] * 3,
    "reduce-scatter": lambda xs: np.split(sum(xs), 3),
    "all-to-all": lambda xs: [np.concatenate([np.split(x, 3)[r] for x in xs]) for r in range(3)],
}


def collective_is_right(ctl, folder, operation, rows):
    inputs = list(np.random.default_rng(1).integers(-99, 99, (3, rows, 5)).astype(np.float32))
    return np.array_equal(collective(ctl, folder, operation, inputs), SERIAL[operation](inputs))


@pytest.mark.parametrize("rows", [6, 240_000], ids=["direct", "ring"])
@pytest.mark.parametrize("operation", SERIAL)
def test_collectives(ctl, tmp_path, operation, rows):
    assert collective_is_right(ctl, tmp_path, operation, rows)


def demo_accuracy(env, data, images):
    variables = Ctl(**env, DEVICE="cuda:0", FASHION_MNIST=data, IMAGES=images, TENSORD_BUILD=BUILD)
    printed = variables.shell(f"'{ROOT}/examples/fashion-mnist/demo.sh'")
    return float(re.search(r"accuracy (\S+)%", printed)[1])


@pytest.fixture(scope="module")
def first_images(tmp_path_factory):
    return copy_first(1000, tmp_path_factory.mktemp("images"))


def test_the_demo_on_a_thousand_images(env, first_images):
    assert demo_accuracy(env, first_images, 1000) > 65


@pytest.mark.gpu
def test_the_whole_demo(env):
    assert demo_accuracy(env, DATASET, training_images()) > 80


@pytest.mark.emulated
def test_a_wrong_index_fails_the_op_harness(broken_env):
    done = run_unit("test_samples", broken_env, CK_RUN_CASE="add")
    assert done.returncode != 0
    assert "but float64 gives" in done.stdout


@pytest.mark.emulated
def test_a_wrong_index_fails_the_collectives(broken_env, tmp_path):
    cluster = Cluster(tmp_path / "cluster", 3, env=broken_env)
    try:
        assert not collective_is_right(cluster.ctl, tmp_path, "all-reduce", 6)
    finally:
        cluster.stop()


@pytest.mark.emulated
def test_a_wrong_index_fails_the_demo(broken_env, first_images):
    assert not demo_accuracy(broken_env, first_images, 200) > 20  # it may be NaN
