"""Packing Python and NumPy values into the bytes of a declared type."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from devgraph.backend import ArgumentError, Param
from devgraph.runtime.layout import DType, as_dtype, describe, is_bfloat16
from devgraph.runtime.messages import bad_input

Packer = Callable[[Any], bytes]
"""Equal types get the identical packer, so that patches to them can be shared."""

LAYOUT_ADVICE = (
    "np.dtype(fields, align=True) gives C's layout only for scalar fields: in OpenCL C a vector is "
    "aligned to its own size, and one of three takes the room of four, so give such a dtype its "
    "offsets and itemsize"
)
_FLOAT32_OVERFLOW = float.fromhex("0x1.ffffffp127")


def plain(value: object) -> Any:
    """Returns a NumPy number as a Python one, and a private copy of anything that can change."""
    if isinstance(value, np.ndarray):
        if value.ndim:
            return value.copy()
        value = value[()]
    if isinstance(value, np.generic):
        if isinstance(value, np.void):
            return np.array(value, as_dtype(value.dtype))[()]
        if isinstance(value, np.floating):
            return float(value)
        if isinstance(value, np.number | np.bool_) or is_bfloat16(value.dtype):
            return value.item()
    if isinstance(value, list | tuple):
        # No type has a list within a list, so one that is nested stays as it is, to be refused.
        return tuple(item if isinstance(item, list | tuple) else plain(item) for item in value)
    return value


def rounded(dtype: DType, value: float) -> float:
    """Returns `value` as the nearest number of a 16-bit float type."""
    with np.errstate(over="ignore"):
        return float(dtype.type(value))


def narrowed(value: float) -> float:
    """Returns `value`, or as in NumPy an infinity if it is too large for float32."""
    return math.copysign(math.inf, value) if abs(value) >= _FLOAT32_OVERFLOW else value


def float64_bits(value: float) -> int:
    return int(np.float64(value).view(np.uint64))


def param_packer(param: Param) -> Packer:
    return _param_packer(param.dtype, param.lanes, param.size)


@cache
def _param_packer(dtype: str | None, lanes: int, size: int) -> Packer:
    if dtype is None:
        return partial(_pack_struct, size)
    element = element_packer(np.dtype(dtype))
    return element if lanes == 1 else partial(_pack_vector, element, lanes, size)


@cache
def element_packer(dtype: DType) -> Packer:
    """Returns the packer for one element of a buffer."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        expected = f"an integer from {limits.min} to {limits.max}"
        return _number_packer(dtype.char, (int,), expected)
    if dtype.kind == "f" and dtype.itemsize <= 8:
        return _number_packer(dtype.char, (float, int), f"a real number that fits {dtype}")
    if dtype.kind == "b":
        return _pack_bool
    is_record = dtype.kind == "V" and not is_bfloat16(dtype)
    return partial(_pack_record if is_record else _pack_by_numpy, dtype)


def _number_packer(code: str, types: tuple[type, ...], expected: str) -> Packer:
    # With "=", a float that is too large raises rather than turning into infinity.
    pack = struct.Struct("=" + code if code in "efd" else code).pack

    def packer(value: object) -> bytes:
        number = value if type(value) in types else plain(value)
        try:
            if isinstance(number, types):
                return pack(number)
        except (struct.error, OverflowError):
            pass
        usual = OverflowError if isinstance(number, types) else TypeError
        raise bad_input(usual, f"expected {expected}, got {describe(value)}")

    return packer


def _pack_bool(value: object) -> bytes:
    flag = plain(value)
    if not isinstance(flag, int) or flag not in (0, 1):
        raise ArgumentError(f"expected True or False, got {describe(value)}")
    return bytes([flag])


def _pack_by_numpy(dtype: DType, value: object) -> bytes:
    number = plain(value)
    usual: type[Exception] = TypeError
    if isinstance(number, (int, float, complex) if dtype.kind == "c" else (int, float)):
        usual = OverflowError
        with suppress(ArithmeticError), np.errstate(over="raise"):
            packed = np.array(number, dtype)
            # ml_dtypes does not report an overflow.
            if not (is_bfloat16(dtype) and np.isinf(packed)) or abs(number) == np.inf:
                return packed.tobytes()
    raise bad_input(usual, f"expected a number that fits {dtype}, got {describe(value)}")


def _pack_record(dtype: DType, value: object) -> bytes:
    record = plain(value)
    if isinstance(record, np.void) and record.dtype == dtype:
        return _record_bytes(record)
    if isinstance(record, int) and record == 0:
        return bytes(dtype.itemsize)
    raise ArgumentError(f"expected 0 or a NumPy scalar of dtype {dtype}, got {describe(value)}")


def _pack_struct(size: int, value: object) -> bytes:
    record = plain(value)
    if not isinstance(record, np.void):
        raise ArgumentError(
            f"expected a NumPy structured scalar of {size} bytes, got {describe(value)}"
        )
    if record.itemsize != size:
        raise ArgumentError(
            f"expected a struct of {size} bytes, got one of {record.itemsize}; {LAYOUT_ADVICE}"
        )
    return _record_bytes(record)


def _record_bytes(record: np.void) -> bytes:
    """Zeroes the padding, so that equal structs give equal bytes."""
    clean = np.zeros((), record.dtype)
    for name in record.dtype.names or (...,):
        clean[name] = np.asarray(record)[name]
    return clean.tobytes()


def _pack_vector(element: Packer, lanes: int, size: int, value: object) -> bytes:
    items = plain(value)
    if isinstance(items, np.void) and items.dtype.names and items.itemsize == size:
        items = items.item()[:lanes]
    if not isinstance(items, tuple | np.ndarray) or len(items) != lanes:
        raise ArgumentError(f"expected a sequence of {lanes} numbers, got {describe(value)}")
    return b"".join(element(item) for item in items).ljust(size, b"\0")
