"""Reading and replacing a block of an array, at a place that may be known only on the device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from devgraph.backend import ArgumentError
from devgraph.lazy.ops import rules
from devgraph.lazy.ops.creation import arange
from devgraph.lazy.ops.elementwise import astype, clip, where
from devgraph.lazy.ops.indexing import take
from devgraph.lazy.ops.manipulation import Slice, reshape
from devgraph.lazy.trace.array import Array, Operand, operand, record, scalar
from devgraph.lazy.trace.dtypes import INT64, computed
from devgraph.lazy.trace.layout import Ints, Shape, SliceArg, as_shape, replaced
from devgraph.lazy.trace.primitive import Arrays, Derivatives, Marks, Type
from devgraph.runtime.layout import describe


class _Block(rules.Linear, rules.Composite, variant=False):
    """Its formula works by index, for a batch in which each member has its own start."""

    arity = None

    def check(self, shape: Shape, sizes: Shape, start: Sequence[Type]) -> None:
        if len(sizes) != len(shape) or any(map(int.__gt__, sizes, shape)):
            raise self.error(f"a block of shape {sizes} does not fit an array of shape {shape}")
        if len(start) != len(shape):
            raise self.error(f"expected a start for each axis of shape {shape}, got {len(start)}")
        for each in start:
            if each.shape or each.dtype.kind not in "iu":
                given = f"{each.dtype} of shape {each.shape}"
                raise self.error(f"expected one integer as the start of each axis, got {given}")


def _clamped(start: Array, room: int) -> Array:
    return astype(clip(start, 0, room), INT64, copy=False)


@dataclass(frozen=True)
class DynamicSlice(_Block):
    """Inputs: the array, then a 0-d start for each axis."""

    sizes: Shape
    name = "dynamic_slice"

    def __post_init__(self) -> None:
        self._set("sizes", as_shape(self.sizes, self.name))

    def rule(self, inputs: Sequence[Type]) -> Type:
        if not inputs:
            raise self.error("expected an array and its starts")
        self.check(inputs[0].shape, self.sizes, inputs[1:])
        return Type(self.sizes, inputs[0].dtype)

    def formula(self, *inputs: Array) -> Arrays:
        array, *starts = inputs
        for axis, (start, size) in enumerate(zip(starts, self.sizes, strict=True)):
            if room := array.shape[axis] - size:
                array = take(array, _clamped(start, room) + arange(size), axis=axis)
        return [array]

    def vjp(
        self, primals: Arrays, cotangents: Derivatives, outputs: Arrays, wanted: Marks
    ) -> Derivatives:
        array, *starts = primals
        whole = record(SliceUpdate(), rules.zeros(array), *cotangents, *starts)
        return [whole, *[None] * len(starts)]

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        if any(batched[1:]):
            return super().vmap(inputs, batched)
        array, *starts = inputs
        return [record(DynamicSlice((len(array), *self.sizes)), array, scalar(0, INT64), *starts)]


@dataclass(frozen=True)
class SliceUpdate(_Block):
    """Inputs: the array, an update of its dtype, then a 0-d start for each axis."""

    name = "slice_update"
    linear = 2

    def rule(self, inputs: Sequence[Type]) -> Type:
        if len(inputs) < 2:
            raise self.error("expected an array, an update and its starts")
        array, update, *start = inputs
        self.check(array.shape, update.shape, start)
        if update.dtype != array.dtype:
            raise self.error(f"cannot put a {update.dtype} update into an array of {array.dtype}")
        return array

    def formula(self, *inputs: Array) -> Arrays:
        array, update, *starts = inputs
        inside = operand(True, self.name)
        for axis, (start, size) in enumerate(zip(starts, update.shape, strict=True)):
            if not size:
                return [array]
            if room := array.shape[axis] - size:
                places = arange(array.shape[axis]) - _clamped(start, room)
                nearest = clip(places, 0, size - 1)
                update = take(update, nearest, axis=axis)
                inside &= reshape(nearest == places, replaced((1,) * array.ndim, axis, -1))
        return [where(inside, update, array)]

    def vjp(
        self, primals: Arrays, cotangents: Derivatives, outputs: Arrays, wanted: Marks
    ) -> Derivatives:
        _, update, *starts = primals
        rest = record(self, *cotangents, rules.zeros(update), *starts)
        block = record(DynamicSlice(update.shape), *cotangents, *starts)
        return [rest, block, *[None] * len(starts)]

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        if any(batched[2:]):
            return super().vmap(inputs, batched)
        size = rules.batch_size(inputs, batched)
        array, update = (rules.with_batch(inputs[at], batched[at], size) for at in (0, 1))
        return [record(self, array, update, scalar(0, INT64), *inputs[2:])]


def _starts(name: str, start: object, shape: Shape) -> list[Array]:
    if isinstance(start, np.ndarray) and start.size <= len(shape):
        start = start.tolist()
    if isinstance(start, Array) and start.ndim == 1 and len(start) == len(shape):
        start = list(start)
    if not isinstance(start, tuple | list):
        if len(shape) != 1:
            raise ArgumentError(
                f"{name}: expected a start for each axis of shape {shape}, got {describe(start)}"
            )
        start = [start]
    # An int may be too large for any dtype, and is clamped later in any case.
    entries = (
        min(max(each, 0), max(shape, default=0)) if type(each) is int else each for each in start
    )
    arrays = (operand(each, name) for each in entries)
    return [reshape(each, ()) if each.shape == (1,) else each for each in arrays]


def dynamic_slice(x: Operand, /, start: Sequence[Operand] | Array, sizes: Ints) -> Array:
    """The block of shape `sizes` at `start`, which is clamped so that the block lies inside `x`."""
    array, primitive = operand(x, "dynamic_slice"), DynamicSlice(sizes)  # type: ignore[arg-type]
    starts = _starts(primitive.name, start, array.shape)
    result = record(primitive, array, *starts)
    known = [each._core.scalar for each in starts]
    if not all(isinstance(each, np.integer) for each in known):
        return result
    args = []
    for place, size, whole in zip(known, primitive.sizes, array.shape, strict=True):
        first = min(max(int(place), 0), whole - size)  # type: ignore[arg-type]
        args.append(SliceArg(first, first + size))
    return record(Slice(tuple(args)), array)


def slice_update(x: Operand, /, update: Operand, start: Sequence[Operand] | Array) -> Array:
    """`x` with `update` at `start`, which is clamped so that the update lies inside `x`.

    Nothing is copied if the old `x` is needed no more, and is donated or an intermediate result.
    """
    primitive = SliceUpdate()
    array = operand(x, primitive.name)
    block = operand(update, primitive.name, array.dtype)
    if np.can_cast(computed(block.dtype), computed(array.dtype), "same_kind"):
        block = astype(block, array.dtype, copy=False)
    if block.ndim < array.ndim:
        block = reshape(block, (1,) * (array.ndim - block.ndim) + block.shape)
    return record(primitive, array, block, *_starts(primitive.name, start, array.shape))
