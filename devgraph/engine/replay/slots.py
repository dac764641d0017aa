"""Slots: the cells that ops use, with their sites, and what to redo when parameters change."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter, itemgetter
from typing import NamedTuple

from devgraph.backend import Site
from devgraph.engine.ir.blocks import label, walk
from devgraph.engine.ir.cells import Cell, Step, Values, closure
from devgraph.engine.ir.recording import Recording
from devgraph.engine.ir.views import View
from devgraph.engine.passes.clearance import add_clearances

_MAX_REMEMBERED = 256


class Update(NamedTuple):
    """What follows from a change to some source cells.

    Attributes:
        cells: The sources and all that depends on them. `snapshot` fetches their values.
        slots: For each slot among them: its cell, its place in `cells`, and whether it is written
            even if unchanged, as an address is when its buffer is a new one.
        clearances: Each clearance's cell and place. If one changes, a full update is needed.
        moved: The sources that are buffers.
    """

    cells: list[int]
    snapshot: Callable[[Values], Sequence[object]]
    steps: list[Step]
    slots: list[tuple[int, int, bool]]
    clearances: list[tuple[int, int]]
    moved: set[int]


NOTHING = Update([], itemgetter(slice(0)), [], [], [], set())


class Slots:
    """A recording's slots, and which cells depend on which.

    Attributes:
        slots: The sites that take each cell's value.
        sizes: The slots at which zero leaves a node with nothing to do.
        moving: The cells in use that depend on parameters, and the parameters' own.
        clearances: Each clearance's cell, with the cells that it stands for.
    """

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.slots: dict[int, list[Site]] = {}
        self.sizes: set[int] = set()
        self.moving: list[int] = []
        self.clearances: dict[int, set[int]] = {}
        self.updates: dict[tuple[int, ...], Update] = {}
        self._counts: dict[tuple[int, ...], int] = {}
        self._buffers = {param.cell.index for param in recording.params.values() if param.root}
        # The cells that use each cell. The second leaves out those that clearances stand for.
        self._users: dict[int, list[int]] = {}
        self._near_users: dict[int, list[int]] = {}
        if recording.table.cells:
            self._find()

    def _find(self) -> None:
        recording = self._recording
        table, ops = recording.table, walk(recording.block)
        checks = [output.span.index for output in recording.outputs if isinstance(output, View)]
        for number, op in enumerate(ops):
            for field, position, item in op.sites():
                if type(item) is Cell:
                    self.slots.setdefault(item.index, []).append(Site(number, field, position))
                    if field == "dims" or (field == "val" and position == op.size_position):
                        self.sizes.add(item.index)
            if type(op.check) is Cell:
                checks.append(op.check.index)
        for index in table.upstream([*self.slots, *checks]):
            for source in table.cells[index].inputs:
                self._users.setdefault(source, []).append(index)
        self.moving = self.downstream(param.cell.index for param in recording.params.values())
        if self.moving:
            self.clearances = add_clearances(table, ops, set(self.moving))
        self._near_users |= self._users
        for clearance, hidden in self.clearances.items():
            (span,) = table.cells[clearance].inputs
            self._users[span] = [*self._users[span], clearance]
            self._near_users[span] = [cell for cell in self._users[span] if cell not in hidden]

    def downstream(self, cells: Iterable[int]) -> list[int]:
        """Returns these cells and the ones in use that depend on them, in order."""
        return closure(cells, lambda index: self._users.get(index, ()))

    def steps(self, cells: Iterable[int]) -> list[Step]:
        table = self._recording.table.cells
        return [table[index].step() for index in cells if table[index].function]

    def all_steps(self) -> list[Step]:
        return self.steps(self.downstream(self._users))

    def update(self, sources: tuple[int, ...]) -> Update:
        """Works out what follows from these sources while no clearance changes, for `updates`."""
        if len(self.updates) >= _MAX_REMEMBERED:
            self.updates.clear()
        update = self.updates[sources] = self._update(sources, self._near_users)
        return update

    def full_update(self, sources: Iterable[int]) -> Update:
        return self._update(tuple(sources), self._users)._replace(clearances=[])

    def _update(self, sources: tuple[int, ...], users: dict[int, list[int]]) -> Update:
        moved = self._buffers.intersection(sources)
        cells, renewed = (closure(each, lambda c: users.get(c, ())) for each in (sources, moved))
        addresses = set(filter(self.is_address, renewed))
        places = list(enumerate(cells))
        slots = [(cell, place, cell in addresses) for place, cell in places if cell in self.slots]
        clearances = [(cell, place) for place, cell in places if cell in self.clearances]
        # The spare item makes the getter return a tuple even for one cell.
        snapshot = itemgetter(*cells, cells[0])
        return Update(cells, snapshot, self.steps(cells), slots, clearances, moved)

    def is_address(self, cell: int) -> bool:
        return cell in self.slots and self.slots[cell][0].field == "buf"

    def count_nodes(self, cells: tuple[int, ...]) -> int:
        """Returns how many nodes these slots reach."""
        count = self._counts.get(cells)
        if count is None:
            if len(self._counts) >= _MAX_REMEMBERED:
                self._counts.clear()
            nodes: set[int] = set()
            for cell in cells:
                nodes.update(map(attrgetter("node"), self.slots[cell]))
            count = self._counts[cells] = len(nodes)
        return count

    def blame(self, cell: int) -> str:
        """Names the first node and argument that depend on a cell, and the parameters behind it."""
        affected, block = set(self.downstream([cell])), self._recording.block
        cause = f"parameter {', '.join(map(repr, self._recording.parameters_behind(cell)))}"
        for number, op in enumerate(walk(block)):
            for field, position, item in op.sites():
                if type(item) is Cell and item.index in affected:
                    return f"{label(block, number)}: {op.argument(field, position)}, from {cause}"
            if type(op.check) is Cell and op.check.index in affected:
                return f"{label(block, number)}: {cause}"
        return f"an output, from {cause}"
