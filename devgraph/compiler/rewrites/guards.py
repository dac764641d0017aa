"""Takes a guard such as `if (i < n)` out of the loop over work-items.

Left in, it makes every vector store a masked one, which is several times slower on some
processors. So the loop along x is cut where the guard's comparisons change, and the body is
compiled twice: for the *span* of ids in which they all favour the work, and for the rest.
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from devgraph.compiler import ir
from devgraph.compiler.analyses.ids import id_along_x
from devgraph.compiler.ir.builtins import LAUNCH_QUERIES
from devgraph.compiler.ir.constants import COMPARISONS, LOGICAL
from devgraph.compiler.ir.types import INT, number
from devgraph.compiler.rewrites.splitting import Region, SplitKernel

# A rewritten guard reads this. The loop over work-items must define it: true within the span.
INSIDE = ir.Variable("inside", number("bool"))

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_ARITHMETIC = (ir.Constant, ir.Load, ir.Convert, ir.Unary, ir.Binary)


class Cut(NamedTuple):
    """Narrows the span to the work-items with `id op bound`.

    Attributes:
        query: The built-in that gives the id along x.
        op: "<", "<=", ">" or ">=". It compares in the bound's type.
        bound: An integer that is the same for the whole loop.
        exact: Whether the guard's own comparison goes the other way for all other work-items.
    """

    query: str
    op: str
    bound: ir.Expression
    exact: bool


def lift_guard(region: Region, split: SplitKernel) -> tuple[list[ir.Statement], list[Cut]]:
    """Returns a region's statements with their first guard rewritten, and the cuts of its span."""
    statements = list(region.statements)
    for index, statement in enumerate(statements):
        if isinstance(statement, ir.If):
            test, cuts = _lifted(statement, split)
            if cuts:
                statements[index] = replace(statement, test=test)
                return statements, cuts
    return statements, []


def _lifted(guard: ir.If, split: SplitKernel) -> tuple[ir.Expression, list[Cut]]:
    # The span to favour is that of the work: where `a && b` holds, or `a || b` does not.
    if isinstance(guard.test, ir.Binary) and guard.test.op in LOGICAL:
        op = guard.test.op
    else:
        op = "||" if [type(part) for part in guard.then.body] == [ir.Return] else "&&"
    passes, terms = op == "&&", _terms(guard.test, op)
    cuts = {index: cut for index, term in enumerate(terms) if (cut := _cut(term, passes, split))}
    inside, outside = ir.Constant(INT, (int(passes),)), ir.Constant(INT, (int(not passes),))
    for index, cut in cuts.items():
        elsewhere = outside if cut.exact and len(cuts) == 1 else terms[index]
        terms[index] = ir.Conditional(INT, ir.value_of(INSIDE), inside, elsewhere)
    return reduce(lambda left, right: ir.Binary(INT, op, left, right), terms), [*cuts.values()]


def _terms(test: ir.Expression, op: str) -> list[ir.Expression]:
    """Returns the operands of a chain of `op`."""
    terms, pending = [], [test]
    while pending:
        term = pending.pop()
        if isinstance(term, ir.Binary) and term.op == op:
            pending += (term.right, term.left)
        else:
            terms.append(term)
    return terms


def _cut(term: ir.Expression, passes: bool, split: SplitKernel) -> Cut | None:
    """Returns the cut within which a comparison is sure to pass, or with no `passes` to fail."""
    if not isinstance(term, ir.Binary) or term.op not in COMPARISONS:
        return None
    relation = term.op if passes else _NEGATED[term.op]
    readings = (term.left, relation, term.right), (term.right, _MIRRORED[relation], term.left)
    for index, op, bound in readings:
        if (query := id_along_x(index, split.usage)) and _is_fixed(bound, split):
            zero = isinstance(bound, ir.Constant) and bound.lanes == (0,)
            if op == "==" and not zero:
                return None
            op = {"==": "<=", "!=": ">" if zero else "<"}.get(op, op)
            return Cut(query, op, bound, exact=zero or relation != "!=")
    return None


def _is_fixed(bound: ir.Expression, split: SplitKernel) -> bool:
    """Whether this is integer arithmetic that can be done once, before the loop."""
    for node in ir.walk(bound):
        if isinstance(node, ir.Reference):
            fixed = node.variable in split.uniform
        elif isinstance(node, ir.Builtin):
            fixed = node.name in LAUNCH_QUERIES
        else:
            fixed = isinstance(node, _ARITHMETIC)
        if not (fixed and isinstance(node, ir.Expression) and node.type.is_integer):
            return False
    return True
