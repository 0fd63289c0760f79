"""The part of RRef that makes it act like a tensor."""

from __future__ import annotations

import contextlib
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

from . import _arrays, _indexing, _ops, _options, _torch_functions
from ._errors import Error, InvalidError
from ._handle import Handle
from ._methods import METHODS

_Operator = Callable[[Any, Any], Any]

_NUMBERS = (int, float, np.integer, np.floating, np.bool_)
# NumPy's functions that programs use to put a reference into an array of objects.
_STORING = (np.append, np.copyto, np.insert)


class _Name(str):
    """The name of a dtype or a device. It also equals NumPy's or PyTorch's object for that."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        is_device = type(other).__module__ == "torch" and type(other).__name__ == "device"
        return str(self) == (str(other) if is_device else _arrays.dtype_name(other) or other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def _is_operand(value: object) -> bool:
    return isinstance(value, (Handle, *_NUMBERS)) or _arrays.is_tensor(value)


def _arithmetic(op: str, reflected: bool = False) -> _Operator:
    def run(self: Handle, other: object) -> Any:
        if isinstance(other, bool):
            raise TypeError(
                f"a bool is not supported as an operand of {op}, so give int() of it or use the "
                f"method; {_ops.IDENTITY_HINT}"
            )
        if not _is_operand(other):
            return NotImplemented
        return _ops.apply(op, *((other, self) if reflected else (self, other)))

    return run


def _both_ways(op: str) -> tuple[_Operator, _Operator]:
    return _arithmetic(op), _arithmetic(op, reflected=True)


def _ordering(op: str) -> _Operator:
    def run(self: Handle, other: object) -> Any:
        # pprint sorts a dict's keys if they can be compared, and would take a mask for the answer.
        if not _is_operand(other) or sys._getframe(1).f_globals.get("__name__") == "pprint":
            return NotImplemented
        with _options.no_grad():
            return _ops.apply(op, self, other)

    return run


def _equality(op: str, if_different: bool) -> _Operator:
    def run(self: Handle, other: object) -> Any:
        if isinstance(other, Handle):
            return Handle.__eq__(self, other) != if_different
        if isinstance(other, np.ndarray) and other.dtype.kind not in "biuf":
            return (other.astype(object) == np.asarray(self)) != if_different
        if not _is_operand(other):
            return NotImplemented
        with _options.no_grad():
            mask = _ops.apply(op, self, other)
        mask._fixed_truth = if_different
        return mask

    return run


class Operators(Handle):
    """Whatever gives a tensor is a call on the owner, which gives a reference at once."""

    __slots__ = ("_fixed_truth",)
    # Set on the mask from `rref == number`, since `rref in [1, 2]` must go on being false.
    _fixed_truth: bool

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...  # for METHODS

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("sub")
    __mul__, __rmul__ = _both_ways("mul")
    __truediv__, __rtruediv__ = _both_ways("div")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("pow")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("bitwise_left_shift")
    __rshift__, __rrshift__ = _both_ways("bitwise_right_shift")
    __lt__, __le__, __gt__, __ge__ = map(_ordering, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _equality("eq", False), _equality("ne", True)
    __hash__ = Handle.__hash__
    __neg__, __abs__, __invert__ = map(_ops.method, ("neg", "abs", "bitwise_not"))
    __getitem__ = _indexing.index

    def __pos__(self) -> Any:
        return self

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise TypeError(_ops.immutable("assigning to an item"))

    def _truth_of_equality(self) -> bool:
        """Warns if a tensor's would be the opposite."""
        with contextlib.suppress(Error), _options.no_grad():
            if self.numel() == 1 and self.item() != self._fixed_truth:
                warnings.warn(
                    "as a condition, a reference never equals a number or an array, though its "
                    "value does here; compare its item(), or use eq()",
                    RuntimeWarning,
                    stacklevel=3,
                )
        return self._fixed_truth

    @property
    def T(self) -> Any:
        """The transpose, for two dimensions at most."""
        return _ops.apply("t", self)

    @property
    def mT(self) -> Any:
        return _ops.apply("transpose", self, -2, -1)

    # ---- What waits for the call that makes it

    def _ready_info(self) -> dict[str, Any]:
        info: dict[str, Any] = self.info()
        if info["state"] == "ready":
            return info
        with _options.no_grad():  # only a download waits for another client's call, or raises
            self.to_here()
        return cast("dict[str, Any]", self.info())

    def _of_tensor(self, field: str) -> Any:
        info = self._ready_info()
        if info["shape"] is None:
            raise AttributeError(f"{self} holds no tensor, so it has no {field}")
        return info[field]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._of_tensor("shape"))

    @property
    def dtype(self) -> str:
        return _Name(self._of_tensor("dtype"))

    @property
    def device(self) -> str:
        """On its owner."""
        return _Name(self._of_tensor("device"))

    def dim(self) -> int:
        return len(self.shape)

    ndim = property(dim)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> int:
        return math.prod(self.shape)

    def is_floating_point(self) -> bool:
        return "float" in self.dtype

    def _keys(self) -> range | list[int] | list[str]:
        """The indices of a tensor's rows or of a list's items, or a map's keys."""
        shape = self._ready_info()["shape"]
        if shape is None:
            with _options.no_grad():
                keys = _ops.client_of(self).rpc_sync(self.owner_name(), "op.keys", (self,))
            return cast("list[int] | list[str]", keys)
        if not shape:
            raise TypeError("a tensor with no dimensions has no length and no items")
        return range(shape[0])

    def __len__(self) -> int:
        return len(self._keys())

    def __iter__(self) -> Iterator[Any]:
        return (key if isinstance(key, str) else self[key] for key in self._keys())

    def __contains__(self, item: object) -> bool:
        if isinstance(item, str):
            keys = self._keys()
            if all(isinstance(key, str) for key in keys):
                return item in keys
        with _options.no_grad():
            return bool(self.eq(item).any())

    # ---- What downloads it

    def tolist(self) -> Any:
        value = self.to_here()
        return value.tolist() if isinstance(value, np.ndarray) else value

    def item(self) -> Any:
        value = self.to_here()
        if isinstance(value, (int, float)):
            return value
        if not isinstance(value, np.ndarray) or value.size != 1:
            raise InvalidError(f"{self} is not a tensor of one element, so it is no number")
        return value.item()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    # ---- NumPy and PyTorch

    __array_ufunc__ = None  # so `array + rref` comes to __radd__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> _arrays.Array:
        """Only a dtype of numbers downloads, so that numpy.array(rrefs) holds the references."""
        if dtype is None or np.dtype(dtype).kind == "O":
            holder = np.empty((), object)
            holder[()] = self
            return holder
        if copy is False:
            raise InvalidError("a tensor on a worker cannot become an array without a copy")
        return np.asarray(self.to_here(), dtype)

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        if function in _STORING and any(value is self for value in args):
            held = [np.asarray(value) if value is self else value for value in args]
            return function(*held, **kwargs)
        raise TypeError(
            f"numpy.{function.__name__} cannot take a reference; use the reference's methods, or "
            "download it with to_here()"
        )

    @classmethod
    def __torch_function__(
        cls, function: Any, types: object, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return _torch_functions.call(function, tuple(args), dict(kwargs or {}))


def _in_place(name: str) -> property:
    def refuse(self: Handle) -> NoReturn:
        raise AttributeError(_ops.immutable(name))

    return property(refuse)


for _name, _method in METHODS.items():
    setattr(Operators, _name, _method)
for _name in (*METHODS, "copy", "fill", "normal", "requires_grad", "uniform", "zero"):
    setattr(Operators, f"{_name}_", _in_place(f"{_name}_"))
