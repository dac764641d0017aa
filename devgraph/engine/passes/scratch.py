"""Placing scratch: which temporaries can share memory."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from devgraph.engine.ir.blocks import walk
from devgraph.engine.ir.recording import Recording
from devgraph.engine.ir.views import Root, View
from devgraph.engine.passes.edges import Schedule
from devgraph.runtime import Buffer
from devgraph.runtime.buffer import view_of

# The search is bounded, so that placing stays linear. Past a bound, memory is just not shared.
_WINDOW = 2048
_CANDIDATES = 64
_PAIRS = 4096


class _Order:
    """Says whether one node precedes another. It may miss a long path, and never invents one."""

    def __init__(self, schedule: Schedule) -> None:
        self._floors = schedule.floors
        self._places = schedule.places()
        self._recent = [0] * len(schedule.deps)
        if any(floor <= node for node, floor in enumerate(schedule.floors)):
            mask = (1 << _WINDOW) - 1
            for place, index in enumerate(schedule.order):
                bits = 1
                for dep in schedule.deps[index]:
                    if (distance := place - self._places[dep]) < _WINDOW:
                        bits |= self._recent[dep] << distance
                self._recent[index] = bits & mask

    def precedes(self, first: int, second: int) -> bool:
        if first >= second:
            return False
        distance = self._places[second] - self._places[first]
        return first < self._floors[second] or bool(self._recent[second] >> distance & 1)

    def all_precede(self, firsts: list[int], seconds: list[int]) -> bool:
        if max(firsts) >= min(seconds):
            return False
        if max(firsts) < min(self._floors[second] for second in seconds):
            return True
        return len(firsts) * len(seconds) <= _PAIRS and all(
            self.precedes(first, second) for first in firsts for second in seconds
        )


class Scratch(NamedTuple):
    """The memory of the scratch that is not an output. `serials` are those of its allocations."""

    buffers: dict[Root, Buffer]
    nbytes: int
    serials: frozenset[int]

    def spans(self) -> dict[int, object]:
        """Returns the value of each temporary's source cell."""
        return {root.cell.index: buffer._core.span for root, buffer in self.buffers.items()}


NO_SCRATCH = Scratch({}, 0, frozenset())


@dataclass(eq=False)
class _Allocation:
    """Memory that temporaries use in turn. The latest has finished once `last_users` have run."""

    nbytes: int
    temporaries: list[Root]
    last_users: list[int]


def place_scratch(recording: Recording, schedule: Schedule) -> Scratch:
    """Allocates the scratch that is not an output, sharing memory where the edges allow."""
    users = _users(recording)
    if not users:
        return NO_SCRATCH
    buffers, serials = {}, set()
    allocations = _share(recording, users, _Order(schedule))
    for allocation in allocations:
        memory = recording.device.empty(allocation.nbytes, np.uint8)
        address, _, serial, rows = memory._core.span
        serials.add(serial)
        for root in allocation.temporaries:
            _, nbytes, _, _ = recording.table.values[root.cell.index]
            span = (address if nbytes else 0, nbytes, serial, rows)
            buffers[root] = view_of(memory, span, root.shape, root.dtype)
    return Scratch(buffers, sum(each.nbytes for each in allocations), frozenset(serials))


def _users(recording: Recording) -> dict[Root, list[int]]:
    """Returns the top-level ops that use each temporary, in the order of first use."""
    bound = {param.root for param in recording.params.values()}
    users: dict[Root, list[int]] = {}
    for node, op in enumerate(recording.block if recording.table.cells else ()):
        for each in [b for inner in walk([op]) for b in inner.bufs] if op.blocks else op.bufs:
            if type(each) is View and type(each.root) is Root and each.root not in bound:
                users.setdefault(each.root, []).append(node)
    return users


def _share(recording: Recording, users: dict[Root, list[int]], order: _Order) -> list[_Allocation]:
    allocations: list[_Allocation] = []
    ending: dict[int, list[_Allocation]] = {}
    idle: dict[_Allocation, None] = {}
    passed = 0
    for root, nodes in users.items():
        first, last = nodes[0], nodes[-1]
        for node in range(passed, first):
            idle.update(dict.fromkeys(ending.pop(node, ())))
        passed = first
        _, nbytes, _, _ = recording.table.values[root.cell.index]
        firsts = [node for node in nodes if not order.precedes(first, node)]
        lasts = [node for node in nodes if not order.precedes(node, last)]
        recent = list(islice(reversed(idle), _CANDIDATES))
        # Best is the smallest allocation that fits, then the one that must grow least.
        recent.sort(key=lambda each: (each.nbytes < nbytes, abs(each.nbytes - nbytes)))
        found = next((each for each in recent if order.all_precede(each.last_users, firsts)), None)
        if found is None:
            found = _Allocation(nbytes, [], lasts)
            allocations.append(found)
        else:
            del idle[found]
            found.nbytes, found.last_users = max(found.nbytes, nbytes), lasts
        found.temporaries.append(root)
        ending.setdefault(last, []).append(found)
    return allocations
