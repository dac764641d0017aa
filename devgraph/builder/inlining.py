"""Recording a built graph's nodes again, inside another builder."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from devgraph.backend import Error
from devgraph.builder import slicing
from devgraph.engine.bindings import check_like, flatten, scalar
from devgraph.engine.cells import Cell
from devgraph.engine.ops import KernelOp, Op, usable
from devgraph.engine.plan import Key, Plan, check_node_count
from devgraph.engine.views import Root, View, settle, span_of
from devgraph.runtime import Buffer, Local
from devgraph.runtime.arguments import within
from devgraph.runtime.layout import DType, Shape


class Inliner:
    """Maps a child's cells and views into the parent, where its nodes are checked afresh."""

    def __init__(self, parent: Plan, child: Plan, values: dict[Key, Any]) -> None:
        check_node_count(len(parent.ops) + len(child.ops))
        self._parent = parent
        self._child = child
        self._values = values
        self._cells: dict[int, Any] = {}
        self._roots: dict[Root, Buffer | View] = {}

    def bind(
        self,
        given: Mapping[str, Any],
        unwrap: Callable[[Any], Any],
        scratch: Callable[[Shape, DType], View],
    ) -> None:
        """Decides what each of the child's parameters and temporaries becomes."""
        values = self._values | flatten(self._child, given)
        for key, (cell, root) in self._child.params.items():
            if isinstance(key, int):
                continue
            try:
                value = unwrap(values[key])
                if root is None:
                    self._cells[cell.index] = value if type(value) is Cell else scalar(value)
                else:
                    self._place(root, self._fitted(root, value))
            except Error as error:
                raise within(f"add_graph: parameter {key!r}", error) from None
        for op in self._child.ops:
            for buffer in op.bufs:
                found = buffer.root if type(buffer) is View else None
                if isinstance(found, Root) and found not in self._roots:
                    self._place(found, scratch(found.shape, found.dtype))

    def _fitted(self, root: Root, value: Any) -> Buffer | View:
        buffer = usable(value, self._parent.device._queue, pinned_too=True)
        if isinstance(buffer, View) and not root.resizable and not slicing.is_fixed(buffer):
            # The child needs one length, so each patch must check it.
            check_like(replace(root, resizable=True), buffer)
            buffer = slicing.reshape(self._parent.table, buffer, root.shape)
        check_like(root, buffer)
        return buffer

    def _place(self, root: Root, buffer: Buffer | View) -> None:
        self._roots[root] = buffer
        self._cells[root.cell.index] = span_of(buffer)

    def record(self, ambient: tuple[int, ...]) -> None:
        base = len(self._parent.ops)
        for index, op in enumerate(self._child.ops):
            try:
                twin = self._rebound(op)
            except Error as error:
                raise within(f"add_graph: {op.label(index)}", error) from error.__cause__
            deps = (*(base + dep for dep in op.deps), *ambient)
            checked = op.checked and self._child.check_races
            self._parent.append(twin, deps, base + op.infer_before, checked)

    def _rebound(self, op: Op) -> Op:
        table = self._parent.table
        twin = op.clone()
        bufs, vals = [*map(self._map, op.bufs)], [*map(self._map, op.vals)]
        twin.bind(table, self._parent.device._queue, bufs, vals)
        if isinstance(twin, KernelOp):
            twin.set_dims(table, tuple(map(self._map, twin.sizes)))
        return twin

    def _map(self, item: Any) -> Any:
        if type(item) is Cell:
            return self._cell(item.index)
        if type(item) is Local:
            return Local(self._map(item.nbytes))
        return self._view(item) if type(item) is View else item

    def _cell(self, wanted: int) -> Any:
        table, todo = self._child.table, [wanted]
        while todo:
            cell = table.cells[todo[-1]]
            if cell.index in self._cells:
                todo.pop()
            elif missing := [index for index in cell.inputs if index not in self._cells]:
                todo += missing
            elif cell.function is None:
                self._cells[cell.index] = table.values[cell.index]
            else:
                inputs = [self._cells[index] for index in cell.inputs]
                self._cells[cell.index] = self._parent.table.derive(cell.function, *inputs)
        return self._cells[wanted]

    def _view(self, view: View) -> Buffer | View:
        base = self._roots[view.root] if isinstance(view.root, Root) else view.root
        span = self._cell(view.span.index)
        if isinstance(base, Buffer) and type(span) is not Cell:
            return settle(view, base, span)
        moved = replace(view, span=span, shape=tuple(map(self._map, view.shape)))
        if isinstance(base, Buffer):
            return replace(moved, root=base)
        if not base.anchored:
            return replace(moved, root=base.root, low=base.low, high=base.high, anchored=False)
        high = base.high if view.high is None else base.low + view.high
        return replace(moved, root=base.root, low=base.low + view.low, high=high)
