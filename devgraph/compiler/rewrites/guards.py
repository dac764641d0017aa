"""Takes guards such as `if (i < n)` out of the loop over a row of work-items.

Left in, a guard makes every vector store a masked one, which is several times slower on some
processors. So the loop is cut where the guard's comparisons change. Work-items that would do
nothing are clipped off. For one other guard the body is compiled twice: for the *span* of ids in
which its comparisons all favour the work, and for the rest.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from devgraph.compiler import ir
from devgraph.compiler.analyses.ids import Along, Row
from devgraph.compiler.analyses.usage import inputs_of
from devgraph.compiler.ir.constants import COMPARISONS
from devgraph.compiler.ir.types import INT, number
from devgraph.compiler.rewrites.statements import joined

# A rewritten guard reads this. The loop over work-items must define it: true within the span.
INSIDE = ir.Variable("inside", number("bool"))

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_TRUE = ir.Constant(INT, (1,))


class Cut(NamedTuple):
    """Narrows a row to the work-items with `rising op bound`.

    Attributes:
        rising: An index that rises by one along the row. If None, `bound` is the whole test.
        op: "<", "<=", ">" or ">=".
        bound: It is fixed along the row, and has the type of the index.
        exact: Whether the guard's own comparison goes the other way for all other work-items.
    """

    rising: ir.Expression | None
    op: str
    bound: ir.Expression
    exact: bool = True


class Term(NamedTuple):
    """A part of a test. It is true where it favours the work, and surely so within its cut."""

    test: ir.Expression
    cut: Cut | None


@dataclass(slots=True)
class Lifted:
    """Statements for the work-items that pass all the `clips`, with the cuts of their `span`.

    A test may rely on going the other way outside the span. Whoever narrows the span must first
    replace the nodes that are keys of `inexact`.
    """

    statements: list[ir.Statement]
    clips: list[Cut]
    span: list[Cut]
    inexact: dict[ir.Node, ir.Node] = field(default_factory=dict)


def lift_guards(
    statements: Sequence[ir.Statement], row: Row, kept: Container[ir.Variable]
) -> Lifted:
    """Takes a region's statements. Every work-item must get its value of a `kept` variable."""
    before: list[ir.Statement] = []
    clips: list[Cut] = []
    for index, statement in enumerate(statements):
        if isinstance(statement, ir.Declare):
            if statement.variable in kept or not inputs_of(statement.value):
                break
            before.append(statement)
            continue
        if not isinstance(statement, ir.If) or statement.otherwise:
            break
        returns = _only_returns(statement)
        if not (returns or index == len(statements) - 1) or not inputs_of(statement.test):
            break
        terms = terms_of(statement.test, not returns, row)
        clips += [cut for _, cut in terms if cut and cut.exact]
        if others := [test for test, cut in terms if not (cut and cut.exact)]:
            statement = replace(statement, test=_joined(others, not returns))
            rest = [statement, *statements[index + 1 :]]
            return _with_span(Lifted([*before, *rest], clips, []), row)
        if not returns:
            inner = lift_guards(statement.then.body, row, kept)
            body = ir.Compound(statement.at, tuple(inner.statements))
            return replace(inner, statements=[*before, body], clips=clips + inner.clips)
    else:
        return Lifted(before, clips, [])
    return _with_span(Lifted([*before, *statements[index:]], clips, []), row)


def _with_span(lifted: Lifted, row: Row) -> Lifted:
    """Rewrites the first guard that compares an id."""
    for index, guard in enumerate(lifted.statements):
        if not isinstance(guard, ir.If):
            continue
        # The span to favour is that of the work: where `a && b` holds, or `a || b` does not.
        yes, no = (terms_of(guard.test, passes, row) for passes in (True, False))
        passes = len(yes) > len(no) or (len(yes) == len(no) and not _only_returns(guard))
        terms = yes if passes else no
        cuts = [term.cut for term in terms if term.cut]
        if not any(cut.rising for cut in cuts):
            continue
        test, inside = assuming(terms, passes), ir.value_of(INSIDE)
        if all(cut.exact for cut in cuts) and inputs_of(guard.test):
            test = _joined([inside, *(term.test for term in terms if not term.cut)], passes)
            lifted.inexact[inside] = assuming([term for term in terms if term.cut], True)
        lifted.statements[index] = replace(guard, test=test)
        return replace(lifted, span=cuts)
    return lifted


def assuming(terms: Sequence[Term], passes: bool) -> ir.Expression:
    """Returns the test of `terms_of` again. Within the span, it skips the terms that have cuts."""
    inside = ir.value_of(INSIDE)
    tests = [ir.Conditional(INT, inside, _TRUE, t.test) if t.cut else t.test for t in terms]
    return _joined(tests, passes)


def _only_returns(guard: ir.If) -> bool:
    return [isinstance(part, ir.Return) and not part.value for part in guard.then.body] == [True]


def _joined(tests: Sequence[ir.Expression], passes: bool) -> ir.Expression:
    """Returns a test that is true, or with no `passes` is false, where all of these are true."""
    both = joined("&&", tests)
    return both if passes else ir.Unary(INT, "!", both)


def terms_of(test: ir.Expression, passes: bool, row: Row) -> list[Term]:
    """Returns the terms that must all be true for a test to pass, or with no `passes` to fail."""
    terms, pending = [], [(test, passes)]
    while pending:
        part, wanted = pending.pop()
        if isinstance(part, ir.Unary) and part.op == "!":
            pending.append((part.operand, not wanted))
        elif isinstance(part, ir.Binary) and part.op == ("&&" if wanted else "||"):
            pending += (part.right, wanted), (part.left, wanted)
        else:
            term = _joined([part], wanted)
            fixed = row.along(part) is Along.FIXED
            terms.append(Term(term, Cut(None, "", term) if fixed else _cut(part, wanted, row)))
    return terms


def _cut(term: ir.Expression, passes: bool, row: Row) -> Cut | None:
    """Returns the cut within which a comparison is sure to pass, or with no `passes` to fail."""
    if not isinstance(term, ir.Binary) or term.op not in COMPARISONS:
        return None
    relation = term.op if passes else _NEGATED[term.op]
    readings = (term.left, relation, term.right), (term.right, _MIRRORED[relation], term.left)
    for index, op, bound in readings:
        if (along := row.along(index)) and row.along(bound) is Along.FIXED:
            least = along is Along.ID and isinstance(bound, ir.Constant) and bound.lanes == (0,)
            if op == "==" and not least:
                return None
            op = {"==": "<=", "!=": ">" if least else "<"}.get(op, op)
            return Cut(index, op, bound, exact=least or relation != "!=")
    return None
