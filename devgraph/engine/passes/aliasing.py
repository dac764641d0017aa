"""Telling how the buffers that can be rebound overlap, without looking at the ops again.

A *mover* is a buffer parameter, or an argument that `set_buf` has changed. It *conflicts* with
another mover, or with a fixed buffer, when they share bytes and either is written. The edges must
be worked out again only when those conflicts change.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections.abc import Collection, Iterable
from itertools import accumulate
from typing import NamedTuple

from devgraph.engine.ir.blocks import walk
from devgraph.engine.ir.cells import Values
from devgraph.engine.ir.recording import Recording
from devgraph.engine.ir.views import View
from devgraph.engine.passes.accesses import fixed_range
from devgraph.runtime import Buffer

Pattern = tuple[tuple[tuple[int, ...], ...], ...]
"""A description of the movers' conflicts. Equal patterns have equal conflicts, and () has none.

It lists the clusters of overlapping movers. Each mover's entry starts with its key.
"""

# A patch of fewer than one in this many parameters looks only at those and their neighbours.
_FEW = 16
# That is given up for a mover with more neighbours than this.
_MAX_NEIGHBOURS = 64


class _Mover(NamedTuple):
    """Where a mover lies now.

    Attributes:
        key: A parameter's cell, or a negative number for an argument.
        cut: Whether some op uses only a fixed part of it. Then its conflicts depend on exactly
            where it overlaps another, and not just on whether it does.
    """

    low: int
    high: int
    key: int
    written: bool
    cut: bool


class _FixedRanges:
    """The addresses of the buffers that never move, split into gaps at all of their ends."""

    def __init__(self, ranges: Collection[tuple[int, int, bool]]) -> None:
        self._ends = sorted({end for low, high, _ in ranges for end in (low, high)})
        self._touched = self._written = [0, 0]
        if ranges:
            self._touched = self._coverage([(low, high) for low, high, _ in ranges])
            self._written = self._coverage([(low, high) for low, high, write in ranges if write])

    def _coverage(self, ranges: list[tuple[int, int]]) -> list[int]:
        """Returns, for each gap, how many of the gaps before it these ranges cover."""
        steps = [0] * (len(self._ends) + 1)
        for low, high in ranges:
            steps[bisect_right(self._ends, low)] += 1
            steps[bisect_right(self._ends, high)] -= 1
        return list(accumulate((depth > 0 for depth in accumulate(steps)), initial=0))

    def conflict(self, mover: _Mover) -> tuple[int, ...]:
        """Returns the first and last gap that a mover meets, if it conflicts with a fixed range."""
        first, last = bisect_right(self._ends, mover.low), bisect_left(self._ends, mover.high)
        covered = self._touched if mover.written else self._written
        return (first, last) if covered[last + 1] > covered[first] else ()


class _Index:
    """Finds the movers that conflict with a given one.

    They are sorted by address, in one row for each power of two of their size. So a mover that
    overlaps a range starts less than its row's size before that range.
    """

    def __init__(self, movers: list[_Mover]) -> None:
        self.movers = {mover.key: mover for mover in movers}
        self._rows: dict[tuple[bool, int], list[_Mover]] = {}
        for mover in sorted(movers):
            self._row(mover).append(mover)

    def _row(self, mover: _Mover) -> list[_Mover]:
        size = mover.high - mover.low
        return self._rows.setdefault((mover.written, size and 1 << (size - 1).bit_length()), [])

    def move(self, mover: _Mover) -> None:
        row = self._row(old := self.movers[mover.key])
        del row[bisect_left(row, old)]
        insort(self._row(mover), mover)
        self.movers[mover.key] = mover

    def conflicting(self, mover: _Mover) -> list[_Mover] | None:
        """Returns the other movers that conflict with this one, or None if there may be many."""
        found = []
        for (written, size), row in self._rows.items():
            if size and (written or mover.written):
                start = bisect_left(row, (mover.low - size + 1,))
                stop = bisect_left(row, (mover.high,), start)
                if stop - start > _MAX_NEIGHBOURS:
                    return None
                found += [m for m in row[start:stop] if m.high > mover.low and m.key != mover.key]
        return found


class _Conflicts(NamedTuple):
    """One mover's conflicts: with fixed ranges, and with other movers by their keys."""

    fixed: tuple[int, ...]
    movers: dict[int, tuple[int, ...]]


class Overlaps:
    """Follows the movers from patch to patch. Every move must be shown to `pattern`.

    `edited` holds the index and position of each argument that `set_buf` has changed.
    """

    def __init__(self, recording: Recording, edited: Collection[tuple[int, int]]) -> None:
        self._block = recording.block
        self._edited = sorted(edited)
        # The cells of the buffer parameters in use, with the `written` and `cut` of their movers.
        self._parameters: dict[int, tuple[bool, bool]] = {}
        self._fixed_serials: set[int] = set()
        bound = {param.root for param in recording.params.values() if param.root}
        fixed: set[tuple[int, int, bool]] = set()
        for number, op in enumerate(walk(self._block) if bound or edited else ()):
            for position, operand, written, limit in op.touches():
                root = operand.root if type(operand) is View else operand
                if isinstance(root, Buffer):
                    if (number, position) not in edited:
                        fixed.add((*fixed_range(operand, limit), written))
                        self._fixed_serials.add(root._core.memory.serial)
                elif root in bound and type(operand) is View:
                    was_written, was_cut = self._parameters.get(root.cell.index, (False, False))
                    cut = (operand.low, operand.high) != (0, None)
                    self._parameters[root.cell.index] = (was_written or written, was_cut or cut)
        self._fixed = _FixedRanges(fixed)
        # Allocations of our own never overlap each other. Borrowed ones, with serials below 0, can.
        self._by_serial = not edited and min(self._fixed_serials, default=1) > 0
        # While each parameter is alone in its allocation: its serial, and the set of them all.
        self._apart = False
        self._serials = dict.fromkeys(self._parameters, 0)
        self._taken: set[int] = set()
        self._index: _Index | None = None
        self._pattern: Pattern = ()

    def pattern(self, values: Values, moved: Collection[int] | None) -> Pattern:
        """Returns a pattern for the present conflicts.

        `moved` are the cells that have changed since the last call. None stands for anything.
        """
        serials, taken = self._serials, self._taken
        cells: Collection[int] = serials
        if self._apart and moved is not None:
            cells = moved
            for cell in moved:
                if cell in serials:
                    taken.remove(serials[cell])
        elif self._index and moved is not None and len(moved) * _FEW < len(serials):
            return self._follow(self._index, values, moved)
        else:
            taken.clear()
        if self._by_serial:
            for cell in cells:
                if cell in serials:
                    _, _, serial, _ = values[cell]
                    if serial < 0 or serial in taken or serial in self._fixed_serials:
                        break
                    taken.add(serial)
                    serials[cell] = serial
            else:
                self._apart = True
                return ()
        movers = self._parameter_movers(values, serials)
        if self._edited:
            movers += self._edited_movers()
        few = moved is not None and len(moved) * _FEW < len(serials)
        self._apart, self._index = False, _Index(movers) if few else None
        return self._describe(movers)

    def _follow(self, index: _Index, values: Values, moved: Collection[int]) -> Pattern:
        """Like `pattern`, in time that does not grow with the movers that have no conflict."""
        movers = self._parameter_movers(
            values, [cell for cell in moved if cell in self._parameters]
        )
        before = [self._conflicts(index, index.movers[mover.key]) for mover in movers]
        for mover in movers:
            index.move(mover)
        after = [self._conflicts(index, mover) for mover in movers]
        if None in after:
            return self._describe(index.movers.values())
        if after == before:
            return self._pattern
        # Whatever conflicts now either did before, or has moved, or is met by one that has.
        keys = _keys(self._pattern).union(mover.key for mover in movers)
        keys.update(*(each.movers for each in after if each))
        return self._describe(index.movers[key] for key in keys)

    def _conflicts(self, index: _Index, mover: _Mover) -> _Conflicts | None:
        low, high = mover.low, mover.high
        if low == high:
            return _Conflicts((), {})
        if (others := index.conflicting(mover)) is None:
            return None
        fixed = self._fixed.conflict(mover)
        return _Conflicts(
            (low, high) if fixed and mover.cut else fixed,
            {
                m.key: (m.low - low, m.high - low, high - low) if m.cut or mover.cut else ()
                for m in others
            },
        )

    def _parameter_movers(self, values: Values, cells: Iterable[int]) -> list[_Mover]:
        movers = []
        for cell in cells:
            (address, nbytes, _, _), (written, cut) = values[cell], self._parameters[cell]
            movers.append(_Mover(address, address + nbytes, cell, written, cut))
        return movers

    def _edited_movers(self) -> list[_Mover]:
        movers = []
        for number, (index, edited) in enumerate(self._edited):
            for position, operand, written, limit in self._block[index].touches():
                if position == edited:
                    movers.append(_Mover(*fixed_range(operand, limit), ~number, written, False))
        return movers

    def _describe(self, movers: Iterable[_Mover]) -> Pattern:
        """Works out the pattern from movers that include all those with a conflict."""
        ordered, end = sorted(movers), 0
        for mover in ordered:
            if mover.low < end or self._fixed.conflict(mover):
                break
            end = mover.high
        else:  # All lie apart, as the tensors of other libraries usually do.
            self._pattern = ()
            return ()
        clusters: list[list[_Mover]] = []
        end = 0
        for mover in ordered:
            low, high, _, _, _ = mover
            if low >= high:
                continue
            if low >= end:
                clusters.append([mover])
            else:
                clusters[-1].append(mover)
            if high > end:
                end = high
        self._pattern = tuple(sorted(filter(None, map(self._describe_cluster, clusters))))
        return self._pattern

    def _describe_cluster(self, cluster: list[_Mover]) -> tuple[tuple[int, ...], ...]:
        """Describes overlapping movers by the order of their ends, or not at all if harmless."""
        hits = list(map(self._fixed.conflict, cluster))
        if not any(hits) and (len(cluster) == 1 or not any(mover.written for mover in cluster)):
            return ()
        ends = sorted({end for mover in cluster for end in (mover.low, mover.high)})
        if any(mover.cut for mover in cluster):
            base = 0 if any(hits) else min(ends)
            rank = {end: end - base for end in ends}
        else:
            rank = {end: place for place, end in enumerate(ends)}
        pairs = zip(cluster, hits, strict=True)
        return tuple((mover.key, rank[mover.low], rank[mover.high], *hit) for mover, hit in pairs)


def _keys(pattern: Pattern) -> set[int]:
    return {key for cluster in pattern for key, *_ in cluster}


def aliased_cells(pattern: Pattern) -> set[int]:
    """Returns the cells of the parameters that take part in a pattern."""
    return {key for key in _keys(pattern) if key >= 0}
