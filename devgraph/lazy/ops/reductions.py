"""Reductions and cumulative scans."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from devgraph.backend import ArgumentError
from devgraph.lazy.ops import rules
from devgraph.lazy.ops.creation import as_number, full
from devgraph.lazy.ops.elementwise import astype, maximum, minimum, multiply, sqrt, square, widened
from devgraph.lazy.ops.kinds import ArgReduceOp, ReduceOp, ScanOp
from devgraph.lazy.ops.manipulation import concat, flip, moveaxis, reshape, stack
from devgraph.lazy.trace import dtypes
from devgraph.lazy.trace.array import Array, Operand, operand, record
from devgraph.lazy.trace.dtypes import BOOL, FLOAT64, INT64, DType, DTypeLike, convert
from devgraph.lazy.trace.layout import Ints, Shape, as_axes, as_axis, as_ints, replaced
from devgraph.lazy.trace.primitive import AlongAxis, Arrays, Derivatives, Marks, Type
from devgraph.runtime.layout import as_flag


@dataclass(frozen=True)
class Reduce(rules.Transposed):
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

    def jvp(self, primals: Arrays, tangents: Derivatives, outputs: Arrays) -> Derivatives:
        (tangent,), x = tangents, widened(primals[0])
        axes = as_axes(self.axes, x.ndim, self.name)
        if self.op is ReduceOp.SUM:
            return [sum(tangent, axis=axes)]
        if self.op is ReduceOp.PROD:
            # The product of the others, with no division, so that a zero does no harm.
            x, tangent = (
                reshape(moveaxis(each, axes, tuple(range(len(axes)))), (-1, *outputs[0].shape))
                for each in (x, tangent)
            )
            before, after = (record(Scan(ScanOp.PROD, 0, flag, True), x) for flag in (False, True))
            return [sum(tangent * (before * after), axis=0)]
        # Equal extremes have equal shares.
        hits = astype(x == kept(outputs[0], x.shape, axes, True), x.dtype)
        return [sum(tangent * hits, axis=axes) / sum(hits, axis=axes)]

    def vjp(
        self, primals: Arrays, cotangents: Derivatives, outputs: Arrays, wanted: Marks
    ) -> Derivatives:
        if self.op is not ReduceOp.SUM:
            return super().vjp(primals, cotangents, outputs, wanted)
        (x,), (cotangent,) = primals, cotangents
        return [rules.fitted(kept(cotangent, x.shape, as_axes(self.axes, x.ndim, "sum"), True), x)]

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        return [record(Reduce(self.op, tuple(axis + (axis >= 0) for axis in self.axes)), *inputs)]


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

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        return [record(self.behind_batch(), *inputs)]


@dataclass(frozen=True)
class Scan(rules.Composite, AlongAxis):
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

    def formula(self, *inputs: Array) -> Arrays:
        """Not for sums. Only its derivative is used, so an exclusive scan may start from zero."""
        rows = moveaxis(widened(inputs[0]), self.axis, 0)
        combine = {ScanOp.PROD: multiply, ScanOp.MAX: maximum, ScanOp.MIN: minimum}[self.op]
        rows = _in_pairs(combine, flip(rows, axis=0) if self.reverse else rows)
        rows = concat([rules.zeros(rows[:1]), rows[:-1]]) if self.exclusive else rows
        return [moveaxis(flip(rows, axis=0) if self.reverse else rows, 0, self.axis)]

    def jvp(self, primals: Arrays, tangents: Derivatives, outputs: Arrays) -> Derivatives:
        if self.op is not ScanOp.SUM:
            return super().jvp(primals, tangents, outputs)
        return [record(self, *tangents)]

    def vjp(
        self, primals: Arrays, cotangents: Derivatives, outputs: Arrays, wanted: Marks
    ) -> Derivatives:
        if self.op is not ScanOp.SUM:
            return super().vjp(primals, cotangents, outputs, wanted)
        return [record(Scan(self.op, self.axis, not self.reverse, self.exclusive), *cotangents)]

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        return [record(self.behind_batch(), *inputs)]


def _in_pairs(combine: Callable[[Array, Array], Array], rows: Array) -> Array:
    """A scan along the first axis, from a scan of half its length over pairs of neighbours."""
    if len(rows) < 2:
        return rows
    odd = _in_pairs(combine, combine(rows[:-1:2], rows[1::2]))
    even = concat([rows[:1], combine(odd[: (len(rows) - 1) // 2], rows[2::2])])
    pairs = reshape(stack([even[: len(odd)], odd], axis=1), (-1, *rows.shape[1:]))
    return concat([pairs, even[-1:]]) if len(rows) % 2 else pairs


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
