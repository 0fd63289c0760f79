"""What `load` takes besides one plain file: types with no dtype, shards and folders."""

import json
import zipfile
from math import inf, nan

import numpy as np
import pytest
from tensor_files import safetensors


def write_safetensors(path, **tensors):
    path.write_bytes(safetensors(tensors))
    return path


def held(ctl):
    tensors = {ref["key"]: ctl.json("fetch", ref["ref"]) for ref in ctl.json("ls", "w0")}
    return {name: (tensor["dtype"], tensor["data"]) for name, tensor in tensors.items()}


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_unsigned_tensors_convert_and_floats_beside_them_stay(ctl, tmp_path, suffix):
    path = tmp_path / f"x.{suffix}"
    write = np.savez if suffix == "npz" else write_safetensors
    a, b, c = [65535], [2**32 - 1], [2**63 - 1]
    write(path, w=floats(0.5), a=np.uint16(a), b=np.uint32(b), c=np.uint64(c))
    assert "--dtype int32" in ctl.fails(8, "load", "w0", path)
    assert "out of range for int32" in ctl.fails(2, "load", "w0", path, "--dtype", "int32")
    assert held(ctl) == {}
    wide = {"b": ("int64", b), "c": ("int64", c)}
    ctl("load", "w0", path, "--dtype", "int64")
    assert held(ctl) == {"w": ("float32", [0.5]), "a": ("int64", a), **wide}
    ctl("load", "w0", path, "--dtype", "float16")
    assert held(ctl) == {"w": ("float16", [0.5]), "a": ("int32", a), **wide}


FLOAT8_BITS = [0x00, 0x01, 0x3C, 0x7C, 0x7E, 0x7F, 0x80, 0xC0, 0xFF]
FLOAT8_VALUES = {
    "F8_E4M3": [0, 2**-9, 1.5, 384, 448, nan, -0.0, -2, nan],
    "F8_E5M2": [0, 2**-16, 1, inf, nan, nan, -0.0, -2, nan],
    "F8_E4M3FNUZ": [0, 2**-10, 0.75, 192, 224, 240, nan, -1, -240],
    "F8_E5M2FNUZ": [0, 2**-17, 0.5, 32768, 49152, 57344, nan, -1, -57344],
    "F8_E8M0": [2**-127, 2**-126, 2**-67, 0.125, 0.5, 1, 2, 2.0**65, nan],
}


def test_float8_converts_exactly(ctl, tmp_path):
    tensors = {code: (code, np.uint8(FLOAT8_BITS * 300)) for code in FLOAT8_VALUES}
    path = write_safetensors(tmp_path / "x.safetensors", **tensors)
    assert "--dtype bfloat16" in ctl.fails(8, "load", "w0", path)
    ctl("load", "w0", path, "--dtype", "bfloat16")
    ctl("save", tmp_path / "out.npz", "w0:F8*")
    saved = np.load(tmp_path / "out.npz")
    for code, values in FLOAT8_VALUES.items():
        np.testing.assert_array_equal(saved[code], floats(*values * 300), code)


@pytest.mark.parametrize("suffix", ["npz", "safetensors", "json"])
def test_load_takes_the_names_that_several_results_get(ctl, tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    ctl("call", "w0", "sort", "[3,1,2]", "-o", path)
    assert ctl("load", "w0", path).split() == ["w0:tensor.0", "w0:tensor.1"]
    assert held(ctl) == {"tensor.0": ("int64", [1, 2, 3]), "tensor.1": ("int64", [1, 2, 0])}
    assert ctl("load", "w0", path, "--prefix", "r").split() == ["w0:r0", "w0:r1"]


def write_index(folder, **shards):
    path = folder / "model.safetensors.index.json"
    path.write_text(json.dumps({"metadata": {"total_size": 12}, "weight_map": shards}))
    return path


@pytest.fixture
def snapshot(tmp_path):
    """As in Hugging Face's cache, each file is a link to one outside the folder."""
    folder, blobs = tmp_path / "snapshot", tmp_path / "blobs"
    folder.mkdir()
    blobs.mkdir()
    write_safetensors(blobs / "one.safetensors", a=floats(1), b=floats(-1))
    write_safetensors(blobs / "two.safetensors", b=floats(2), c=floats(3))
    write_index(blobs, c="two.safetensors", a="one.safetensors", b="two.safetensors")
    for number, blob in enumerate(list(blobs.iterdir())):
        (folder / blob.name).symlink_to(blob.rename(blobs / str(number)))
    return folder


def test_load_takes_an_index_or_a_folder(ctl, snapshot):
    assert ctl("load", "w0", snapshot, "--filter", "[ac]").split() == ["w0:a", "w0:c"]
    ctl("load", "w0", snapshot / "model.safetensors.index.json")
    assert held(ctl) == {"a": ("float32", [1]), "b": ("float32", [2]), "c": ("float32", [3])}
    (snapshot / "model.safetensors.index.json").unlink()
    assert "several files" in ctl.fails(2, "load", "w0", snapshot)
    write_safetensors(snapshot / "model.safetensors", whole=floats(4))
    assert ctl("load", "w0", snapshot) == "w0:whole"
    assert "no safetensors" in ctl.fails(2, "load", "w0", snapshot.parent)


def test_a_bad_model_is_refused_before_any_upload(new_cluster, snapshot):
    outside = write_safetensors(snapshot.parent / "outside", z=floats(9))
    (snapshot / "cut").write_bytes(outside.read_bytes()[:-1])
    write_safetensors(snapshot / "odd", z=("C64", np.complex64([1])))
    cases = [
        (2, "../outside", "inside the folder"),
        (2, str(outside), "inside the folder"),
        (2, ".", "regular file"),
        (3, "zero", "zero: cannot open"),
        (2, "two.safetensors", "'z' is not in its shard"),
        (2, "cut", "/cut: "),
        (8, "odd", "'C64'"),
    ]
    (snapshot / "first").symlink_to("one.safetensors")
    cluster = new_cluster(1)
    # An upload would wait for the worker, and time out.
    with cluster.paused("w0"):
        for code, shard, words in cases:
            write_index(snapshot, a="first", z=shard)
            assert words in cluster.ctl.fails(code, "load", "w0", snapshot, "--timeout", "1")


def test_a_zipped_table_is_told_to_be_unzipped(ctl, tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", "1,2\n")
        archive.writestr("README", "A table.")
    for command in ("put", "load"):
        message = ctl.fails(2, command, "w0", tmp_path / "t.zip")
        assert "holds 't.csv'" in message and "unzip" in message


def test_save_writes_no_npz_member_outside_the_folder(ctl, tmp_path):
    path = tmp_path / "x.npz"
    ctl("put", "w0", "1", "--name", "../../x")
    for item in ("w0:../../x", "/x=w0:../../x", r"a\..\..\x=w0:../../x", "C:/x=w0:../../x"):
        assert "outside the folder" in ctl.fails(2, "save", path, item)
    assert not path.exists()
    ctl("save", path, "layer/..w=w0:../../x")
    assert list(np.load(path)) == ["layer/..w"]
