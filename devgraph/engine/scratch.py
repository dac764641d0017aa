"""The scratch plan: which temporaries can share memory."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from devgraph.engine.edges import Schedule
from devgraph.engine.plan import Plan
from devgraph.engine.views import Root, View
from devgraph.runtime import Buffer

# The search is bounded, so that planning stays linear. Past a bound, memory is just not shared.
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


@dataclass(eq=False)
class _Block:
    nbytes: int
    tenants: list[Root]
    last_users: list[int]


def place_scratch(plan: Plan, schedule: Schedule) -> tuple[dict[Root, Buffer], int]:
    """Allocates the scratch that is not an output. Returns each one's buffer, and the bytes."""
    buffers = {}
    blocks = _share(plan, schedule)
    for block in blocks:
        memory = plan.device.empty(block.nbytes, np.uint8)
        for root in block.tenants:
            nbytes = plan.table.value(root.cell)[1]
            span = (memory._span[0] if nbytes else 0, nbytes, *memory._span[2:])
            buffers[root] = memory._derive(span, root.shape, root.dtype)
    return buffers, sum(block.nbytes for block in blocks)


def _users(plan: Plan) -> dict[Root, list[int]]:
    """Returns each temporary's nodes, in the order of first use."""
    bound = {param.root for param in plan.params.values()}
    users: dict[Root, list[int]] = {}
    for node, op in enumerate(plan.ops):
        for buffer in op.bufs:
            if type(buffer) is View and type(buffer.root) is Root and buffer.root not in bound:
                users.setdefault(buffer.root, []).append(node)
    return users


def _share(plan: Plan, schedule: Schedule) -> list[_Block]:
    users = _users(plan)
    if not users:
        return []
    order = _Order(schedule)
    blocks: list[_Block] = []
    ending: dict[int, list[_Block]] = {}
    idle: dict[_Block, None] = {}
    passed = 0
    for root, nodes in users.items():
        for node in range(passed, nodes[0]):
            idle.update(dict.fromkeys(ending.pop(node, ())))
        passed = nodes[0]
        nbytes = plan.table.value(root.cell)[1]
        firsts = [node for node in nodes if not order.precedes(nodes[0], node)]
        lasts = [node for node in nodes if not order.precedes(node, nodes[-1])]
        recent = [block for block, _ in zip(reversed(idle), range(_CANDIDATES), strict=False)]
        # Best is the smallest block that fits, then the one that must grow least.
        recent.sort(key=lambda block: (block.nbytes < nbytes, abs(block.nbytes - nbytes)))
        block = next((each for each in recent if order.all_precede(each.last_users, firsts)), None)
        if block is None:
            block = _Block(nbytes, [], lasts)
            blocks.append(block)
        else:
            del idle[block]
            block.nbytes, block.last_users = max(block.nbytes, nbytes), lasts
        block.tenants.append(root)
        ending.setdefault(nodes[-1], []).append(block)
    return blocks
