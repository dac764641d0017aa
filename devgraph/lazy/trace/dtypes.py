"""The element types of lazy arrays, and how they combine."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from devgraph.backend import ArgumentError
from devgraph.runtime.layout import bfloat16 as bfloat16
from devgraph.runtime.layout import describe
from devgraph.runtime.layout import is_bfloat16 as is_bfloat16
from devgraph.runtime.messages import bad_input
from devgraph.runtime.scalars import narrowed, rounded

DType: TypeAlias = np.dtype[Any]
DTypeLike: TypeAlias = npt.DTypeLike | None

BOOL: DType = np.dtype(np.bool_)
INT64: DType = np.dtype(np.int64)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
SUPPORTED: dict[DType, DType] = {
    np.dtype(code): np.dtype(code)
    for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
}
"""These and `bfloat16()` are the dtypes of lazy arrays."""


def is_narrow(dtype: DType) -> bool:
    """Whether it is a float of 16 bits. An operation on those computes in float32, and rounds."""
    return dtype.itemsize == 2 and dtype.kind in "fV"


def as_dtype(dtype: DTypeLike) -> DType:
    """`dtype` as a NumPy dtype that lazy arrays support."""
    try:
        if isinstance(dtype, str) and dtype == "bfloat16":
            return bfloat16()
        if dtype is not None:
            found = np.dtype(dtype)
            return bfloat16() if is_bfloat16(found) else SUPPORTED[found]
    except (KeyError, SyntaxError, TypeError, ValueError):
        pass
    except RecursionError:
        raise bad_input(RecursionError, "lazy: this dtype is nested too deeply") from None
    given = dtype if isinstance(dtype, str | np.dtype) else describe(dtype)
    raise ArgumentError(
        "lazy: expected bool, an integer type, float16, bfloat16, float32 or float64, "
        f"got dtype {given}"
    )


def kind_of(dtype: DType) -> str:
    """Like `dtype.kind`, but "f" for bfloat16, the only supported dtype of kind "V"."""
    return "f" if dtype.kind == "V" else dtype.kind


def computed(dtype: DType) -> DType:
    """The dtype that arithmetic on `dtype` is done in."""
    return FLOAT32 if is_narrow(dtype) else dtype


def promote(*dtypes: DType) -> DType:
    """The array API standard's promotion, and NumPy's where the standard has none."""
    if not any(map(is_bfloat16, dtypes)):
        return SUPPORTED[np.result_type(*dtypes)]
    # bfloat16 follows the rules of float16, but neither holds the other.
    others = [dtype for dtype in dtypes if not is_narrow(dtype)]
    result = promote(FLOAT32 if FLOAT16 in dtypes else FLOAT16, *others)
    return bfloat16() if result == FLOAT16 else result


def with_python(dtype: DType | None, kind: type) -> DType:
    """The dtype that a Python bool, int or float takes beside an array of `dtype`."""
    if kind is float:
        return dtype if dtype is not None and kind_of(dtype) == "f" else FLOAT64
    if kind is int:
        return dtype if dtype is not None and dtype.kind != "b" else INT64
    return BOOL if dtype is None else dtype


def floating(dtype: DType) -> DType:
    """A float type itself, and else float32 or float64, whichever holds `dtype`."""
    return dtype if is_narrow(dtype) else promote(dtype, FLOAT32)


def accumulated(dtype: DType) -> DType:
    """The dtype of a sum or product of `dtype`."""
    return {"b": INT64, "i": INT64, "u": UINT64}.get(dtype.kind, dtype)


def integers(dtype: DType) -> range:
    """The values of an integer type."""
    count = 1 << 8 * dtype.itemsize
    return range(-count // 2, count // 2) if dtype.kind == "i" else range(count)


def convert(value: Any, dtype: DType) -> np.generic:
    """A Python number as a NumPy scalar. An int must fit; a float may round to infinity."""
    try:
        if dtype.kind in "iu" and int(value) not in integers(dtype):
            raise OverflowError
        if is_narrow(dtype):
            value = rounded(dtype, float(value))
        result: np.generic = dtype.type(narrowed(value) if dtype == FLOAT32 else value)
    except (OverflowError, ValueError) as error:
        message = f"lazy: the Python number {describe(value)} does not fit {dtype}"
        raise bad_input(type(error), message) from None
    return result
