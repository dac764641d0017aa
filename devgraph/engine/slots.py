"""Slots: the cells that nodes use, with their sites, and what to redo when parameters change."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

from devgraph.backend import Site
from devgraph.engine.cells import Cell, Step, closure
from devgraph.engine.gates import make_gates
from devgraph.engine.plan import Plan
from devgraph.engine.views import View

_MAX_REMEMBERED = 256


@dataclass(slots=True)
class Slot:
    """All the sites that take one cell's value. `sizing` says whether zero switches them off."""

    sizing: bool
    sites: list[Site] = field(default_factory=list)


class Update(NamedTuple):
    """What follows from a change to some sources.

    Attributes:
        cells: The sources and all that depends on them; `snapshot` fetches their values.
        slots: For each slot among them: its cell, its place in `cells`, and whether it is written
            even if unchanged, as an address is when its buffer is a new one.
        gates: Each gate's cell and place. If one changes, the update must be redone with no gates.
        moves: Whether a buffer is among the sources.
    """

    cells: list[int]
    snapshot: Callable[[list[Any]], Any]
    steps: list[Step]
    slots: list[tuple[int, int, bool]]
    gates: list[tuple[int, int]]
    moves: bool


class Slots:
    """The slots of a plan, by cell."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.slots: dict[int, Slot] = {}
        self.updates: dict[tuple[int, ...], Update] = {}
        self._counts: dict[tuple[int, ...], int] = {}
        self._buffers = {param.cell.index for param in plan.params.values() if param.root}
        checks = [output.span.index for output in plan.outputs if isinstance(output, View)]
        for node, op in enumerate(plan.ops if plan.table.cells else ()):
            for kind, position, item in op.lowered():
                if type(item) is Cell:
                    if item.index not in self.slots:
                        sizing = kind == "dims" or (kind == "val" and position == op.size_position)
                        self.slots[item.index] = Slot(sizing)
                    self.slots[item.index].sites.append(Site(node, kind, position))
            if type(op.guard) is Cell:
                checks.append(op.guard.index)
        self._users: dict[int, list[int]] = {}
        for index in plan.table.upstream([*self.slots, *checks]):
            for source in plan.table.cells[index].inputs:
                self._users.setdefault(source, []).append(index)
        moving = set(self.downstream(param.cell.index for param in plan.params.values()))
        self.gates = make_gates(plan, moving) if moving else {}
        self._ungated_users = dict(self._users)
        for gate, gated in self.gates.items():
            (span,) = plan.table.cells[gate].inputs
            self._users[span] = [*self._users[span], gate]
            self._ungated_users[span] = [c for c in self._users[span] if c not in gated]

    def reached(self, cells: Iterable[int]) -> list[int]:
        """Like `downstream`, without the cells that gates stand for."""
        return closure(cells, lambda index: self._ungated_users.get(index, ()))

    def downstream(self, cells: Iterable[int]) -> list[int]:
        """Returns these cells and the ones in use that depend on them, in order."""
        return closure(cells, lambda index: self._users.get(index, ()))

    def steps(self, cells: Iterable[int]) -> list[Step]:
        table = self._plan.table.cells
        return [table[index].step() for index in cells if table[index].function]

    def update(self, sources: tuple[int, ...], gated: bool = True) -> Update:
        """Works out what follows from these sources. With gates, `updates` remembers it."""
        cells = self.reached(sources) if gated else self.downstream(sources)
        moved = set(self.reached(self._buffers.intersection(sources)))
        slots = [
            (cell, place, cell in moved and self.slots[cell].sites[0].field == "buf")
            for place, cell in enumerate(cells)
            if cell in self.slots
        ]
        gates = [(cell, place) for place, cell in enumerate(cells) if gated and cell in self.gates]
        snapshot = itemgetter(*cells, cells[0])
        update = Update(cells, snapshot, self.steps(cells), slots, gates, bool(moved))
        if gated:
            if len(self.updates) >= _MAX_REMEMBERED:
                self.updates.clear()
            self.updates[sources] = update
        return update

    def count_nodes(self, cells: tuple[int, ...]) -> int:
        """Returns how many nodes these slots reach."""
        count = self._counts.get(cells)
        if count is None:
            if len(self._counts) >= _MAX_REMEMBERED:
                self._counts.clear()
            nodes: set[int] = set()
            for cell in cells:
                nodes.update(map(itemgetter(0), self.slots[cell].sites))
            count = self._counts[cells] = len(nodes)
        return count

    def blame(self, cell: int) -> str:
        """Names the first node and argument that depend on a cell, and the parameters behind it."""
        affected = set(self.downstream([cell]))
        behind = set(self._plan.table.upstream([cell]))
        names = [repr(k) for k, param in self._plan.params.items() if param.cell.index in behind]
        cause = f"parameter {', '.join(names)}"
        for node, op in enumerate(self._plan.ops):
            for kind, position, item in op.lowered():
                if type(item) is Cell and item.index in affected:
                    return f"{op.label(node)}: {op.argument(kind, position)}, from {cause}"
            if type(op.guard) is Cell and op.guard.index in affected:
                return f"{op.label(node)}: {cause}"
        return f"an output, from {cause}"
