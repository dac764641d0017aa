"""Proves that each tile of a run depends only on itself, for any patch that goes in place.

Tile number t of a step is its work-items from `t * thickness` to `(t + 1) * thickness` along one
axis. Two steps may share memory that one writes only if their tiles move through it at the same
pace, and each keeps clear of the other's next tile.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from fractions import Fraction
from typing import NamedTuple

from devgraph.compiler.analyses.footprints.windows import Window, find_window
from devgraph.compiler.ir.types import Refusal
from devgraph.engine.ir.views import Operand, Root, View
from devgraph.engine.passes.accesses import ADDRESSES
from devgraph.engine.passes.merging.steps import MAX_SIZE, Context, Shape, Step

_MAX_USES = 256
# A tile may have this many times the usual number of work-items.
_STRETCH = 16
_CROSSES = "its work-items may depend on other tiles of an earlier node, and it is not small"


class _Place(NamedTuple):
    """Where an operand lies.

    Attributes:
        space: `ADDRESSES`, or the cell of a parameter. It never leaves `low` to `high` there.
        anchor: The cell of its span if it can move within those, and otherwise None.
    """

    space: int
    low: int
    high: float
    anchor: Hashable


class _Use(NamedTuple):
    """Memory that a step touches. `pace` is the bytes from one tile's window to the next's."""

    place: _Place
    writes: bool
    window: Window | None
    pace: Fraction = Fraction(0)


Windows = dict[Shape, dict[int, Window | None]]


class Tiling:
    """The steps of a run so far.

    Attributes:
        cuts: The axis and the thickness of each step's tiles.
        apart: The cells of the parameters that must not come into conflict with other memory.
    """

    def __init__(self, context: Context, windows: Windows) -> None:
        self._context, self._windows = context, windows
        self._uses: dict[_Use, None] = {}
        self._known: dict[Hashable, tuple[int, int]] = {}
        self.cuts: list[tuple[int, int]] = []
        self.apart: set[int] = set()

    def add(self, step: Step) -> None:
        """Raises `Refusal`, and changes nothing, unless the step can follow in the same tiles."""
        shape, footprints = step.shape, step.shape.piece.footprints
        if footprints.stray or len(step.operands) < len(footprints.buffers):
            raise Refusal("what it touches is not known, or has been edited, and it is not small")
        places = {at: self._place(each) for at, each in step.operands.items() if each is not None}
        if not self._context.history.aliased.isdisjoint(place.space for place in places.values()):
            raise Refusal("one of its parameters has overlapped other memory, and it is not small")
        key = (shape, *places.items())
        if key not in self._known:
            cut, uses = self._fitted(shape, places)
            # A step that agrees with all the others, and with itself, always will.
            if all(_agree(one, other) for one in uses for other in uses if _meet(one, other)):
                self._known[key] = cut
            self._uses.update(dict.fromkeys(uses))
            self.apart.update(place.space for place in places.values())
        else:
            cut = self._known[key]
        self.cuts.append(cut)

    def _fitted(
        self, shape: Shape, places: dict[int, _Place]
    ) -> tuple[tuple[int, int], list[_Use]]:
        piece, form = shape.piece, self._context.form
        axis = max((axis for axis, items in enumerate(shape.most) if items > 1), default=0)
        if shape not in self._windows:
            limits, buffers = shape.limits(), piece.footprints.buffers
            self._windows[shape] = {at: find_window(f, limits, axis) for at, f in buffers.items()}
        windows, buffers = self._windows[shape], piece.footprints.buffers
        uses = [
            _Use(place, buffers[at].writes, windows[at])
            for at, place in places.items()
            if buffers[at].writes or buffers[at].reads
        ]
        if len(self._uses) + len(uses) > _MAX_USES:
            raise Refusal("the run before it is full")
        pairs = [(use, other) for use in uses for other in self._uses if _meet(use, other)]
        by_groups = piece.by_groups or any(u.window and u.window.whole_groups for u in uses)
        unit, slab = shape.block[axis] if by_groups else 1, math.prod(shape.size[:axis]) or 1
        thickness = Fraction(-(-form.tile // (slab * unit)) * unit)
        for use, other in pairs[:1]:
            thickness = other.pace / use.window.rate if use.window and other.pace else thickness
        uses = [
            use._replace(pace=use.window.rate * thickness) if use.window else use for use in uses
        ]
        others = (other for _, other in pairs)
        if not all(_agree(u, other) for other in others for u in uses if _meet(u, other)):
            raise Refusal(_CROSSES)
        if thickness % unit or min(int(thickness), shape.size[axis]) * slab > _STRETCH * form.tile:
            raise Refusal("it cannot be cut into tiles that match those of the nodes before it")
        return (axis, min(int(thickness), 2 * MAX_SIZE)), uses

    def _place(self, operand: Operand) -> _Place:
        context = self._context
        if not isinstance(operand, View) or operand.span.index not in context.moving:
            is_view = isinstance(operand, View)
            span = context.values[operand.span.index] if is_view else operand._core.span  # type: ignore[union-attr]
            address, nbytes, _, _ = span
            return _Place(ADDRESSES, address, address + nbytes, None)
        root, anchor = operand.root, None if operand.anchored else operand.span.index
        high = math.inf if operand.high is None else operand.high
        if type(root) is Root and root.cell.index in context.moving:
            return _Place(root.cell.index, operand.low, high, anchor)
        span = context.values[root.cell.index] if isinstance(root, Root) else root._core.span
        address, nbytes, _, _ = span
        return _Place(ADDRESSES, address + operand.low, address + min(high, nbytes), anchor)


def _meet(one: _Use, other: _Use) -> bool:
    a, b = one.place, other.place
    return (one.writes or other.writes) and a.space == b.space and a.low < b.high and b.low < a.high


def _agree(one: _Use, other: _Use) -> bool:
    if not (one.window and other.window and one.pace == other.pace):
        return False
    # With one anchor they have one span, and so one `low`.
    shift = one.place.low - other.place.low
    return (
        one.place.anchor == other.place.anchor
        and shift + one.window.high <= other.window.low
        and other.window.high <= shift + one.window.low
    )
