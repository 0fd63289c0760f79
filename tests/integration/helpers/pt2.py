"""Writes .pt2 archives as torch.export.save() does, from NumPy arrays and without PyTorch.

    model = Export()
    x = model.input("x", [BATCH, 4])
    weight = model.parameter("fc.weight", np.ones((2, 4), np.float32))
    model.returns(model.op("linear.default", [BATCH, 2], "fc", input=x, weight=weight))
    model.save(tmp_path / "net.pt2")

Arrays that are views of one array share a member, as tensors that share a storage do.
"""

import itertools
import json
import zipfile
from typing import NamedTuple

import numpy as np

BATCH = "s0"  # a size that is a string is dynamic
EXAMPLE_SIZE = 4
DTYPES = {
    "uint8": 1,
    "int8": 2,
    "int16": 3,
    "int32": 4,
    "int64": 5,
    "float16": 6,
    "float32": 7,
    "float64": 8,
    "complex64": 10,
    "bool": 12,
    "bfloat16": 13,
    "uint16": 28,
}
LEAF = {"type": None, "context": None, "children_spec": []}
WEIGHTS = "data/weights/model_weights_config.json"
CONSTANTS = "data/constants/model_constants_config.json"
GRAPH = "models/model.json"


class Tensor(NamedTuple):
    name: str


def size(value):
    if not isinstance(value, str):
        return {"as_int": int(value)}
    symbol = f"Symbol('{value}', positive=True, integer=True)"
    return {"as_expr": {"expr_str": symbol, "hint": {"as_int": EXAMPLE_SIZE}}}


def tensor_meta(dtype, shape, strides=None, offset=0, *, requires_grad=False, device="cpu"):
    if strides is None:
        example = [EXAMPLE_SIZE if isinstance(length, str) else length for length in shape]
        strides = [np.prod(example[index + 1 :]) for index in range(len(shape))]
    return {
        "dtype": DTYPES[dtype],
        "sizes": [size(length) for length in shape],
        "requires_grad": requires_grad,
        "device": {"type": device, "index": None},
        "strides": [size(stride) for stride in strides],
        "storage_offset": size(offset),
        "layout": 7,
    }


def argument(value):
    """The schema's Argument. A dict is taken to be one already."""
    if isinstance(value, Tensor):
        return {"as_tensor": {"name": value.name}}
    if isinstance(value, list) and value and isinstance(value[0], Tensor):
        return {"as_tensors": [{"name": item.name} for item in value]}
    if isinstance(value, dict):
        return value
    if value is None:
        return {"as_none": True}
    kinds = {bool: "as_bool", int: "as_int", float: "as_float", str: "as_string", list: "as_ints"}
    return {kinds[type(value)]: value}


def module_stack(path):
    parts = path.split(".") if path else []
    paths = [".".join(parts[:count]) for count in range(len(parts) + 1)]
    return ";".join(f"L__self__{inner},{inner},tests.Module" for inner in paths)


def tuple_spec(children):
    return {"type": "builtins.tuple", "context": "null", "children_spec": children}


class Export:
    """With `meta`, it has no data and no record of ties, as an export on the meta device."""

    def __init__(self, *, meta=False):
        self.meta = meta
        self.nodes, self.specs, self.inputs, self.outputs = [], [], [], []
        self.values, self.ranges = {}, {}
        self.tables = {"weights": {}, "constants": {}}
        self.storages = {}  # by folder and id: the member's name, and the array

    def input(self, name, shape, dtype="float32"):
        self.values[name] = tensor_meta(dtype, shape)
        self.inputs.append(Tensor(name))
        for length in shape:
            if isinstance(length, str):
                self.ranges[length] = {"min_val": 0, "max_val": None}
        return Tensor(name)

    def parameter(self, key, array, *, trainable=True, dtype=None):
        """`dtype` names one that NumPy lacks, whose bits the array holds."""
        tensor = self._store("weights", key, array, dtype, is_param=True, trainable=trainable)
        self.specs.append({"parameter": {"arg": {"name": tensor.name}, "parameter_name": key}})
        return tensor

    def buffer(self, key, array, *, persistent=True, dtype=None):
        tensor = self._store("weights" if persistent else "constants", key, array, dtype)
        spec = {"arg": {"name": tensor.name}, "buffer_name": key, "persistent": persistent}
        self.specs.append({"buffer": spec})
        return tensor

    def constant(self, key, array):
        tensor = self._store("constants", key, array, None)
        spec = {"arg": {"name": tensor.name}, "tensor_constant_name": key}
        self.specs.append({"tensor_constant": spec})
        return tensor

    def _store(self, folder, key, array, dtype, *, is_param=False, trainable=False):
        base = array
        while isinstance(base.base, np.ndarray):
            base = base.base
        if self.meta:
            base, place = np.empty(0), (folder, None)
        else:
            place = folder, id(base)
        word = "weight" if folder == "weights" else "tensor"
        member, _ = self.storages.setdefault(place, (f"{word}_{len(self.storages)}", base))
        offset = (array.ctypes.data - base.ctypes.data) // array.itemsize if base.size else 0
        meta = tensor_meta(
            dtype or array.dtype.name,
            array.shape,
            [stride // array.itemsize for stride in array.strides],
            offset,
            requires_grad=trainable,
            device="meta" if self.meta else "cpu",
        )
        entry = {"path_name": member, "is_param": is_param, "use_pickle": False}
        self.tables[folder][key] = {**entry, "tensor_meta": meta}
        name = f"p_{len(self.values)}"
        self.values[name] = meta
        return Tensor(name)

    def op(self, target, shape, module="", result_dtype="float32", /, **arguments):
        """An ATen op with one result of that shape. The arguments have ATen's names."""
        result = Tensor(f"{target.partition('.')[0]}_{len(self.nodes)}")
        self.values[result.name] = tensor_meta(result_dtype, shape)
        inputs = [{"name": key, "arg": argument(arg), "kind": 1} for key, arg in arguments.items()]
        self.nodes.append(
            {
                "target": f"torch.ops.aten.{target}",
                "inputs": inputs,
                "outputs": [argument(result)],
                "metadata": {"nn_module_stack": module_stack(module)},
                "is_hop_single_tensor_return": None,
            }
        )
        return result

    def returns(self, *tensors):
        self.outputs = list(tensors)
        return self

    def graph(self):
        keywords = {"type": "builtins.dict", "context": "[]", "children_spec": []}
        results = LEAF if len(self.outputs) == 1 else tuple_spec([LEAF] * len(self.outputs))
        call = {
            "inputs": [],
            "outputs": [],
            "in_spec": json.dumps(
                [1, tuple_spec([tuple_spec([LEAF] * len(self.inputs)), keywords])]
            ),
            "out_spec": json.dumps([1, results]),
            "forward_arg_names": [tensor.name for tensor in self.inputs],
        }
        lifted = [Tensor(body["arg"]["name"]) for spec in self.specs for body in spec.values()]
        graph = {
            "inputs": [argument(tensor) for tensor in lifted + self.inputs],
            "outputs": [argument(tensor) for tensor in self.outputs],
            "nodes": self.nodes,
            "tensor_values": self.values,
            "sym_int_values": {},
            "sym_bool_values": {},
            "is_single_tensor_return": False,
            "custom_obj_values": {},
            "sym_float_values": {},
        }
        signature = {
            "input_specs": self.specs + [{"user_input": {"arg": argument(x)}} for x in self.inputs],
            "output_specs": [{"user_output": {"arg": argument(y)}} for y in self.outputs],
        }
        return {
            "graph_module": {
                "graph": graph,
                "signature": signature,
                "module_call_graph": [{"fqn": "", "signature": call}],
                "metadata": {},
                "treespec_namedtuple_fields": {},
            },
            "opset_version": {"aten": 10},
            "range_constraints": self.ranges,
            "schema_version": {"major": 8, "minor": 15},
            "verifiers": ["TRAINING"],
            "torch_version": "2.10.0",
            "guards_code": [],
        }

    def members(self):
        """By name: bytes, or what becomes JSON. A test may change them, and then `write` them."""
        return {
            **{
                f"data/{folder}/{member}": array.tobytes("A")
                for (folder, _), (member, array) in self.storages.items()
            },
            WEIGHTS: {"config": self.tables["weights"]},
            CONSTANTS: {"config": self.tables["constants"]},
            GRAPH: self.graph(),
            "archive_format": b"pt2",
            "archive_version": b"0",
            "byteorder": b"little",
        }

    def save(self, path):
        return write(path, self.members())


def write(path, members, top="archive/", method=zipfile.ZIP_STORED):
    """Gives `path`, which may be a file object too."""
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            archive.writestr(zipfile.ZipInfo(top + name), data, method)
    return path


def mlp_state(*widths, seed=0):
    """The state_dict() of linear layers "layers.0" and so on."""
    random = np.random.default_rng(seed)
    state = {}
    for index, (narrow, wide) in enumerate(itertools.pairwise(widths)):
        for key, shape in ("weight", (wide, narrow)), ("bias", (wide,)):
            values = random.standard_normal(shape, np.float32) / np.float32(narrow**0.5)
            state[f"layers.{index}.{key}"] = values
    return state


def mlp(state, *, meta=False):
    """An export of linear layers, each with a tanh after it. `state` has a weight, then a bias."""
    model = Export(meta=meta)
    keys = list(state)
    y = model.input("x", [BATCH, state[keys[0]].shape[1]])
    for weight, bias in zip(keys[::2], keys[1::2], strict=True):
        shape, module = [BATCH, len(state[bias])], weight.rpartition(".")[0]
        w, b = model.parameter(weight, state[weight]), model.parameter(bias, state[bias])
        y = model.op("linear.default", shape, module, input=y, weight=w, bias=b)
        y = model.op("tanh.default", shape, module, self=y)
    return model.returns(y)


def regression(weights):
    """An export of linear layers without biases. It takes `x` and `target`, and gives its loss."""
    model, arrays = Export(), list(weights.values())
    y = model.input("x", [BATCH, arrays[0].shape[1]])
    target = model.input("target", [BATCH, len(arrays[-1])])
    for key, array in weights.items():
        weight = model.parameter(key, array)
        y = model.op("linear.default", [BATCH, len(array)], key, input=y, weight=weight)
    return model.returns(model.op("mse_loss.default", [], self=y, target=target))


def mlp_forward(state, x):
    arrays = list(state.values())
    for weight, bias in zip(arrays[::2], arrays[1::2], strict=True):
        x = np.tanh(x @ weight.T + bias)
    return x
