"""Placing scratch: which temporaries can share memory."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from devgraph.engine.ir.blocks import walk
from devgraph.engine.ir.cells import Values
from devgraph.engine.ir.ops.base import Block
from devgraph.engine.ir.recording import Recording
from devgraph.engine.ir.views import Root, View
from devgraph.engine.passes.edges import Schedule
from devgraph.runtime import Buffer
from devgraph.runtime.buffer import view_of
from devgraph.runtime.layout import ScratchSerial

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


@dataclass(eq=False, slots=True)
class _Allocation:
    """Memory that temporaries use in turn. The latest has finished once `users` have run."""

    nbytes: int
    temporaries: list[Root]
    users: list[int]


def place_scratch(recording: Recording, schedule: Schedule) -> Scratch:
    """Allocates the scratch that is not an output, sharing memory where the edges allow."""
    bound = {param.root for param in recording.params.values()}
    values = recording.table.values
    allocations = _plan(recording.block, schedule, 0, bound, values) if values else []
    if not allocations:
        return NO_SCRATCH
    buffers, serials = {}, set()
    for allocation in allocations:
        memory = recording.device.empty(allocation.nbytes, np.uint8)
        address, _, serial, rows = memory._core.span
        serials.add(serial)
        for root in allocation.temporaries:
            _, nbytes, _, _ = values[root.cell.index]
            span = (address if nbytes else 0, nbytes, ScratchSerial(serial), rows)
            buffers[root] = view_of(memory, span, root.shape, root.dtype)
    return Scratch(buffers, sum(each.nbytes for each in allocations), frozenset(serials))


def _plan(
    block: Block, schedule: Schedule, depth: int, bound: set[Root | None], values: Values
) -> list[_Allocation]:
    """Returns the allocations for the temporaries that were made in a block or in its bodies.

    One that was made further out may have to last from pass to pass, and is left to that block.
    What a body needs counts here as a temporary that only the body's owner uses.
    """
    needs: dict[object, _Allocation] = {}
    inner = iter(schedule.inner)
    for node, op in enumerate(block):
        for body in op.blocks:
            for need in _plan(body, next(inner), depth + 1, bound, values):
                need.users, needs[need] = [node], need
        for each in [b for inside in walk([op]) for b in inside.bufs] if op.blocks else op.bufs:
            root = each.root if type(each) is View else None
            if type(root) is Root and root.depth == depth and root not in bound:
                if root not in needs:
                    _, nbytes, _, _ = values[root.cell.index]
                    needs[root] = _Allocation(nbytes, [root], [])
                needs[root].users.append(node)
    return _share(needs.values(), _Order(schedule)) if needs else []


def _share(needs: Iterable[_Allocation], order: _Order) -> list[_Allocation]:
    """Merges allocations, which come in the order of their first use, where the edges allow."""
    allocations: list[_Allocation] = []
    ending: dict[int, list[_Allocation]] = {}
    idle: dict[_Allocation, None] = {}
    passed = 0
    for need in needs:
        nbytes, nodes = need.nbytes, need.users
        first, last = nodes[0], nodes[-1]
        for node in range(passed, first):
            idle.update(dict.fromkeys(ending.pop(node, ())))
        passed = first
        firsts = [node for node in nodes if not order.precedes(first, node)]
        lasts = [node for node in nodes if not order.precedes(node, last)]
        recent = list(islice(reversed(idle), _CANDIDATES))
        # Best is the smallest allocation that fits, then the one that must grow least.
        recent.sort(key=lambda each: (each.nbytes < nbytes, abs(each.nbytes - nbytes)))
        found = next((each for each in recent if order.all_precede(each.users, firsts)), None)
        if found is None:
            allocations.append(found := need)
        else:
            del idle[found]
            found.nbytes = max(found.nbytes, nbytes)
            found.temporaries += need.temporaries
        found.users = lasts
        ending.setdefault(last, []).append(found)
    return allocations
