"""Views of arrays, and joining arrays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from devgraph.backend import ArgumentError, OutOfMemoryError
from devgraph.lazy.ops import rules
from devgraph.lazy.trace import dtypes
from devgraph.lazy.trace.array import Array, Operand, operand, record
from devgraph.lazy.trace.layout import (
    Ints,
    Layout,
    Shape,
    SliceArg,
    as_axes,
    as_axis,
    as_ints,
    as_shape,
    broadcast,
    replaced,
)
from devgraph.lazy.trace.primitive import (
    AlongAxis,
    Arrays,
    Derivatives,
    Marks,
    Type,
    ViewPrimitive,
)
from devgraph.runtime.layout import as_flag, describe


@dataclass(frozen=True)
class _Shaped(rules.Linear, variant=False):
    shape: Shape

    def __post_init__(self) -> None:
        self._set("shape", as_shape(self.shape, self.name))

    def rule(self, inputs: Sequence[Type]) -> Type:
        if broadcast(self.name, inputs[0].shape, self.shape) != self.shape:
            raise self.error(f"shape {inputs[0].shape} does not broadcast to {self.shape}")
        return Type(self.shape, inputs[0].dtype)

    def vjp(
        self, primals: Arrays, cotangents: Derivatives, outputs: Arrays, wanted: Marks
    ) -> Derivatives:
        return cotangents

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        array = rules.aligned(inputs[0], True, len(self.shape))
        return [record(type(self)((len(array), *self.shape)), array)]


class Full(_Shaped):
    """Its input, broadcast to `shape`, in memory of its own."""


class Broadcast(_Shaped, ViewPrimitive):
    def view(self, layout: Layout) -> Layout:
        return layout.broadcast(self.shape)


class Reshape(_Shaped, ViewPrimitive):
    def rule(self, inputs: Sequence[Type]) -> Type:
        if math.prod(self.shape) != inputs[0].size:
            raise self.error(f"shapes {inputs[0].shape} and {self.shape} differ in size")
        return Type(self.shape, inputs[0].dtype)

    def view(self, layout: Layout) -> Layout | None:
        return layout.reshape(self.shape)

    def vjp(
        self, primals: Arrays, cotangents: Derivatives, outputs: Arrays, wanted: Marks
    ) -> Derivatives:
        return [record(Reshape(primals[0].shape), *cotangents)]

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        return [record(Reshape((len(inputs[0]), *self.shape)), *inputs)]


@dataclass(frozen=True)
class StopGradient(ViewPrimitive):
    """Its input, with no derivative."""

    name = "stop_gradient"

    def rule(self, inputs: Sequence[Type]) -> Type:
        return inputs[0]

    def view(self, layout: Layout) -> Layout:
        return layout

    def carries(self, inputs: Marks, outputs: Sequence[Type]) -> Marks:
        return [False]

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        return [record(self, *inputs)]


@dataclass(frozen=True)
class Transpose(rules.Linear, ViewPrimitive):
    axes: Shape

    def __post_init__(self) -> None:
        axes = as_ints(self.axes, "transpose: axes")
        self._set("axes", as_axes(axes, len(axes), self.name))

    def rule(self, inputs: Sequence[Type]) -> Type:
        shape, dtype = inputs[0]
        if len(self.axes) != len(shape):
            raise self.error(f"expected {len(shape)} axes for shape {shape}, got {self.axes}")
        return Type(tuple(shape[axis] for axis in self.axes), dtype)

    def view(self, layout: Layout) -> Layout:
        return layout.permute(self.axes)

    def vjp(
        self, primals: Arrays, cotangents: Derivatives, outputs: Arrays, wanted: Marks
    ) -> Derivatives:
        inverse = tuple(map(self.axes.index, range(len(self.axes))))
        return [record(Transpose(inverse), *cotangents)]

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        return [permute_dims(inputs[0], (0, *(axis + 1 for axis in self.axes)))]


@dataclass(frozen=True)
class Slice(rules.Linear, ViewPrimitive):
    args: tuple[SliceArg, ...]

    def __post_init__(self) -> None:
        args = self.args
        if not isinstance(args, tuple | list) or not all(isinstance(a, SliceArg) for a in args):
            raise self.error(f"expected a sequence of SliceArg, got {describe(args)}")
        self._set("args", tuple(args))

    def rule(self, inputs: Sequence[Type]) -> Type:
        shape, dtype = inputs[0]
        if len(self.args) != len(shape):
            raise self.error(f"expected {len(shape)} SliceArg for {shape}, got {len(self.args)}")
        return Type(self.view(Layout.dense(shape)).shape, dtype)

    def view(self, layout: Layout) -> Layout:
        return layout.slice(self.args)

    def vjp(
        self, primals: Arrays, cotangents: Derivatives, outputs: Arrays, wanted: Marks
    ) -> Derivatives:
        (result,) = cotangents
        for axis, (arg, size) in enumerate(zip(self.args, primals[0].shape, strict=True)):
            result = _among_zeros(result, axis, arg.positions(size), size)
        return [result]

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        return [record(Slice((SliceArg(), *self.args)), *inputs)]


def along(array: Array, axis: int, start: int, stop: int | None) -> Array:
    """The view from `start` up to `stop` along one axis."""
    args = [SliceArg(start, stop) if at == axis else SliceArg() for at in range(array.ndim)]
    return record(Slice(tuple(args)), array)


def _padded(array: Array, axis: int, before: int, after: int) -> Array:
    if not before and not after:
        return array
    left, right = (rules.zeros(array, replaced(array.shape, axis, n)) for n in (before, after))
    return concat([left, array, right], axis=axis)


def _among_zeros(array: Array, axis: int, positions: range, size: int) -> Array:
    """Puts the elements along `axis` at `positions`, in an axis of `size` zeros."""
    if positions.step < 0:
        array, positions = flip(array, axis=axis), positions[::-1]
    first, last = positions[0], positions[-1]
    if last - first >= len(positions):
        spaced = _padded(expand_dims(array, axis + 1), axis + 1, 0, positions.step - 1)
        spaced = reshape(spaced, replaced(array.shape, axis, -1))
        array = along(spaced, axis, 0, last + 1 - first)
    return _padded(array, axis, first, size - 1 - last)


@dataclass(frozen=True)
class Concat(rules.Linear, AlongAxis):
    axis: int
    arity = None
    linear = None

    def rule(self, inputs: Sequence[Type]) -> Type:
        if not inputs:
            raise self.error("expected at least one array")
        first = inputs[0].shape
        axis = self.axis_of(first)
        for shape, _ in inputs:
            if len(shape) != len(first) or replaced(shape, axis, first[axis]) != first:
                raise self.error(f"shapes {first} and {shape} differ outside axis {axis}")
        total = sum(shape[axis] for shape, _ in inputs)
        return Type(replaced(first, axis, total), dtypes.promote(*{t.dtype for t in inputs}))

    def vjp(
        self, primals: Arrays, cotangents: Derivatives, outputs: Arrays, wanted: Marks
    ) -> Derivatives:
        (whole,), axis = cotangents, self.axis_of(outputs[0].shape)
        ends = itertools.accumulate((primal.shape[axis] for primal in primals), initial=0)
        return [along(whole, axis, *pair) for pair in itertools.pairwise(ends)]

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        size = rules.batch_size(inputs, batched)
        parts = (rules.with_batch(*pair, size) for pair in zip(inputs, batched, strict=True))
        return [record(self.behind_batch(), *parts)]


def reshape(x: Operand, /, shape: Ints, *, copy: bool | None = None) -> Array:
    """A view where strides can describe it, else a copy. One size may be -1."""
    array, sizes = operand(x, "reshape"), as_ints(shape, "reshape: shape")
    if -1 in sizes:
        known = -math.prod(sizes)
        if sizes.count(-1) > 1 or known <= 0 or array.size % known:
            raise ArgumentError(
                f"reshape: cannot give shape {describe(sizes)} to an array of {array.shape}"
            )
        sizes = tuple(array.size // known if size == -1 else size for size in sizes)
    result = record(Reshape(sizes), array)
    if copy is False and array._core.spec.layout.reshape(sizes) is None:
        raise ArgumentError(f"reshape: copy=False, but this view needs a copy to become {sizes}")
    return record(Full(sizes), result) if as_flag(copy, "reshape: copy") else result


def permute_dims(x: Operand, /, axes: Sequence[int]) -> Array:
    return record(Transpose(as_ints(axes, "permute_dims: axes")), operand(x, "permute_dims"))


def matrix_transpose(x: Operand, /) -> Array:
    array = operand(x, "matrix_transpose")
    if array.ndim < 2:
        raise ArgumentError(f"matrix_transpose: expected a matrix, got shape {array.shape}")
    return moveaxis(array, -1, -2)


def moveaxis(x: Operand, source: Ints, destination: Ints, /) -> Array:
    array = operand(x, "moveaxis")
    moved, places = (as_axes(axes, array.ndim, "moveaxis") for axes in (source, destination))
    if len(moved) != len(places):
        raise ArgumentError(f"moveaxis: {len(moved)} sources for {len(places)} destinations")
    order = [axis for axis in range(array.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return permute_dims(array, order)


def broadcast_to(x: Operand, /, shape: Ints) -> Array:
    return record(Broadcast(shape), operand(x, "broadcast_to"))  # type: ignore[arg-type]


def broadcast_shapes(*shapes: Ints) -> Shape:
    name = "broadcast_shapes"
    return broadcast(name, *(as_shape(shape, name) for shape in shapes))


def broadcast_arrays(*arrays: Operand) -> list[Array]:
    given = [operand(array, "broadcast_arrays") for array in arrays]
    shape = broadcast("broadcast_arrays", *(array.shape for array in given))
    return [broadcast_to(array, shape) for array in given]


def expand_dims(x: Operand, /, axis: Ints = 0) -> Array:
    array = operand(x, "expand_dims")
    ndim = array.ndim + len(as_ints(axis, "expand_dims: axis"))
    added, sizes = as_axes(axis, ndim, "expand_dims"), iter(array.shape)
    return reshape(array, [1 if index in added else next(sizes) for index in range(ndim)])


def squeeze(x: Operand, /, axis: Ints | None) -> Array:
    array = operand(x, "squeeze")
    if axis is None:
        axis = [index for index, size in enumerate(array.shape) if size == 1]
    axes = as_axes(axis, array.ndim, "squeeze")
    if any(array.shape[index] != 1 for index in axes):
        raise ArgumentError(f"squeeze: axis {axis} of shape {array.shape} is not of size 1")
    return reshape(array, [size for index, size in enumerate(array.shape) if index not in axes])


def flip(x: Operand, /, *, axis: Ints | None = None) -> Array:
    array = operand(x, "flip")
    axes = as_axes(axis, array.ndim, "flip")
    args = tuple(SliceArg(step=-1 if index in axes else 1) for index in range(array.ndim))
    return record(Slice(args), array)


def _all(name: str, arrays: Sequence[Operand]) -> list[Array]:
    if not isinstance(arrays, tuple | list):
        raise ArgumentError(f"{name}: expected a tuple or list, got {type(arrays).__name__}")
    return [operand(array, name) for array in arrays]


def concat(arrays: Sequence[Operand], /, *, axis: int | None = 0) -> Array:
    """Join along an existing axis. With `axis=None` the arrays are flattened first."""
    given = _all("concat", arrays)
    if axis is None:
        given, axis = [reshape(array, array.size) for array in given], 0
    return record(Concat(axis), *given)


def stack(arrays: Sequence[Operand], /, *, axis: int = 0) -> Array:
    """Join along a new axis."""
    given = _all("stack", arrays)
    if len(shapes := {array.shape for array in given}) != 1:
        raise ArgumentError(f"stack: expected arrays of one shape, got shapes {sorted(shapes)}")
    axis = as_axis(axis, given[0].ndim + 1, "stack")
    return concat([expand_dims(array, axis) for array in given], axis=axis)


def unstack(x: Operand, /, *, axis: int = 0) -> tuple[Array, ...]:
    array = operand(x, "unstack")
    rows = moveaxis(array, as_axis(axis, array.ndim, "unstack"), 0)
    try:
        return tuple(rows)
    except MemoryError:
        raise OutOfMemoryError(f"unstack: {len(rows)} arrays do not fit in host memory") from None
