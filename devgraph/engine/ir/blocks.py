"""Blocks: adding to one, reading one from records, and numbering the ops of nested ones.

An op's *number* is its place in `walk`. A block's own ops come first, so at the top level the
number is the node's index. All of the first block that they own follows, then all of the second,
and so on. Lowered nodes are numbered in the same way, so one int names any node in a `Site`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from devgraph.backend import ArgumentError, Error, LimitError
from devgraph.engine.ir.cells import Table
from devgraph.engine.ir.ops.base import AnyOp, Block, Origin, Record, kind_of_record
from devgraph.runtime import Device
from devgraph.runtime.arguments import within
from devgraph.runtime.layout import as_flag, as_int, describe

MAX_NODES = 1_000_000
MAX_DEPTH = 32
_ON_HOST = attrgetter("on_host")


def inner_blocks(block: Block) -> list[Block]:
    """Returns the blocks that this block's ops own, in order."""
    return [inner for op in block for inner in op.blocks]


def walk(block: Block) -> Block:
    """Returns the ops of a block and of all blocks inside it, by number."""
    for op in block:
        if op.blocks:
            return block + [each for inner in inner_blocks(block) for each in walk(inner)]
    return block


def paths(block: Block) -> list[tuple[int, ...]]:
    """Returns the indices that lead to each op, by number. An op's blocks count as one list."""
    found: list[tuple[int, ...]] = [(index,) for index in range(len(block))]
    for index, op in enumerate(block):
        before = 0
        for inner in op.blocks:
            found += [(index, first + before, *rest) for first, *rest in paths(inner)]
            before += len(inner)
    return found


def has_host_steps(block: Block) -> bool:
    return any(map(_ON_HOST, walk(block)))


def label(block: Block, number: int) -> str:
    """Names an op in a message, after the ops that it lies inside."""
    start = len(block)
    for index, op in enumerate(block if number >= start else ()):
        for inner in op.blocks:
            stop = start + len(walk(inner))
            if number < stop:
                return f"{op.label(index)}: {label(inner, number - start)}"
            start = stop
    return block[number].label(number)


def append(
    block: Block, op: AnyOp, deps: tuple[int, ...], infer_before: int, checked: object
) -> None:
    check_node_count(len(block) + 1)
    if op.name is not None and not isinstance(op.name, str):
        raise ArgumentError(f"a node's name is a str, got {describe(op.name)}")
    op.checked = checked is True or as_flag(checked, "check_races")
    op.deps, op.infer_before = deps, infer_before
    block.append(op)


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise LimitError(f"a graph can have at most {MAX_NODES:,} nodes")


def check_depth(depth: int) -> None:
    """Raises unless a block may lie inside this many ops."""
    if depth > MAX_DEPTH:
        raise LimitError(f"loops and branches can be nested at most {MAX_DEPTH} deep")


def before_op(index: int, origin: Origin) -> str:
    """Names a node that has no op yet."""
    file, line = origin
    return f"node {index} at {file}:{line}"


def read_records(records: Iterable[Record], table: Table, device: Device) -> Block:
    if not isinstance(records, Iterable):
        raise ArgumentError(f"build takes a list of nodes, got {describe(records)}")
    block = _read(records, table, device, 0, itertools.count(1))
    check_node_count(len(walk(block)))
    return block


def _read(
    records: Iterable[Record], table: Table, device: Device, depth: int, counter: Iterator[int]
) -> Block:
    """`counter` counts the nodes in bodies as they are read, since many records can share one."""
    check_depth(depth)
    if isinstance(records, Sequence):
        check_node_count(len(records))
    block: Block = []
    for index, record in enumerate(records):
        try:
            kind = kind_of_record(record)
            record = kind.resolved(record, device)
            op = kind.blank(record, device)
        except Error as error:
            known = isinstance(record, Record)
            raise within(
                before_op(index, record._core) if known else f"node {index}", error
            ) from None
        try:
            op.read(record, table, device)
            for body in op.bodies(record):
                if not isinstance(body, Sequence):
                    raise ArgumentError(f"a body is a list of nodes, got {describe(body)}")
                op.blocks += (_read(body, table, device, depth + 1, counter),)
            if depth:
                check_node_count(next(counter))
            deps = () if record.deps is None else _earlier(record.deps, index)
            append(block, op, deps, index if record.deps is None else 0, record.check_races)
        except Error as error:
            raise within(op.label(index), error) from None
    return block


def _earlier(deps: object, index: int) -> tuple[int, ...]:
    if not isinstance(deps, Iterable):
        raise ArgumentError(f"deps must be a list of indices, got {describe(deps)}")
    found = tuple(dict.fromkeys([as_int(dep, "a dependency") for dep in deps]))
    for dep in found:
        if not 0 <= dep < index:
            raise ArgumentError(f"deps must be indices of earlier nodes, got {dep}")
    return found
