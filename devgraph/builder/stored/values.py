"""Numbers, vectors, structs and dtypes as JSON that keeps every bit."""

from __future__ import annotations

import math
import struct
from typing import Any, TypeAlias, TypeVar

import numpy as np

from devgraph.backend import ArgumentError, UnsupportedError
from devgraph.runtime.layout import DType, Shape, as_dtype, as_shape, describe
from devgraph.runtime.scalars import element_packer, plain

Json: TypeAlias = Any

_T = TypeVar("_T")
_DOUBLE = struct.Struct(">d")
_MAX_PLAIN_BITS = 64


def expect(kind: type[_T], value: object) -> _T:
    """Checks a field that nothing else would. `archive.reading` makes a `FormatError` of this."""
    if type(value) is not kind or (isinstance(value, int) and value < 0):
        raise ValueError(f"{describe(value)} stands where a {kind.__name__} belongs")
    return value


def from_value(value: object) -> Json:
    match value := plain(value):
        case None | bool():
            return value
        case int():
            return int(value) if value.bit_length() <= _MAX_PLAIN_BITS else {"int": hex(value)}
        case float():
            return float(value) if math.isfinite(value) else {"float": _DOUBLE.pack(value).hex()}
        case complex():
            return {"complex": [from_value(value.real), from_value(value.imag)]}
        case tuple() | np.ndarray():
            return [from_value(item) for item in value]
        case np.void():
            data = element_packer(value.dtype)(value)
            return {"struct": data.hex(), "dtype": from_dtype(value.dtype)}
    raise UnsupportedError(f"{describe(value)} cannot be stored")


def to_value(data: Json) -> object:
    match data:
        case None | int() | float():
            return data
        case list():
            return tuple(map(to_value, data))
        case {"int": str(digits)}:
            return int(digits, 16)
        case {"float": str(bits)}:
            return _DOUBLE.unpack(bytes.fromhex(bits).rjust(8, b"\0")[:8])[0]
        case {"complex": [real, imaginary]}:
            return complex(expect(float, to_value(real)), expect(float, to_value(imaginary)))
        case {"struct": str(digits), "dtype": dtype}:
            (record,) = np.frombuffer(bytes.fromhex(digits), to_dtype(dtype))
            return plain(record)
    raise ValueError(f"{describe(data)} is not a value")


def from_dtype(dtype: DType) -> Json:
    """NumPy's own descriptions lose bfloat16, and refuse fields that are out of order."""
    if dtype.subdtype:
        return {"array": from_dtype(dtype.base), "shape": dtype.shape}
    if dtype.fields is not None:
        fields = [(name, *dtype.fields[name][:2]) for name in dtype.names or ()]
        listed = [[name, from_dtype(of), offset] for name, of, offset in fields]
        return {"fields": listed, "itemsize": dtype.itemsize}
    return {"ml_dtypes": dtype.name} if dtype.type.__module__ == "ml_dtypes" else dtype.str


def to_dtype(data: Json) -> DType:
    try:
        return as_dtype(_spelt(data))
    except ArgumentError as error:
        raise ValueError(str(error)) from None


def _spelt(data: Json) -> Any:
    match data:
        case {"array": base, "shape": shape}:
            return _spelt(base), tuple(shape)
        case {"fields": list(fields), "itemsize": itemsize}:
            return {
                "names": [name for name, _, _ in fields],
                "formats": [_spelt(of) for _, of, _ in fields],
                "offsets": [offset for _, _, offset in fields],
                "itemsize": itemsize,
            }
        case {"ml_dtypes": str(name)}:
            import ml_dtypes  # noqa: F401 - It is slow to import, and teaches NumPy its names.

            return name
    return expect(str, data)


def to_shape(data: Json) -> Shape:
    try:
        return as_shape(expect(list, data))
    except ArgumentError as error:
        raise ValueError(str(error)) from None
