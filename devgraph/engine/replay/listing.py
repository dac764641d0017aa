"""`graph.nodes`: records made on demand from a snapshot."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, overload

from devgraph.engine.ir.blocks import paths
from devgraph.engine.ir.ops.base import Block, Common, Record
from devgraph.engine.ir.ops.empty import Empty
from devgraph.engine.ir.views import present
from devgraph.engine.passes.edges import Schedule
from devgraph.engine.passes.history import Fate
from devgraph.engine.replay.bindings import Bindings
from devgraph.runtime.layout import IndexingError, as_int, as_position


class NodeList(Sequence[Record]):
    """A graph's nodes with the values that they had when the list was taken.

    The engine's own joins come last, so a node's `deps` can name a later index.
    """

    def __init__(self, bindings: Bindings) -> None:
        instance = bindings.instance
        self.block = instance.recording.block[:]
        self._values = instance.values[:]
        self._roots = bindings.roots() | instance.scratch.buffers
        self.schedule = instance.schedule
        self._firsts: dict[int, list[int]] = {}
        plan = instance.loaded and instance.loaded.plan
        self._fates, self._merge = plan.fates if plan else None, instance.recording.merge

    @cached_property
    def fates(self) -> dict[tuple[int, ...], Fate]:
        """What merging did with each node, by the indices that lead to it."""
        why = "the graph was built without merge=True"
        if self._merge:
            why = "the graph was last built during a capture, or could not be built"
        every = paths(self.block)
        return dict(zip(every, self._fates or [Fate(None, why)] * len(every), strict=True))

    def why_not_merged(self, indices: Sequence[object]) -> str | None:
        path = tuple(as_int(index, "a node's index") for index in indices)
        if path not in self.fates:
            raise IndexingError(f"no node was recorded at {', '.join(map(str, path))}")
        return self.fates[path].why_apart

    def __len__(self) -> int:
        return len(self.schedule.deps)

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> list[Record]: ...
    def __getitem__(self, index: int | slice) -> Record | list[Record]:
        chosen = as_position(index, len(self), "node")
        if isinstance(chosen, range):
            return [self._record(self.block, self.schedule, each) for each in chosen]
        return self._record(self.block, self.schedule, chosen)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NodeList | list | tuple) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(self[:20]).removesuffix("]") + (", ...]" if len(self) > 20 else "]")

    def _record(self, block: Block, schedule: Schedule, index: int) -> Record:
        deps = schedule.deps[index]
        if index >= len(block):
            return Empty(deps=deps)
        op = block[index]
        first = self._first_bodies(block)[index] if op.blocks else 0
        inner = schedule.inner[first : first + len(op.blocks)]
        bodies = [
            [self._record(body, edges, each) for each in range(len(edges.deps))]
            for body, edges in zip(op.blocks, inner, strict=False)
        ]
        common = Common(deps=deps, name=op.name, check_races=op.checked, _core=op.origin)
        record: Record = op.to_record(self._present, bodies, common)
        return record

    def _first_bodies(self, block: Block) -> list[int]:
        """Returns how many bodies come before each op's own."""
        if id(block) not in self._firsts:
            self._firsts[id(block)] = [0, *accumulate(len(op.blocks) for op in block)]
        return self._firsts[id(block)]

    def _present(self, item: object) -> Any:
        return present(item, self._values, self._roots.__getitem__)
