"""Frames and values on the socket to the worker. daemon/functions/python/{socket,codec}.h has the
format."""

from __future__ import annotations

import socket
import struct
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import LAYOUTS, Array
from .._errors import LimitError
from .._marks import RefName
from .._native import MAX_RANK, c_text

_NONE, _BOOL, _INT, _FLOAT, _STRING, _TENSOR, _LITERAL, _REFERENCE, _LIST, _MAP = range(10)
_VALUE, PRINTED, WOKEN = 0, 9, 10
_PREFIX = struct.Struct("<IIQ")
_MAX_HEADER = 16 << 20


@dataclass(eq=False)
class Tensor:
    """A tensor as it travels. `array` is row-major, and holds bfloat16 as its bits."""

    array: Array
    code: int
    # In a question, its number among the inputs that require grad, from 1. In an answer, 1 if it
    # requires grad.
    variable: int = 0
    literal: bool = False


class _Decoder:
    def __init__(self, header: bytearray) -> None:
        self._header = header
        self._offset = 0
        self.arrays: list[Array] = []

    def _numbers(self, layout: str) -> tuple[Any, ...]:
        numbers = struct.unpack_from(layout, self._header, self._offset)
        self._offset += struct.calcsize(layout)
        return numbers

    def _text(self) -> str:
        (size,) = self._numbers("<I")
        self._offset += size
        return self._header[self._offset - size : self._offset].decode(errors="replace")

    def value(self) -> Any:
        (kind,) = self._numbers("B")
        if kind == _NONE:
            return None
        if kind <= _FLOAT:
            return self._numbers(("?", "<q", "<d")[kind - _BOOL])[0]
        if kind in (_STRING, _REFERENCE):
            return self._text() if kind == _STRING else RefName(self._text())
        if kind in (_LIST, _MAP):
            items = range(self._numbers("<I")[0])
            if kind == _LIST:
                return [self.value() for _ in items]
            return {self._text(): self.value() for _ in items}
        code, rank, variable = self._numbers("<BBI")
        self.arrays.append(np.empty(self._numbers(f"<{rank}q"), LAYOUTS[code]))
        return Tensor(self.arrays[-1], code, variable, kind == _LITERAL)


class _Encoder:
    def __init__(self) -> None:
        self.header = bytearray()
        self.arrays: list[Array] = []

    def _text(self, text: str) -> None:
        data = c_text(text)
        self.header += struct.pack("<I", len(data)) + data

    def value(self, value: Any) -> None:
        if value is None:
            self.header.append(_NONE)
        elif isinstance(value, bool):
            self.header += struct.pack("B?", _BOOL, value)
        elif isinstance(value, int):
            self.header += struct.pack("<Bq", _INT, value)
        elif isinstance(value, float):
            self.header += struct.pack("<Bd", _FLOAT, value)
        elif isinstance(value, str):
            self.header.append(_REFERENCE if isinstance(value, RefName) else _STRING)
            self._text(value)
        elif isinstance(value, Tensor):
            shape = value.array.shape
            if len(shape) > MAX_RANK:
                raise LimitError(f"a tensor has {len(shape)} dimensions; the limit is {MAX_RANK}")
            layout = f"<BBBI{len(shape)}q"
            self.header += struct.pack(
                layout, _TENSOR, value.code, len(shape), value.variable, *shape
            )
            self.arrays.append(value.array)
        else:
            is_map = isinstance(value, dict)
            self.header += struct.pack("<BI", _MAP if is_map else _LIST, len(value))
            for item in value:
                if is_map:
                    self._text(item)
                self.value(value[item] if is_map else item)


def bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def frame(value: Any) -> list[bytes | memoryview]:
    """The pieces of an answer."""
    encoder = _Encoder()
    encoder.value(value)
    size = len(encoder.header)
    if size > _MAX_HEADER:
        raise LimitError(
            f"the result has {size} bytes outside its tensors; the limit is {_MAX_HEADER}"
        )
    prefix = _PREFIX.pack(_VALUE, size, sum(array.nbytes for array in encoder.arrays))
    return [prefix + encoder.header, *(bytes_of(array) for array in encoder.arrays if array.size)]


def text_frame(kind: int, text: str) -> list[bytes | memoryview]:
    """`kind` is a failure's status, PRINTED or WOKEN."""
    data = text.replace("\0", "\\0").encode(errors="backslashreplace")
    return [_PREFIX.pack(kind, len(data), 0) + data]


class Connection:
    """Any thread may send."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self.lock = threading.RLock()

    def _fill(self, room: memoryview) -> None:
        while room:
            count = self._socket.recv_into(room)
            if count == 0:
                raise EOFError
            room = room[count:]

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        self._fill(memoryview(data))
        return data

    def receive(self) -> Any:
        """Raises EOFError when the worker has closed the socket."""
        decoder = _Decoder(self._read(_PREFIX.unpack(self._read(_PREFIX.size))[1]))
        value = decoder.value()
        for array in decoder.arrays:
            self._fill(bytes_of(array))
        return value

    def send(self, pieces: list[bytes | memoryview]) -> None:
        with self.lock:
            for piece in pieces:
                self._socket.sendall(piece)
