"""Which fills the drivers' memsets can do, and the size of the kernel that does the others."""

from __future__ import annotations

from devgraph.backend import Dims, Memset

SHORT_PATTERN = 64
"""The longest pattern that goes to the kernel by value. A longer one is read from pinned memory."""

FILL_BLOCK = 256
_MAX_GRID = 1024


def is_native(memset: Memset) -> bool:
    """Whether the drivers' own memsets can do a fill."""
    length = len(memset.pattern)
    return length in (1, 2, 4) and memset.dest % length == 0


def narrowed(memset: Memset) -> Memset:
    """Returns the same fill with a pattern that the drivers take, if there is one, as for zero."""
    dest, pattern, repeats, _ = memset
    for length in (4, 2, 1):
        times = len(pattern) // length
        if dest % length == 0 and pattern[:length] * times == pattern:
            return memset._replace(pattern=pattern[:length], repeats=repeats * times)
    return memset


def grid_for(length: int, repeats: int) -> Dims:
    """Returns the grid for a fill, at 16 bytes a thread until the device is full."""
    return min(length * repeats // (16 * FILL_BLOCK) + 1, _MAX_GRID), 1, 1
