"""Patching by position: `set_buf`, `set_val` and `set_launch_dims`, staged until committed.

Each value is checked at once, and a whole op when it is committed. The caller holds the device's
lock.
"""

from __future__ import annotations

from contextlib import suppress

from devgraph.backend import ArgumentError, Error, RaceError, StateError
from devgraph.engine.ir.cells import Cell
from devgraph.engine.ir.ops.base import AnyOp
from devgraph.engine.ir.views import Root, View
from devgraph.engine.replay.bindings import Bindings
from devgraph.runtime import Buffer, launch
from devgraph.runtime.arguments import ReadOnly, within
from devgraph.runtime.layout import IndexingError, as_int
from devgraph.runtime.sharing import tensors


def name_buf(bindings: Bindings, node: object, position: object) -> str:
    """Names one of a node's bufs in a message."""
    op = bindings.instance.recording.block[index := _index(bindings, node)]
    return f"{op.label(index)}: {op.argument('buf', _position(position, len(op.bufs), 'bufs'))}"


def set_buf(
    bindings: Bindings, node: object, position: object, buffer: object, immutable: bool = False
) -> None:
    index, op = _draft(bindings, node)
    try:
        place = _position(position, len(op.bufs), "bufs")
        if type(address := op.addresses[place]) is Cell:
            raise _driven(bindings, op.argument("buf", place), address)
        given = buffer.buffer if type(buffer) is ReadOnly else buffer
        if isinstance(given, Buffer):
            bindings.check_not_scratch(given)
        op.set_buf(bindings.instance.recording.table, bindings.queue, place, buffer)
        if immutable and op.writes >> place & 1:
            raise within(op.argument("buf", place), tensors.immutable_error())
    except Error as error:
        raise within(op.label(index), error) from None
    bindings.staged[index] = op


def set_val(bindings: Bindings, node: object, position: object, value: object) -> None:
    index, op = _draft(bindings, node)
    try:
        place = _position(position, len(op.vals), "vals")
        if type(packed := op.packed[place]) is Cell:
            raise _driven(bindings, op.argument("val", place), packed)
        op.set_val(bindings.instance.recording.table, place, value)
    except Error as error:
        raise within(op.label(index), error) from None
    bindings.staged[index] = op


def set_launch_dims(
    bindings: Bindings, node: object, grid: object, block: object, size: object
) -> None:
    index, op = _draft(bindings, node)
    try:
        what, extent, blocks = op.launch_sizes()
        if grid is not None or size is not None:
            _check_fixed(bindings, what, extent)
            extent = op.choose(grid, size)
        if block is not None:
            _check_fixed(bindings, "block", blocks)
            blocks = launch.three(block, "block")
        op.set_dims(bindings.instance.recording.table, extent + blocks)
    except Error as error:
        raise within(op.label(index), error) from None
    bindings.staged[index] = op


def commit(bindings: Bindings, node: object) -> None:
    """Commits one node. If that fails, what was staged for it is dropped."""
    index = _index(bindings, node)
    if (op := bindings.staged.get(index)) is None:
        return
    bindings.instance.recover(bindings.values)
    closed = _uses_closed(bindings, op)
    if closed:
        # The backend must not see a freed address. The next launch looks again, and reports it.
        bindings.queue.fixed_epoch += 1
        bindings.epoch = -1
    try:
        bindings.node_updates += bindings.instance.replace(index, op, in_place=not closed)
    except Error as error:
        del bindings.staged[index]
        raise within(op.label(index), error) from error.__cause__
    del bindings.staged[index]


def commit_all(bindings: Bindings) -> None:
    for index in list(bindings.staged):
        commit(bindings, index)


def _draft(bindings: Bindings, node: object) -> tuple[int, AnyOp]:
    """Returns a node's index and a clone of its op, with whatever is already staged for it."""
    bindings.queue.check()
    index = _index(bindings, node)
    if bindings.shared:
        # Edits change the recording itself, which other results of the cache must not see.
        with suppress(StateError, RaceError):
            bindings.apply({})
        bindings.instance, bindings.epoch, bindings.shared = bindings.instance.fork(), -1, False
    bindings.token = object()  # The next launch must not find the instance ready.
    bindings.instance.recover(bindings.values)
    return index, (bindings.staged.get(index) or bindings.instance.recording.block[index]).clone()


def _index(bindings: Bindings, node: object) -> int:
    index, count = as_int(node, "a node's index"), len(bindings.instance.recording.block)
    if not 0 <= index < count:
        raise IndexingError(f"no node {index}: {count} nodes were recorded")
    return index


def _position(position: object, count: int, what: str) -> int:
    place = as_int(position, "a position")
    if not 0 <= place < count:
        raise IndexingError(f"no position {place}: the node has {count} {what}")
    return place


def _uses_closed(bindings: Bindings, op: AnyOp) -> bool:
    for operand in op.bufs:
        root = operand.root if isinstance(operand, View) else operand
        buffer = bindings.roots().get(root) if isinstance(root, Root) else root
        if buffer is not None and buffer.closed:
            return True
    return False


def _check_fixed(bindings: Bindings, argument: str, entries: tuple[object, ...]) -> None:
    for entry in entries:
        if type(entry) is Cell:
            raise _driven(bindings, argument, entry)


def _driven(bindings: Bindings, argument: str, cell: Cell) -> ArgumentError:
    if names := bindings.instance.recording.parameters_behind(cell.index):
        key = names[0]
        return ArgumentError(
            f"{argument} is driven by parameter {key!r}; patch it with replay({key}=...)"
        )
    return ArgumentError(f"{argument} comes from the graph's own scratch and cannot be patched")
