"""Checkpoints of tensors on a device."""

import signal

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
