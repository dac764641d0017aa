"""Picking and replacing elements. No index, however wrong, touches memory outside an array."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from devgraph.lazy.ops import rules
from devgraph.lazy.ops.creation import arange, full
from devgraph.lazy.ops.elementwise import clip, where
from devgraph.lazy.ops.kinds import ScatterReduce
from devgraph.lazy.ops.manipulation import permute_dims, reshape
from devgraph.lazy.trace.array import Array, Operand, operand, record
from devgraph.lazy.trace.dtypes import computed
from devgraph.lazy.trace.layout import Shape, as_axis, broadcast, replaced
from devgraph.lazy.trace.primitive import AlongAxis, Arrays, Derivatives, Marks, Type
from devgraph.runtime.layout import IndexingError


class _Indexed(rules.Linear, AlongAxis, variant=False):
    def indexed_shape(self, array: Type, indices: Type) -> Shape:
        """The shape of the elements that `indices` pick."""
        if indices.dtype.kind not in "iu":
            raise IndexingError(f"{self.name}: expected integer indices, got {indices.dtype}")
        if len(indices.shape) != len(array.shape):
            raise self.error(f"indices {indices.shape} and array {array.shape} differ in rank")
        lines = replaced(array.shape, self.axis_of(array.shape), 1)
        return broadcast(self.name, lines, indices.shape)


@dataclass(frozen=True)
class Gather(_Indexed):
    """`take_along_axis`. Inputs: the array and the indices."""

    axis: int
    arity = 2

    def rule(self, inputs: Sequence[Type]) -> Type:
        array, indices = inputs
        result = Type(self.indexed_shape(array, indices), array.dtype)
        if result.size and not array.size:
            message = f"{self.name}: cannot take from an empty axis of shape {array.shape}"
            raise IndexingError(message)
        return result

    def vjp(
        self, primals: Arrays, cotangents: Derivatives, outputs: Arrays, wanted: Marks
    ) -> Derivatives:
        (array, indices), axis = primals, self.axis_of(primals[0].shape)
        size = array.shape[axis]
        # Many lines may read one line of the array. Their indices become one longer line.
        others = [at for at in range(array.ndim) if at != axis]
        shared = [at for at in others if array.shape[at] < indices.shape[at]]
        order = [at for at in range(array.ndim) if at not in shared]
        order[order.index(axis) : order.index(axis)] = shared

        def joined(each: Array) -> Array:
            shape = tuple(1 if at in shared else n for at, n in enumerate(each.shape))
            return reshape(permute_dims(each, order), replaced(shape, axis, -1))

        places, updates = map(joined, [clip(indices, -size, size - 1), *cotangents])
        return [scatter(rules.zeros(array), places, updates, axis=axis, reduce="sum"), None]

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        array, indices = (rules.with_batch(*pair, 1) for pair in zip(inputs, batched, strict=True))
        return [record(self.behind_batch(), array, indices)]


@dataclass(frozen=True)
class Scatter(_Indexed):
    """Inputs: the array, the indices and the updates."""

    reduce: ScatterReduce
    axis: int
    arity = 3

    def __post_init__(self) -> None:
        self._set_member("reduce", ScatterReduce)
        self._set("accumulates", self.reduce is ScatterReduce.SUM)
        super().__post_init__()

    def rule(self, inputs: Sequence[Type]) -> Type:
        array, indices, updates = inputs
        shape, axis = self.indexed_shape(array, indices), self.axis_of(array.shape)
        if replaced(shape, axis, array.shape[axis]) != array.shape:
            raise self.error(f"indices {indices.shape} do not broadcast to array {array.shape}")
        if broadcast(self.name, updates.shape, shape) != shape:
            raise self.error(f"updates {updates.shape} do not broadcast to indices {shape}")
        if not np.can_cast(computed(updates.dtype), computed(array.dtype), "same_kind"):
            raise self.error(f"cannot put {updates.dtype} updates into an array of {array.dtype}")
        return array

    def jvp(self, primals: Arrays, tangents: Derivatives, outputs: Arrays) -> Derivatives:
        array, updates = rules.filled(tangents[::2], primals[::2])
        return [record(self, array, primals[1], updates)]

    def vjp(
        self, primals: Arrays, cotangents: Derivatives, outputs: Arrays, wanted: Marks
    ) -> Derivatives:
        (cotangent,), indices = cotangents, primals[1]
        axis = self.axis_of(cotangent.shape)
        if self.reduce is ScatterReduce.SUM:
            size = cotangent.shape[axis]
            rest, counts = cotangent, clip(indices, -size, size - 1) == indices
        else:
            # Of the updates to one place, only the last counts.
            rest = scatter(cotangent, indices, 0, axis=axis)
            numbers = arange(indices.shape[axis]).reshape(replaced((1,) * indices.ndim, axis, -1))
            lines = replaced(indices.shape, axis, cotangent.shape[axis])
            last = scatter(full(lines, -1), indices, numbers, axis=axis)
            counts = take_along_axis(last, indices, axis=axis) == numbers
        return [rest, None, where(counts, take_along_axis(cotangent, indices, axis=axis), 0)]

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        array = rules.with_batch(inputs[0], batched[0], rules.batch_size(inputs, batched))
        indices = rules.with_batch(inputs[1], batched[1], 1)
        updates = rules.aligned(inputs[2], batched[2], array.ndim - 1)
        return [record(self.behind_batch(), array, indices, updates)]


def take_along_axis(x: Operand, indices: Operand, /, *, axis: int = -1) -> Array:
    """Pick along `axis`. A negative index counts from the end; one out of range is clamped."""
    name = "take_along_axis"
    return record(Gather(axis), operand(x, name), operand(indices, name))


def take(x: Operand, indices: Operand, /, *, axis: int | None = None) -> Array:
    """Pick the same `indices` from every line along `axis`, as `take_along_axis` does."""
    array, picks = operand(x, "take"), operand(indices, "take")
    if axis is None:
        array, axis = reshape(array, array.size), 0
    axis = as_axis(axis, array.ndim, "take")
    line = reshape(picks, replaced((1,) * array.ndim, axis, picks.size))
    shape = array.shape[:axis] + picks.shape + array.shape[axis + 1 :]
    return reshape(take_along_axis(array, line, axis=axis), shape)


def scatter(
    x: Operand,
    indices: Operand,
    updates: Operand,
    /,
    *,
    axis: int = -1,
    reduce: ScatterReduce | str = "replace",
) -> Array:
    """A copy of `x` with `updates` put where `take_along_axis` would take from.

    Updates to one place apply in order, so the last wins with "replace" and all count with
    "sum". An update whose index is out of range is dropped.
    """
    array = operand(x, "scatter")
    inputs = (array, operand(indices, "scatter"), operand(updates, "scatter", array.dtype))
    return record(Scatter(reduce, axis), *inputs)  # type: ignore[arg-type]
