"""Simplifies the work-items in the interior of a row, where nothing special to an edge happens.

There a neighbour's index is within its bounds, so clamping it or wrapping it around does nothing,
and an index of 64 bits fits in 32. Each of those would keep the loop over the row scalar or masked.
They narrow the span of `guards.py`, and the work-items outside it still run what was written.

That is always right, but a cut in the middle of a row costs the other work-items all that the span
gains. So a cut must look like an edge, and must remove something slow.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.analyses.ids import Along, Row, period, query_axis
from devgraph.compiler.analyses.usage import Usage
from devgraph.compiler.ir.builtins import ITEM_QUERIES
from devgraph.compiler.ir.types import INT
from devgraph.compiler.rewrites.guards import INSIDE, Cut, Lifted, Term, assuming, terms_of

# Each takes some work for each row.
_MAX_CUTS = 32
# An edge is taken to have fewer work-items than this.
_EDGE = 16
_SUMS = (Along.SUM, Along.WRAPPING)


def with_interior(lifted: Lifted, row: Row, usage: Usage) -> Lifted:
    if any(map(_leaves_few, lifted.clips + lifted.span)):
        return lifted
    interior = _Interior(lifted, row, usage)
    statements = [ir.rewrite(statement, interior.change) for statement in lifted.statements]
    if not interior.cuts:
        return lifted
    statements = [ir.rewrite(each, lambda n: lifted.inexact.get(n, n)) for each in statements]
    return Lifted(statements, lifted.clips, lifted.span + interior.cuts)


class _Interior:
    def __init__(self, lifted: Lifted, row: Row, usage: Usage) -> None:
        self._row, self._usage = row, usage
        nodes = set(ir.walk(*lifted.statements))
        # The variables that may hold a row's length: a guard compares them, or they are factors.
        integers = (node for node in nodes if isinstance(node, ir.Binary) and node.type.is_integer)
        products = (node for node in integers if node.op == "*")
        self._lengths = self._named(*products, *(cut.bound for cut in lifted.clips + lifted.span))
        # `change` gets a new node where a part has been simplified, so these name what to skip.
        self._rare = nodes - set(self._usual(lifted.statements))
        self._not_indices = self._rare | (nodes - _indices(nodes - self._rare, usage))
        # What each node that has been simplified, or a variable that holds one, is within the span.
        self._simple: dict[ir.Node | ir.Variable, ir.Expression] = {}
        self.cuts: list[Cut] = []

    def change(self, node: ir.Node) -> ir.Node:
        if len(self.cuts) >= _MAX_CUTS:
            return node
        along, is_index = self._row.along, node not in self._not_indices
        match node:
            case ir.Declare(variable=variable, value=value) if value in self._simple:
                if not self._usage.may_change(variable):
                    self._simple[variable] = self._simple[value]
            case ir.Conditional() if is_index and (new := self._choice(node)):
                return new
            case ir.If() | ir.Conditional() if node not in self._rare:
                if found := self._edge_test(node):
                    self.cuts += (term.cut for term in found[0] if term.cut)
                    return replace(node, test=assuming(*found))
            case ir.Builtin(name="min" | "max", args=args) if is_index and node.type.is_scalar:
                index, bound = sorted(map(self._inside, args), key=lambda each: not along(each))
                op = "<=" if node.name == "min" else ">="
                return self._within(node, index, Cut(index, op, bound))
            case ir.Builtin(name="clamp", args=(index, low, high)) if is_index:
                return self._within(node, index, Cut(index, ">=", low), Cut(index, "<=", high))
            case ir.Binary(op="%" | "&", left=index) if is_index and along(index) in _SUMS:
                return self._remainder(node)
            case ir.Convert(operand=index) if node.type.is_real and index.type.size == 8:
                # Before AVX-512, no vector instruction converts integers of 64 bits.
                if along(index) in _SUMS:
                    least = 0 if index.type.is_unsigned else -(2**31)
                    low, high = (ir.Constant(index.type, (n,)) for n in (least, 2**31 - 1))
                    narrow = replace(node, operand=ir.Convert(INT, index))
                    return self._within(node, narrow, Cut(index, ">=", low), Cut(index, "<=", high))
        return node

    def _usual(self, roots: Sequence[ir.Node]) -> Iterator[ir.Node]:
        """Like `ir.walk`, but it leaves out the branches that may seldom run."""
        pending = list(roots)
        while pending:
            yield (node := pending.pop())
            closed = isinstance(node, ir.If) and not self._is_about_place(node)
            pending += ir.children(node)[: 1 if closed else None]

    def _is_about_place(self, branch: ir.If) -> bool:
        """Whether this is the span's own guard, or tests for an edge, or picks whole rows."""
        if self._row.along(branch.test) is Along.FIXED:
            return self._differs_by_row(branch.test)
        return INSIDE in self._named(branch.test) or bool(self._edge_test(branch))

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
        if any(map(self._is_midway, cuts)) or not all(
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

    def _remainder(self, node: ir.Binary) -> ir.Expression:
        """Takes `(i + 1) % n`, and `(i + n - 1) % n`, whose interior lies one round further on."""
        index, end = node.left, node.right
        if length := period(node):
            end = ir.Constant(index.type, (length,))
        elif node.op == "&" or isinstance(end, ir.Constant):
            return node
        if self._differs_by_row(index):
            return node
        rest, cuts = index, []
        if self._holds(index, end):
            rest, cuts = ir.Binary(index.type, "-", index, end), [Cut(index, ">=", end)]
        zero = ir.Constant(index.type, (0,))
        return self._within(node, rest, *cuts, Cut(rest, ">=", zero), Cut(rest, "<", end))

    def _holds(self, index: ir.Expression, end: ir.Expression) -> bool:
        """Guesses whether `end` has been added to an index."""
        if not isinstance(end, ir.Constant):
            return bool(self._named(index) & self._named(end))
        numbers = (node.lanes[0] for node in ir.walk(index) if isinstance(node, ir.Constant))
        return any(2 * number > end.lanes[0] for number in numbers)

    def _edge_test(self, node: ir.If | ir.Conditional) -> tuple[list[Term], bool] | None:
        """Takes a test such as `i < 0 || i >= n`. Returns the arguments for `assuming`."""
        # A choice between values that are at hand is cheaper than a shorter vector loop.
        if not any(isinstance(each, ir.Element) for each in ir.walk(node)):
            return None
        for passes in (True, False):
            terms = terms_of(node.test, passes, self._row)
            cuts = [term.cut for term in terms if term.cut]
            if any(map(self._is_midway, cuts)):
                continue
            # One comparison of 32 bits makes a cheap mask.
            if any(_is_edge(cut) and (len(cuts) > 1 or cut.bound.type.size == 8) for cut in cuts):
                return terms, passes
        return None

    def _is_midway(self, cut: Cut) -> bool:
        """Whether a cut may well leave out most of a row, as `mode == 1` and `id < radius` may."""
        if not cut.rising:
            return not self._differs_by_row(cut.bound)
        if self._row.along(cut.rising) is not Along.ID or _is_edge(cut):
            return _leaves_few(cut)
        return cut.op in (">", ">=") or not self._named(cut.bound) & self._lengths

    def _named(self, *values: ir.Expression) -> set[ir.Variable]:
        nodes = ir.walk(*values, *self._row.declarations(values))
        return {node.variable for node in nodes if isinstance(node, ir.Reference)}

    def _differs_by_row(self, value: ir.Expression) -> bool:
        nodes = ir.walk(value, *self._row.declarations([value]))
        return any(query_axis(node, name) for node in nodes for name in ITEM_QUERIES)


def _indices(nodes: set[ir.Node], usage: Usage) -> set[ir.Node]:
    """Returns all that goes into the operands which stand beside a pointer in these nodes."""
    found, pending = set[ir.Node](), list[ir.Node]()
    for parts in map(ir.children, nodes):
        if any(isinstance(part, ir.Expression) and part.type.kind == "pointer" for part in parts):
            pending += parts
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            first = usage.variables.get(node.variable) if isinstance(node, ir.Reference) else None
            pending += [first] if first else ir.children(node)
    return found


def _is_small(value: ir.Expression) -> bool:
    return isinstance(value, ir.Constant) and value.lanes[0] < _EDGE


def _is_edge(cut: Cut) -> bool:
    """Whether this is like `i > 0` or `i < n - 1`."""
    if cut.op in (">", ">="):
        return _is_small(cut.bound)
    return isinstance(cut.bound, ir.Binary) and cut.bound.op == "-" and _is_small(cut.bound.right)


def _leaves_few(cut: Cut) -> bool:
    return cut.op in ("<", "<=") and _is_small(cut.bound)
