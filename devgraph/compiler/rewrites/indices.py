"""Widens the indices that may wrap around, so that a loop over a row can be vectorised.

With an unsigned `i`, `p[i + n]` is the next element for the next work-item, except where the sum
wraps around. A C++ compiler must allow for that, and so loads each element alone. Instead the row
is run in *pieces* within which nothing wraps, and the index is a 64-bit start plus the local id.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.analyses.ids import Along, Row
from devgraph.compiler.ir.types import LONG, UINT
from devgraph.compiler.locations import Location

# Each start takes a register, and some work for each row. Further indices stay as they are.
_MAX_STARTS = 32


class WideIndices:
    """Rewrites the statements of one region.

    Attributes:
        indices: Those that it has replaced. A piece must end before any of them wraps around.
        starts: Declarations to evaluate for the first work-item of each piece.
    """

    def __init__(self, row: Row, at: Location) -> None:
        self._row, self._at = row, at
        self._local_id = ir.Convert(
            LONG, ir.Builtin(LONG.unsigned, "get_local_id", (ir.Constant(UINT, (0,)),), at)
        )
        self._made: dict[Hashable, ir.Expression] = {}
        self.indices: list[ir.Expression] = []
        self.starts: list[ir.Declare] = []

    def statement(self, statement: ir.Statement) -> ir.Statement:
        return ir.rewrite(statement, self._change)

    def _change(self, node: ir.Node) -> ir.Node:
        match node:
            case ir.Element(index=index) if wide := self._wide(index):
                return replace(node, index=wide)
            case ir.Binary(right=index) if node.type.kind == "pointer":
                return replace(node, right=wide) if (wide := self._wide(index)) else node
            case ir.Convert(operand=index) if _widens(node) and (wide := self._wide(index)):
                return replace(node, operand=wide)
        return node

    def _wide(self, index: ir.Expression) -> ir.Expression | None:
        if index.type.name not in ("int", "uint") or self._row.along(index) is not Along.WRAPPING:
            return None
        # Equal indices share a start, or the compiler could not see that they are equal.
        key = ir.bottom_up(index, _shape)
        if key not in self._made and len(self._made) < _MAX_STARTS:
            start = ir.Variable("start", LONG)
            first = ir.Binary(LONG, "-", ir.Convert(LONG, index), self._local_id)
            self.indices.append(index)
            self.starts.append(ir.Declare(self._at, start, first))
            self._made[key] = ir.Binary(LONG, "+", ir.value_of(start), self._local_id)
        return self._made.get(key)


def wrapping_parts(index: ir.Expression, row: Row) -> Iterator[ir.Expression]:
    """Yields the sums that must not wrap around within a piece, for an index to rise by one."""
    if row.along(index) is not Along.ID:
        yield index
        for node in ir.walk(index, *(declare.value for declare in row.declarations([index]))):
            if isinstance(node, ir.Convert) and _widens(node):
                yield from [node.operand] * (row.along(node.operand) in (Along.SUM, Along.WRAPPING))


def without_overflow(node: ir.Node) -> ir.Node:
    """For `ir.rewrite`: makes signed arithmetic wrap around, so that it may be done on a guess."""
    if not (isinstance(node, ir.Binary) and node.op in "+-*" and node.type.name in ("int", "long")):
        return node
    of = node.type.unsigned
    if node.type.is_vector or node.left.type.kind == "pointer":
        return node
    left, right = ir.Convert(of, node.left), ir.Convert(of, node.right)
    return ir.Convert(node.type, ir.Binary(of, node.op, left, right))


def _widens(cast: ir.Convert) -> bool:
    return (
        cast.type.is_scalar and cast.type.name in ("long", "ulong") and cast.operand.type.size == 4
    )


def _shape(node: ir.Node, below: Sequence[Hashable]) -> Hashable:
    """Returns what is equal for expressions that are written alike."""
    own = ("type", "op", "name", "variable", "lanes", "picks", "positions")
    return type(node).__name__, *(getattr(node, field, None) for field in own), *below
