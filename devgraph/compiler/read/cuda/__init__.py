"""Reads kernels of CUDA C++ into the IR, where they keep to what it holds.

The reader extends that of OpenCL C. It starts at a kernel and reads a declaration only when a name
leads to it. It takes what it understands exactly and *declines* the rest, by raising `Refusal`. It
does not judge whether a program is valid, which is left to the C++ compiler.

While it reads, a pointer may point anywhere, as in C++. `spaces.py` then gives each an address
space, and `idioms.py` puts the trees in the forms that the analyses look for.
"""

from __future__ import annotations

from collections.abc import Sequence

from devgraph.backend import CompileError
from devgraph.compiler import ir
from devgraph.compiler.ir.types import Refusal
from devgraph.compiler.read.cuda.calls import Reader
from devgraph.compiler.read.cuda.catalog import Catalog, Entry
from devgraph.compiler.read.cuda.program import Program
from devgraph.compiler.read.cuda.spaces import placed_unit
from devgraph.compiler.read.tokens import Token, tokenize


def read_kernel(tokens: Sequence[Token], name: str) -> ir.Unit | None:
    """Returns a unit whose only kernel is "k", "ns::k" or "k<float, 4>", or None if it is declined.

    `tokens` are preprocessed. The kernel takes the same bytes as arguments, in the same order, but
    a `bool` is a `uchar`, and a vector such as `float3` is a struct. Its name is made up.
    """
    return read_kernels(tokens, [name])[name]


def read_kernels(
    tokens: Sequence[Token], names: Sequence[str], portable: bool = True
) -> dict[str, ir.Unit | None]:
    """Like `read_kernel` for each name, and it scans the tokens only once.

    Units that need not be `portable` are for the C++ writer alone. Their arguments may hold
    pointers, and their kernels first take a pointer to each `__device__` or `__constant__` variable
    that they use. The `spelling` of such a parameter is the variable's name, starting with "::".
    """
    catalog = Catalog(tokens)
    units: dict[str, ir.Unit | None] = {}
    for name in names:
        try:
            units[name] = _read(Program(catalog, portable), name, len(tokens))
        except (Refusal, CompileError, RecursionError):
            units[name] = None
    return units


def _read(program: Program, name: str, end: int) -> ir.Unit:
    kernel = Reader(program, Entry(tokenize(f"::{name}"), "", end)).kernel()
    return placed_unit(program, kernel)
