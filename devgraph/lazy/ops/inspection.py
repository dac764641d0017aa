"""Questions about dtypes, and about what the namespace supports."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from devgraph import runtime
from devgraph.backend import ArgumentError
from devgraph.lazy.trace.array import Array
from devgraph.lazy.trace.dtypes import (
    FLOAT16,
    FLOAT64,
    INT64,
    SUPPORTED,
    DType,
    DTypeLike,
    as_dtype,
    integers,
    is_bfloat16,
    kind_of,
    promote,
)
from devgraph.lazy.trace.layout import MAX_DIMENSIONS
from devgraph.runtime import Device
from devgraph.runtime.layout import describe

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclass(frozen=True)
class IntInfo:
    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(value: Any) -> DType:
    return as_dtype(value.dtype if isinstance(value, Array | np.ndarray | np.generic) else value)


def can_cast(from_: Array | DTypeLike, to: DTypeLike, /) -> bool:
    """Whether promotion can turn the first dtype, or an array's, into the second."""
    return promote(_dtype_of(from_), as_dtype(to)) == as_dtype(to)


def finfo(type: Array | DTypeLike, /) -> FloatInfo:
    """The limits of a float type, or of an array's, as Python numbers."""
    dtype = _dtype_of(type)
    if kind_of(dtype) != "f":
        raise ArgumentError(f"finfo: expected a float type, got {dtype}")
    limits = (importlib.import_module("ml_dtypes") if is_bfloat16(dtype) else np).finfo(dtype)
    eps, largest, least = map(float, (limits.eps, limits.max, limits.smallest_normal))
    return FloatInfo(limits.bits, eps, largest, -largest, least, dtype)


def iinfo(type: Array | DTypeLike, /) -> IntInfo:
    """The limits of an integer type, or of an array's."""
    dtype = _dtype_of(type)
    if dtype.kind not in "iu":
        raise ArgumentError(f"iinfo: expected an integer type, got {dtype}")
    return IntInfo(8 * dtype.itemsize, integers(dtype)[-1], integers(dtype)[0], dtype)


def _is(dtype: DType, kind: Any) -> bool:
    if not isinstance(kind, str):
        return dtype == as_dtype(kind)
    if kind not in _KINDS:
        raise ArgumentError(f"isdtype: expected a kind among {[*_KINDS]}, got {describe(kind)}")
    return kind_of(dtype) in _KINDS[kind]


def isdtype(dtype: DTypeLike, kind: DTypeLike | tuple[DTypeLike, ...]) -> bool:
    """Whether `dtype` is of `kind`: a name such as "integral", a dtype, or a tuple of those."""
    given, kinds = as_dtype(dtype), kind if isinstance(kind, tuple) else (kind,)
    return True in [_is(given, each) for each in kinds]


class Info:
    """What the namespace supports, as the array API standard asks for it."""

    def capabilities(self) -> dict[str, bool | int]:
        """Masks and other data-dependent shapes work only on arrays that are not traced."""
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": MAX_DIMENSIONS,
        }

    def default_device(self) -> Device:
        return runtime.device()

    def devices(self) -> list[Device]:
        return list(runtime.devices())

    def default_dtypes(self, *, device: Device | str | None = None) -> dict[str, DType]:
        """These are the same on every device, even on one that cannot compute in float64."""
        runtime.device(device)
        return {"real floating": FLOAT64, "integral": INT64, "indexing": INT64}

    def dtypes(self, *, device: Device | str | None = None, kind: Any = None) -> dict[str, DType]:
        """The standard's dtypes of `kind` that `device` computes in. None is a float of 16 bits."""
        missing = [FLOAT16] if runtime.device(device)._core.info.float64 else [FLOAT16, FLOAT64]
        found = [dtype for dtype in SUPPORTED if kind is None or isdtype(dtype, kind)]
        return {dtype.name: dtype for dtype in found if dtype not in missing}


def __array_namespace_info__() -> Info:
    """The standard's inspection API: capabilities, devices and dtypes."""
    return Info()
