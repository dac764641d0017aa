"""Functions that make arrays. Without `device=`, an array follows those it is combined with."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from devgraph.backend import ArgumentError
from devgraph.lazy.ops.elementwise import AsType, Where, astype, floor, where
from devgraph.lazy.ops.manipulation import Full, broadcast_arrays, stack
from devgraph.lazy.trace import dtypes, foreign
from devgraph.lazy.trace.array import (
    Array,
    Operand,
    above,
    from_buffer,
    from_host,
    operand,
    record,
    record_all,
    refuse_symbolic,
    scalar,
)
from devgraph.lazy.trace.dtypes import FLOAT64, INT64, DType, DTypeLike, as_dtype
from devgraph.lazy.trace.layout import MAX_DIMENSIONS, Ints, as_int, as_shape, replaced
from devgraph.lazy.trace.primitive import Primitive, Type
from devgraph.lazy.trace.tracing import Number, python_kind
from devgraph.runtime import Buffer, Device
from devgraph.runtime import device as open_device
from devgraph.runtime.layout import as_flag, describe
from devgraph.runtime.messages import bad_input


@dataclass(frozen=True)
class Arange(Primitive):
    """The int64 numbers from 0 up to `size`."""

    size: int
    arity = 0

    def __post_init__(self) -> None:
        self._set("size", as_shape((self.size,), self.name)[0])

    def rule(self, inputs: Sequence[Type]) -> Type:
        return Type((self.size,), INT64)


_PLAIN_NUMBERS = {bool, int, float}


def _device(device: Device | str | None) -> Device | None:
    if device is None or isinstance(device, Device):
        return device
    if isinstance(device, str):
        return open_device(device)
    raise ArgumentError(f"lazy: expected a Device or a device's name, got {describe(device)}")


def as_number(value: Any, what: str) -> Any:
    """A Python number, or a traced one. NumPy's scalars would wrap around or round early."""
    if isinstance(value, Array | np.ndarray | np.generic) and not value.shape:
        value = value.item()
    if not python_kind(value):
        raise ArgumentError(f"{what}: expected a number, got {describe(value)}")
    return value


def _holds_arrays(obj: object, depth: int = 0) -> bool:
    """Whether nested lists hold something that NumPy cannot read, or only by evaluating it."""
    if not isinstance(obj, list | tuple):
        return False
    if depth == MAX_DIMENSIONS:
        message = f"asarray: this list holds itself, or is nested more than {MAX_DIMENSIONS} deep"
        raise bad_input(RecursionError, message)
    kinds = set(map(type, obj))
    if kinds <= _PLAIN_NUMBERS:
        return False
    found = any(kind in (Array, Number) or foreign.only_dlpack(kind) for kind in kinds)
    if any(issubclass(kind, list | tuple) for kind in kinds):
        for each in obj:
            found |= _holds_arrays(each, depth + 1)
    return found


def asarray(
    obj: Any,
    /,
    *,
    dtype: DTypeLike = None,
    device: Device | str | None = None,
    copy: bool | None = None,
) -> Array:
    """`obj` as an array. Host data is copied now. A Buffer is wrapped, and read at evaluation.

    Another library's tensor is host data, or is wrapped if it is in a device's memory.
    With `copy=False`, contiguous host data is wrapped too, if the device shares host memory.
    """
    target, copy = _device(device), _copy(copy)
    wanted = None if dtype is None else as_dtype(dtype)
    if isinstance(obj, Number):
        return full((), obj, dtype=wanted, device=target)
    refuse_symbolic("asarray", obj)
    if copy is not False and _holds_arrays(obj):
        obj = stack([asarray(each, dtype=wanted, device=target) for each in obj])
    if foreign.is_tensor(obj) and not isinstance(obj, Array | Buffer):
        if copy is False and (tensor := foreign.Tensor(obj)).can_be_shared(target):
            obj = tensor.borrowed(target)
        elif not isinstance(obj, np.ndarray):
            obj = foreign.Tensor(obj).data(target)
    if isinstance(obj, Buffer):
        obj = _wrapped(obj)
    if isinstance(obj, Array):
        if target is None or not obj._core.spec.placed or obj.device is target:
            return _converted(obj, obj.dtype if wanted is None else wanted, target, copy)
        obj = obj.numpy()
    if copy is False:
        raise ArgumentError("asarray: copy=False, but the data must be copied to the device")
    data = foreign.host_array(obj, wanted, own=target is None)
    return from_host(data) if target is None else from_buffer(target.asarray(data))


def _wrapped(buffer: Buffer) -> Array:
    """An array over `buffer` itself, or over a copy of it if it is pinned host memory."""
    if not buffer._core.memory.pinned:
        buffer._core.check_open()
        return from_buffer(buffer, exposed=True)
    buffer._core.check_unclaimed(write=False)
    return from_buffer(buffer.device.asarray(buffer))


def _copy(copy: object) -> bool | None:
    return None if copy is None else as_flag(copy, "lazy: copy")


def _converted(array: Array, dtype: DType, device: Device | None, copy: bool | None) -> Array:
    if dtype != array.dtype and copy is False:
        raise ArgumentError(f"asarray: copy=False, but {array.dtype} must become {dtype}")
    if dtype == array.dtype and not copy and (device is None or array._core.spec.placed):
        return array
    (result,) = record_all(AsType(dtype), (array,), device)
    if copy and array._core.trace is None:
        # The source may wrap a Buffer that its owner is about to overwrite.
        above.storage_of(result)
    return result


def from_dlpack(
    x: object, /, *, device: Device | str | None = None, copy: bool | None = None
) -> Array:
    """Another library's contiguous tensor, wrapped on `device` as a Buffer would be.

    A tensor in host memory is copied instead, unless `copy` is False, and may have any strides.
    """
    if isinstance(x, Array | Buffer):
        return asarray(x, device=device, copy=copy)
    if not foreign.is_tensor(x):
        raise ArgumentError(f"from_dlpack: expected a DLPack tensor, got {type(x).__name__}")
    tensor = foreign.Tensor(x)
    if _copy(copy) is not False and tensor.on_host:
        return asarray(tensor.host_view(), device=device)
    return asarray(tensor.borrowed(_device(device)), copy=copy)


def full(
    shape: Ints, fill_value: Operand, *, dtype: DTypeLike = None, device: Device | str | None = None
) -> Array:
    if dtype is not None and python_kind(fill_value):
        value = scalar(fill_value, as_dtype(dtype))
    else:
        value = operand(fill_value, "full")
        value = value if dtype is None else astype(value, dtype, copy=False)
    target = _device(device)
    if target is not None and value._core.spec.placed:
        value = asarray(value, device=target)
    return record_all(Full(shape), (value,), target)[0]  # type: ignore[arg-type]


def zeros(shape: Ints, *, dtype: DTypeLike = None, device: Device | str | None = None) -> Array:
    return full(shape, 0.0, dtype=dtype, device=device)


def ones(shape: Ints, *, dtype: DTypeLike = None, device: Device | str | None = None) -> Array:
    return full(shape, 1.0, dtype=dtype, device=device)


def empty(shape: Ints, *, dtype: DTypeLike = None, device: Device | str | None = None) -> Array:
    """The same as `zeros`, since arrays cannot be written to."""
    return zeros(shape, dtype=dtype, device=device)


def full_like(
    x: Operand,
    /,
    fill_value: Operand,
    *,
    dtype: DTypeLike = None,
    device: Device | str | None = None,
) -> Array:
    like = operand(x, "full_like")
    if device is None and like._core.spec.placed:
        device = like.device
    return full(like.shape, fill_value, dtype=like.dtype if dtype is None else dtype, device=device)


def zeros_like(
    x: Operand, /, *, dtype: DTypeLike = None, device: Device | str | None = None
) -> Array:
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(
    x: Operand, /, *, dtype: DTypeLike = None, device: Device | str | None = None
) -> Array:
    return full_like(x, 1, dtype=dtype, device=device)


def empty_like(
    x: Operand, /, *, dtype: DTypeLike = None, device: Device | str | None = None
) -> Array:
    return zeros_like(x, dtype=dtype, device=device)


def _iota(size: int, device: Device | str | None = None) -> Array:
    return record_all(Arange(size), (), _device(device))[0]


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike = None,
    device: Device | str | None = None,
) -> Array:
    """The numbers from `start` up to `stop`, which is left out."""
    if stop is None:
        start, stop = 0, start
    bounds = start, stop, step = [as_number(n, "arange") for n in (start, stop, step)]
    if not all(abs(n) < math.inf for n in bounds) or step == 0:
        raise ArgumentError(
            f"arange: expected finite bounds and a step other than 0, got {describe(bounds)}"
        )
    if all(isinstance(n, int) for n in bounds):
        size, natural = -((start - stop) // step), INT64
    else:
        start, stop, step = (float(dtypes.convert(n, FLOAT64)) for n in bounds)
        size, natural = math.ceil(min(max((stop - start) / step, 0), 2**63)), FLOAT64
        # NumPy steps by the difference of its first two values, in the dtype of the result.
        rounded = float if dtype is None or as_dtype(dtype).kind not in "iu" else math.trunc
        second = start + step if size > 1 else start
        start, step = rounded(start), rounded(second) - rounded(start)
    result = _iota(max(size, 0), device)
    if step != 1 or natural == FLOAT64:
        result = result * step
    if start != 0:
        result = result + start
    return astype(result, natural if dtype is None else dtype, copy=False)


def _real(end: object) -> Any:
    """An end of `linspace` in float64. A 0-d array, which may be traced, is not read."""
    if isinstance(end, Array) and not end.shape:
        return astype(end, FLOAT64, copy=False)
    number = as_number(end, "linspace")
    return number if isinstance(number, Number) else float(dtypes.convert(number, FLOAT64))


def linspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    dtype: DTypeLike = None,
    device: Device | str | None = None,
    endpoint: bool = True,
) -> Array:
    """`num` evenly spaced numbers."""
    (size,) = as_shape((num,), "linspace")
    start, stop = (_real(n) for n in (start, stop))
    endpoint = as_flag(endpoint, "linspace: endpoint")
    index = _iota(size, device)
    result: Array = index * ((stop - start) / max(size - endpoint, 1)) + start
    if endpoint and size > 1:
        result = where(index == size - 1, stop, result)
    if dtype is None:
        return result
    return astype(floor(result) if as_dtype(dtype).kind in "iu" else result, dtype, copy=False)


def meshgrid(*arrays: Operand, indexing: str = "xy") -> list[Array]:
    """Views that give every combination of the arrays' elements. "xy" swaps the first two axes."""
    if not isinstance(indexing, str) or indexing not in ("xy", "ij"):
        raise ArgumentError(f"meshgrid: expected indexing 'xy' or 'ij', got {describe(indexing)}")
    lines = []
    for place, each in enumerate(arrays):
        array = operand(each, "meshgrid")
        axis = 1 - place if indexing == "xy" and place < 2 <= len(arrays) else place
        lines.append(array.reshape(replaced((1,) * len(arrays), axis, array.size)))
    return broadcast_arrays(*lines)


def _diagonals(rows: int, cols: int, k: int, device: Device | str | None) -> tuple[Array, Array]:
    """Two arrays that broadcast to (rows, cols), and are equal on diagonal `k`."""
    row, col = _iota(rows, device)[:, None], _iota(cols)
    shift = min(max(as_int(k, "lazy: k"), -row.size), col.size)  # Any further could wrap around.
    return row + shift if shift else row, col


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DTypeLike = None,
    device: Device | str | None = None,
) -> Array:
    """Ones on diagonal `k`, and zeros elsewhere."""
    row, col = _diagonals(n_rows, n_rows if n_cols is None else n_cols, k, device)
    return astype(row == col, FLOAT64 if dtype is None else dtype)


def _triangle(name: str, x: Operand, k: int, lower: bool) -> Array:
    array = operand(x, name)
    if array.ndim < 2:
        raise ArgumentError(f"{name}: expected at least two dimensions, got shape {array.shape}")
    row, col = _diagonals(array.shape[-2], array.shape[-1], k, None)
    return record(Where(), col <= row if lower else col >= row, array, scalar(0, array.dtype))


def tril(x: Operand, /, *, k: int = 0) -> Array:
    """`x` with zeros above diagonal `k`."""
    return _triangle("tril", x, k, lower=True)


def triu(x: Operand, /, *, k: int = 0) -> Array:
    """`x` with zeros below diagonal `k`."""
    return _triangle("triu", x, k, lower=False)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that arrays, dtypes and Python numbers promote to."""
    kinds = [kind for each in arrays_and_dtypes if (kind := python_kind(each))]
    given = [
        as_dtype(each.dtype if isinstance(each, Array | np.ndarray | np.generic) else each)
        for each in arrays_and_dtypes
        if not python_kind(each)
    ]
    if not given:
        raise ArgumentError("result_type: expected at least one array or dtype")
    result = dtypes.promote(*given)
    for kind in kinds:
        result = dtypes.with_python(result, kind)
    return result
