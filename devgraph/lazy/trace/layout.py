"""Shapes, axes and strides."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

from devgraph.backend import ArgumentError
from devgraph.runtime.layout import IndexingError, describe
from devgraph.runtime.messages import bad_input

Shape: TypeAlias = tuple[int, ...]
Ints: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
"""What a user may give as a shape or as axes."""

_MAX_SIZE = 2**60
MAX_DIMENSIONS = 64


def as_int(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentError(f"{what}: expected an int, got {describe(value)}") from None


def as_ints(values: Ints, what: str) -> Shape:
    """One int, or a tuple or list of them, as a tuple."""
    items = values if isinstance(values, tuple | list) else (values,)
    return tuple([as_int(item, what) for item in items])


def as_shape(shape: Ints, name: str) -> Shape:
    sizes = as_ints(shape, f"{name}: shape")
    if any(size < 0 for size in sizes):
        raise ArgumentError(f"{name}: shape {describe(sizes)} has a negative size")
    if len(sizes) > MAX_DIMENSIONS:
        raise ArgumentError(f"{name}: expected up to {MAX_DIMENSIONS} axes, got {len(sizes)}")
    if math.prod(size or 1 for size in sizes) > _MAX_SIZE:
        message = f"{name}: shape {describe(sizes)} has more than 2**60 elements"
        raise bad_input(OverflowError, message)
    return sizes


def as_axis(axis: SupportsIndex, ndim: int, name: str) -> int:
    """`axis` counted from the front."""
    index = as_int(axis, f"{name}: axis")
    if not -ndim <= index < ndim:
        raise IndexingError(f"{name}: axis {describe(index)} is out of range for {ndim} dimensions")
    return index % ndim


def as_axes(axes: Ints | None, ndim: int, name: str) -> Shape:
    """Distinct axes counted from the front, in the order given. None means all."""
    if axes is None:
        return tuple(range(ndim))
    result = tuple(as_axis(axis, ndim, name) for axis in as_ints(axes, f"{name}: axis"))
    if len(set(result)) != len(result):
        raise ArgumentError(f"{name}: axes {axes} name one axis twice")
    return result


def broadcast(name: str, *shapes: Shape) -> Shape:
    """The shape that all `shapes` broadcast to."""
    result: Shape = ()
    for shape in shapes:
        if not result:
            result = shape
        elif shape and shape != result:
            pad = len(shape) - len(result)
            pairs = list(zip((1,) * pad + result, (1,) * -pad + shape, strict=True))
            if any(a != b and 1 not in (a, b) for a, b in pairs):
                listed = " and ".join(map(str, shapes))
                raise ArgumentError(f"{name}: shapes {listed} do not broadcast")
            result = tuple(b if a == 1 else a for a, b in pairs)
    return result


def replaced(values: Shape, axis: int, value: int) -> Shape:
    return (*values[:axis], value, *values[axis + 1 :])


@dataclass(frozen=True)
class SliceArg:
    """`start:stop:step` for one dimension, with Python's meaning."""

    start: int | None = None
    stop: int | None = None
    step: int | None = None

    def __post_init__(self) -> None:
        for field in ("start", "stop", "step"):
            value = getattr(self, field)
            if value is not None:
                object.__setattr__(self, field, as_int(value, f"slice: {field}"))
        if self.step == 0:
            raise ArgumentError("slice: step must not be zero")

    def positions(self, size: int) -> range:
        """The positions that this picks from a dimension of `size`."""
        return range(size)[self.start : self.stop : self.step]


@dataclass(frozen=True)
class Flags:
    """How an array's elements lie in memory."""

    contiguous: bool
    """They fill one range of memory with no gap and no repeat, in some order."""
    row_contiguous: bool
    """They fill one range in C order."""
    col_contiguous: bool
    """They fill one range in Fortran order."""


class Layout(NamedTuple):
    """Where each element lies in a flat buffer. Strides and offset count elements."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def dense(shape: Shape) -> Layout:
        strides, step = [], 1
        for size in reversed(shape):
            strides.append(step)
            step *= size or 1
        return Layout(shape, tuple(reversed(strides)))

    @staticmethod
    def lowest_first(shape: Shape, strides: Shape) -> Layout:
        """The layout with these strides whose lowest address is zero."""
        lowest, _ = Layout(shape, strides).extent
        return Layout(shape, strides, -lowest)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def extent(self) -> tuple[int, int]:
        """The lowest position, and one past the highest."""
        if 0 in self.shape:
            return 0, 0
        reach = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        low = sum(step for step in reach if step < 0)
        return self.offset + low, self.offset + sum(reach) - low + 1

    @property
    def span(self) -> int:
        """How many positions lie from the lowest to the highest."""
        start, stop = self.extent
        return stop - start

    @property
    def in_order(self) -> bool:
        """Whether the elements follow one another in C order."""
        if self.strides == Layout.dense(self.shape).strides:
            return True
        runs = self.runs(range(len(self.shape)))
        return 0 in self.shape or not runs or runs == [(self.size, 1)]

    @property
    def flags(self) -> Flags:
        axes = range(len(self.shape))
        forward = Layout(self.shape, tuple(map(abs, self.strides)))
        by_stride = sorted(axes, key=lambda axis: -forward.strides[axis])
        return Flags(
            forward.permute(by_stride).in_order, self.in_order, self.permute(axes[::-1]).in_order
        )

    def runs(self, axes: Sequence[int]) -> list[tuple[int, int]]:
        """(size, stride) of `axes`, after merging neighbours that step as one."""
        runs: list[tuple[int, int]] = []
        outer_size, outer_stride = 1, None
        for axis in axes:
            size, stride = self.shape[axis], self.strides[axis]
            if size == 1:
                continue
            if outer_stride == size * stride:
                size *= outer_size
                runs.pop()
            runs.append((size, stride))
            outer_size, outer_stride = size, stride
        return runs

    def permute(self, axes: Sequence[int]) -> Layout:
        shape = tuple(self.shape[axis] for axis in axes)
        return Layout(shape, tuple(self.strides[axis] for axis in axes), self.offset)

    def broadcast(self, shape: Shape) -> Layout:
        if shape == self.shape:
            return self
        pad = len(shape) - len(self.shape)
        own = zip(self.shape, self.strides, shape[pad:], strict=True)
        strides = tuple(stride if size == wanted else 0 for size, stride, wanted in own)
        return Layout(shape, (0,) * pad + strides, self.offset)

    def slice(self, args: Sequence[SliceArg]) -> Layout:
        shape, strides, offset = [], [], self.offset
        for arg, size, stride in zip(args, self.shape, self.strides, strict=True):
            picked = arg.positions(size)
            shape.append(len(picked))
            strides.append(stride * picked.step if len(picked) > 1 else stride)
            offset += stride * picked.start if picked else 0
        return Layout(tuple(shape), tuple(strides), offset)

    def reshape(self, shape: Shape) -> Layout | None:
        """The same elements under another shape, or None if no strides can describe that."""
        if self.in_order:
            return Layout(shape, Layout.dense(shape).strides, self.offset)
        runs = self.runs(range(len(self.shape)))
        strides, left, stride = [], 1, 1
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return Layout(shape, tuple(reversed(strides)), self.offset)


def cut(shape: Shape, sizes: Sequence[int]) -> list[Shape] | None:
    """The axes of `shape` in consecutive groups that have these sizes, if there are such groups."""
    groups, axis = [], 0
    for size in sizes:
        start = axis
        while axis < len(shape) and math.prod(shape[start:axis]) < size:
            axis += 1
        if math.prod(shape[start:axis]) != size:
            return None
        groups.append(tuple(range(start, axis)))
    return groups
