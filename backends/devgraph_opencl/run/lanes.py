"""Runs independent branches side by side, on a few in-order queues, which are called lanes.

An out-of-order queue would need an event for every node, and PoCL's joins cost more than linear
time in the number of events. Here a node waits for at most one event of each other lane.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from devgraph.backend import address_of, scatterer
from devgraph_opencl import api
from devgraph_opencl.run.commands import Commands
from devgraph_opencl.run.queues import OpenCLQueue
from devgraph_opencl.run.submitters import LoopSubmitter, TapeBuilder

Deps = Sequence[tuple[int, ...]]
_START = -1
# Each wait takes about 1 KiB of rows.
_MAX_WAITS = 8192
# In units of one command. It keeps a chain on its lane unless moving gains a whole step.
_HAND_OVER_COST = 0.5


def assign_lanes(deps: Deps, costs: Sequence[int], count: int) -> list[int]:
    """Gives each node the lane on which it would start soonest."""
    lanes: list[int] = []
    ends: list[float] = []
    free = [0.0] * count
    for before, cost in zip(deps, costs, strict=True):
        last = max(before, key=ends.__getitem__, default=None)
        lane, ready = (0, 0.0) if last is None else (lanes[last], ends[last])
        start = max(ready, free[lane])
        idlest = free.index(min(free))
        if cost and (moved := max(ready + _HAND_OVER_COST, free[idlest])) < start:
            lane, start = idlest, moved
        free[lane] = start + cost
        lanes.append(lane)
        ends.append(free[lane])
    return lanes


def find_waits(deps: Deps, lanes: Sequence[int]) -> dict[int, list[int]]:
    """Returns, by node, the nodes of other lanes that it must wait for.

    Lane 0 also holds all earlier work, as node -1, and all later work, as node `len(deps)`.
    """
    count = max(lanes) + 1
    seen = [[_START - 1] * count for _ in range(count)]
    tails = {lane: node for node, lane in enumerate(lanes)}
    waits: dict[int, list[int]] = {}
    for node, (before, lane) in enumerate(
        zip([*deps, tuple(tails.values())], [*lanes, 0], strict=True)
    ):
        for earlier in sorted(before, reverse=True) or [_START]:
            other = 0 if earlier == _START else lanes[earlier]
            if other != lane and earlier > seen[lane][other]:
                seen[lane][other] = earlier
                waits.setdefault(node, []).append(earlier)
    return waits


def lane_submitter(
    queue: OpenCLQueue, commands: Commands, deps: Deps, count: int
) -> LaneSubmitter | None:
    """Returns None if all work lands on one lane, or if the lanes wait for each other too often."""
    costs = [stop - start for start, stop in pairwise(commands.first)]
    lanes = assign_lanes(deps, costs, count)
    if not any(lanes) or len(waits := find_waits(deps, lanes)) > _MAX_WAITS:
        return None
    return LaneSubmitter(queue, commands, lanes, waits)


class LaneSubmitter(LoopSubmitter):
    def __init__(
        self, queue: OpenCLQueue, commands: Commands, lanes: list[int], waits: dict[int, list[int]]
    ) -> None:
        super().__init__(queue, commands)
        self._handles = [queue.lane(lane) for lane in range(max(lanes) + 1)]
        targets: list[list[int]] = [[] for _ in self._handles]
        for node, lane in enumerate(lanes):
            targets[lane] += (commands.tape.argument_address(row, 0) for row in commands.rows(node))
        # Each route stores a queue in the first argument of all the rows of one lane.
        self._routes = [scatterer(addresses) for addresses in targets]
        self._install(self._rows_with_waits(lanes, waits))

    def _rows_with_waits(self, lanes: list[int], waits: dict[int, list[int]]) -> TapeBuilder:
        awaited = sorted({node for nodes in waits.values() for node in nodes})
        # An event for each awaited node, and the room that `release_events` needs after them.
        memory = memoryview(bytearray(24 * len(awaited) + 8)).cast("Q")
        self._signals, base = memory[: len(awaited)], address_of(memory)
        signals = {node: base + 8 * at for at, node in enumerate(awaited)}
        first = self._commands.first
        builder = TapeBuilder()
        queued = 0
        for node, lane in enumerate([0, *lanes, 0], _START):
            handle = self._handles[lane]
            if node in waits:
                builder.add(*self._rows(queued, first[node]))
                queued = first[node]
                for earlier in waits[node]:
                    builder.add(api.BARRIER, handle, 1, signals[earlier], 0)
            if node in signals:
                builder.add(*self._rows(queued, first[node + 1]))
                queued = first[node + 1]
                builder.add(api.MARKER, handle, 0, 0, signals[node])
                builder.add(api.FLUSH, handle)
        builder.add(*self._rows(queued, first[-1]))
        builder.release_events(base, len(signals))
        return builder

    def enter(self) -> None:
        for route, handle in zip(self._routes, self._handles, strict=True):
            route(handle)

    def leave(self) -> None:
        for route in self._routes:
            route(self._queue.handle)

    def _recover(self) -> None:
        if not any(self._signals):
            return
        for at, event in enumerate(self._signals):
            if event:
                self._signals[at] = 0
                api.release_event(event)
        for handle in self._handles:
            api.finish(handle)
