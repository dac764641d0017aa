"""Sparing a patch the size checks of many copies that share one moving side.

Each such copy has a cell of its own for its size, since its other side differs. None of those can
change while the moving side keeps its size and stays clear of all the other sides. One *clearance*
cell tests just that, and a patch evaluates the cells behind it only when it changes.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection
from itertools import accumulate

from devgraph.engine.ir.cells import Cell, Table
from devgraph.engine.ir.ops.base import Block
from devgraph.runtime.layout import Span


class _Clearance:
    """Gives a span's size, and the span itself too if it overlaps any of `others`."""

    def __init__(self, others: list[Span]) -> None:
        others = sorted(others)
        self._starts = [address for address, _, _, _ in others]
        self._ends = [0, *accumulate((address + nbytes for address, nbytes, _, _ in others), max)]

    def __call__(self, span: Span) -> tuple[int, Span | None]:
        address, nbytes, _, _ = span
        meets = self._ends[bisect_left(self._starts, address + nbytes)] > address
        return nbytes, span if meets else None


def add_clearances(table: Table, ops: Block, moving: Collection[int]) -> dict[int, set[int]]:
    """Adds clearance cells to a table. Returns each one with the cells that it stands for.

    `moving` are the cells that depend on parameters.
    """
    groups: dict[Cell, tuple[set[int], list[Span]]] = {}
    for op in ops:
        if found := op.clearance(moving):
            cell, span, others = found
            cells, all_others = groups.setdefault(span, (set(), []))
            cells.add(cell.index)
            all_others += others
    return {
        table.cell(_Clearance(others), (span,)).index: cells
        for span, (cells, others) in groups.items()
        if len(cells) > 1
    }
