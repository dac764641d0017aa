"""Checking that named edges order all conflicts."""

from __future__ import annotations

from devgraph.engine.ir.cells import closure
from devgraph.engine.passes.edges import Edges

# Reachability is swept for this many nodes at a time, one bit each.
_BATCH = 2048


class RaceCheck:
    """Collects what each node must follow, and then looks for one that does not."""

    def __init__(self, edges: Edges) -> None:
        self._edges = edges
        self._open: dict[int, tuple[int, ...]] = {}
        self._last: tuple[tuple[int, ...], set[int]] | None = None

    def require(self, node: int, earlier: set[int]) -> None:
        """Notes that `node`, which has its edges, must follow these nodes and joins."""
        edges = self._edges
        question = (edges.deps[node], earlier)
        if question != self._last:
            self._last = question
            floor = edges.floors[node]
            unsure = [e for e in earlier.difference(edges.deps[node]) if edges.tops[e] >= floor]
            if unsure:
                self._open[node] = tuple(unsure)

    def find(self) -> tuple[int, int] | None:
        """Returns two conflicting nodes with no path between them, if there are any."""
        if not self._open:
            return None
        edges = self._edges
        places = {index: place for place, index in enumerate(edges.order)}
        needed_until = {each: places[node] for node, needs in self._open.items() for each in needs}
        for join in reversed(range(edges.count, len(edges.deps))):
            if (until := needed_until.pop(join, None)) is not None:
                for member in edges.deps[join]:
                    needed_until[member] = max(until, needed_until.get(member, 0))
        sources = sorted(needed_until)
        for start in range(0, len(sources), _BATCH):
            batch = sources[start : start + _BATCH]
            stop = max(needed_until[source] for source in batch) + 1
            if (node := self._sweep(batch, edges.order[places[batch[0]] : stop])) is not None:
                return self._missed_by(node), node
        return None

    def _sweep(self, sources: list[int], order: list[int]) -> int | None:
        deps = self._edges.deps
        reached = {source: 1 << bit for bit, source in enumerate(sources)}
        for index in order:
            bits = reached.get(index, 0)
            for dep in deps[index]:
                if more := reached.get(dep):
                    bits = bits | more if bits else more
            if bits:
                reached[index] = bits
            for needed in self._open.get(index, ()):
                if reached.get(needed, 0) | bits != bits:
                    return index
        return None

    def _missed_by(self, node: int) -> int:
        count, deps = self._edges.count, self._edges.deps
        needed = closure(self._open[node], lambda index: deps[index] if index >= count else ())
        before = set(closure([node], deps.__getitem__))
        return max(index for index in needed if index < count and index not in before)
