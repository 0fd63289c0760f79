"""Tensors between NumPy, DLPack and the C library."""

import ctypes
import sys
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from . import _core, _native
from ._core import checked_integer as checked_integer
from ._core import from_numbers as from_numbers
from ._errors import InvalidError

Array: TypeAlias = npt.NDArray[Any]

# The numbers of tensord_dtype.
_CODES = {"float32": 1, "float64": 2, "float16": 3, "bfloat16": 4, "int64": 5}
_CODES |= {"int32": 6, "int16": 7, "int8": 8, "uint8": 9, "bool": 10}
# No array has these: the worker converts to them, and they come back as float32.
QUANTIZED = {"q8_0": 11, "q4_0": 12}
BFLOAT16 = _CODES["bfloat16"]
# How each is laid out. NumPy has no bfloat16, so its bits go as integers.
LAYOUTS = {code: np.dtype("uint16" if code == BFLOAT16 else name) for name, code in _CODES.items()}
_LAYOUT_CODES = {layout: code for code, layout in LAYOUTS.items() if code != BFLOAT16}
_ALIASES = {"float": "float32", "double": "float64", "half": "float16"}
_ALIASES |= {"long": "int64", "int": "int32", "short": "int16"}


def _code_of(name: str) -> int:
    if name not in _CODES:
        raise InvalidError(f"dtype {name} is not supported; there are {', '.join(_CODES)}")
    return _CODES[name]


def dtype_name(dtype: object) -> str | None:
    """The name of a NumPy or PyTorch dtype, or None for anything else."""
    if isinstance(dtype, np.dtype):
        return dtype.name
    if isinstance(dtype, type) and issubclass(dtype, (np.generic, int, float)):
        return np.dtype(dtype).name
    if type(dtype).__module__ == "torch" and type(dtype).__name__ == "dtype":
        return str(dtype).removeprefix("torch.")
    return None


def dtype_code(dtype: object) -> int:
    name = _ALIASES.get(dtype, dtype) if isinstance(dtype, str) else dtype_name(dtype)
    if name is None:
        raise TypeError(f"{dtype!r} is not a dtype")
    return QUANTIZED.get(name) or _code_of(name)


class _Memory:
    """Shows NumPy some memory, and keeps its owner alive as the array's base."""

    __slots__ = ("__array_interface__", "owner")

    def __init__(self, owner: object, interface: dict[str, object]) -> None:
        self.owner = owner
        self.__array_interface__ = interface


def _view(
    owner: object,
    address: int,
    code: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None,
) -> Array:
    layout = LAYOUTS[code]
    if 0 in shape:
        return np.empty(shape, layout)
    interface = {"version": 3, "typestr": layout.str, "shape": shape, "strides": strides}
    interface["data"] = (address, False)
    return np.asarray(_Memory(owner, interface))


def widen_bfloat16(array: Array) -> Array:
    bits = array.astype(np.uint32)
    bits <<= np.uint32(16)
    return bits.view(np.float32)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("rank", c_int32),
        ("kind", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _DLVersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _DLTensor),
    )


_DL_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_DL_HOST_DEVICES = (1, 3, 11)  # plain memory, and what CUDA and ROCm have pinned

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _export(source: Any) -> tuple[object, _DLTensor]:
    """A capsule and the tensor in it. The capsule stays unconsumed, so it frees that itself."""
    try:
        capsule = source.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = source.__dlpack__()
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return capsule, _DLTensor.from_address(_capsule_pointer(capsule, name))
    if name == b"dltensor_versioned":
        versioned = _DLVersionedTensor.from_address(_capsule_pointer(capsule, name))
        if versioned.major == 1:
            return capsule, versioned.tensor
    raise InvalidError(f"a {type(source).__name__} gave an unknown kind of DLPack capsule")


def _from_dlpack(source: Any) -> tuple[Array, int]:
    # numpy.from_dlpack() would refuse bfloat16.
    if getattr(source, "requires_grad", False):
        source = source.detach()
    if hasattr(source, "resolve_neg"):  # PyTorch may keep a sign outside the bytes
        source = source.resolve_neg()
    capsule, tensor = _export(source)
    if tensor.device_type not in _DL_HOST_DEVICES:
        raise InvalidError("a tensor is not in the CPU's memory; copy it there first")
    name = f"{_DL_KINDS.get(tensor.kind, 'opaque')}{tensor.bits}"
    if tensor.lanes != 1:
        name += f"x{tensor.lanes}"
    code = _code_of("bool" if name == "bool8" else name)
    strides = None
    if tensor.strides:
        strides = tuple(step * tensor.bits // 8 for step in tensor.strides[: tensor.rank])
    address = (tensor.data or 0) + tensor.byte_offset
    return _view(capsule, address, code, tuple(tensor.shape[: tensor.rank]), strides), code


def _from_torch(source: Any) -> tuple[Array, int] | None:
    """A plain row-major tensor of PyTorch's, at a fraction of DLPack's cost. None for all else.

    Its numpy() would forbid resizing it for good.
    """
    if type(source) is not getattr(sys.modules.get("torch"), "Tensor", None):
        return None
    code = _CODES.get(str(source.dtype).removeprefix("torch."))
    if not code or not source.is_cpu or source.is_neg():
        return None
    try:
        address, shape = source.is_contiguous() and source.data_ptr(), tuple(source.shape)
    except RuntimeError:  # it is sparse or nested, or has no memory of its own
        return None
    return (_view(source.untyped_storage(), address, code, shape, None), code) if address else None


def is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray) or hasattr(value, "__dlpack__")


def to_bytes(value: Any) -> tuple[Array, int]:
    """A row-major array with a tensor's bytes, a copy only if it must be, and its dtype's code."""
    if not isinstance(value, np.ndarray):
        array, code = _from_torch(value) or _from_dlpack(value)
    elif hasattr(value, "mask") and isinstance(value, np.ma.MaskedArray):
        raise InvalidError("a masked array cannot be sent; fill it first")
    else:
        array, code = value, _LAYOUT_CODES.get(value.dtype) or _code_of(value.dtype.name)
        if code == BFLOAT16:  # as the package ml_dtypes defines it
            array = array.view(np.uint16)
    return np.asarray(array, LAYOUTS[code], order="C"), code


def to_input(value: Any) -> _native.Input:
    """Describes a tensor, and keeps its bytes alive."""
    array, code = to_bytes(value)
    shape = (c_int64 * array.ndim)(*array.shape)
    described = _native.Input(code, array.ndim, shape, array.ctypes.data)
    vars(described)["array"] = array
    return described


_core.provide(
    asarray=np.asarray,
    layouts=tuple(map(LAYOUTS.get, range(max(LAYOUTS) + 1))),
    ndarray=np.ndarray,
    numpy_bool=np.bool_,
    numpy_floating=np.floating,
    numpy_integer=np.integer,
    widen_bfloat16=widen_bfloat16,
)
