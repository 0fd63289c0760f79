"""How `deploy` reads a .pt2 archive, and which it refuses."""

import gzip
import io
import json
import os
import struct
import zipfile

import numpy as np
import pt2
import pytest
from deploying import deployed
from numpy.testing import assert_array_equal
from tensor_files import safetensors

STATE = pt2.mlp_state(3, 4, 2)


def holder():
    """An export that only needs weights added to it."""
    model = pt2.Export()
    x, scale = model.input("x", [2]), model.parameter("scale", np.ones(2, np.float32))
    return model.returns(model.op("mul.Tensor", [2], self=x, other=scale))


def views():
    flat = np.arange(120_000, dtype=np.float32)
    cube = flat[:120].reshape(2, 3, 4, 5)
    return {
        "whole": flat,
        "inner": flat[7:19].reshape(3, 4),
        "scalar": flat[41:42].reshape(()),
        "transposed": flat.reshape(300, 400).T,
        "channels_last": cube.transpose(0, 3, 1, 2),
        "column": flat.reshape(4, 30_000)[:, 5:7],
        "stepped": cube[:, ::2, 1:, ::3],
        "expanded": np.ndarray((3, 1, 4), np.float32, flat, 12, (0, 400, 4)),
        "windows": np.ndarray((5, 3), np.float32, flat, 8, (4, 4)),
    }


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_views_of_one_storage(ctl, tmp_path, method):
    model, arrays = holder(), views()
    for key, array in arrays.items():
        model.buffer(key, array)
    assert len(model.storages) == 2
    with deployed(ctl, pt2.write(tmp_path / "m.pt2", model.members(), method=method), "w0") as net:
        for key, array in arrays.items():
            assert_array_equal(net.fetch(key), array, key, strict=True)
        assert net.warnings == ""


def test_every_dtype_in_both_byte_orders(ctl, tmp_path):
    names = ["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64", "bool"]
    for order, word in ("<", b"little"), (">", b"big"):
        model = pt2.Export()
        model.returns(model.op("neg.default", [2], self=model.input("x", [2])))
        for name in names:
            model.buffer(name, np.array([[0, 1], [100, 3]], np.dtype(name).newbyteorder(order)).T)
        model.buffer("brain", np.array([0x3FC0, 0xC000], f"{order}u2"), dtype="bfloat16")
        model.buffer("truth", np.array([0, 7], np.uint8), dtype="bool")
        file = pt2.write(tmp_path / "m.pt2", {**model.members(), "byteorder": word})
        with deployed(ctl, file, "w0") as net:
            for name in names:
                assert_array_equal(net.fetch(name), np.array([[0, 100], [1, 3]], name), strict=True)
            assert net.fetch("brain").tolist() == [1.5, -2]
            assert ctl("call", "w0", "sum", net.ref("truth")) == "1"


def test_the_kinds_of_weights(ctl, tmp_path):
    model, tied, nothing = holder(), np.arange(4, dtype=np.float32), np.zeros(0, np.float32)
    model.parameter("a.weight", tied)
    model.parameter("b.weight", tied)
    model.parameter("frozen", np.ones(3, np.float32), trainable=False)
    model.buffer("saved", np.array(3))
    model.buffer("unsaved", np.array(4), persistent=False)
    model.constant("plain", np.array(5))
    model.buffer("empty", nothing.reshape(0, 3))
    model.buffer("also_empty", nothing.reshape(0, 3))
    with deployed(ctl, model.save(tmp_path / "m.pt2"), "w0") as net:
        assert {",".join(w["keys"]): (w["kind"], w["trainable"]) for w in net.weights.values()} == {
            "scale": ("parameter", True),
            "a.weight,b.weight": ("parameter", True),
            "frozen": ("parameter", False),
            "saved": ("buffer", False),
            "unsaved": ("non-persistent buffer", False),
            "plain": ("constant", False),
            "empty": ("buffer", False),
            "also_empty": ("buffer", False),
        }
        assert [net.fetch(key) for key in ("saved", "unsaved", "plain")] == [3, 4, 5]
        assert net.fetch("also_empty").shape == (0, 3)
        assert_array_equal(net.fetch("b.weight"), tied)


def test_a_frozen_alias_of_a_parameter_is_separate_and_says_so(ctl, tmp_path):
    model, array = holder(), np.arange(4, dtype=np.float32)
    model.parameter("online", array)
    model.buffer("target", array)
    with deployed(ctl, model.save(tmp_path / "m.pt2"), "w0") as net:
        assert net.weights["target"]["keys"] == ["target"]
        assert "'online' and 'target' are different views of the same memory" in net.warnings


def test_a_write_that_another_view_would_see_is_refused(ctl, tmp_path):
    model, array = pt2.Export(), np.zeros(3, np.float32)
    x = model.input("x", [2])
    model.op("add_.Tensor", [2], self=model.buffer("head", array[:2]), other=x)
    model.returns(model.op("mul.Tensor", [2], self=x, other=model.buffer("tail", array[1:])))
    assert "a call writes to it" in ctl.fails(8, "deploy", model.save(tmp_path / "m.pt2"), "w0")


@pytest.mark.parametrize("key", ["heads.a b.weight", "a,b", "k=v", "tab\t", "long" * 70])
def test_a_key_that_cannot_name_a_reference(ctl, tmp_path, key):
    model = holder()
    model.buffer(key, np.array(1))
    message = ctl.fails(2, "deploy", model.save(tmp_path / "m.pt2"), "w0")
    assert f"the key '{key[:3]}" in message and "cannot name a reference" in message


@pytest.mark.parametrize("top", ["", "./", "Downloads/net (1)/net/", "net\\"])
def test_an_archive_that_was_zipped_again(ctl, tmp_path, top):
    members = dict(sorted(pt2.mlp(STATE).members().items(), reverse=True))
    if top.endswith("\\"):
        members = {name.replace("/", "\\"): content for name, content in members.items()}
    members |= {"data/": b"", ".DS_Store": b"\0", "models/._model.json": b"\0"}
    file = pt2.write(tmp_path / "m.zip", members, top, zipfile.ZIP_DEFLATED)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(f"__MACOSX/{top}archive_format", b"\0")
        archive.comment = b"made by hand"
    with deployed(ctl, file, "w0") as net:
        for key, array in STATE.items():
            assert_array_equal(net.fetch(key), array)


# ---- Refusals


def zipped(members, top="archive/", method=zipfile.ZIP_STORED):
    return pt2.write(io.BytesIO(), members, top, method).getvalue()


def changed(**changes):
    """Other members, by their names' constants in pt2 or as they are. None removes one."""
    members = pt2.mlp(STATE).members()
    members |= {getattr(pt2, name, name): content for name, content in changes.items()}
    return zipped({name: content for name, content in members.items() if content is not None})


def with_entry(meta=(), **fields):
    table = pt2.mlp(STATE).members()[pt2.WEIGHTS]
    table["config"]["layers.1.bias"]["tensor_meta"].update(meta)
    table["config"]["layers.1.bias"].update(fields)
    return changed(WEIGHTS=table)


def with_schema(major):
    return changed(GRAPH={**pt2.mlp(STATE).graph(), "schema_version": {"major": major, "minor": 0}})


def with_record(data, name, field, value):
    """Changes a 32-bit field of a member's record in the directory."""
    start = data.rindex(f"archive/{name}".encode()) - 46 + {"size": 24, "offset": 42}[field]
    return data[:start] + struct.pack("<I", value) + data[start + 4 :]


def deflated():
    return zipped(pt2.mlp(STATE).members(), method=zipfile.ZIP_DEFLATED)


def sizes(*values):
    return [{"as_int": value} for value in values]


REFUSED = {
    "the file is empty": (2, lambda: b""),
    "cut short: its directory is missing": (2, lambda: changed()[:-30]),
    "it is not a .pt2 archive; save the model with": (2, lambda: b"<html>Not found</html>"),
    "a Git LFS pointer": (2, lambda: b"version https://git-lfs.github.com/spec/v1\n"),
    "compressed with gzip": (2, lambda: gzip.compress(changed())),
    "safetensors, which has no graph": (2, lambda: safetensors(STATE)),
    "but a pickle from torch.save()": (2, lambda: b"\x80\x02\x8a\x0a" + bytes(40)),
    "it is a pickle from torch.save()": (8, lambda: zipped({"data.pkl": b"", "version": b"3"})),
    "TorchScript": (8, lambda: zipped({"data.pkl": b"", "constants.pkl": b""})),
    "AOTInductor": (8, lambda: changed(GRAPH=None, **{"data/aotinductor/model/a.so": b""})),
    "an older layout": (8, lambda: zipped({"serialized_exported_program.json": {}}, "")),
    "whose weights are a pickle": (
        8,
        lambda: changed(WEIGHTS=None, **{"data/weights/model.pt": b""}),
    ),
    "a .pt2 file inside": (2, lambda: zipped({"net.pt2": changed()})),
    "it has no archive_format": (2, lambda: zipped({"a.npy": b""})),
    "holds 2 exports": (2, lambda: changed(**{"inner/archive_format": b"pt2"})),
    "a package of 2 models": (
        8,
        lambda: changed(GRAPH=None, **{"models/a.json": {}, "models/b.json": {}}),
    ),
    "its archive_version is '1'": (8, lambda: changed(archive_version=b"1")),
    "its byteorder is 'middle'": (8, lambda: changed(byteorder=b"middle")),
    "major version 9, and this release reads 8; upgrade": (8, lambda: with_schema(9)),
    "major version 7": (8, lambda: with_schema(7)),
    "lacks models/model.json": (2, lambda: changed(GRAPH=None)),
    "models/model.json: at character": (2, lambda: changed(GRAPH=b'{"graph_module": {"graph": [')),
    "levels of nesting": (2, lambda: changed(GRAPH=b'{"a":' + b"[" * 100_000)),
    "model_weights_config.json: at character": (2, lambda: changed(WEIGHTS=b'{"config": {"a": ')),
    "'layers.1.bias': it is saved as a pickle": (8, lambda: with_entry(use_pickle=True)),
    "lacks data/weights/../../byteorder": (2, lambda: with_entry(path_name="../../byteorder")),
    "there is no dtype complex32": (8, lambda: with_entry({"dtype": 9})),
    "there is no dtype uint16": (8, lambda: with_entry({"dtype": 28})),
    "dtype number 99": (8, lambda: with_entry({"dtype": 99})),
    "it is sparse": (8, lambda: with_entry({"layout": 1})),
    "float32[1099511627776] it does not lie within": (
        2,
        lambda: with_entry({"sizes": sizes(2**40)}),
    ),
    "the 8 bytes of data/weights/weight_3": (
        2,
        lambda: with_entry({"storage_offset": {"as_int": 1}}),
    ),
    "float32[2] it does not lie within": (2, lambda: with_entry({"strides": sizes(2**63 - 1)})),
    "a whole number from 0": (2, lambda: with_entry({"strides": sizes(-1)})),
    "1 sizes, but 2 strides": (2, lambda: with_entry({"strides": sizes(1, 1)})),
    "overflows": (7, lambda: with_entry({"sizes": sizes(2**62)})),
    "more than 12 dimensions": (7, lambda: with_entry({"sizes": sizes(*[1] * 13)})),
    "its members overlap": (2, lambda: with_record(changed(), pt2.GRAPH, "offset", 0)),
    "over the limit of 512 MiB": (7, lambda: with_record(deflated(), pt2.GRAPH, "size", 2**31)),
    "inflate to over 500 times": (7, lambda: with_record(deflated(), pt2.GRAPH, "size", 2**28)),
    "the size that the directory says": (2, lambda: with_record(deflated(), pt2.GRAPH, "size", 9)),
    "zip method 12": (8, lambda: zipped(pt2.mlp(STATE).members(), method=zipfile.ZIP_BZIP2)),
    "its checksum is wrong": (2, lambda: changed().replace(b"tanh.default", b"sinh.default")),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_archive_is_refused_with_its_cause(ctl, tmp_path, cause):
    code, make = REFUSED[cause]
    (tmp_path / "bad.pt2").write_bytes(make())
    message = ctl.fails(code, "deploy", tmp_path / "bad.pt2", "w0")
    assert "bad.pt2: " in message and cause in message


def test_a_damaged_member_that_views_share(ctl, tmp_path):
    model, array = holder(), np.arange(100, dtype=np.float32)
    model.buffer("part", array[2:5])
    file = model.save(tmp_path / "m.pt2")
    file.write_bytes(file.read_bytes().replace(array[:8].tobytes(), bytes(32)))
    assert "tensor 'part': the data is damaged" in ctl.fails(2, "deploy", file, "w0")


def test_what_is_no_regular_file(ctl, tmp_path):
    os.mkfifo(tmp_path / "pipe.pt2")
    assert "must be a regular file" in ctl.fails(2, "deploy", tmp_path / "pipe.pt2", "w0")
    assert "must be a regular file" in ctl.fails(2, "deploy", "-", "w0", stdin=changed())
    for folder in tmp_path, f"{tmp_path}/", ".", "..":
        assert "it is a folder" in ctl.fails(2, "deploy", folder, "w0")
    assert "none.pt2: cannot open" in ctl.fails(3, "deploy", tmp_path / "none.pt2", "w0")


def test_a_later_minor_schema_with_more_fields_is_read(ctl, tmp_path):
    graph = {"new": [1], **pt2.mlp(STATE).graph(), "schema_version": {"major": 8, "minor": 99}}
    (tmp_path / "m.pt2").write_bytes(changed(GRAPH=json.dumps(graph, indent=1).encode()))
    with deployed(ctl, tmp_path / "m.pt2", "w0") as net:
        assert list(net.weights) == list(STATE)
