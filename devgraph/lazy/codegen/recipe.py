"""A graph of arrays as a flat, hashable list of steps, with no views and no repeated work."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from devgraph.lazy import ops
from devgraph.lazy.ops.custom_calls import CustomCall
from devgraph.lazy.ops.fused import Fused
from devgraph.lazy.ops.kinds import ArgReduceOp, BinaryOp, ReduceOp
from devgraph.lazy.trace.array import Application, Array
from devgraph.lazy.trace.dtypes import FLOAT32, INT64, DType, is_narrow, kind_of
from devgraph.lazy.trace.layout import Layout, Shape, broadcast, replaced
from devgraph.lazy.trace.primitive import Primitive, Type, ViewPrimitive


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


SOURCES = (Input, RunValue, Literal, ops.Arange)
"""The steps that have no inputs, and that no kernel computes."""
_PICKS = (ops.Slice, ops.Gather)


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
    """For each root, the step whose result is its elements in C order. Never a source."""


def _everywhere(use: Use, shape: Shape) -> Use:
    return use.seen(Layout(shape, (0,) * len(shape), use.layout.offset))


class RecipeWriter:
    """Builds a recipe by walking a graph of arrays from its roots.

    For each array, `leaf(writer, array)` returns the source step that supplies its value, or None
    to have the walk go on to the array's inputs.
    """

    def __init__(self, leaf: Callable[[RecipeWriter, Array], Use | None]) -> None:
        self._leaf = leaf
        self._steps: list[Step] = []
        self._values: dict[Step, int] = {}
        self._uses: dict[int, Use] = {}
        self._results: dict[Application, list[Use]] = {}
        self._arrays: dict[int, Array] = {}
        """For a step, the first array that came out as its result."""
        self._least_read: dict[int, int] = {}

    def write(self, roots: Sequence[Array]) -> Recipe:
        """The recipe for `roots`. A later call goes on from the steps that are already written."""
        uses, results = self._uses, self._results
        stack = [(root, False) for root in reversed(roots)]
        while stack:
            array, ready = stack.pop()
            if id(array) in uses:
                continue
            core = array._core
            core.raise_if_failed()
            if not ready and (use := self._leaf(self, array)) is not None:
                uses[id(array)] = use
                continue
            application = core.application
            assert application is not None and application.primitive is not None
            primitive, inputs = application.primitive, application.inputs
            if not ready:
                stack.append((array, True))
                stack += [(each, False) for each in reversed(inputs)]
                continue
            if application not in results:
                given = [uses[id(each)] for each in inputs]
                if isinstance(primitive, CustomCall):
                    given = list(map(self._for_custom_call, inputs, given))
                types = [each.type for each in application.specs]
                results[application] = self._lower(primitive, given, types)
            use = uses[id(array)] = results[application][core.index]
            self._arrays.setdefault(use.value, array)
        outputs = tuple(self._owned(uses[id(root)]).value for root in roots)
        return Recipe(tuple(self._steps), outputs)

    def partly_read(self) -> list[tuple[Array, int]]:
        """Each array that is computed whole for a slice or a gather, and its least part's size."""
        return [
            (self._arrays[value], size)
            for value, size in self._least_read.items()
            if not isinstance(self._steps[value].primitive, SOURCES)
        ]

    def input(self, feed: int, array: Array) -> Use:
        layout = array._core.spec.layout
        return self._add(Input(feed), (), Type((layout.span,), array.dtype)).seen(layout)

    def parameter(self, feed: int, dtype: DType) -> Use:
        return self._add(RunValue(feed), (), Type((), dtype))

    def literal(self, value: np.generic) -> Use:
        return self._add(Literal(value.tobytes()), (), Type((), value.dtype))

    def _add(self, primitive: Hashable, inputs: Sequence[Use], type: Type) -> Use:
        step = Step(primitive, tuple(inputs), type)
        value = self._values.setdefault(step, len(self._steps))
        if value == len(self._steps):
            self._steps.append(step)
        return Use(value, Layout.dense(type.shape), type.dtype)

    def _apply(self, primitive: Primitive, *inputs: Use) -> Use:
        return self._lower(primitive, inputs, primitive.infer([use.type for use in inputs]))[0]

    def _constant(self, value: float, type: Type) -> Use:
        return _everywhere(self.literal(type.dtype.type(value)), type.shape)

    def _copy(self, use: Use) -> Use:
        return self._add(ops.AsType(use.dtype), (use,), use.type)

    def _owned(self, use: Use, borrow: tuple[type, ...] = ()) -> Use:
        """`use` as the whole result of a step that computes, or of a source among `borrow`."""
        step = self._steps[use.value]
        whole = use.layout.in_order and use.layout.size == step.type.size
        lent = isinstance(step.primitive, borrow) or not isinstance(step.primitive, SOURCES)
        return use if whole and lent else self._copy(use)

    def _for_custom_call(self, array: Array, use: Use) -> Use:
        """A number stays one. Any array, even a constant 0-d one, must be in a buffer."""
        return use if array._core.scalar is not None else self._owned(use, borrow=(Input,))

    def _lower(
        self, primitive: Primitive, inputs: Sequence[Use], types: Sequence[Type]
    ) -> list[Use]:
        if isinstance(primitive, CustomCall):
            first = self._add(primitive, inputs, types[0])
            others = enumerate(types[1:], 1)
            return [first, *(self._add(Sibling(index), (first,), type) for index, type in others)]
        if isinstance(primitive, Fused):
            outer = [use.broadcast(types[0].shape) for use in inputs]
            inner: list[Use] = []
            for part, refs in primitive.steps:
                given = [(outer if ref.kind == "input" else inner)[ref.index] for ref in refs]
                inner.append(self._apply(part, *given))
            return [inner[index] for index in primitive.outputs]
        return [self._lower_one(primitive, inputs, types[0])]

    def _lower_one(self, primitive: Primitive, inputs: Sequence[Use], type: Type) -> Use:
        if 0 in type.shape:
            return self._constant(0, type)
        if primitive.accumulates and is_narrow(type.dtype):
            wide = self._lower_one(primitive, inputs, type._replace(dtype=FLOAT32))
            return self._apply(ops.AsType(type.dtype), wide)
        picks = isinstance(primitive, _PICKS) and type.size < inputs[0].layout.size
        if picks and (value := inputs[0].value) in self._arrays:
            self._least_read[value] = min(type.size, self._least_read.get(value, type.size))
        match primitive:
            case ops.AsType() if inputs[0].dtype == type.dtype:
                return inputs[0]
            case ops.Elementwise():
                inputs = [use.broadcast(type.shape) for use in inputs]
            case ops.Full():
                return inputs[0].broadcast(type.shape)
            case ViewPrimitive():
                if (layout := primitive.view(inputs[0].layout)) is not None:
                    return inputs[0].seen(layout)
                return self._copy(inputs[0]).seen(Layout.dense(type.shape))
            case ops.Reduce(op) if 0 in inputs[0].shape:
                return self._constant(op in (ReduceOp.PROD, ReduceOp.ALL), type)
            case ops.Fast() if 0 in inputs[0].shape:
                return self._constant(-np.inf, type)
            case ops.ArgReduce():
                return self._position(primitive, inputs[0])
            case ops.Matmul():
                return self._matmul(inputs[0], inputs[1], type)
        return self._add(primitive, inputs, type)

    def _position(self, primitive: ops.ArgReduce, use: Use) -> Use:
        """The extreme, then the least index that has it: both passes are plain reductions."""
        axis = primitive.axis_of(use.shape)
        op = ReduceOp.MAX if primitive.op is ArgReduceOp.ARGMAX else ReduceOp.MIN
        extreme = self._apply(ops.Reduce(op, (axis,)), use).expanded(axis)
        hit = self._apply(ops.Binary(BinaryOp.EQUAL), use, extreme)
        if kind_of(use.dtype) == "f":
            is_nan = self._apply(ops.Binary(BinaryOp.NOT_EQUAL), use, use)
            hit = self._apply(ops.Binary(BinaryOp.BITWISE_OR), hit, is_nan)
        size = use.shape[axis]
        along = Layout(use.shape, replaced((0,) * len(use.shape), axis, 1))
        index = self._apply(ops.Arange(size)).seen(along)
        found = self._apply(ops.Where(), hit, index, self.literal(INT64.type(size - 1)))
        return self._apply(ops.Reduce(ReduceOp.MIN, (axis,)), found)

    def _matmul(self, a: Use, b: Use, type: Type) -> Use:
        a = a.expanded(0) if len(a.shape) == 1 else a
        b = b.expanded(1) if len(b.shape) == 1 else b
        batch = broadcast("matmul", a.shape[:-2], b.shape[:-2])
        a, b = a.broadcast(batch + a.shape[-2:]), b.broadcast(batch + b.shape[-2:])
        rows, inner, cols = *a.shape[-2:], b.shape[-1]
        if rows > 1 and cols > 1 and inner > 1 and type.dtype.kind == "f":
            return self._add(ops.Matmul(), (a, b), type)
        # Tiles gain nothing for a vector, and integers need wrap-around: fuse into a reduction.
        ndim = len(a.shape)
        terms = self._apply(ops.Binary(BinaryOp.MULTIPLY), a.expanded(ndim), b.expanded(ndim - 2))
        total = self._apply(ops.Reduce(ReduceOp.SUM, (ndim - 1,)), terms)
        return self._apply(ops.Reshape(type.shape), self._apply(ops.AsType(type.dtype), total))
