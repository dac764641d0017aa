"""Ends loops after a fault. One may be waiting for a read or a write that was never made."""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

from devgraph.compiler import ir
from devgraph.compiler.analyses.calls import CallGraph
from devgraph.compiler.ir.builtins import BARRIERS, COLLECTIVES
from devgraph.compiler.ir.types import INT, UINT
from devgraph.compiler.rewrites.checking.accesses import State, Steps
from devgraph.compiler.rewrites.checking.ledger import GLANCE, PATIENCE
from devgraph.compiler.rewrites.making import assign, binary, element, joined, named, whole


class Brake(NamedTuple):
    """What is added to a loop.

    Attributes:
        counters: Declared before it.
        steps: Evaluated at the end of each round.
        test: Whether it may have another. It is 0 or 1.
    """

    counters: list[ir.Statement]
    steps: Steps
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
    counter, flag = ir.Variable("rounds", UINT), ir.Variable("goes_on", INT)
    counters: list[ir.Statement] = [ir.Declare(at, counter, zero)]
    rounds = ir.value_of(counter)
    more = binary(rounds, "+", 1)
    if reaches(loop, BARRIERS, calls):
        # Here only the rounds that pass no barrier count, since no vote can end those.
        earlier, phase = ir.Variable("earlier", UINT), ir.Load(UINT, state.phase)
        counters.append(ir.Declare(at, earlier, zero))
        idle = ir.Conditional(UINT, binary(ir.value_of(earlier), "==", phase), more, zero)
        steps: Steps = [assign(named(counter), idle), assign(named(earlier), phase)]
        sound = binary(ir.Load(UINT, element(state.ledger, 0, at)), "==", 0)
        patient = binary(binary(rounds, "<", PATIENCE), "|", sound)
        test = binary(binary(phase, "<=", ir.Load(UINT, state.last_phase)), "&", patient)
    else:
        steps, test = (
            [assign(named(counter), more)],
            ir.Call(INT, "dg_go_on", (state.ledger, rounds), at),
        )
        if reaches(loop, COLLECTIVES, calls):
            test = ir.Builtin(INT, "sub_group_all", (test,), at)
        test = joined("||", [binary(rounds, "%", GLANCE), test])
    counters.append(ir.Declare(at, flag, whole(1, INT)))
    return Brake(counters, [*steps, assign(named(flag), test)], ir.value_of(flag))
