"""The compiler's flags for kernels, and what users' options change in them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from devgraph.backend import CompileError
from devgraph.compiler.write.cxx.target import HOST_OPTIONS
from devgraph_cpu import machine
from devgraph_cpu.compile.compiler import Compiler

_COMMON = (
    *HOST_OPTIONS,
    "-O3",
    "-ffp-contract=off",
    "-fsigned-char",
    "-fno-threadsafe-statics",
    # A short loop that straddles two cache lines can run at half its speed.
    "-falign-loops=64",
)
_GCC = (
    # Arguments may alias, so each vectorised loop first compares its pointers in pairs.
    "--param=vect-max-version-for-alias-checks=200",
    # When it cuts a loop in two, g++ 12 can copy a struct before the stores to its members.
    "-fno-tree-loop-distribution",
    "-fno-tree-loop-distribute-patterns",
    # Otherwise a division by a constant zero becomes a trap.
    "-fno-isolate-erroneous-paths-dereference",
)
# With AVX-512's short vectors, g++ 12 turns the masked load for `i < 0 ? 0 : x[i]` into a whole
# one, which crashes at the edge of a page. Its long vectors are right, and make up the lost speed.
_OLD_GCC_AVX512 = "-mno-avx512vl"

_FUSING = re.compile(
    r"-cl-(mad-enable|fast-relaxed-math|unsafe-math-optimizations)|--?(use_fast_math|fmad=true)"
)
_PASSED = re.compile(r"-g|-O[0-3]")
_WITHOUT_EFFECT = re.compile(
    r"-cl-.+|-w|-Werror|-lineinfo|--?(fmad=false|restrict|std=c\+\+(11|14|17))"
)


def kernel_flags(compiler: Compiler, options: Sequence[str], may_fuse: bool) -> list[str]:
    """Returns the flags for a program with these options, or raises for one that has no meaning."""
    flags = [*_COMMON, *(() if compiler.is_clang else _GCC)]
    if machine.features():
        flags.append("-march=native" if machine.ARCHITECTURE == "x86_64" else "-mcpu=native")
    if "avx512vl" in machine.features():
        # The device reports vectors of 64 bytes, and tiles of that size fit no shorter registers.
        flags.append("-mprefer-vector-width=512")
        if not compiler.is_clang and compiler.major_version < 14:
            flags.append(_OLD_GCC_AVX512)
    for option in options:
        if _FUSING.fullmatch(option):
            flags += ["-ffp-contract=fast"] * may_fuse
        elif _PASSED.fullmatch(option):
            flags.append(option)
        elif not _WITHOUT_EFFECT.fullmatch(option):
            raise CompileError(
                f"cpu does not know the option {option!r}; it takes -D, -U, -I, -g, -O0 to -O3, "
                "OpenCL's -cl-* and --use_fast_math, and the C++ compiler's own go in $CXXFLAGS"
            )
    return flags


def kernel_libraries(compiler: Compiler) -> tuple[str, ...]:
    """Leaves out the C++ library, which kernels do not use and which is slow to link."""
    if compiler.flags or not machine.features():
        return ()
    return ("-nodefaultlibs", "-lm", "-lc", "-lgcc")
