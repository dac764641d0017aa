"""The byte ranges that each node touches."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from devgraph.engine.ops import Op
from devgraph.engine.ranges import Range
from devgraph.engine.views import Root, View
from devgraph.runtime import Buffer

ADDRESSES = -1
"""The space of real addresses. Each root also has a space of its own, where it starts at 0."""

_END = 1 << 64


def fixed_range(buffer: Buffer | View, cap: int | None) -> tuple[int, int]:
    """Returns the addresses that a buffer, or a moving view of one, can touch."""
    if isinstance(buffer, View):
        assert isinstance(buffer.root, Buffer)
        return _clip(buffer, buffer.root._span)
    address, nbytes, _, _ = buffer._span
    return address, address + (nbytes if cap is None else cap)


def _clip(view: View, span: tuple[int, ...]) -> tuple[int, int]:
    return span[0] + view.low, span[0] + (span[1] if view.high is None else min(view.high, span[1]))


def accesses(
    op: Op, values: list[Any], aliased: Collection[int]
) -> Iterator[tuple[Range, bool, int | str]]:
    """Yields each range with whether it is written, and the position or variable that it is for.

    A root conflicts with itself in its own space, whatever it is bound to. One whose cell is in
    `aliased` overlaps something else, and so counts at its present address as well.
    """
    for position, buffer, write, cap in op.buffers():
        if type(buffer) is View and type(buffer.root) is Root:
            space = buffer.root.cell.index
            high = _END if buffer.high is None else buffer.high
            if buffer.low < high:
                yield (space, buffer.low, high), write, position
            if space not in aliased:
                continue
            low, high = _clip(buffer, values[space])
        else:
            low, high = fixed_range(buffer, cap)
        if low < high:
            yield (ADDRESSES, low, high), write, position
