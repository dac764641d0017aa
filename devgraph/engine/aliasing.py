"""Telling, in time that does not grow with the nodes, how the rebindable buffers overlap."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Collection
from itertools import accumulate
from typing import Any, NamedTuple

from devgraph.engine.accesses import fixed_range
from devgraph.engine.plan import Plan
from devgraph.engine.views import Root, View
from devgraph.runtime import Buffer

Pattern = tuple[tuple[tuple[int, ...], ...], ...]
"""Equal patterns have equal conflicts. The empty one has none beyond those of each buffer alone."""


class _Mover(NamedTuple):
    """Where a parameter, or a position that `set_buf` has changed, lies now.

    Attributes:
        key: A parameter's cell, or a negative number for a position.
        cut: Whether some node uses only a fixed part of it.
    """

    low: int
    high: int
    key: int
    written: bool
    cut: bool


class AliasTable:
    """The graph's allocations: the fixed ranges, sorted, and the buffers that can move."""

    def __init__(self, plan: Plan, edited: Collection[tuple[int, int]]) -> None:
        self._ops = plan.ops
        self._edited = sorted(edited)
        self._roots: dict[int, tuple[bool, bool]] = {}
        self._serials: set[int] = set()
        bound = {param.root for param in plan.params.values() if param.root}
        fixed: set[tuple[int, int, bool]] = set()
        for node, op in enumerate(plan.ops if bound or edited else ()):
            for position, buffer, write, cap in op.buffers():
                root = buffer.root if type(buffer) is View else buffer
                if isinstance(root, Buffer):
                    if (node, position) not in edited:
                        fixed.add((*fixed_range(buffer, cap), write))
                        self._serials.add(root._span[2])
                elif root in bound and isinstance(buffer, View):
                    self._note(root, write, (buffer.low, buffer.high) != (0, None))
        self._cuts = sorted({end for low, high, _ in fixed for end in (low, high)})
        self._touched = self._coverage([(low, high) for low, high, _ in fixed])
        self._written = self._coverage([(low, high) for low, high, write in fixed if write])
        self._by_serial = not edited and min(self._serials, default=1) > 0

    def _note(self, root: Root, write: bool, cut: bool) -> None:
        was_written, was_cut = self._roots.get(root.cell.index, (False, False))
        self._roots[root.cell.index] = (was_written or write, was_cut or cut)

    def _coverage(self, ranges: list[tuple[int, int]]) -> list[int]:
        """Returns how many of the gaps between cuts are covered, before each gap."""
        steps = [0] * (len(self._cuts) + 1)
        for low, high in ranges:
            steps[bisect_right(self._cuts, low)] += 1
            steps[bisect_right(self._cuts, high)] -= 1
        return list(accumulate((depth > 0 for depth in accumulate(steps)), initial=0))

    def pattern(self, values: list[Any]) -> Pattern:
        if self._by_serial:
            # Distinct allocations of our own cannot overlap.
            serials = set()
            for cell in self._roots:
                serial = values[cell][2]
                if serial < 0 or serial in serials or serial in self._serials:
                    break
                serials.add(serial)
            else:
                return ()
        clusters: list[list[_Mover]] = []
        end = 0
        for mover in sorted(self._movers(values)):
            if mover.low < mover.high:
                if mover.low >= end:
                    clusters.append([])
                clusters[-1].append(mover)
                end = max(end, mover.high)
        return tuple(sorted(filter(None, map(self._describe, clusters))))

    def _movers(self, values: list[Any]) -> list[_Mover]:
        movers = []
        for cell, (written, cut) in self._roots.items():
            address, nbytes, _, _ = values[cell]
            movers.append(_Mover(address, address + nbytes, cell, written, cut))
        for number, (node, edited) in enumerate(self._edited):
            for position, buffer, write, cap in self._ops[node].buffers():
                if position == edited:
                    movers.append(_Mover(*fixed_range(buffer, cap), ~number, write, False))
        return movers

    def _describe(self, cluster: list[_Mover]) -> tuple[tuple[int, ...], ...]:
        """Describes overlapping movers by the order of their ends, or not at all if harmless."""
        hits = [self._fixed_conflict(mover) for mover in cluster]
        if not any(hits) and (len(cluster) == 1 or not any(mover.written for mover in cluster)):
            return ()
        ends = sorted({end for mover in cluster for end in (mover.low, mover.high)})
        if any(mover.cut for mover in cluster):
            base = 0 if any(hits) else ends[0]
            rank = {end: end - base for end in ends}
        else:
            rank = {end: place for place, end in enumerate(ends)}
        pairs = zip(cluster, hits, strict=True)
        return tuple((mover.key, rank[mover.low], rank[mover.high], *hit) for mover, hit in pairs)

    def _fixed_conflict(self, mover: _Mover) -> tuple[int, ...]:
        """Returns the first and last gap that a mover meets, if it conflicts with a fixed range."""
        first, last = bisect_right(self._cuts, mover.low), bisect_left(self._cuts, mover.high)
        covered = self._touched if mover.written else self._written
        return (first, last) if covered[last + 1] > covered[first] else ()


def aliased_cells(pattern: Pattern) -> set[int]:
    """Returns the cells of the parameters that take part in a pattern."""
    return {entry[0] for cluster in pattern for entry in cluster if entry[0] >= 0}
