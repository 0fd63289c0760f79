"""Deploys models for the length of a test."""

import contextlib
import json

import numpy as np


class Model:
    """A deployed model called "net". `placement` is what `deploy --json` printed."""

    def __init__(self, ctl, placement, warnings):
        self.ctl, self.placement, self.warnings = ctl, placement, warnings
        self.first = placement["workers"][0]["worker"]
        self.weights = {key: weight for weight in placement["weights"] for key in weight["keys"]}

    def ref(self, key):
        return f"{self.weights[key]['worker']}:net.{key}"

    def fetch(self, key):
        return as_array(self.ctl.json("fetch", self.ref(key)))

    def __call__(self, *inputs):
        words = [json.dumps(array.tolist()) for array in inputs]
        return as_array(self.ctl.json("call", self.first, "net", *words))


def as_array(printed):
    dtype = "float32" if printed["dtype"] in ("bfloat16", "q8_0", "q4_0") else printed["dtype"]
    return np.array(printed["data"], dtype).reshape(printed["shape"])


@contextlib.contextmanager
def deployed(ctl, file, *words):
    done = ctl.run("deploy", file, *words, "--name", "net", "--json")
    assert done.returncode == 0, done.stderr
    model = Model(ctl, json.loads(done.stdout), done.stderr)
    try:
        yield model
    finally:
        ctl("call", model.first, "net.remove")
