"""Takes a guard such as `if (i < n)` out of the loop over work-items.

Left in, it makes every vector store a masked one, which is several times slower on some
processors. So the loop is cut where the guard's comparisons change, and the body is compiled once
for the span in which they all pass and once for the rest. `dg_inside` tells which.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from devgraph.compiler import Statement, Variable
from devgraph_cpu.compile.expressions import (
    INTEGER_TYPES,
    Words,
    bare,
    item_index,
    split,
    words_of,
)

WHOLE_ROW = "dg::Span{0, dg_ctx.width}"

_COMPARISONS = frozenset(("<", "<=", ">", ">=", "==", "!="))
_LOOSER = frozenset(("&&", "||", "?", ",", "&", "|", "^", "="))
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_INTEGER_WORDS = frozenset(("(", ")", "+", "-", "*", "/", "%", ">>", "<<", "&", "~"))


class _Cut(NamedTuple):
    """A call that narrows a `Span`. If it is `exact`, the comparison fails everywhere else."""

    call: str
    exact: bool


class Guards:
    """`fixed` names the variables that are declared outside the loop and stay the same in it."""

    def __init__(self, variables: Mapping[str, Variable], fixed: Set[str]) -> None:
        self._variables = variables
        self._fixed = fixed

    def lift(self, statements: Sequence[Statement]) -> tuple[list[Statement], str]:
        """Returns the statements with their first guard rewritten, and the C++ for its span."""
        result = list(statements)
        for index, statement in enumerate(statements):
            if statement.kind == "if" and (found := self._rewrite(statement)):
                result[index] = replace(statement, code=found[0])
                return result, found[1]
        return result, WHOLE_ROW

    def _rewrite(self, statement: Statement) -> tuple[str, str] | None:
        terms, operators = split(bare(words_of(statement.code)), _LOOSER)
        if not (set(operators) <= {"&&"} or set(operators) == {"||"}):
            return None
        # The span to favour is that of the work: where `a && b` holds, or `a || b` does not.
        leaves = [part.kind for part in statement.body[0].body] == ["return"]
        passes = "&&" in operators or not (operators or leaves)
        cuts = [self._cut(bare(term), passes) for term in terms]
        found = [cut for cut in cuts if cut]
        if not found:
            return None
        inside = "true" if passes else "false"
        codes = []
        for term, cut in zip(terms, cuts, strict=True):
            code = " ".join(term)
            if cut:
                outside = f"!{inside}" if cut.exact and len(found) == 1 else f"bool({code})"
                code = f"(dg_inside ? {inside} : {outside})"
            codes.append(code)
        joiner = f" {operators[0]} " if operators else ""
        return joiner.join(codes), WHOLE_ROW + "".join(cut.call for cut in found)

    def _cut(self, words: Words, passes: bool) -> _Cut | None:
        sides, operators = split(words, _COMPARISONS | _LOOSER)
        if len(operators) != 1 or operators[0] not in _COMPARISONS:
            return None
        relation = operators[0] if passes else _NEGATED[operators[0]]
        for (left, right), op in ((sides, relation), (sides[::-1], _MIRRORED[relation])):
            if (index := item_index(left, self._variables)) and self._is_fixed_integer(right):
                kind, offset = index
                bound = " ".join(right)
                zero = bound.rstrip("UL") == "0"
                if op == "==" and not zero:
                    return None
                op = {"==": "<=", "!=": ">" if zero else "<"}.get(op, op)
                equal = "true" if op in ("<=", ">") else "false"
                cut = f"dg::Span::cut<{kind}, {equal}>(dg_ctx, {offset}, {bound})"
                side = "below" if op in ("<", "<=") else "above"
                return _Cut(f".{side}({cut})", zero or relation != "!=")
        return None

    def _is_fixed_integer(self, words: Words) -> bool:
        return all(self._are_fixed_integers(words))

    def _are_fixed_integers(self, words: Words) -> Iterator[bool]:
        for word in words:
            if word in self._variables:
                yield word in self._fixed and self._variables[word].type in INTEGER_TYPES
            else:
                yield word in _INTEGER_WORDS or word in _BOUND_NAMES or word.rstrip("UL").isdigit()


_BOUND_NAMES = INTEGER_TYPES | {"dg_ctx", ".", "local_size", "global_size", "num_groups"}
