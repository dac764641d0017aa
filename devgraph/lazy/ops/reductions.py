"""Reductions and cumulative scans."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from dataclasses import dataclass

from devgraph.backend import ArgumentError
from devgraph.lazy.ops.creation import as_number, full
from devgraph.lazy.ops.elementwise import astype, sqrt, square, widened
from devgraph.lazy.ops.kinds import ArgReduceOp, ReduceOp, ScanOp
from devgraph.lazy.ops.manipulation import concat, reshape
from devgraph.lazy.trace import dtypes
from devgraph.lazy.trace.array import Array, Operand, operand, record
from devgraph.lazy.trace.dtypes import BOOL, FLOAT64, INT64, DType, DTypeLike, convert
from devgraph.lazy.trace.layout import Ints, Shape, as_axes, as_axis, as_ints, replaced
from devgraph.lazy.trace.primitive import AlongAxis, Primitive, Type
from devgraph.runtime.layout import as_flag


@dataclass(frozen=True)
class Reduce(Primitive):
    """Drops `axes` from the shape."""

    op: ReduceOp
    axes: Shape
    accumulates = True

    def __post_init__(self) -> None:
        self._set_member("op", ReduceOp)
        self._set("axes", tuple(sorted(as_ints(self.axes, f"{self.name}: axes"))))

    def rule(self, inputs: Sequence[Type]) -> Type:
        shape, dtype = inputs[0]
        axes = as_axes(self.axes, len(shape), self.name)
        if self.op in (ReduceOp.ALL, ReduceOp.ANY):
            dtype = BOOL
        elif self.op in (ReduceOp.SUM, ReduceOp.PROD):
            dtype = dtypes.accumulated(dtype)
        elif builtins.any(shape[axis] == 0 for axis in axes):
            raise self.error(f"there is no extreme along an empty axis of shape {shape}")
        return Type(tuple(size for axis, size in enumerate(shape) if axis not in axes), dtype)


@dataclass(frozen=True)
class ArgReduce(AlongAxis):
    """Drops `axis` from the shape."""

    op: ArgReduceOp
    axis: int

    def __post_init__(self) -> None:
        self._set_member("op", ArgReduceOp)
        super().__post_init__()

    def rule(self, inputs: Sequence[Type]) -> Type:
        shape = inputs[0].shape
        axis = self.axis_of(shape)
        if shape[axis] == 0:
            raise self.error(f"there is no extreme along an empty axis of shape {shape}")
        return Type(shape[:axis] + shape[axis + 1 :], INT64)


@dataclass(frozen=True)
class Scan(AlongAxis):
    op: ScanOp
    axis: int
    reverse: bool = False
    exclusive: bool = False
    accumulates = True

    def __post_init__(self) -> None:
        self._set_member("op", ScanOp)
        self._set("reverse", as_flag(self.reverse, "scan: reverse"))
        self._set("exclusive", as_flag(self.exclusive, "scan: exclusive"))
        super().__post_init__()

    def rule(self, inputs: Sequence[Type]) -> Type:
        shape, dtype = inputs[0]
        self.axis_of(shape)
        widens = self.op in (ScanOp.SUM, ScanOp.PROD)
        return Type(shape, dtypes.accumulated(dtype) if widens else dtype)


def kept(result: Array, shape: Shape, axes: Shape, keepdims: bool) -> Array:
    """`result`, with its reduced `axes` back at size 1 if `keepdims`."""
    if not as_flag(keepdims, "lazy: keepdims"):
        return result
    return reshape(result, [1 if axis in axes else size for axis, size in enumerate(shape)])


def _as(array: Array, dtype: DTypeLike) -> Array:
    return array if dtype is None else astype(array, dtype, copy=False)


def _reduce(
    op: ReduceOp, x: Operand, axis: Ints | None, keepdims: bool, dtype: DTypeLike = None
) -> Array:
    array = _as(operand(x, op.value), dtype)
    axes = as_axes(axis, array.ndim, op.value)
    return kept(_as(record(Reduce(op, axes), array), dtype), array.shape, axes, keepdims)


def sum(
    x: Operand, /, *, axis: Ints | None = None, dtype: DTypeLike = None, keepdims: bool = False
) -> Array:
    """The sum over `axis`, an int or a tuple. Integers and bools add up in 64 bits."""
    return _reduce(ReduceOp.SUM, x, axis, keepdims, dtype)


def prod(
    x: Operand, /, *, axis: Ints | None = None, dtype: DTypeLike = None, keepdims: bool = False
) -> Array:
    return _reduce(ReduceOp.PROD, x, axis, keepdims, dtype)


def max(x: Operand, /, *, axis: Ints | None = None, keepdims: bool = False) -> Array:
    return _reduce(ReduceOp.MAX, x, axis, keepdims)


def min(x: Operand, /, *, axis: Ints | None = None, keepdims: bool = False) -> Array:
    return _reduce(ReduceOp.MIN, x, axis, keepdims)


def all(x: Operand, /, *, axis: Ints | None = None, keepdims: bool = False) -> Array:
    return _reduce(ReduceOp.ALL, x, axis, keepdims)


def any(x: Operand, /, *, axis: Ints | None = None, keepdims: bool = False) -> Array:
    return _reduce(ReduceOp.ANY, x, axis, keepdims)


def _averaged(name: str, x: Operand, axis: Ints | None) -> tuple[Array, int, DType]:
    """`x` as floats to compute on, how many elements go into each result, and its dtype."""
    array = operand(x, name)
    count = math.prod(array.shape[index] for index in as_axes(axis, array.ndim, name))
    array = array if dtypes.kind_of(array.dtype) == "f" else astype(array, FLOAT64)
    return widened(array), count, array.dtype


def mean(x: Operand, /, *, axis: Ints | None = None, keepdims: bool = False) -> Array:
    array, count, dtype = _averaged("mean", x, axis)
    return _as(sum(array, axis=axis, keepdims=keepdims) / count, dtype)


def var(
    x: Operand, /, *, axis: Ints | None = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    array, count, dtype = _averaged("var", x, axis)
    correction = float(convert(as_number(correction, "var: correction"), FLOAT64))
    squares = square(array - mean(array, axis=axis, keepdims=True))
    total = sum(squares, axis=axis, keepdims=keepdims)
    return _as(total / builtins.max(count - correction, 0), dtype)


def std(
    x: Operand, /, *, axis: Ints | None = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    array, _, dtype = _averaged("std", x, axis)
    return _as(sqrt(var(array, axis=axis, correction=correction, keepdims=keepdims)), dtype)


def _position(op: ArgReduceOp, x: Operand, axis: int | None, keepdims: bool) -> Array:
    array = operand(x, op.value)
    if axis is None:
        result = record(ArgReduce(op, 0), reshape(array, array.size))
    else:
        result = record(ArgReduce(op, as_axis(axis, array.ndim, op.value)), array)
    return kept(result, array.shape, as_axes(axis, array.ndim, op.value), keepdims)


def argmax(x: Operand, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The position of the first NaN, or else of the first largest element."""
    return _position(ArgReduceOp.ARGMAX, x, axis, keepdims)


def argmin(x: Operand, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The position of the first NaN, or else of the first smallest element."""
    return _position(ArgReduceOp.ARGMIN, x, axis, keepdims)


def _scan(
    op: ScanOp,
    x: Operand,
    axis: int | None,
    reverse: bool,
    exclusive: bool,
    dtype: DTypeLike = None,
    include_initial: bool = False,
) -> Array:
    name = f"cumulative_{op.value}"
    array = _as(operand(x, name), dtype)
    if axis is None:
        if array.ndim > 1:
            raise ArgumentError(f"{name}: an array of shape {array.shape} needs an axis")
        array, axis = reshape(array, array.size), 0
    axis = as_axis(axis, array.ndim, name)
    result = _as(record(Scan(op, axis, reverse, exclusive), array), dtype)
    if not as_flag(include_initial, f"{name}: include_initial"):
        return result
    if exclusive:
        raise ArgumentError(f"{name}: include_initial and exclusive cannot both be set")
    initial = full(replaced(array.shape, axis, 1), op is ScanOp.PROD, dtype=result.dtype)
    return concat([result, initial] if reverse else [initial, result], axis=axis)


def cumulative_sum(
    x: Operand,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
    include_initial: bool = False,
    reverse: bool = False,
    exclusive: bool = False,
) -> Array:
    """Running sums. `reverse` runs from the end; `exclusive` leaves each element out of its own."""
    return _scan(ScanOp.SUM, x, axis, reverse, exclusive, dtype, include_initial)


def cumulative_prod(
    x: Operand,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
    include_initial: bool = False,
    reverse: bool = False,
    exclusive: bool = False,
) -> Array:
    return _scan(ScanOp.PROD, x, axis, reverse, exclusive, dtype, include_initial)


def cumulative_max(
    x: Operand, /, *, axis: int | None = None, reverse: bool = False, exclusive: bool = False
) -> Array:
    """Running maxima. An exclusive scan starts from the dtype's lowest value."""
    return _scan(ScanOp.MAX, x, axis, reverse, exclusive)


def cumulative_min(
    x: Operand, /, *, axis: int | None = None, reverse: bool = False, exclusive: bool = False
) -> Array:
    """Running minima. An exclusive scan starts from the dtype's highest value."""
    return _scan(ScanOp.MIN, x, axis, reverse, exclusive)
