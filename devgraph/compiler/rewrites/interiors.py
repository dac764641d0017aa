"""Simplifies the work-items in the interior of a row, where nothing special to an edge happens.

There a neighbour's index is within its bounds, so clamping it or wrapping it around does nothing,
and an index of 64 bits fits in 32. Each of those would keep the loop over the row scalar or masked.
They narrow the span of `guards.py`, and the work-items outside it still run what was written.
"""

from __future__ import annotations

from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.analyses.ids import Along, Row
from devgraph.compiler.ir.types import INT
from devgraph.compiler.rewrites.guards import INSIDE, Cut, Lifted, assuming, terms_of

# Each takes some work for each row.
_MAX_CUTS = 32
# A constant bound below this is taken to be the row's lower edge.
_EDGE = 16


def with_interior(lifted: Lifted, row: Row) -> Lifted:
    interior = _Interior(row)
    statements = [ir.rewrite(statement, interior.change) for statement in lifted.statements]
    if not interior.cuts:
        return lifted
    statements = [ir.rewrite(each, lambda n: lifted.inexact.get(n, n)) for each in statements]
    return Lifted(statements, lifted.clips, lifted.span + interior.cuts)


class _Interior:
    def __init__(self, row: Row) -> None:
        self._row = row
        self.cuts: list[Cut] = []

    def change(self, node: ir.Node) -> ir.Node:
        if len(self.cuts) >= _MAX_CUTS:
            return node
        match node:
            case ir.If(test=test) | ir.Conditional(test=test):
                # A choice between values that are at hand is cheaper than a shorter vector loop.
                if any(map(_is_costly, ir.walk(node))) and (new := self._range_test(test)):
                    return replace(node, test=new)
            case ir.Builtin(name="min" | "max", args=(a, b)) if node.type.is_scalar:
                op = "<=" if node.name == "min" else ">="
                index, bound = (a, b) if self._row.along(a) else (b, a)
                return self._within(node, index, Cut(index, op, bound))
            case ir.Builtin(name="clamp", args=(index, low, high)) if node.type.is_scalar:
                return self._within(node, index, Cut(index, ">=", low), Cut(index, "<=", high))
            case ir.Convert(operand=index) if node.type.is_real and index.type.size == 8:
                # Before AVX-512, no vector instruction converts integers of 64 bits.
                if self._row.along(index) in (Along.SUM, Along.WRAPPING):
                    least = 0 if index.type.is_unsigned else -(2**31)
                    low, high = (ir.Constant(index.type, (n,)) for n in (least, 2**31 - 1))
                    narrow = replace(node, operand=ir.Convert(INT, index))
                    return self._within(node, narrow, Cut(index, ">=", low), Cut(index, "<=", high))
        return node

    def _within(self, node: ir.Expression, simple: ir.Expression, *cuts: Cut) -> ir.Expression:
        """Returns `node`, for which `simple` may stand within the cuts, if they are valid."""
        along = self._row.along
        if not all(c.rising and along(c.rising) and along(c.bound) is Along.FIXED for c in cuts):
            return node
        self.cuts += cuts
        return ir.Conditional(node.type, ir.value_of(INSIDE), simple, node)

    def _range_test(self, test: ir.Expression) -> ir.Expression | None:
        """Takes a test with a lower edge, as `0 <= i && i < n` and `i < 0 || i >= n` have."""
        for passes in (True, False):
            terms = terms_of(test, passes, self._row)
            cuts = [term.cut for term in terms if term.cut]
            if any(map(_is_lower_edge, cuts)):
                self.cuts += cuts
                return assuming(terms, passes)
        return None


def _is_costly(node: ir.Node) -> bool:
    return isinstance(node, ir.Element) or (isinstance(node, ir.Binary) and node.op == "%")


def _is_lower_edge(cut: Cut) -> bool:
    constant = isinstance(cut.bound, ir.Constant) and cut.bound.lanes[0] < _EDGE
    return constant and cut.op in (">", ">=")
