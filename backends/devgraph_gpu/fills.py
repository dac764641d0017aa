"""Fills as kernels, for what the drivers' memsets do not take."""

from __future__ import annotations

import ctypes
from functools import cached_property
from pathlib import Path

from devgraph.backend import Dims, DiskCache, Kernel, Memset, Param
from devgraph_gpu.compiler import Compiler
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
    return min(length * repeats // (16 * _BLOCK) + 1, _MAX_GRID), 1, 1


class Fills:
    """A device's fill kernels, compiled at their first use and kept.

    Both take the pattern as val 0, then the repeats and the pattern's length.
    """

    def __init__(self, context: Context, compiler: Compiler) -> None:
        self._context = context
        self._compiler = compiler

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
        self._image = self._compile()
        module = driver.load(context, self._image)

        def find(symbol: bytes, pattern_bytes: int) -> Function:
            pattern = Param("value", "Pattern", None, pattern_bytes, 1)
            handle = int(context.call(driver.calls.get_function, module, symbol))
            return Function(handle, (_DEST, pattern, _COUNT, _COUNT))

        return find(b"fill_short", SHORT_PATTERN), find(b"fill_long", 8)

    def _compile(self) -> bytes:
        compiler, cache = self._compiler, DiskCache()
        text = Path(__file__).with_name("fill.cu").read_text()
        key = f"{compiler.version} {compiler.target} {text}"
        if (image := cache.get(key)) is None:
            image = compiler.compile(text).image
            cache.put(key, image)
        return image
