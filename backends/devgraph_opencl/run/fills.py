"""Fills that `clEnqueueFillBuffer` refuses, as kernel launches."""

from __future__ import annotations

import struct
from functools import cached_property

from devgraph.backend import Kernel, KernelInfo, Memset, Source
from devgraph_opencl.compile.compiler import OpenCLCompiler
from devgraph_opencl.run.modules import OpenCLModule

# A pattern goes to the kernel by value, in pieces of this size, with one launch for each piece.
PIECE_BYTES = 128
PIECE_VAL, REPEATS_VAL = 0, 1

# Mesa's rusticl 22.3 crashes on an argument that is indexed at run time, so the piece is copied.
_SOURCE = f"""
__kernel void fill(__global uchar *dest, ulong16 piece, ulong repeats, ulong period, ulong start) {{
    ulong words[16];
    vstore16(piece, 0, words);
    const uchar *bytes = (const uchar *)words;
    const ulong length = min(period - start, (ulong){PIECE_BYTES});
    for (ulong i = get_global_id(0); i < repeats; i += get_global_size(0))
        for (ulong j = 0; j < length; j++) dest[i * period + start + j] = bytes[j];
}}
"""
pack_count = struct.Struct("Q").pack


def is_native(dest: int, length: int) -> bool:
    """Whether the driver can fill with a pattern of this many bytes at this address."""
    return length <= 128 and length & (length - 1) == 0 and dest % length == 0


def piece(pattern: bytes, start: int) -> bytes:
    return pattern[start : start + PIECE_BYTES].ljust(PIECE_BYTES, b"\0")


class OpenCLFills:
    """Compiles its kernel when it is first needed."""

    def __init__(self, compiler: OpenCLCompiler, is_cpu: bool) -> None:
        self._compiler = compiler
        self._is_cpu = is_cpu

    @cached_property
    def _kernel(self) -> KernelInfo:
        return OpenCLModule(self._compiler.compile(Source(_SOURCE, name="<fill>"))).kernels["fill"]

    def kernels(self, fill: Memset) -> list[Kernel]:
        """Returns one launch for each piece of the pattern. Their size suits any `repeats`."""
        # A CPU runs work-items one after another, so a stride would miss its cache every time.
        groups, block = (1, 1) if self._is_cpu else (256, min(self._kernel.max_block, 256))
        counts = pack_count(fill.repeats), pack_count(len(fill.pattern))
        return [
            Kernel(
                self._kernel.handle,
                (groups, 1, 1),
                (block, 1, 1),
                (fill.dest,),
                (piece(fill.pattern, start), *counts, pack_count(start)),
            )
            for start in range(0, len(fill.pattern), PIECE_BYTES)
        ]
