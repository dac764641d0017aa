"""The C extension's functions on ctypes, for installs that had no C compiler."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import numpy as np

_Row = ctypes.c_uint64 * 16
_CALLS = [ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_uint64] * count) for count in range(15)]


def run(rows: int, count: int, marks: int, /) -> tuple[int, int] | None:
    flags = (ctypes.c_uint8 * count).from_address(marks) if marks else None
    for index in range(count) if flags is None else np.flatnonzero(flags).tolist():
        function, arity, *args = _Row.from_address(rows + index * ctypes.sizeof(_Row))
        if function == 1:
            ctypes.memmove(args[0], args[1], args[2])
        elif function and (status := _CALLS[arity](function)(*args[:arity])):
            return index, status
        if flags is not None:
            flags[index] = 0
    return None


def scatter(targets: int, count: int, mark_count: int, value: bytes | int, /) -> None:
    data = value.to_bytes(8, sys.byteorder) if isinstance(value, int) else value
    addresses = (ctypes.c_uint64 * (count + mark_count)).from_address(targets)
    for address in addresses[:count]:
        ctypes.memmove(address, data, len(data))
    for address in addresses[count:]:
        ctypes.memset(address, 1, 1)


def address_of(data: Any, /) -> int:
    return int(np.frombuffer(data, np.uint8).ctypes.data)
