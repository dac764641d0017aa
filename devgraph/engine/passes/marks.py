"""Finds the memory that can be unwritten, for a checked replay to keep a mark for each byte of it.

That is scratch, and whatever copies can carry it to. The marks go by address, so temporaries that
share memory share marks, and they are set afresh where each temporary is first used.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict

from devgraph import backend
from devgraph.engine.ir.blocks import walk
from devgraph.engine.ir.cells import Values
from devgraph.engine.ir.ops.base import AnyOp, Block
from devgraph.engine.ir.views import Operand, Root, View


def scratch_root(operand: Operand | None) -> Root | None:
    root = operand.root if type(operand) is View else None
    return root if type(root) is Root and root.name is None else None


def extent(operand: Operand | Root, values: Values) -> tuple[int, int]:
    """Returns an address and a size."""
    if isinstance(operand, (View, Root)):
        cell = operand.cell if isinstance(operand, Root) else operand.span
        address, nbytes, _, _ = values[cell.index]
    else:
        address, nbytes, _, _ = operand._core.span
    return address, nbytes


class Marks:
    """Ranges that overlap form a *stretch*, which has marks for all its bytes or for none.

    Attributes:
        count: How many marks there are.
    """

    def __init__(self, block: Block, values: Values) -> None:
        self._values, self.count = values, 0
        self._starts: list[int] = []
        self._places: dict[int, int] = {}
        ops = walk(block)
        operands = {id(used): used for op in ops for _, used, _, _ in op.touches()}.values()
        roots = dict.fromkeys(filter(None, map(scratch_root, operands)))
        others = [each for each in operands if not scratch_root(each)] if roots else []
        ends: list[int] = []
        for address, nbytes in sorted(extent(each, values) for each in (*roots, *others)):
            if ends and address < ends[-1]:
                ends[-1] = max(ends[-1], address + nbytes)
            elif nbytes:
                self._starts.append(address)
                ends.append(address + nbytes)
        # An output that is also bound as an input keeps what the last replay left in it.
        shared = set(map(self._stretch, others)) | {None}
        self._fresh = {root for root in roots if self._stretch(root) not in shared}
        copies = defaultdict(list)
        for op in ops:
            if op.node_type is backend.Copy:
                dest, src = (self._stretch(operand) for _, operand, _, _ in op.touches())
                copies[src].append(dest)
        pending = [self._stretch(root) for root in roots if root in self._fresh]
        for stretch in pending:
            if stretch is not None and stretch not in self._places:
                self._places[stretch] = self.count
                self.count += ends[stretch] - self._starts[stretch]
                pending += copies[stretch]

    def _stretch(self, operand: Operand | Root) -> int | None:
        address, nbytes = extent(operand, self._values)
        return bisect_right(self._starts, address) - 1 if nbytes else None

    def place(self, operand: Operand | Root) -> int | None:
        """Returns where an operand's marks start, or None if it is always written."""
        if not self.count or (stretch := self._stretch(operand)) not in self._places:
            return None
        address, _ = extent(operand, self._values)
        return self._places[stretch] + address - self._starts[stretch]

    def first_uses(self, block: Block, depth: int) -> dict[AnyOp, list[Root]]:
        """Returns the scratch that was made in a block, by the op before which it is unwritten."""
        found: dict[AnyOp, list[Root]] = {}
        seen = set()
        for op in block if self.count else ():
            for root in (scratch_root(each) for inner in walk([op]) for each in inner.bufs):
                if root and root.depth == depth and root in self._fresh and root not in seen:
                    seen.add(root)
                    found.setdefault(op, []).append(root)
        return found
