"""Ends loops after a fault. One may be waiting for a read or a write that was never made."""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

from devgraph.compiler import ir
from devgraph.compiler.analyses.calls import CallGraph
from devgraph.compiler.ir.builtins import BARRIERS, COLLECTIVES
from devgraph.compiler.ir.types import INT, UINT
from devgraph.compiler.rewrites.checking.accesses import State
from devgraph.compiler.rewrites.checking.ledger import GLANCE, PATIENCE
from devgraph.compiler.rewrites.checking.making import assign, binary, element, joined, named, whole


class Brake(NamedTuple):
    """What is added to a loop.

    Attributes:
        counters: Declared before it.
        counting: Evaluated once in each round.
        test: Whether it may have another.
    """

    counters: list[ir.Statement]
    counting: list[ir.Statement]
    test: ir.Expression


def reaches(root: ir.Node, builtins: Set[str], calls: CallGraph) -> bool:
    return any(
        (isinstance(node, ir.Builtin) and node.name in builtins)
        or (isinstance(node, ir.Call) and not builtins.isdisjoint(calls.builtins[node.name]))
        for node in ir.walk(root)
    )


def backward_jumps(function: ir.FunctionDef) -> set[ir.Statement]:
    labels, jumps = set(), set[ir.Statement]()
    for statement in ir.statements_of(function.body):
        if isinstance(statement, ir.Label):
            labels.add(statement.name)
        elif isinstance(statement, ir.Goto) and statement.label in labels:
            jumps.add(statement)
    return jumps


def repeats_barrier(function: ir.FunctionDef, calls: CallGraph) -> bool:
    loops = [each for each in ir.statements_of(function.body) if isinstance(each, ir.Loop)]
    scopes = [function.body] if backward_jumps(function) else loops
    return any(reaches(scope, BARRIERS, calls) for scope in scopes)


def brake(loop: ir.Statement, state: State, calls: CallGraph) -> Brake:
    """Those who must meet in a loop leave it together: a whole group, or a sub-group."""
    at, zero = loop.at, whole(0, UINT)
    counter = ir.Variable("rounds", UINT)
    rounds, counters = ir.value_of(counter), list[ir.Statement]([ir.Declare(at, counter, zero)])
    more = binary(rounds, "+", 1)
    if not reaches(loop, BARRIERS, calls):
        test: ir.Expression = ir.Call(INT, "dg_go_on", (state.ledger, rounds), at)
        if reaches(loop, COLLECTIVES, calls):
            test = ir.Builtin(INT, "sub_group_all", (test,), at)
        test = joined("||", [binary(binary(more, "%", GLANCE), "!=", 0), test])
        return Brake(counters, [ir.Evaluate(at, assign(named(counter), more))], test)
    # Here only the rounds that pass no barrier count, since no vote can end those.
    earlier, phase = ir.Variable("earlier", UINT), ir.Load(UINT, state.phase)
    idle = ir.Conditional(UINT, binary(ir.value_of(earlier), "==", phase), more, zero)
    count = assign(named(counter), idle), assign(named(earlier), phase)
    sound = binary(ir.Load(UINT, element(state.ledger, 0, at)), "==", 0)
    patient = joined("||", [binary(rounds, "<", PATIENCE), sound])
    test = joined("&&", [binary(phase, "<=", ir.Load(UINT, state.last_phase)), patient])
    counters.append(ir.Declare(at, earlier, zero))
    return Brake(counters, [ir.Evaluate(at, each) for each in count], test)
