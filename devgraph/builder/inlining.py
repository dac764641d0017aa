"""Recording a built graph's nodes again, inside another builder."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from devgraph.backend import Error
from devgraph.builder import slicing
from devgraph.builder.recorder import Recorder
from devgraph.engine.ir import blocks
from devgraph.engine.ir.cells import Cell
from devgraph.engine.ir.ops.base import AnyOp
from devgraph.engine.ir.recording import Bound, Recording
from devgraph.engine.ir.views import Operand, Root, View, settle, span_of, usable
from devgraph.engine.replay.bindings import check_like, flatten, scalar
from devgraph.runtime import Buffer, Local
from devgraph.runtime.arguments import ReadOnly, within
from devgraph.runtime.sharing import tensors


class Inliner:
    """Maps a child's cells and views into the parent, where its nodes are checked afresh."""

    def __init__(self, parent: Recorder, child: Recording, values: Bound) -> None:
        blocks.check_node_count(len(parent.block) + len(child.block))
        self._parent, self._table = parent, parent.scope.table
        self._child = child
        self._values = values
        self._cells: dict[int, Any] = {}
        self._roots: dict[Root, Operand] = {}

    def bind(self, given: Mapping[str, object]) -> None:
        """Decides what each of the child's parameters and temporaries becomes."""
        values = self._values | flatten(self._child, given)
        for key, (cell, root) in self._child.params.items():
            if isinstance(key, int):
                continue
            try:
                value = self._parent.scope.unwrap(values[key])
                if root is None:
                    self._cells[cell.index] = value if type(value) is Cell else scalar(value)
                elif tensors.is_lazy(value) and key in self._child.written():
                    raise tensors.immutable_error()
                else:
                    shared = tensors.share_argument(self._parent.queue, value)
                    self._place(root, self._fitted(root, shared))
            except Error as error:
                raise within(f"add_graph: parameter {key!r}", error) from None
        for op in blocks.walk(self._child.block):
            for operand in op.bufs:
                found = operand.root if type(operand) is View else None
                if isinstance(found, Root) and found not in self._roots:
                    self._place(found, self._parent.scratch(found.shape, found.dtype, found.depth))

    def _fitted(self, root: Root, value: object) -> Operand:
        buffer = usable(value, self._parent.queue, pinned_too=True)
        if isinstance(buffer, View) and not root.resizable and type(buffer.rows) is Cell:
            # The child needs one length, so each patch must check it.
            check_like(replace(root, resizable=True), buffer)
            buffer = slicing.reshape(self._table, buffer, root.shape)
        check_like(root, buffer)
        return buffer

    def _place(self, root: Root, buffer: Operand) -> None:
        self._roots[root] = buffer
        self._cells[root.cell.index] = span_of(buffer)

    def record(self) -> None:
        block, ambient = self._parent.block, self._parent.ambient
        base = len(block)
        for index, op in enumerate(self._child.block):
            try:
                twin = self._rebound(index, op, len(self._parent.outer))
            except Error as error:
                raise within("add_graph", error) from error.__cause__
            deps = (*(base + dep for dep in op.deps), *ambient)
            blocks.append(block, twin, deps, base + op.infer_before, twin.checked)

    def _rebound(self, index: int, op: AnyOp, depth: int) -> AnyOp:
        twin = op.clone()
        twin.checked &= self._child.check_races
        try:
            twin.rebind(self._table, self._parent.queue, self._map)
            if op.blocks:
                blocks.check_depth(depth + 1)
                twin.blocks = tuple(
                    [self._rebound(place, each, depth + 1) for place, each in enumerate(body)]
                    for body in op.blocks
                )
        except Error as error:
            raise within(op.label(index), error) from error.__cause__
        return twin

    def _map(self, item: object) -> Any:
        if type(item) is Cell:
            return self._cell(item.index)
        if type(item) is Local:
            return Local(self._map(item.nbytes))
        if type(item) is ReadOnly:
            return ReadOnly(self._map(item.buffer))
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
                self._cells[cell.index] = self._table.derive(cell.function, *inputs)
        return self._cells[wanted]

    def _view(self, view: View) -> Operand:
        base = self._roots[view.root] if isinstance(view.root, Root) else view.root
        span = self._cell(view.span.index)
        if isinstance(base, Buffer) and type(span) is not Cell:
            return settle(view, base, span)
        moved = replace(view, span=span, rows=self._map(view.rows))
        if isinstance(base, Buffer):
            return replace(moved, root=base)
        if not base.anchored:
            return replace(moved, root=base.root, low=base.low, high=base.high, anchored=False)
        high = base.high if view.high is None else base.low + view.high
        return replace(moved, root=base.root, low=base.low + view.low, high=high)
