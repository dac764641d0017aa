"""Fills as kernels, for what the drivers' memsets do not take."""

from __future__ import annotations

import ctypes
from functools import cached_property
from pathlib import Path

from devgraph.backend import DiskCache, Kernel, Memset, Param
from devgraph_gpu.compiler import GpuCompiler
from devgraph_gpu.context import GpuContext
from devgraph_gpu.functions import GpuFunction
from devgraph_gpu.patterns import FILL_BLOCK, SHORT_PATTERN, grid_for

_DEST = Param("buffer", "uchar*", "uint8", 1, 1)
_COUNT = Param("value", "ulong", "uint64", 8, 8)


class GpuFills:
    """A device's fill kernels, compiled at their first use and kept.

    Both take the pattern as val 0, then the repeats and the pattern's length.
    """

    def __init__(self, context: GpuContext, compiler: GpuCompiler) -> None:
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
        return Kernel(function, grid_for(length, repeats), (FILL_BLOCK, 1, 1), (dest,), vals, deps)

    @cached_property
    def _functions(self) -> tuple[GpuFunction, GpuFunction]:
        context, driver = self._context, self._context.driver
        self._image = self._compile()
        module = context.load(self._image)

        def find(symbol: bytes, pattern_bytes: int) -> GpuFunction:
            pattern = Param("value", "Pattern", None, pattern_bytes, 1)
            handle = int(context.call(driver.calls.get_function, module, symbol))
            return GpuFunction(handle, (_DEST, pattern, _COUNT, _COUNT))

        return find(b"fill_short", SHORT_PATTERN), find(b"fill_long", 8)

    def _compile(self) -> bytes:
        compiler, cache = self._compiler, DiskCache()
        text = Path(__file__).with_name("fill.cu").read_text()
        key = f"{compiler.version} {compiler.target} {text}"
        if (image := cache.get(key)) is None:
            image = compiler.compile(text).image
            cache.put(key, image)
        return image
