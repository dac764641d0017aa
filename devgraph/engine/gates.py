"""Gates, which spare a patch the size checks of many copies that share one moving side.

Each such copy has a cell of its own, since its other side differs. None of those cells can change
while the moving side keeps its size and stays clear of all the other sides.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection
from itertools import accumulate

from devgraph.engine.cells import Cell
from devgraph.engine.ops import CopyOp
from devgraph.engine.plan import Plan
from devgraph.engine.views import View
from devgraph.runtime import Buffer
from devgraph.runtime.layout import Span


class _Clearance:
    """Sums a span up as its size, and as itself too if it meets one of some ranges."""

    def __init__(self, spans: list[Span]) -> None:
        spans = sorted(spans)
        self._starts = [span[0] for span in spans]
        self._ends = [0, *accumulate((span[0] + span[1] for span in spans), max)]

    def __call__(self, span: Span) -> tuple[int, Span | None]:
        meets = self._ends[bisect_left(self._starts, span[0] + span[1])] > span[0]
        return span[1], span if meets else None


def make_gates(plan: Plan, moving: Collection[int]) -> dict[int, set[int]]:
    """Adds gate cells to the plan's table. Returns each with the cells that it stands for.

    `moving` are the cells that depend on parameters.
    """
    groups: dict[int, tuple[set[int], list[Span]]] = {}
    for op in plan.ops:
        if isinstance(op, CopyOp) and type(op.packed[0]) is Cell and not op.is_refitted:
            views = [side for side in op.bufs if type(side) is View and side.span.index in moving]
            roots = [side.root if type(side) is View else None for side in op.bufs]
            if len(views) == 1 and roots[0] is not roots[1]:
                cells, spans = groups.setdefault(views[0].span.index, (set(), []))
                cells.add(op.packed[0].index)
                # A still side that is no buffer is scratch, which no other root overlaps.
                spans += [side._span for side in op.bufs if isinstance(side, Buffer)]
    table = plan.table
    return {
        table.derive(_Clearance(spans), table.cells[span]).index: cells
        for span, (cells, spans) in groups.items()
        if len(cells) > 1
    }
