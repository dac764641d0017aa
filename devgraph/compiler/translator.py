"""The whole way from OpenCL C to C++, for a backend that changes nothing in between."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from devgraph.backend import Dims, Param, Source
from devgraph.compiler.analyses.interfaces import parameters
from devgraph.compiler.read.parser import read_unit
from devgraph.compiler.write.cxx.target import Target
from devgraph.compiler.write.cxx.writer import CxxWriter, entry_symbol


class EntryPoint(NamedTuple):
    """A kernel of a translated program.

    Attributes:
        name: The user's name for it.
        cxx_name: Its symbol on a GPU.
        params: Complete, sizes and dtypes too, so the C++ compiler need not be asked.
    """

    name: str
    cxx_name: str
    params: tuple[Param, ...]
    required_block: Dims | None


class Translation(NamedTuple):
    """A translated program.

    Attributes:
        text: All its C++, with line markers.
        kernels: In source order.
        contract: False if the compiler must not fuse a product into a sum: `FP_CONTRACT OFF`.
    """

    text: str
    kernels: Sequence[EntryPoint]
    contract: bool


def translate(source: Source, target: Target) -> Translation:
    """Translates OpenCL C, or raises `CompileError` at the user's line."""
    unit = read_unit(source)
    kernels = [
        EntryPoint(kernel.name, entry_symbol(kernel), parameters(kernel), kernel.required_block)
        for kernel in unit.kernels
    ]
    return Translation(CxxWriter(unit, target).program(), kernels, unit.contract)
