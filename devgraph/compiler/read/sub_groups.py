"""Checks the calls of sub-group built-ins."""

from __future__ import annotations

from devgraph.compiler import ir
from devgraph.compiler.ir.builtins import SUB_GROUP_FOLDS, SUB_GROUP_QUERIES, SUB_GROUP_SHUFFLES
from devgraph.compiler.ir.types import INT, INTEGERS, REALS, UINT, VOID, Refusal
from devgraph.compiler.read.macros import SCOPES
from devgraph.compiler.read.overloads import Arguments
from devgraph.compiler.read.values import convert, known_number

_NUMBERS = (*INTEGERS, *REALS)


def _query(call: Arguments) -> ir.Builtin:
    call.count(0)
    return call.typed(UINT)


def _barrier(call: Arguments) -> ir.Builtin:
    """A scope within the group adds nothing to the flags, so the IR leaves it out."""
    call.count(2 if call.args[1:] else 1)
    flags, *scopes = call.args
    if any(known_number(scope) not in SCOPES.values() for scope in scopes):
        raise Refusal(f"the scope of '{call.name}' must be {' or '.join(SCOPES)}")
    return ir.Builtin(VOID, call.name, (convert(flags, UINT),), call.at)


def _vote(call: Arguments) -> ir.Builtin:
    call.count(1)
    return call.typed(INT, INT)


def _fold(call: Arguments) -> ir.Builtin:
    call.count(1)
    of = call.generic([0], _NUMBERS)
    if of.is_vector:
        raise call.mismatch()
    return call.typed(of, of)


def _shuffle(call: Arguments) -> ir.Builtin:
    values = 2 if call.name in ("intel_sub_group_shuffle_up", "intel_sub_group_shuffle_down") else 1
    call.count(values + 1)
    of = call.generic(range(values), _NUMBERS)
    return call.typed(of, *[of] * values, UINT)


FUNCTIONS = {
    **dict.fromkeys(SUB_GROUP_QUERIES, _query),
    **dict.fromkeys(SUB_GROUP_FOLDS, _fold),
    **dict.fromkeys(SUB_GROUP_SHUFFLES, _shuffle),
    **dict.fromkeys(("sub_group_all", "sub_group_any"), _vote),
    "sub_group_barrier": _barrier,
}
