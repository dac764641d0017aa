"""Finds the element-wise kernels: those whose work-items keep to bytes of their own.

The answer holds for every launch along x alone, whatever the arguments, so a backend can store it
with the compiled kernel.
"""

from __future__ import annotations

from typing import NamedTuple

from devgraph.compiler import ir
from devgraph.compiler.analyses.footprints import find_footprints
from devgraph.compiler.analyses.forms import GLOBAL_ID, Form, Interval, Limits
from devgraph.compiler.analyses.touches import Footprint

# Neither number in a `Share` is larger, so that a backend can multiply them without overflow.
_MAX_BYTES = 1 << 21


class Share(NamedTuple):
    """How the work-items share one buffer. Both sizes are zero if they do not touch it.

    Attributes:
        item_bytes: If not zero, work-item `i` keeps to this many bytes from `i * item_bytes` on.
        common_bytes: Otherwise, any of them may read this many bytes at the buffer's start.
    """

    item_bytes: int
    common_bytes: int
    written: bool


def find_shares(unit: ir.Unit, kernel: ir.FunctionDef, max_items: int) -> tuple[Share, ...] | None:
    """Returns a share for each buffer parameter, or None unless the kernel is element-wise.

    Args:
        max_items: The most work-items that a launch can have.
    """
    footprints = find_footprints(unit, kernel)
    limits = {GLOBAL_ID[0].name: Interval(0, max_items - 1)}
    shares = [_share(footprint, limits) for footprint in footprints.buffers.values()]
    return tuple(filter(None, shares)) if all(shares) and not footprints.stray else None


def _share(footprint: Footprint, limits: Limits) -> Share | None:
    touches = footprint.under(limits)
    if touches is None:
        return None
    if not touches:
        return Share(0, 0, False)
    stride = touches[0].offset.terms.get((GLOBAL_ID[0],), 0)
    start, end = Form.of(GLOBAL_ID[0]) * stride, 0
    for touch in touches:
        low, high = (touch.offset - start).bounds(limits)
        if low < 0:
            return None
        end = max(end, high + touch.size)
    if end <= stride <= _MAX_BYTES:
        return Share(stride, 0, footprint.writes)
    return None if stride or end > _MAX_BYTES or footprint.writes else Share(0, end, False)
