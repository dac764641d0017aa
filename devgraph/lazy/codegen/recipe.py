"""A graph of arrays as a flat, hashable list of steps, with no views and no repeated work."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from devgraph.lazy import ops
from devgraph.lazy.ops.custom_calls import CustomCall
from devgraph.lazy.trace.dtypes import DType
from devgraph.lazy.trace.layout import Layout, Shape
from devgraph.lazy.trace.primitive import Type


@dataclass(frozen=True)
class Input:
    """A buffer that each run supplies. `feed` is its position among all that a run supplies."""

    feed: int


@dataclass(frozen=True)
class RunValue:
    """A number that each run supplies."""

    feed: int


class InputBits(Input):
    """A float64 buffer that kernels read as uint64."""


class ParameterBits(RunValue):
    """A float64 number that kernels take as a uint64 with the same bits."""


@dataclass(frozen=True)
class Literal:
    """A number that is written into the kernels. As bytes, -0.0 is not 0.0 and NaN is NaN."""

    bits: bytes


@dataclass(frozen=True)
class Sibling:
    """A further output of the step that is its input."""

    index: int


@dataclass(frozen=True)
class Product:
    """A few vectors times a matrix, which is read once. Inputs: the matrix, then the vectors.

    There are `batches` products, each of `count` vectors of `depth` elements, which give `count`
    vectors of `width`. An array may have any shape that `cut` can group into its three sizes.
    """

    batches: int
    count: int
    depth: int
    width: int
    transposed: bool
    """Whether the matrix is (width, depth), and not (depth, width)."""
    swapped: bool
    """Whether the result is (width, count), and not (count, width)."""

    @property
    def result_sizes(self) -> Shape:
        return self.batches, *(self.count, self.width)[:: -1 if self.swapped else 1]


@dataclass(frozen=True)
class Nested:
    """A loop or a branch. The feeds of its recipes are its inputs, which are whole values."""

    loops: bool
    recipes: tuple[Recipe, ...]
    carried: tuple[int | None, ...]
    """For each output, the input that it starts as or is an update of."""


OPAQUE = (CustomCall, Nested)
"""The steps that add nodes of their own. `Sibling` steps for their further outputs follow them."""
UPDATES = (ops.SliceUpdate, ops.Scatter)
"""The steps that change a part of their first input."""
SOURCES = (Input, RunValue, Literal, ops.Arange)
"""The steps that have no inputs, and that no kernel computes."""


class Use(NamedTuple):
    """The result of step number `value`, seen through a layout."""

    value: int
    layout: Layout
    dtype: DType

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def type(self) -> Type:
        return Type(self.layout.shape, self.dtype)

    def covers(self, step: Step) -> bool:
        """Whether this is all of the result of its `step`, in C order."""
        return self.layout.in_order and self.layout.size == step.type.size

    def seen(self, layout: Layout) -> Use:
        return Use(self.value, layout, self.dtype)

    def broadcast(self, shape: Shape) -> Use:
        return self.seen(self.layout.broadcast(shape))

    def expanded(self, axis: int) -> Use:
        """With a new axis of size 1 before `axis`."""
        shape, strides, offset = self.layout
        shape, strides = (*shape[:axis], 1, *shape[axis:]), (*strides[:axis], 0, *strides[axis:])
        return self.seen(Layout(shape, strides, offset))


class Step(NamedTuple):
    """One operation, with a dense result. An element-wise one's inputs already have its shape."""

    primitive: Hashable
    inputs: tuple[Use, ...]
    type: Type


class Recipe(NamedTuple):
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    """For each root, the step whose result is its elements in C order.

    It is no source, unless it is an `Input` that the writer was allowed to pass through.
    """

    def results(self, value: int) -> range:
        """Step number `value` and its siblings."""
        end = value + 1
        while end < len(self.steps) and isinstance(self.steps[end].primitive, Sibling):
            end += 1
        return range(value, end)

    @property
    def has_custom_call(self) -> bool:
        return any(
            isinstance(primitive, CustomCall)
            or (isinstance(primitive, Nested) and any(r.has_custom_call for r in primitive.recipes))
            for primitive, _, _ in self.steps
        )
