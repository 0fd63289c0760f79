"""Checkpoints of tensors on a device."""

import signal

import numpy as np
from checkpoints import split_file
from harness import Cluster

GPU = "--device cuda:0"
STEP = [
    "context new w0",
    "y = remote w0 matmul w0:turned w0:p",
    "y = remote w0 mul %y w0:wide",
    "loss = remote w0 sum %y",
    "backward %loss",
    "step adam w0:p lr=0.1",
    "fetch w0:p --json",
    "context close",
]


def test_parameters_and_moments_come_back_on_their_device(env, tmp_path):
    cluster = Cluster(tmp_path / "cluster", 1, ["--state-dir", tmp_path / "state"], env)
    try:
        ctl = cluster.ctl
        ctl.batch(f"""
            put w0 [[1.0,2.0],[3.0,4.0]] --name p --requires-grad {GPU}
            a = put w0 [[1.0,-2.0,3.0],[4.0,5.0,-6.0]] {GPU}
            remote w0 t %a --name turned
            b = put w0 [[0.5,2.0]] {GPU}
            remote w0 expand %b [3,2] --name wide
        """)
        ctl.batch(STEP)
        ctl("checkpoint", "t")
        expected = ctl.batch(STEP * 2)
        assert '"cuda:0"' in expected[0]
        ctl("restore", "t")
        assert ctl.batch(STEP * 2) == expected
        cluster.kill("w0")
        cluster.restart("w0")
        assert ctl.batch(STEP) == expected[:1]
        cluster.kill("w0", signal.SIGTERM)
        cluster.restart("w0")
        assert ctl.batch(STEP) == expected[1:]
    finally:
        cluster.stop()


def test_views_come_back_within_the_limits_that_they_were_saved_in(env, tmp_path):
    """The host's limit is below the size of either tensor."""
    limits = ["--max-memory", "4MiB", "--max-device-memory", "12MiB"]
    cluster = Cluster(tmp_path / "cluster", 1, ["--state-dir", tmp_path / "state", *limits], env)
    try:
        ctl = cluster.ctl
        ctl.batch(f"""
            a = remote w0 arange 1200000 dtype=int32 {GPU} --name data
            remote w0 narrow %a 0 100 1100000 --name train
            b = remote w0 arange 1200000 dtype=int32 {GPU}
            b = remote w0 reshape %b [400,1000,3]
            remote w0 permute %b [2,1,0] --name turned
        """)
        looks = [
            "row = remote w0 select w0:turned 2 399",
            "fetch %row --json",
            "call w0 select w0:train 0 1099999 --json",
        ]
        expected = ctl.batch(looks)
        assert all('"cuda:0"' in line for line in expected)
        cluster.kill("w0", signal.SIGTERM)
        header, data = split_file(tmp_path / "state/w0/state.safetensors")
        turned = np.arange(1200000, dtype=np.int32).reshape(400, 1000, 3).T
        assert len(data) == 2 * turned.nbytes
        assert data[slice(*header["turned"]["data_offsets"])] == turned.tobytes()
        cluster.restart("w0")
        assert ctl.batch(looks) == expected
    finally:
        cluster.stop()
