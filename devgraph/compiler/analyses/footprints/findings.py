"""Gathers what a kernel touches, and works out where the pointers that were lost can lead.

A pointer whose offset is unknown still has *origins*, so that it spoils only the arguments that it
can point into. An origin is the position of a buffer parameter, one of the constants here, or a
variable, which stands for all that is ever assigned to it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import count

from devgraph.compiler import ir
from devgraph.compiler.analyses.footprints import indices
from devgraph.compiler.analyses.footprints.indices import ANYWHERE, Address, Value
from devgraph.compiler.analyses.footprints.touches import Fact, Footprint, Footprints, Nest, Touch
from devgraph.compiler.ir.types import LONG, Type

# The origin of all pointers that the kernel has stored where they are not followed.
MEMORY = "<memory>"
# The same for pointers into buffers, which a union or a cast may also have made from a number.
_BUFFER_MEMORY = "<buffer memory>"


class Findings:
    """What the runs of a kernel and of its helpers share.

    Attributes:
        visited: The helpers that have been run, of those that need only one run.
        loops: Numbers the loops.
    """

    def __init__(self, unit: ir.Unit) -> None:
        self.unit = unit
        self.visited: set[ir.FunctionDef] = set()
        self.loops = count()
        self.nests: list[Nest] = []
        self._touches: defaultdict[Hashable, dict[Touch, None]] = defaultdict(dict)
        # The origins of pointers that were read (False) or written (True) at unknown offsets.
        self._lost: dict[bool, set[Hashable]] = {False: set(), True: set()}
        # For each origin, the origins of what was put there.
        self._flows: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
        self._flows[_BUFFER_MEMORY].add(MEMORY)
        for record in unit.records:
            for field in record.fields.values():
                self.reinterpret(field.type)

    def flow(self, value: Value, into: Hashable) -> None:
        if isinstance(value, Address):
            self._flows[into] |= value.origins

    def reinterpret(self, stored: Type) -> None:
        """Notes that objects of a type may also be written as another type."""
        if stored.leaf.kind == "pointer":
            self._flows[_BUFFER_MEMORY].add(ANYWHERE)

    def touch(self, address: Address, size: int, writes: bool, facts: tuple[Fact, ...]) -> None:
        offset = address.offset and indices.exact(address.offset, LONG)
        touch = offset and Touch(offset.form, size, writes, facts, offset.assumes).keeping(bool)
        if touch:
            (position,) = address.origins
            self._touches[position][touch] = None
        else:
            self._lost[writes] |= address.origins

    def footprints(self, buffers: Sequence[int]) -> Footprints:
        read, written = self._closure(self._lost[False]), self._closure(self._lost[True])
        found = {}
        for position in buffers:
            touches, names = tuple(self._touches[position]), {position, ANYWHERE}
            found[position] = Footprint(
                None if names & (read | written) else touches,
                reads=bool(names & read) or any(not touch.writes for touch in touches),
                writes=bool(names & written) or any(touch.writes for touch in touches),
            )
        return Footprints(found, ANYWHERE in read | written, tuple(self.nests))

    def _closure(self, origins: set[Hashable]) -> set[Hashable]:
        reached, pending = set(origins), list(origins)
        while pending:
            new = self._flows[pending.pop()] - reached
            reached |= new
            pending += new
        return reached


def points_into_buffer(pointer: Type) -> bool:
    return pointer.target.leaf.space in ("global", "constant")


def from_memory(type: Type) -> Value:
    """Returns what is known of a value that was stored where it is not followed."""
    if type.kind != "pointer":
        return None
    return Address(frozenset([_BUFFER_MEMORY if points_into_buffer(type) else MEMORY]))
