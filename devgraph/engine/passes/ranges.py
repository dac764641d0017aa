"""Finding the earlier nodes whose byte ranges conflict with a new one, in near-linear time.

Overlapping ranges share a segment tree. A range is a few tree nodes, its parts, and two ranges
overlap exactly when a part of one is at or above a part of the other. A list of users that grows
long is replaced by one join, so that m writers and n readers cost m + n edges. Every node in a
list conflicts with whoever asks for that list, so joins add no false order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

Range = tuple[int, int, int]
"""As `(space, low, high)`: an address space, and the bytes from `low` up to `high` in it."""

_MAX_LIST = 8


class Place(NamedTuple):
    """A range in the tree: its parts, and those nodes above them that are parts of other ranges."""

    parts: tuple[int, ...]
    above: tuple[int, ...]


Use = tuple[Place, bool]
"""A place, and whether it is written."""


def locate(ranges: Iterable[Range]) -> dict[Range, Place]:
    """Returns the place of each of these distinct ranges."""
    places: dict[Range, Place] = {}
    cluster: list[Range] = []
    base = end = last_space = 0
    for found in sorted(ranges):
        space, low, high = found
        if cluster and (space != last_space or low >= end):
            base += _plant(cluster, base, places)
            cluster = []
        end, last_space = max(end, high) if cluster else high, space
        cluster.append(found)
    if cluster:
        _plant(cluster, base, places)
    return places


def _plant(cluster: list[Range], base: int, places: dict[Range, Place]) -> int:
    """Makes the tree for overlapping ranges, numbered from `base`. Returns its size."""
    if len(cluster) == 1:
        places[cluster[0]] = Place((base,), ())
        return 1
    cuts = sorted({end for _, low, high in cluster for end in (low, high)})
    leaves = 1 << (len(cuts) - 2).bit_length()
    leaf = {cut: leaves + place for place, cut in enumerate(cuts)}
    leaf[cuts[-1]] = 2 * leaves  # So that the whole cluster is one part.
    covers = [_cover(leaf[low], leaf[high]) for _, low, high in cluster]
    used = {part for parts in covers for part in parts}
    over: dict[int, tuple[int, ...]] = {0: ()}

    def used_from(node: int) -> tuple[int, ...]:
        if node not in over:
            over[node] = used_from(node >> 1) + ((base + node,) if node in used else ())
        return over[node]

    for found, parts in zip(cluster, covers, strict=True):
        above = used_from(parts[0] >> 1)
        if len(parts) > 1:
            above = tuple({node for part in parts for node in used_from(part >> 1)})
        places[found] = Place(tuple([base + part for part in parts]), above)
    return 2 * leaves


def _cover(left: int, right: int) -> list[int]:
    """Returns the fewest nodes of a binary heap that cover the leaves `left` up to `right`."""
    parts = []
    while left < right:
        if left & 1:
            parts.append(left)
            left += 1
        if right & 1:
            right -= 1
            parts.append(right)
        left >>= 1
        right >>= 1
    return parts


class History:
    """Who has read and written each part of the tree, at it or under it."""

    def __init__(self, join: Callable[[list[int]], int]) -> None:
        self._join = join
        self._writers: dict[int, list[int]] = {}
        self._readers: dict[int, list[int]] = {}
        self._writers_under: dict[int, list[int]] = {}
        self._readers_under: dict[int, list[int]] = {}

    def conflicts(self, uses: Sequence[Use], found: set[int]) -> None:
        """Adds nodes and joins which, together, follow every recorded use that conflicts."""
        if not (self._writers or self._readers):
            return
        for (parts, above), write in uses:
            self._gather(self._writers, parts + above, found)
            if self._writers_under:
                self._gather(self._writers_under, parts, found)
            if write:
                self._gather(self._readers, parts + above, found)
                if self._readers_under:
                    self._gather(self._readers_under, parts, found)

    def record(self, node: int, uses: Sequence[Use], follows_all: bool) -> None:
        """Notes a node's uses.

        `follows_all` says that the node follows every earlier one that it conflicts with. Then the
        earlier users of what it writes can be forgotten, since following it is enough.
        """
        for (parts, above), write in uses:
            at = self._writers if write else self._readers
            for part in parts:
                if write and follows_all:
                    at[part] = [node]
                    self._readers.pop(part, None)
                    self._writers_under.pop(part, None)
                    self._readers_under.pop(part, None)
                else:
                    at.setdefault(part, []).append(node)
            under = self._writers_under if write else self._readers_under
            for part in above:
                under.setdefault(part, []).append(node)

    def _gather(self, lists: dict[int, list[int]], parts: tuple[int, ...], found: set[int]) -> None:
        for part in parts:
            if users := lists.get(part):
                if len(users) > _MAX_LIST:
                    users[:] = [self._join(users)]
                found.update(users)
