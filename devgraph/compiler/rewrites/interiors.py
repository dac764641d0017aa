"""Simplifies the work-items in the interior of a row, where nothing special to an edge happens.

There a neighbour's index is within its bounds, so clamping it or wrapping it around does nothing,
and an index of 64 bits fits in 32. Each of those would keep the loop over the row scalar or masked.
They narrow the span of `guards.py`, and the work-items outside it still run what was written.
"""

from __future__ import annotations

from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.analyses.ids import Along, Row, period
from devgraph.compiler.analyses.usage import Usage
from devgraph.compiler.ir.types import INT
from devgraph.compiler.rewrites.guards import INSIDE, Cut, Lifted, assuming, terms_of

# Each takes some work for each row.
_MAX_CUTS = 32
# A constant bound below this is taken to be the row's lower edge.
_EDGE = 16
_SUMS = (Along.SUM, Along.WRAPPING)


def with_interior(lifted: Lifted, row: Row, usage: Usage) -> Lifted:
    interior = _Interior(row, usage)
    statements = [ir.rewrite(statement, interior.change) for statement in lifted.statements]
    if not interior.cuts:
        return lifted
    statements = [ir.rewrite(each, lambda n: lifted.inexact.get(n, n)) for each in statements]
    return Lifted(statements, lifted.clips, lifted.span + interior.cuts)


class _Interior:
    def __init__(self, row: Row, usage: Usage) -> None:
        self._row, self._usage = row, usage
        # What each node that has been simplified, or a variable that holds one, is within the span.
        self._simple: dict[ir.Node | ir.Variable, ir.Expression] = {}
        self.cuts: list[Cut] = []

    def change(self, node: ir.Node) -> ir.Node:
        along, inside = self._row.along, self._inside
        if len(self.cuts) >= _MAX_CUTS:
            return node
        match node:
            case ir.Declare(variable=variable, value=value) if value in self._simple:
                if not self._usage.may_change(variable):
                    self._simple[variable] = self._simple[value]
            case ir.Conditional() if new := self._choice(node):
                return new
            case ir.If(test=test) | ir.Conditional(test=test):
                # A choice between values that are at hand is cheaper than a shorter vector loop.
                reaches_memory = any(isinstance(each, ir.Element) for each in ir.walk(node))
                if reaches_memory and (new := self._range_test(test)):
                    return replace(node, test=new)
            case ir.Builtin(name="min" | "max", args=args) if node.type.is_scalar:
                index, bound = sorted(map(inside, args), key=lambda each: not along(each))
                op = "<=" if node.name == "min" else ">="
                return self._within(node, index, Cut(index, op, bound))
            case ir.Builtin(name="clamp", args=(index, low, high)) if node.type.is_scalar:
                return self._within(node, index, Cut(index, ">=", low), Cut(index, "<=", high))
            case ir.Binary(left=index, right=end) if _wraps(node) and along(index) in _SUMS:
                low, op = ir.Constant(index.type, (0,)), "<" if node.op == "%" else "<="
                return self._within(node, index, Cut(index, ">=", low), Cut(index, op, end))
            case ir.Convert(operand=index) if node.type.is_real and index.type.size == 8:
                # Before AVX-512, no vector instruction converts integers of 64 bits.
                if along(index) in _SUMS:
                    least = 0 if index.type.is_unsigned else -(2**31)
                    low, high = (ir.Constant(index.type, (n,)) for n in (least, 2**31 - 1))
                    narrow = replace(node, operand=ir.Convert(INT, index))
                    return self._within(node, narrow, Cut(index, ">=", low), Cut(index, "<=", high))
        return node

    def _inside(self, value: ir.Expression) -> ir.Expression:
        """Returns a value as it is within the span, so that a clamp of a clamp is seen."""

        def simple(node: ir.Node) -> ir.Node:
            if isinstance(node, ir.Load) and isinstance(node.place, ir.Reference):
                return self._simple.get(node.place.variable, node)
            return self._simple.get(node, node)

        return ir.rewrite(value, simple) if self._simple else value

    def _within(self, node: ir.Expression, simple: ir.Expression, *cuts: Cut) -> ir.Expression:
        """Returns `node`, for which `simple` may stand within the cuts, if they are valid."""
        along = self._row.along
        if not all(
            along(c.bound) is Along.FIXED and (not c.rising or along(c.rising)) for c in cuts
        ):
            return node
        self.cuts += cuts
        both = ir.Conditional(node.type, ir.value_of(INSIDE), simple, node)
        self._simple[both] = simple
        return both

    def _choice(self, node: ir.Conditional) -> ir.Expression | None:
        """Takes a choice between an index and something else, as in `i < n - 1 ? i + 1 : 0`."""
        if not (node.type.is_scalar and node.type.is_integer):
            return None
        yes, no = self._inside(node.yes), self._inside(node.no)
        passes = bool(self._row.along(yes))
        if passes == bool(self._row.along(no)):
            return None
        terms = terms_of(self._inside(node.test), passes, self._row)
        cuts = [term.cut for term in terms if term.cut]
        if len(cuts) < len(terms) or not any(cut.rising for cut in cuts):
            return None
        return self._within(node, yes if passes else no, *cuts)

    def _range_test(self, test: ir.Expression) -> ir.Expression | None:
        """Takes a test with a lower edge, as `0 <= i && i < n` and `i < 0 || i >= n` have."""
        for passes in (True, False):
            terms = terms_of(test, passes, self._row)
            cuts = [term.cut for term in terms if term.cut]
            if any(map(_is_lower_edge, cuts)):
                self.cuts += cuts
                return assuming(terms, passes)
        return None


def _wraps(node: ir.Binary) -> bool:
    """Whether this is a remainder, by a divisor that may be the length of a row."""
    if isinstance(node.right, ir.Constant):
        return node.op in ("%", "&") and period(node) is not None
    return node.op == "%"


def _is_lower_edge(cut: Cut) -> bool:
    constant = isinstance(cut.bound, ir.Constant) and cut.bound.lanes[0] < _EDGE
    return constant and cut.op in (">", ">=")
