"""Fills as kernels, for what the drivers' memsets do not take."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from devgraph.backend import Dims, Kernel, Memset, Param
from devgraph_gpu.context import Context
from devgraph_gpu.functions import Function

SHORT_PATTERN = 64
"""The longest pattern that goes to the kernel by value. A longer one is read from pinned memory."""

_BLOCK = 256
_MAX_GRID = 1024
_DEST = Param("buffer", "uchar*", "uint8", 1, 1)
_COUNT = Param("value", "ulong", "uint64", 8, 8)


def is_native(memset: Memset) -> bool:
    """Whether the drivers' own memsets can do a fill."""
    length = len(memset.pattern)
    return length in (1, 2, 4) and memset.dest % length == 0


def grid_for(length: int, repeats: int) -> Dims:
    """Returns the grid for a fill, at 16 bytes a thread until the device is full."""
    return min(length * repeats // (16 * _BLOCK) + 1, _MAX_GRID), 1, 1


class Fills:
    """A device's fill kernels, compiled at their first use and kept.

    Both take the pattern as val 0, then the repeats and the pattern's length.
    """

    def __init__(self, context: Context, compile_text: Callable[[str], bytes]) -> None:
        self._context = context
        self._compile_text = compile_text

    def kernel(self, memset: Memset, pinned: list[int]) -> Kernel:
        """Returns the launch for a fill. The caller frees what this adds to `pinned`."""
        dest, pattern, repeats, deps = memset
        length = len(pattern)
        function, long_function = self._functions
        if length > SHORT_PATTERN:
            context = self._context
            pinned.append(int(context.call(context.driver.calls.allocate_pinned, length)))
            ctypes.memmove(pinned[-1], pattern, length)
            function, pattern = long_function, pinned[-1].to_bytes(8, "little")
        vals = pattern, repeats.to_bytes(8, "little"), length.to_bytes(8, "little")
        return Kernel(function, grid_for(length, repeats), (_BLOCK, 1, 1), (dest,), vals, deps)

    @cached_property
    def _functions(self) -> tuple[Function, Function]:
        context, driver = self._context, self._context.driver
        self._image = self._compile_text(Path(__file__).with_name("fill.cu").read_text())
        module = driver.load(context, self._image)

        def find(symbol: bytes, pattern_bytes: int) -> Function:
            pattern = Param("value", "Pattern", None, pattern_bytes, 1)
            handle = int(context.call(driver.calls.get_function, module, symbol))
            return Function(handle, (_DEST, pattern, _COUNT, _COUNT))

        return find(b"fill_short", SHORT_PATTERN), find(b"fill_long", 8)
