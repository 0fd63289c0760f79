"""The op harness, the collectives and the demo on a device, and that a wrong index fails each."""

import gzip
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import BUILD, ROOT, Cluster, Ctl
from images import DATASET, SHARED, copy_first, training_images

CONFORMANCE = SHARED / "conformance"
OPS = BUILD / "tests" / "unit" / "ops"
PROGRAMS = ["test_pointwise", "test_reductions", "shapes/test_shapes", "layers/test_layers"]
PROGRAMS += ["test_samples", "test_narrow"]


@pytest.mark.parametrize("op", ["add", "matmul"], ids=["kernel", "cublas"])
def test_a_first_call(ctl, op):
    assert ctl.value("call", "w0", op, "[[2.0]]", "[[2.0]]", "--device", "cuda:0") == [[4]]


def run_unit(program, env, seconds=1800, **more):
    """Gives whether it passed, and its output, which has a line for each test that ended."""
    settings = {"CK_TAP_LOG_FILE_NAME": "-", "CK_VERBOSITY": "silent", **more}
    variables = Ctl(**env, **settings, TENSORD_TEST_DEVICE="cuda:0").env
    # Unlike subprocess.run, timeout also ends the forked tests.
    command = ["timeout", "--verbose", "--kill-after=1", str(seconds), OPS / program]
    done = subprocess.run(
        command, env=variables, capture_output=True, text=True, errors="replace", check=False
    )
    return done.returncode == 0, f"{done.stdout}{done.stderr}exit code {done.returncode}"


def harness_failures(program, env, **more):
    """CUDA takes up to seconds to start, so all tests share one process. A crash or a fault in a
    kernel spoils that for those that follow, so the cases that did not pass run again, forked."""
    on_gpu = os.environ.get("TENSORD_TEST_GPU") == "1"
    first, second, each = (75, 75, 15) if on_gpu else (1800, 1800, 1200)
    passed, together = run_unit(program, env, first, CK_FORK="no", **more)
    if passed:
        return ""
    # The case of the last line may have more tests.
    ended = re.findall(r"^(ok|not ok) \d+ - [^:]*:([^:]*):", together, re.MULTILINE)
    good = {case for _, case in ended} - {
        case for result, case in ended if result != "ok" or case == ended[-1][1]
    }
    again = {"CK_EXCLUDE_TAGS": " ".join(good), "CK_DEFAULT_TIMEOUT": each}
    _, apart = run_unit(program, env, second, **again, **more)
    shared, forked = (re.sub(r"(?m)^ok .*\n", "", text) for text in (together, apart))
    return f"In one process:\n{shared[:1500]}\nForked:\n{forked}"


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_op_harness(env, program):
    if failures := harness_failures(program, env):
        pytest.fail(failures, pytrace=False)


@pytest.mark.skipif(not CONFORMANCE.exists(), reason="the conformance cases are not here")
def test_the_conformance_cases(env, capfd):
    """On the emulated device it takes every eighth, unless it is to be thorough."""
    with gzip.open(CONFORMANCE / "cases.jsonl.gz", "rt") as cases:
        names = [json.loads(case)["id"] for case in cases]
    whole = "1" in (os.environ.get("TENSORD_THOROUGH"), os.environ.get("TENSORD_TEST_GPU"))
    names = names if whole else names[::8]
    shards = 4 if whole else 1

    def run(shard):
        command = [sys.executable, "-Esu", CONFORMANCE / "run.py", "--device", "cuda:0"]
        command += names[shard::shards]
        return subprocess.call(command, cwd=ROOT, env=Ctl(**env).env, timeout=1800)

    # Failures are shown as they come, in case the run is cut short.
    with capfd.disabled(), ThreadPoolExecutor(shards) as pool:
        assert list(pool.map(run, range(shards))) == [0] * shards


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
    failures = harness_failures("test_samples", broken_env, CK_INCLUDE_TAGS="add sub")
    forked = failures.partition("Forked:")[2]
    assert re.findall(r":(\w+):samples_pass: .*but float64 gives", forked) == ["add", "sub"]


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
