"""Cumulative scans.

A CPU walks each line in order. Elsewhere a long line is cut into pieces: their totals are
scanned first, and each piece then starts from the total of those before it.
"""

from __future__ import annotations

from devgraph.lazy import ops
from devgraph.lazy.codegen import scalars
from devgraph.lazy.codegen.formula import Formula
from devgraph.lazy.codegen.kernel_writer import KernelWriter, ceil_div, extent, split
from devgraph.lazy.codegen.plan import KernelPlan
from devgraph.lazy.codegen.recipe import Use
from devgraph.lazy.codegen.reductions import COLUMN_TILE
from devgraph.lazy.trace.layout import replaced
from devgraph.lazy.trace.primitive import Type

_PIECE = 64
_ENOUGH_LINES = 1 << 15


def scan(plan: KernelPlan, primitive: ops.Scan, formula: Formula, out: int) -> None:
    shape, result = formula.shape, plan.dense(out)
    axis = primitive.axis_of(shape)
    size = shape[axis]
    if plan.target.loops or size <= _PIECE or result.layout.size // size >= _ENOUGH_LINES:
        _walk(plan, primitive, formula, result, size)
        return
    coarse = Type(replaced(shape, axis, ceil_div(size, _PIECE)), result.dtype)
    totals, starts = plan.temporary(coarse), plan.temporary(coarse)
    _walk(plan, primitive, formula, totals, _PIECE, totals_only=True)
    scan(plan, ops.Scan(primitive.op, axis, exclusive=True), Formula.reading(totals), starts.value)
    _walk(plan, primitive, formula, result, _PIECE, starts)


def _walk(
    plan: KernelPlan,
    primitive: ops.Scan,
    formula: Formula,
    out: Use,
    piece_size: int,
    starts: Use | None = None,
    totals_only: bool = False,
) -> None:
    shape, dtype, op = formula.shape, out.dtype, primitive.op.value
    axis = primitive.axis_of(shape)
    size = shape[axis]
    outer, inner = split(range(axis + 1, len(shape)), formula.layouts)
    outer = (*range(axis), *outer)
    lines, width = extent(shape, outer), extent(shape, inner)
    tile = min(width, COLUMN_TILE if plan.target.loops else 1)
    across = ceil_div(width, tile)
    kernel = KernelWriter(plan, f"cumulative_{op}")
    kernel.items(ceil_div(size, piece_size) * lines * across)
    line = kernel.let("line", f"item / {across} % {lines}")
    piece = kernel.let("piece", f"item / {across * lines}")
    left, count = kernel.piece("col", f"item % {across}", tile, width)
    top, length = kernel.piece("row", piece, piece_size, size)
    column = {line: outer, f"({left} + j)": inner}
    of_piece = {**column, piece: (axis,)}

    kernel.line(f"{scalars.ctype(dtype)} total[{tile}];")
    with kernel.loop("j", 0, count):
        first = kernel.reads(starts).at(of_piece) if starts else scalars.identity(op, dtype)
        kernel.line(f"total[j] = {first};")
    with kernel.loop("i", 0, length), kernel.loop("j", 0, count):
        place = f"({size - 1} - {top} - i)" if primitive.reverse else f"({top} + i)"
        index = {**column, place: (axis,)}
        value = formula.emit(kernel, index, dtype, store=not totals_only)
        statements = [f"total[j] = {scalars.combine(op, dtype, 'total[j]', value)};"]
        if not totals_only:
            write = f"{kernel.writes(out).at(index)} = total[j];"
            statements.insert(0 if primitive.exclusive else 1, write)
        for statement in statements:
            kernel.line(statement)
    if totals_only:
        with kernel.loop("j", 0, count):
            kernel.line(f"{kernel.writes(out).at(of_piece)} = total[j];")
    kernel.launch()
