"""Inferring edges from accesses, and checking the named ones."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from devgraph.backend import RaceError
from devgraph.engine.ir.blocks import label, walk
from devgraph.engine.ir.cells import Values
from devgraph.engine.ir.ops.base import AnyOp, Block
from devgraph.engine.ir.recording import Recording
from devgraph.engine.passes.accesses import Access, accesses, own_accesses
from devgraph.engine.passes.edges import Edges, Schedule
from devgraph.engine.passes.races import RaceCheck
from devgraph.engine.passes.ranges import History, Range, Use, locate
from devgraph.runtime.arguments import within


def analyse(recording: Recording, block: Block, aliased: Collection[int]) -> Schedule:
    """Returns edges that order every conflict in a block under the present bindings.

    Raises `RaceError` if named edges leave one unordered. `aliased` is as for `accesses`.
    """
    values = recording.table.values
    uses = _uses(block, values, aliased)
    edges = Edges(len(block))
    races = RaceCheck(edges)
    # Ops with `check_races=False` have a history of their own. Inferred edges must follow them
    # too, but named edges need not.
    checked, waived = History(edges.join), History(edges.join)

    def conflicts(node: int) -> set[int]:
        found: set[int] = set()
        checked.conflicts(uses[node], found)
        waived.conflicts(uses[node], found)
        return found

    # The ops of an inlined graph infer edges only to ops outside it. So their conflicts are looked
    # up early, just before its first op enters the history.
    askers: dict[int, list[int]] = {}
    for node, op in enumerate(block):
        if 0 < op.infer_before < node:
            askers.setdefault(op.infer_before, []).append(node)
    outside: dict[int, set[int]] = {}
    last_in_order: set[int] = set()

    for node, op in enumerate(block):
        for asker in askers.pop(node, ()):
            outside[asker] = conflicts(asker)
        inferred = op.infer_before == node
        is_checked = op.checked and recording.check_races
        # A lookup can make joins, which must come before this op in the order.
        required: set[int] = set()
        if is_checked and not inferred:
            checked.conflicts(uses[node], required)
        earlier = conflicts(node) if inferred else outside.pop(node, set())
        if op.keeps_order or (op.blocks and any(each.keeps_order for each in walk([op]))):
            earlier, last_in_order = earlier | last_in_order, {node}
        edges.connect(node, op.deps, earlier)
        if required:
            races.require(node, required)
        (checked if is_checked else waived).record(node, uses[node], is_checked or inferred)

    if race := races.find():
        raise _race_error(block, values, aliased, *race)
    inner = []
    for node, op in enumerate(block):
        for owned in op.blocks:
            try:
                inner.append(analyse(recording, owned, aliased))
            except RaceError as error:
                raise within(f"in a body of {op.label(node)}", error) from None
    return replace(edges.schedule(), inner=tuple(inner)) if inner else edges.schedule()


def _uses(block: Block, values: Values, aliased: Collection[int]) -> list[tuple[Use, ...]]:
    """Returns each op's uses. Ops with the same ones share a tuple."""
    distinct: dict[tuple[Access, ...], int] = {}
    numbers = []
    for op in block:
        touched = (accesses if op.blocks else own_accesses)(op, values, aliased)
        numbers.append(distinct.setdefault(tuple(touched), len(distinct)))
    places = locate({found for touched in distinct for found, _, _ in touched})
    uses = [tuple([(places[found], write) for found, write, _ in touched]) for touched in distinct]
    return [uses[number] for number in numbers]


def _race_error(
    block: Block, values: Values, aliased: Collection[int], first: int, second: int
) -> RaceError:
    def deeds(node: int) -> list[tuple[AnyOp, Range, bool, int | str]]:
        inside = walk([block[node]])
        return [(op, *access) for op in inside for access in own_accesses(op, values, aliased)]

    later = deeds(second)
    early, late = next(
        (_deed(block, op, written, position), _deed(block, other, other_written, other_position))
        for op, found, written, position in deeds(first)
        for other, other_found, other_written, other_position in later
        if (written or other_written) and _overlap(found, other_found)
    )
    cure = "Add the first to the second's deps, leave deps out, or pass check_races=False"
    if block[first].blocks or block[second].blocks:
        cure = (
            f"A loop or a branch counts as one node, so add node {first} to the deps of node "
            f"{second}, leave deps out, or give one of those two check_races=False"
        )
    return RaceError(f"{early} and {late}: they share bytes, and no edge orders them. {cure}")


def _overlap(one: Range, other: Range) -> bool:
    (space, low, high), (other_space, other_low, other_high) = one, other
    return space == other_space and low < other_high and other_low < high


def _deed(block: Block, op: AnyOp, written: bool, position: int | str) -> str:
    start = f"{label(block, walk(block).index(op))} {'writes' if written else 'reads'}"
    if isinstance(position, str):
        return f"{start} the variable {position}"
    return f"{start} {op.argument('buf', position)}, {op.bufs[position]!r},"
