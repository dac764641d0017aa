"""Finds the kernels whose work-items keep to their own elements, which runtime/tiles.hpp needs."""

from __future__ import annotations

from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.analyses.footprints import find_footprints, touches
from devgraph.compiler.analyses.footprints.forms import GLOBAL_ID, Interval
from devgraph_cpu.compile.program import TileUse

# This backend refuses a launch whose ids do not fit in an int.
_ANY_LAUNCH = {GLOBAL_ID[0].name: Interval(0, 2**31 - 1)}
_MAX_BYTES = 1 << 21


def tile_footprints(unit: ir.Unit, kernel: ir.FunctionDef) -> tuple[TileUse, ...] | None:
    """Returns one for each buffer, or None if a work-item may touch more than they can say."""
    found = find_footprints(unit, kernel)
    simple = tuple(filter(None, map(_simplified, found.buffers.values())))
    return simple if len(simple) == len(found.buffers) and not found.stray else None


def _simplified(footprint: touches.Footprint) -> TileUse | None:
    if footprint.touches is None:
        return None
    strides, end = set(), 0
    for touch in footprint.touches:
        # Guards only narrow what is touched, and many of them take long to check.
        sure = replace(touch, facts=()).under(_ANY_LAUNCH)
        parts = sure.offset.linear(GLOBAL_ID[0]) if sure else None
        stride, start = (parts[0].constant, parts[1].constant) if parts else (None, None)
        if stride is None or start is None or start < 0:
            return None
        strides.add(stride)
        end = max(end, start + touch.size)
    item_bytes = max(strides, default=0)
    if len(strides) > 1 or max(item_bytes, end) > _MAX_BYTES:
        return None
    if end <= item_bytes:
        return TileUse(item_bytes, 0, footprint.writes)
    return None if item_bytes or footprint.writes else TileUse(0, end, False)
