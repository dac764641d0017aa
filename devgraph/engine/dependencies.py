"""Inferring edges from byte ranges, and checking the named ones."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from devgraph.backend import RaceError
from devgraph.engine.accesses import accesses
from devgraph.engine.edges import Edges, Schedule
from devgraph.engine.ops import Op
from devgraph.engine.plan import Plan
from devgraph.engine.races import RaceCheck
from devgraph.engine.ranges import History, Range, Use, locate


def analyse(plan: Plan, aliased: Collection[int]) -> Schedule:
    """Returns edges that order every conflict under the present bindings, or raises `RaceError`."""
    ops = plan.ops
    uses = _uses(ops, plan.table.values, aliased)
    edges = Edges(len(ops))
    races = RaceCheck(edges)
    # Waived nodes are kept apart: inferred edges must follow them, and named ones need not.
    checked, waived = History(edges.join), History(edges.join)

    def conflicts(node: int) -> set[int]:
        found: set[int] = set()
        checked.conflicts(uses[node], found)
        waived.conflicts(uses[node], found)
        return found

    # An inlined graph's nodes infer edges to the outside only, so they ask before its first node.
    askers: dict[int, list[int]] = {}
    for node, op in enumerate(ops):
        if 0 < op.infer_before < node:
            askers.setdefault(op.infer_before, []).append(node)
    outside: dict[int, set[int]] = {}

    for node, op in enumerate(ops):
        for asker in askers.pop(node, ()):
            outside[asker] = conflicts(asker)
        inferred = op.infer_before == node
        is_checked = op.checked and plan.check_races
        # Asking can make joins, and they must come before the node in the order.
        required: set[int] = set()
        if is_checked and not inferred:
            checked.conflicts(uses[node], required)
        edges.connect(node, op.deps, conflicts(node) if inferred else outside.pop(node, set()))
        if required:
            races.require(node, required)
        (checked if is_checked else waived).record(node, uses[node], is_checked or inferred)

    if race := races.find():
        raise _race_error(plan, aliased, *race)
    return edges.schedule()


def _uses(ops: list[Op], values: list[Any], aliased: Collection[int]) -> list[tuple[Use, ...]]:
    """Returns each node's uses. Nodes with the same ones share a tuple."""
    distinct: dict[tuple[tuple[Range, bool, int | str], ...], int] = {}
    numbers = [
        distinct.setdefault(tuple(accesses(op, values, aliased)), len(distinct)) for op in ops
    ]
    places = locate({found for touched in distinct for found, _, _ in touched})
    uses = [tuple([(places[found], write) for found, write, _ in touched]) for touched in distinct]
    return [uses[number] for number in numbers]


def _race_error(plan: Plan, aliased: Collection[int], first: int, second: int) -> RaceError:
    early, late = plan.ops[first], plan.ops[second]
    one, other = next(
        (one, other)
        for one in accesses(early, plan.table.values, aliased)
        for other in accesses(late, plan.table.values, aliased)
        if (one[1] or other[1]) and _overlap(one[0], other[0])
    )
    return RaceError(
        f"{early.label(first)} {_deed(early, *one[1:])} and "
        f"{late.label(second)} {_deed(late, *other[1:])}: they share bytes, and no edge orders "
        "them. Add the first to the second's deps, leave deps out, or pass check_races=False"
    )


def _overlap(one: Range, other: Range) -> bool:
    return one[0] == other[0] and one[1] < other[2] and other[1] < one[2]


def _deed(op: Op, write: bool, position: int | str) -> str:
    verb = "writes" if write else "reads"
    if isinstance(position, str):
        return f"{verb} the variable {position}"
    return f"{verb} {op.argument('buf', position)}, {op.bufs[position]!r},"
