"""Patching by position: `set_buf`, `set_val` and `set_launch_dims`, staged until committed."""

from __future__ import annotations

from typing import Any

from devgraph.backend import ArgumentError, Error
from devgraph.engine.bindings import Bindings
from devgraph.engine.cells import Cell
from devgraph.engine.ops import KernelOp, Op
from devgraph.engine.views import Root, View
from devgraph.runtime import Buffer, launch
from devgraph.runtime.arguments import ReadOnly, within
from devgraph.runtime.layout import IndexingError, as_int


class Edits:
    """Edited clones of nodes, by index. Each value is checked at once, and a node when committed.

    The caller holds the device's lock.
    """

    def __init__(self, bindings: Bindings) -> None:
        self._bindings = bindings
        self._executable = bindings.executable
        self._plan = bindings.executable.plan
        self.staged: dict[int, Op] = {}

    def set_buf(self, node: Any, position: Any, buffer: Any) -> None:
        node, op = self._draft(node)
        try:
            position = _position(position, len(op.bufs), "bufs")
            if type(op.bufs[position]) is View:
                raise self._driven(op.argument("buf", position), op.addresses[position])
            given = buffer.buffer if type(buffer) is ReadOnly else buffer
            if isinstance(given, Buffer) and given._span[2] in self._executable.private:
                raise ArgumentError("the graph's own scratch cannot be bound to it")
            op.set_buf(self._plan.table, self._bindings.queue, position, buffer)
            if isinstance(op, KernelOp) and given is buffer:
                op.writes |= op.function._writes & 1 << position
        except Error as error:
            raise within(op.label(node), error) from None
        self.staged[node] = op

    def set_val(self, node: Any, position: Any, value: Any) -> None:
        node, op = self._draft(node)
        try:
            position = _position(position, len(op.vals), "vals")
            if type(op.packed[position]) is Cell:
                raise self._driven(op.argument("val", position), op.packed[position])
            op.set_val(self._plan.table, position, value)
        except Error as error:
            raise within(op.label(node), error) from None
        self.staged[node] = op

    def set_launch_dims(self, node: Any, grid: Any, block: Any) -> None:
        node, op = self._draft(node)
        try:
            if not isinstance(op, KernelOp):
                raise ArgumentError("only a kernel has launch dims")
            sizes: tuple[Any, ...] = ()
            for what, given, old in (("grid", grid, op.sizes[:3]), ("block", block, op.sizes[3:])):
                for size in old if given is not None else ():
                    if type(size) is Cell:
                        raise self._driven(what, size)
                sizes += old if given is None else launch.three(given, what)
            op.set_dims(self._plan.table, sizes)
        except Error as error:
            raise within(op.label(node), error) from None
        self.staged[node] = op

    def commit(self, node: Any) -> None:
        """Commits one node. If that fails, what was staged for it is dropped."""
        node = self._index(node)
        op = self.staged.pop(node, None)
        if op is None:
            return
        try:
            if self._uses_closed(op):
                self._executable.doubt()
                self._bindings.epoch = -1
            self._bindings.node_updates += self._executable.replace(node, op)
        except Error as error:
            raise within(op.label(node), error) from error.__cause__

    def commit_all(self) -> None:
        for node in list(self.staged):
            self.commit(node)

    def _uses_closed(self, op: Op) -> bool:
        """Whether the backend would be shown a freed address. The next launch reports it."""
        for buffer in op.bufs:
            root = buffer.root if type(buffer) is View else buffer
            if isinstance(root, Root):
                root = self._bindings.roots().get(root)
            if root is not None and root.closed:
                return True
        return False

    def _draft(self, node: Any) -> tuple[int, Op]:
        self._bindings.queue.check()
        index = self._index(node)
        self._executable.owner = None
        return index, self.staged.get(index) or self._plan.ops[index].clone()

    def _index(self, node: Any) -> int:
        index = as_int(node, "a node's index")
        if not 0 <= index < len(self._plan.ops):
            raise IndexingError(f"no node {index}: {len(self._plan.ops)} nodes were recorded")
        return index

    def _driven(self, argument: str, cell: Cell) -> ArgumentError:
        behind = set(self._plan.table.upstream([cell.index]))
        for key, param in self._plan.params.items():
            if isinstance(key, str) and param.cell.index in behind:
                return ArgumentError(
                    f"{argument} is driven by parameter {key!r}; patch it with replay({key}=...)"
                )
        return ArgumentError(f"{argument} comes from the graph's own scratch and cannot be patched")


def _position(position: Any, count: int, what: str) -> int:
    place = as_int(position, "a position")
    if not 0 <= place < count:
        raise IndexingError(f"no position {place}: the node has {count} {what}")
    return place
