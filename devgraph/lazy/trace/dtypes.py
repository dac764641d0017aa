"""The element types of lazy arrays, and how they combine."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from devgraph.backend import ArgumentError
from devgraph.runtime.layout import describe
from devgraph.runtime.messages import bad_input

DType: TypeAlias = np.dtype[Any]
DTypeLike: TypeAlias = npt.DTypeLike | None

BOOL: DType = np.dtype(np.bool_)
INT64: DType = np.dtype(np.int64)
UINT64: DType = np.dtype(np.uint64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
SUPPORTED: dict[DType, DType] = {
    np.dtype(code): np.dtype(code)
    for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")
}
_FLOAT32_OVERFLOW = float.fromhex("0x1.ffffffp127")


def as_dtype(dtype: DTypeLike) -> DType:
    """`dtype` as a NumPy dtype that lazy arrays support."""
    try:
        if dtype is not None:
            return SUPPORTED[np.dtype(dtype)]
    except (KeyError, SyntaxError, TypeError, ValueError):
        pass
    except RecursionError:
        raise bad_input(RecursionError, "lazy: this dtype is nested too deeply") from None
    given = dtype if isinstance(dtype, str | np.dtype) else describe(dtype)
    raise ArgumentError(
        f"lazy: expected bool, an integer type, float32 or float64, got dtype {given}"
    )


def promote(*dtypes: DType) -> DType:
    """The array API standard's promotion, and NumPy's where the standard has none."""
    return SUPPORTED[np.result_type(*dtypes)]


def with_python(dtype: DType | None, kind: type) -> DType:
    """The dtype that a Python bool, int or float takes beside an array of `dtype`."""
    if kind is float:
        return dtype if dtype is not None and dtype.kind == "f" else FLOAT64
    if kind is int:
        return dtype if dtype is not None and dtype.kind != "b" else INT64
    return BOOL if dtype is None else dtype


def floating(dtype: DType) -> DType:
    """The narrowest float type that holds `dtype`."""
    return promote(dtype, FLOAT32)


def accumulated(dtype: DType) -> DType:
    """The dtype of a sum or product of `dtype`."""
    return {"b": INT64, "i": INT64, "u": UINT64}.get(dtype.kind, dtype)


def integers(dtype: DType) -> range:
    """The values of an integer type."""
    count = 1 << 8 * dtype.itemsize
    return range(-count // 2, count // 2) if dtype.kind == "i" else range(count)


def narrowed(value: float) -> float:
    """`value`, or as in NumPy an infinity if it is too large for float32."""
    return math.copysign(math.inf, value) if abs(value) >= _FLOAT32_OVERFLOW else value


def float64_bits(value: float) -> int:
    return int(np.float64(value).view(UINT64))


def convert(value: Any, dtype: DType) -> np.generic:
    """A Python number as a NumPy scalar. An int must fit; a float may round to infinity."""
    try:
        if dtype.kind in "iu" and int(value) not in integers(dtype):
            raise OverflowError
        result: np.generic = dtype.type(narrowed(value) if dtype == FLOAT32 else value)
    except (OverflowError, ValueError) as error:
        message = f"lazy: the Python number {describe(value)} does not fit {dtype}"
        raise bad_input(type(error), message) from None
    return result
