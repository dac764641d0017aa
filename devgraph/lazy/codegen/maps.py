"""Kernels that compute each element on its own: formulas, joins, slices, gathers and scatters."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from devgraph.lazy import ops
from devgraph.lazy.codegen import scalars
from devgraph.lazy.codegen.formula import Formula
from devgraph.lazy.codegen.kernel_writer import Index, KernelWriter, ceil_div, extent, split
from devgraph.lazy.codegen.plan import KernelPlan
from devgraph.lazy.codegen.recipe import Literal, Use
from devgraph.lazy.ops.kinds import ScatterReduce
from devgraph.lazy.trace.layout import Layout, Shape, replaced
from devgraph.lazy.trace.primitive import Type

ITEM_WORK = 1 << 17
"""Operations for one work-item on a CPU: some microseconds, which hides the cost of sharing out."""

_TILE = 128


def _is_transposed(layout: Layout, outer: Shape, inner: Shape) -> bool:
    down, along = layout.runs(outer), layout.runs(inner)
    if not down or not along:
        return False
    (_, row_stride), (_, column_stride) = down[-1], along[-1]
    return 0 < abs(row_stride) < abs(column_stride)


@contextlib.contextmanager
def _each_run(
    kernel: KernelWriter, layouts: Sequence[Layout], cost: int
) -> Iterator[tuple[Callable[[str], Index], str]]:
    """For a CPU: what is inside runs for each run of evenly spaced elements.

    Gives the index of a place in the run, and the run's length. The last run of a row takes the
    remainder, so only a short row has a short run.
    """
    shape = layouts[0].shape
    outer, inner = split(range(len(shape)), layouts)
    rows, cols = extent(shape, outer), extent(shape, inner)
    area = width = 1024 * ceil_div(ITEM_WORK, 1024 * cost)
    if any(_is_transposed(layout, outer, inner) for layout in layouts):
        width = _TILE  # The next row then finds the same cache lines.
    height, across = max(1, area // min(width, cols)), max(1, cols // width)
    kernel.items(ceil_div(rows, height) * across)
    top, row_count = kernel.piece("row", f"item / {across}", height, rows)
    left, last = kernel.let("left", f"item % {across} * {width}"), (across - 1) * width
    count = str(cols - last)
    if across > 1 and cols % width:
        count = kernel.let("count", f"{left} < {last} ? {width} : {count}")
    with kernel.loop("i", 0, row_count):
        yield lambda place: {f"({top} + i)": outer, f"({left} + {place})": inner}, count


def each_element(
    kernel: KernelWriter, layouts: Sequence[Layout], cost: int, body: Callable[[Index], None]
) -> None:
    """Write `body` so that it runs once for each element of the layouts' shape, and launch."""
    if kernel.plan.target.loops:
        with _each_run(kernel, layouts, cost) as (at, count), kernel.loop("j", 0, count):
            body(at("j"))
    else:
        kernel.items(layouts[0].size)
        body({"item": tuple(range(len(layouts[0].shape)))})
    kernel.launch()


def elementwise(plan: KernelPlan, formula: Formula) -> None:
    kernel = KernelWriter(plan, "fused")
    if not plan.target.loops or len(formula.stages()) == 1:
        each_element(kernel, formula.layouts, formula.cost, partial(formula.emit_steps, kernel))
        return
    with _each_run(kernel, formula.layouts, formula.cost) as (at, total):
        width = min(_TILE, int(total)) if total.isdigit() else _TILE
        with kernel.loop("next", 0, total, width):
            count: int | str = width
            if formula.overwrites(plan) and (not total.isdigit() or int(total) % width):
                kernel.let("first", "next")
                count = kernel.let("rest", f"{total} - next < {width} ? {total} - next : {width}")
            else:
                # The last tile overlaps the one before: loops of one length compile much faster.
                kernel.let("first", f"next + {width} <= {total} ? next : {total} - {width}")
            formula.emit_stages(kernel, lambda place: at(f"first + {place}"), count, width)
    kernel.launch()


def _copy(plan: KernelPlan, stem: str, source: Use, dest: Use, offset: int = 0) -> None:
    kernel = KernelWriter(plan, stem)
    reader, writer, shift = kernel.reads(source), kernel.writes(dest), kernel.constant(offset)

    def body(index: Index) -> None:
        value = scalars.cast(reader.at(index), source.dtype, dest.dtype)
        kernel.line(writer.store(index, value, shift))

    each_element(kernel, [source.layout, dest.layout], 2, body)


def _start_as(plan: KernelPlan, source: Use, result: Use) -> None:
    if plan.owner(source.value) != plan.owner(result.value):
        _copy(plan, "copy", source, result)


def put_aside(plan: KernelPlan, formula: Formula) -> Formula:
    """Computes a root's operand in a kernel of its own, and returns the formula that reads it."""
    dtype = formula.signatures[formula.fused.outputs[-1]][-1]
    temporary = plan.temporary(Type(formula.shape, dtype))
    elementwise(
        plan, Formula(formula.fused, formula.inputs, [*formula.stored.values(), temporary.value])
    )
    return Formula.reading(temporary)


def _corner(kernel: KernelWriter, whole: Layout, sizes: Shape, starts: Sequence[Use]) -> str:
    """Where a block of `sizes` begins in `whole`, once its starts are clamped."""
    terms, known = [], 0
    for axis, start in enumerate(starts):
        room, source = whole.shape[axis] - sizes[axis], kernel.plan.primitive(start.value)
        if isinstance(source, Literal):
            first = np.frombuffer(source.bits, start.dtype).item()
            known += min(max(first, 0), room) * whole.strides[axis]
        elif room:
            ctype = "ulong" if start.dtype.kind == "u" else "long"
            given = kernel.let(f"start{axis}", kernel.reads(start).at({}), ctype)
            # Mesa's rusticl wrongly compares a constant with a long that was widened from an int.
            clamped = f"min(max({given}, ({ctype})0), ({ctype}){room})"
            terms.append(f"({kernel.plan.index}){clamped} * {whole.strides[axis]}")
    # As an argument, it lets all the layers of one cache share a kernel.
    return kernel.let("corner", " + ".join([kernel.constant(known), *terms]))


def dynamic_slice(plan: KernelPlan, inputs: Sequence[Use], out: int) -> None:
    (array, *starts), result = inputs, plan.dense(out)
    block = array.seen(array.layout._replace(shape=result.shape))
    kernel = KernelWriter(plan, "dynamic_slice")
    corner = _corner(kernel, array.layout, result.shape, starts)

    def body(index: Index) -> None:
        kernel.line(kernel.writes(result).store(index, kernel.reads(block).at(index, corner)))

    each_element(kernel, [block.layout, result.layout], 2, body)


def slice_update(plan: KernelPlan, formula: Formula, inputs: Sequence[Use], out: int) -> None:
    (array, _, *starts), result = inputs, plan.dense(out)
    if any(plan.owner(use.value) == plan.owner(out) for use in formula.inputs):
        formula = put_aside(plan, formula)
    _start_as(plan, array, result)
    block = result.seen(result.layout._replace(shape=formula.shape))
    kernel = KernelWriter(plan, "slice_update")
    corner = _corner(kernel, result.layout, formula.shape, starts)

    def body(index: Index) -> None:
        value = formula.emit(kernel, index, result.dtype)
        kernel.line(kernel.writes(block).store(index, value, corner))

    each_element(kernel, [*formula.layouts, block.layout], formula.cost, body)


def concat(plan: KernelPlan, primitive: ops.Concat, inputs: Sequence[Use], out: int) -> None:
    whole = plan.dense(out)
    axis, strides, start = primitive.axis_of(whole.shape), whole.layout.strides, 0
    for use in inputs:
        if use.layout.size:
            part = whole.seen(Layout(use.shape, strides))
            _copy(plan, "concat", use, part, start * strides[axis])
        start += use.shape[axis]


def _lines(use: Use, axis: int, shape: Shape) -> Use:
    """For each element of `shape`, the start of the line of `use` that it indexes."""
    layout = use.layout
    return use.seen(layout._replace(shape=replaced(layout.shape, axis, 1)).broadcast(shape))


def _place(kernel: KernelWriter, indices: Use, index: Index, size: int) -> str:
    """Read an index, and count a negative one from the end. The result may be out of range."""
    value = kernel.reads(indices).at(index)
    if indices.dtype.kind == "u":
        given = kernel.let("given", value, "ulong")
        return kernel.let("place", f"{given} < {size} ? (long){given} : {size}L", "long")
    given = kernel.let("given", value, "long")
    # The minimum stands for a test of the sign, which Mesa's rusticl gets wrong for a widened int.
    return kernel.let("place", f"min({given}, 0L) ? {given} + {size} : {given}", "long")


def gather(plan: KernelPlan, primitive: ops.Gather, inputs: Sequence[Use], out: int) -> None:
    array, result = inputs[0], plan.dense(out)
    axis = primitive.axis_of(array.shape)
    size, stride = array.shape[axis], array.layout.strides[axis]
    lines, indices = _lines(array, axis, result.shape), inputs[1].broadcast(result.shape)
    kernel = KernelWriter(plan, "gather")

    def body(index: Index) -> None:
        place = _place(kernel, indices, index, size)
        safe = kernel.let("safe", f"{place} < 0 ? 0 : {place} < {size} ? {place} : {size - 1}")
        element = kernel.reads(lines).at(index, f"{safe} * {stride}")
        kernel.line(kernel.writes(result).store(index, element))

    each_element(kernel, [lines.layout, indices.layout, result.layout], 8, body)


def scatter(plan: KernelPlan, primitive: ops.Scatter, inputs: Sequence[Use], out: int) -> None:
    """One work-item owns each line, so repeated indices apply in order with no atomics."""
    array, indices, updates = inputs
    result, axis = plan.dense(out), primitive.axis_of(array.shape)
    _start_as(plan, array, result)
    size, count = array.shape[axis], indices.shape[axis]
    if not count:
        return
    shape = replaced(array.shape, axis, count)
    indices, updates = indices.broadcast(shape), updates.broadcast(shape)
    kernel = KernelWriter(plan, "scatter")

    def body(line: Index) -> None:
        with kernel.loop("k", 0, count):
            index = {counter: tuple(a for a in axes if a != axis) for counter, axes in line.items()}
            index["k"] = (axis,)
            place = _place(kernel, indices, index, size)
            kernel.line(f"if ({place} < 0 || {place} >= {size}) continue;")
            shift = f"{place} * {result.layout.strides[axis]}"
            lines = kernel.writes(_lines(result, axis, shape))
            value = scalars.cast(kernel.reads(updates).at(index), updates.dtype, result.dtype)
            if primitive.reduce is ScatterReduce.SUM:
                value = scalars.combine("sum", result.dtype, lines.at(index, shift), value)
            kernel.line(lines.store(index, value, shift))

    starts = replaced(shape, axis, 1)
    layouts = [use.layout._replace(shape=starts) for use in (result, indices, updates)]
    each_element(kernel, layouts, 8 * count, body)
