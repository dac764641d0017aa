"""The byte ranges that each op reads and writes."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from devgraph.engine.ir.cells import Values
from devgraph.engine.ir.ops.base import AnyOp
from devgraph.engine.ir.views import Operand, Root, View
from devgraph.engine.passes.ranges import Range
from devgraph.runtime import Buffer
from devgraph.runtime.layout import Span

ADDRESSES = -1
"""The space of real addresses. Each root also has a space of its own, where it starts at 0."""

_END = 1 << 64

Access = tuple[Range, bool, int | str]
"""As `(range, written, position)`, with the position of the `Touch` that it comes from."""


def fixed_range(operand: Operand, limit: int | None) -> tuple[int, int]:
    """Returns the addresses that a buffer, or a moving view of one, can touch."""
    if isinstance(operand, View):
        assert isinstance(operand.root, Buffer)
        return _clip(operand, operand.root._core.span)
    address, nbytes, _, _ = operand._core.span
    return address, address + (nbytes if limit is None else limit)


def _clip(view: View, root: Span) -> tuple[int, int]:
    address, nbytes, _, _ = root
    return address + view.low, address + (nbytes if view.high is None else min(view.high, nbytes))


def accesses(op: AnyOp, values: Values, aliased: Collection[int]) -> Iterator[Access]:
    """Yields an op's accesses, and then those of its blocks."""
    yield from own_accesses(op, values, aliased)
    for block in op.blocks:
        for inner in block:
            yield from accesses(inner, values, aliased)


def own_accesses(op: AnyOp, values: Values, aliased: Collection[int]) -> Iterator[Access]:
    """Yields an op's accesses, without those of its blocks.

    A root's accesses lie in its own space, so they hold whatever it is bound to. A root whose cell
    is in `aliased` overlaps something else, and so counts at its present address as well.
    """
    for position, operand, written, limit in op.touches():
        if type(operand) is View and type(operand.root) is Root:
            space = operand.root.cell.index
            high = _END if operand.high is None else operand.high
            if operand.low < high:
                yield (space, operand.low, high), written, position
            if space not in aliased:
                continue
            low, high = _clip(operand, values[space])
        else:
            low, high = fixed_range(operand, limit)
        if low < high:
            yield (ADDRESSES, low, high), written, position
