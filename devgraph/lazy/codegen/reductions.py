"""Reductions. A long one is cut into pieces, whose results are reduced in turn.

The pieces share the work out, and keep the error of a float sum near that of a pairwise sum.
"""

from __future__ import annotations

from devgraph.lazy import ops
from devgraph.lazy.codegen import scalars
from devgraph.lazy.codegen.formula import Formula
from devgraph.lazy.codegen.kernel_writer import KernelWriter, ceil_div, extent, split
from devgraph.lazy.codegen.plan import KernelPlan
from devgraph.lazy.codegen.recipe import Use
from devgraph.lazy.codegen.rows import Rows
from devgraph.lazy.trace.layout import Shape, as_axes
from devgraph.lazy.trace.primitive import Type

_MIN_ROW = 16
_ROW_PIECE = 4096
_COLUMN_PIECE = 256
COLUMN_TILE = 512
"""Neighbouring lines that one work-item of a CPU carries along together."""


def reduce(plan: KernelPlan, primitive: ops.Reduce, formula: Formula, out: int) -> None:
    axes = as_axes(primitive.axes, len(formula.shape), primitive.name)
    _reduce(plan, primitive.op.value, formula, axes, plan.dense(out))


def _reduce(plan: KernelPlan, op: str, formula: Formula, axes: Shape, out: Use) -> None:
    shape = formula.shape
    kept = tuple(axis for axis in range(len(shape)) if axis not in axes)
    # Follow the memory order of the operand that has the most elements to read.
    lead = max(formula.layouts, key=lambda layout: layout.span)
    moving = [axis for axis in range(len(shape)) if shape[axis] > 1]
    order = sorted(moving, key=lambda axis: (lead.strides[axis] != 0, -abs(lead.strides[axis])))
    reduced = tuple(axis for axis in order if axis in axes)
    outer, inner = split(reduced, formula.layouts)
    if extent(shape, inner) >= _MIN_ROW and order[-1] in axes:
        _along_rows(plan, op, formula, kept, outer, inner, out)
    else:
        _down_columns(plan, op, formula, kept, reduced, out)


def _along_rows(
    plan: KernelPlan, op: str, formula: Formula, kept: Shape, outer: Shape, inner: Shape, out: Use
) -> None:
    width = extent(formula.shape, inner)
    across = ceil_div(width, _ROW_PIECE)
    results, pieces = out.layout.size, extent(formula.shape, outer) * across
    dest = out if pieces == 1 else plan.temporary(Type((results, pieces), out.dtype))
    kernel = KernelWriter(plan, op)
    rows = Rows.of(kernel, results * pieces, min(width, _ROW_PIECE))
    with rows.open(formula.cost):
        line = kernel.let("line", f"row / {across}")
        start, length = kernel.piece("piece", f"row % {across}", _ROW_PIECE, width)

        def element(place: str) -> str:
            index = {line: kept + outer, f"({start} + {place})": inner}
            return formula.emit(kernel, index, out.dtype)

        total = rows.fold("total", op, out.dtype, length, element)
        rows.once(f"{kernel.writes(dest).at({}, 'row')} = {total};")
    if pieces > 1:
        _reduce(plan, op, Formula.reading(dest), (1,), out)


def _down_columns(
    plan: KernelPlan, op: str, formula: Formula, kept: Shape, reduced: Shape, out: Use
) -> None:
    shape, dtype = formula.shape, out.dtype
    outer, inner = split(kept, formula.layouts)
    results, width, height = out.layout.size, extent(shape, inner), extent(shape, reduced)
    tile = min(width, COLUMN_TILE if plan.target.loops else 1)
    across, pieces = ceil_div(width, tile), ceil_div(height, _COLUMN_PIECE)
    dest = out if pieces == 1 else plan.temporary(Type((pieces, results), dtype))
    lines = extent(shape, outer)
    kernel = KernelWriter(plan, op)
    kernel.items(pieces * lines * across)
    line = kernel.let("line", f"item / {across} % {lines}")
    piece = kernel.let("piece", f"item / {across * lines}")
    left, count = kernel.piece("col", f"item % {across}", tile, width)
    top, length = kernel.piece("row", piece, _COLUMN_PIECE, height)
    kernel.line(f"{scalars.ctype(dtype)} total[{tile}];")
    with kernel.loop("j", 0, count):
        kernel.line(f"total[j] = {scalars.identity(op, dtype)};")
    with kernel.loop("i", 0, length), kernel.loop("j", 0, count):
        index = {line: outer, f"({top} + i)": reduced, f"({left} + j)": inner}
        value = formula.emit(kernel, index, dtype)
        kernel.line(f"total[j] = {scalars.combine(op, dtype, 'total[j]', value)};")
    with kernel.loop("j", 0, count):
        place = f"{piece} * {results} + {line} * {width} + {left} + j"
        kernel.line(f"{kernel.writes(dest).at({}, place)} = total[j];")
    kernel.launch()
    if pieces > 1:
        _reduce(plan, op, Formula.reading(dest), (0,), out)
