"""Device memory that has been dropped, and is kept for the next allocation of its size."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable
from functools import partial

from devgraph.runtime.finalisers import deferred, in_turn

_SMALLEST = 512


def block_size(nbytes: int) -> int:
    """Rounds a size up, to a multiple of 512 or by less than an eighth."""
    step = max(_SMALLEST, 1 << nbytes.bit_length() >> 4)
    return nbytes + -nbytes % step


class Pool:
    """Idle blocks, by size. Work that uses one may still be queued, but any new work follows it.

    Finalisers add to it at any moment, so it takes no lock. Each block moves by one atomic call.

    Attributes:
        limit: The most bytes that it keeps.
    """

    def __init__(self, limit: int, release: Callable[[int, int], None]) -> None:
        """`release` takes a block's address and size, and has it freed once the device is done."""
        self.limit, self._release = limit, release
        self._idle: dict[int, deque[int]] = {}
        self._last_wanted: dict[int, int] = {}
        self._clock = itertools.count()
        self._trim_soon = deferred(self._trim)

    def take(self, size: int) -> int | None:
        """Returns the address of an idle block, if there is one of this size."""
        self._last_wanted[size] = next(self._clock)
        try:
            return self._idle[size].pop()
        except LookupError:
            return None

    def finaliser(self, address: int, size: int) -> Callable[[], object]:
        """Returns a finaliser that adds a block, whose size has been given to `take`."""
        idle = self._idle.get(size)
        if idle is None:
            idle = self._idle.setdefault(size, deque())
        return in_turn(partial(idle.append, address), self._trim_soon)

    @property
    def nbytes(self) -> int:
        return sum([size * len(idle) for size, idle in self._idle.copy().items()])

    def shrink(self, limit: int) -> None:
        """Releases blocks down to `limit` bytes, first those of the sizes least recently wanted."""
        if (excess := self.nbytes - limit) <= 0:
            return
        for size in sorted(self._idle.copy(), key=self._last_wanted.__getitem__):
            while excess > 0:
                try:
                    address = self._idle[size].popleft()
                except IndexError:
                    break
                excess -= size
                self._release(address, size)

    def _trim(self) -> None:
        self.shrink(self.limit)
