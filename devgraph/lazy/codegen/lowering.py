"""Writes the recipe for a graph of arrays, and lowers each operation to what kernels do."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Hashable, Sequence

import numpy as np

from devgraph.lazy import ops
from devgraph.lazy.codegen.recipe import (
    SOURCES,
    UPDATES,
    Input,
    Literal,
    Nested,
    Product,
    Recipe,
    RunValue,
    Sibling,
    Step,
    Use,
)
from devgraph.lazy.ops.bodies import Body
from devgraph.lazy.ops.custom_calls import CustomCall
from devgraph.lazy.ops.fused import Fused, FusedRef
from devgraph.lazy.ops.kinds import ArgReduceOp, BinaryOp, ReduceOp
from devgraph.lazy.trace.array import Application, Array
from devgraph.lazy.trace.dtypes import FLOAT32, INT64, DType, is_narrow, kind_of
from devgraph.lazy.trace.layout import Layout, Shape, broadcast, cut, replaced
from devgraph.lazy.trace.primitive import Primitive, Type, ViewPrimitive

_PICKS = (ops.Slice, ops.Transpose, ops.Gather, ops.DynamicSlice)
"""These only choose elements, so they are done before a narrow array is widened."""
_FEW_VECTORS = 16
_DEPTH_PER_VECTOR = 32
_LEAST_SIDE = 16
_MOST_DEPTH = 1 << 15
"""A longer product with a vector is a reduction, whose pieces keep its rounding error small."""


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

    def write(self, roots: Sequence[Array], lent: Container[int] = ()) -> Recipe:
        """The recipe for `roots`. A later call goes on from the steps that are already written.

        A root that is one of the feeds `lent`, unchanged, is not copied.
        """
        uses, results = self._uses, self._results
        # An array comes up a second time with its inputs, once those are written.
        stack: list[tuple[Array, Sequence[Array] | None]] = [(a, None) for a in reversed(roots)]
        while stack:
            array, inputs = stack.pop()
            if id(array) in uses:
                continue
            core = array._core
            core.raise_if_failed()
            if inputs is None and (use := self._leaf(self, array)) is not None:
                uses[id(array)] = use
                continue
            application = core.application
            assert application is not None and application.primitive is not None
            if inputs is None:
                stack.append((array, inputs := application.inputs))
                stack += [(each, None) for each in reversed(inputs)]
                continue
            primitive = application.primitive
            if application not in results:
                given = [uses[id(each)] for each in inputs]
                if isinstance(primitive, CustomCall):
                    given = self._for_custom_call(
                        given, [a._core.scalar is not None for a in inputs]
                    )
                types = [each.type for each in application.specs]
                results[application] = self._lower(primitive, given, types)
            use = uses[id(array)] = results[application][core.index]
            self._arrays.setdefault(use.value, array)
        outputs = tuple(self._owned(uses[id(root)], lent).value for root in roots)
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

    def _owned(self, use: Use, lent: Container[int] | None = None) -> Use:
        """`use` as the whole result of a step that computes, or of an input among `lent`.

        By default any input will do.
        """
        step = self._steps[use.value]
        source = step.primitive
        may_lend = isinstance(source, Input) and (lent is None or source.feed in lent)
        usable = may_lend or not isinstance(source, SOURCES)
        return use if usable and use.covers(step) else self._copy(use)

    def _for_custom_call(self, uses: Sequence[Use], numbers: Sequence[bool]) -> list[Use]:
        """A number stays one. Any array, even a constant 0-d one, must be in a buffer."""
        return [u if number else self._owned(u) for u, number in zip(uses, numbers, strict=True)]

    def _unwidened(self, use: Use) -> Use:
        """If `use` is a narrow float array as float32, that array: kernels widen as they load."""
        step = self._steps[use.value]
        if step.primitive != ops.AsType(FLOAT32) or not is_narrow(step.inputs[0].dtype):
            return use
        (source,) = step.inputs
        if source.layout.in_order:
            return source.seen(use.layout._replace(offset=use.layout.offset + source.layout.offset))
        return source if use.layout == Layout.dense(source.shape) else use

    def _several(
        self, primitive: Hashable, inputs: Sequence[Use], types: Sequence[Type]
    ) -> list[Use]:
        first = self._add(primitive, inputs, types[0])
        others = enumerate(types[1:], 1)
        return [first, *(self._add(Sibling(index), (first,), type) for index, type in others)]

    def _lower(
        self, primitive: Primitive, inputs: Sequence[Use], types: Sequence[Type]
    ) -> list[Use]:
        if isinstance(primitive, CustomCall):
            return self._several(primitive, inputs, types)
        if isinstance(primitive, ops.Control):
            return self._several(*self._nested(primitive, inputs), types)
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
        if isinstance(primitive, _PICKS):
            first = self._unwidened(inputs[0])
            if first != inputs[0]:
                part = self._apply(primitive, first, *inputs[1:])
                return self._apply(ops.AsType(type.dtype), part)
            if type.size < first.layout.size and (value := first.value) in self._arrays:
                self._least_read[value] = min(type.size, self._least_read.get(value, type.size))
        match primitive:
            case ops.AsType() if inputs[0].dtype == type.dtype:
                return inputs[0]
            case ops.Where() if inputs[1] == inputs[2]:
                return inputs[1].broadcast(type.shape)
            case ops.Elementwise():
                inputs = [use.broadcast(type.shape) for use in inputs]
            case ops.Full():
                return inputs[0].broadcast(type.shape)
            case ops.SliceUpdate() if 0 in inputs[1].shape:
                return inputs[0]
            case ViewPrimitive():
                if (layout := primitive.view(inputs[0].layout)) is not None:
                    return inputs[0].seen(layout)
                return self._copy(inputs[0]).seen(Layout.dense(type.shape))
            case ops.Reduce(op) if 0 in inputs[0].shape:
                return self._constant(op in (ReduceOp.PROD, ReduceOp.ALL), type)
            case ops.Fast() if 0 in inputs[0].shape:
                return self._constant(-np.inf, type)
            case ops.Attention() if inputs[2].shape[-2] == 0:
                return self._constant(0, type)
            case ops.Attention():
                inputs = [*map(self._unwidened, inputs[:3]), *inputs[3:]]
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
        a, b = self._unwidened(a), self._unwidened(b)
        a = a.expanded(0) if len(a.shape) == 1 else a
        b = b.expanded(1) if len(b.shape) == 1 else b
        inner, cols = b.shape[-2:]
        # One matrix for a whole batch is read once, if the batch can count as more rows.
        shared = inner and b.layout.size == inner * cols
        if shared and (stacked := a.layout.reshape((a.layout.size // inner, inner))):
            a = a.seen(stacked)
            b = b.seen(Layout((inner, cols), b.layout.strides[-2:], b.layout.offset))
        batch = broadcast("matmul", a.shape[:-2], b.shape[:-2])
        a, b = a.broadcast(batch + a.shape[-2:]), b.broadcast(batch + b.shape[-2:])
        rows, floats = a.shape[-2], type.dtype.kind == "f"
        if floats and _streams(rows, inner, cols):
            swapped = cols < rows
            matrix, vectors = (a, _flipped(b)) if swapped else (_flipped(b), a)
            return self._product(matrix, vectors, swapped, type)
        if floats and min(rows, inner, cols) > 1:
            result = self._add(ops.Matmul(), (a, b), Type((*batch, rows, cols), type.dtype))
            return self._apply(ops.Reshape(type.shape), result)
        # Tiles gain nothing for a vector, and integers need wrap-around: fuse into a reduction.
        ndim = len(a.shape)
        pair = a.expanded(ndim), b.expanded(ndim - 2)
        shape = broadcast("matmul", *(use.shape for use in pair))
        wide = (
            self._apply(ops.AsType(FLOAT32), use.broadcast(shape)) if is_narrow(use.dtype) else use
            for use in pair
        )
        terms = self._apply(ops.Binary(BinaryOp.MULTIPLY), *wide)
        total = self._apply(ops.Reduce(ReduceOp.SUM, (ndim - 1,)), terms)
        return self._apply(ops.Reshape(type.shape), self._apply(ops.AsType(type.dtype), total))

    def _product(self, matrix: Use, vectors: Use, swapped: bool, type: Type) -> Use:
        """`matrix` is (..., width, depth), and `vectors` is (..., count, depth)."""
        *batch, width, depth = matrix.shape
        batches, count = math.prod(batch), vectors.shape[-2]
        transposed = not _flipped(matrix).layout.in_order
        matrix = matrix if transposed else _flipped(matrix)
        inputs = []
        for use in (matrix, vectors):
            # Element-wise work can join the product only in the shape that it is done in.
            step = self._steps[use.value]
            fits = use.covers(step) and cut(step.type.shape, (batches, *use.shape[-2:]))
            inputs.append(use.seen(Layout.dense(step.type.shape)) if fits else use)
        return self._add(Product(batches, count, depth, width, transposed, swapped), inputs, type)

    def _nested(self, primitive: ops.Control, given: Sequence[Use]) -> tuple[Nested, list[Use]]:
        """The step for a loop or a branch, and its inputs."""
        loops = isinstance(primitive, ops.While)
        own = len(primitive.bodies[0].outputs) if loops else 1
        inputs = [self._owned(use) for use in given[:own]]
        sources = [
            (Step(Input(feed), (), Type((use.layout.size,), use.dtype)), Layout.dense(use.shape))
            for feed, use in enumerate(inputs)
        ]
        feeds: dict[int, int] = {}
        for use in given[own:]:
            step = self._steps[use.value]
            if not isinstance(step.primitive, Literal | ops.Arange):
                feed = feeds.setdefault(use.value, len(inputs))
                if feed == len(inputs):
                    inputs.append(use.seen(Layout.dense(step.type.shape)))
                kind = RunValue if isinstance(step.primitive, RunValue) else Input
                step = Step(kind(feed), (), step.type)
            sources.append((step, use.layout))
        recipes = tuple(RecipeWriter(self._leaf).body(body, sources) for body in primitive.bodies)
        if loops:
            return Nested(True, recipes, tuple(range(own))), inputs
        origins = zip(*([_origin(r, value) for value in r.outputs] for r in recipes), strict=True)
        carried = tuple(one if other is None else other for one, other in origins)
        return Nested(False, recipes, carried), inputs

    def body(self, body: Body, sources: Sequence[tuple[Step, Layout]]) -> Recipe:
        """The recipe for `body`, given the step and the layout of each of its inputs."""
        uses = {"input": [self._add(*step).seen(layout) for step, layout in sources], "step": []}
        numbers = set(map(FusedRef.Input, body.numbers))
        for primitive, refs, types in body.operations:
            given = [uses[ref.kind][ref.index] for ref in refs]
            if isinstance(primitive, CustomCall):
                given = self._for_custom_call(given, [ref in numbers for ref in refs])
            uses["step"] += self._lower(primitive, given, types)
        outputs = tuple(self._owned(uses[ref.kind][ref.index]).value for ref in body.outputs)
        return Recipe(tuple(self._steps), outputs)


def _streams(rows: int, inner: int, cols: int) -> bool:
    """Whether reading the larger matrix once, as it lies, beats working in tiles."""
    few, many = sorted((rows, cols))
    # Tiles pack only the matrix on the right, so they win sooner if that is the small one.
    most = _FEW_VECTORS // 2 if cols < rows else _FEW_VECTORS
    # Each sum has a fixed cost at its end, which only a long sum hides.
    least_depth = max(_LEAST_SIDE, _DEPTH_PER_VECTOR * (few - 1))
    return few <= most and many >= _LEAST_SIDE and least_depth < inner <= _MOST_DEPTH


def _flipped(use: Use) -> Use:
    *batch, rows, cols = range(len(use.shape))
    return use.seen(use.layout.permute((*batch, cols, rows)))


def _origin(recipe: Recipe, value: int) -> int | None:
    """The feed that a value is, perhaps after some updates."""
    step = recipe.steps[value]
    while isinstance(step.primitive, UPDATES):
        use = step.inputs[0]
        if not use.covers(step := recipe.steps[use.value]):
            return None
    return step.primitive.feed if isinstance(step.primitive, Input) else None
