"""Models that are deployed on a device."""

import numpy as np
import pt2
from deploying import deployed


def test_the_weights_and_the_ops_are_on_the_device(ctl, tmp_path):
    state, x = pt2.mlp_state(3, 8, 2), np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)
    file = pt2.mlp(state).save(tmp_path / "net.pt2")
    with deployed(ctl, file, "w0", "w1", "--device", "cuda", "--dtype", "float16") as model:
        assert {ctl.json("info", model.ref(key))["device"] for key in state} == {"cuda:0"}
        np.testing.assert_allclose(model(x), pt2.mlp_forward(state, x), atol=1e-2)


def test_the_placement_respects_the_devices_limit(ctl, tmp_path):
    """Each layer has 144 MiB, and each worker may keep 256 MiB on its device."""
    square, row = np.broadcast_to(np.float32(0), (6144, 6144)), np.zeros(6144, np.float32)
    state = {"a.weight": square, "a.bias": row, "b.weight": square, "b.bias": row}
    file = pt2.mlp(state, meta=True).save(tmp_path / "net.pt2")
    assert ctl.run("deploy", file, "w0", "--device", "cuda", "--dry-run").returncode == 7
    assert ctl.run("deploy", file, "w0", "w1", "--device", "cuda", "--dry-run").returncode == 0
