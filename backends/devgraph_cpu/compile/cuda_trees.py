"""Runs a kernel of CUDA C++ from its trees, as OpenCL C runs."""

from __future__ import annotations

from typing import NamedTuple

from devgraph.backend import CompileError
from devgraph.compiler import ir
from devgraph.compiler.ir.builtins import COLLECTIVES
from devgraph_cpu.compile.opencl import translate_unit
from devgraph_cpu.compile.program import EntryPoint

# CUDA's `assert` must fire, and that of the IR does nothing. The two `printf` differ in formats.
_NEED_THE_TEXT = frozenset(("assert", "printf"))


class Translated(NamedTuple):
    """`code` goes before the user's text, and `export` after it and the kernel's signature."""

    code: str
    export: str
    entry: EntryPoint


def translate(name: str, unit: ir.Unit | None, index: int, spare_index: int) -> Translated | None:
    """Returns None if the kernel must run from the user's text.

    A kernel that uses the program's variables takes their addresses as its first arguments. It then
    gets the spare index, and the entry point at `index` adds those arguments and calls it.
    """
    if unit is None:
        return None
    nodes = ir.walk(*unit.functions.values())
    called = {node.name for node in nodes if isinstance(node, ir.Builtin)}
    if called & _NEED_THE_TEXT:
        return None
    spellings = (param.spelling for param in unit.kernels[0].params)
    variables = ", ".join(spelling for spelling in spellings if spelling.startswith("::"))
    try:
        code, (entry,), fibers = translate_unit(unit, spare_index if variables else index)
    except CompileError:
        # The trees nest too deeply for Python's stack, which the C++ compiler does not need.
        return None
    if fibers and called & COLLECTIVES:
        # On fibers, CUDA's own warp functions may meet across lines, and they report a wrong mask.
        return None
    if not variables:
        return Translated(
            code, "", EntryPoint(name, None, entry.loops, footprints=entry.footprints)
        )
    export = f"DG_EXPORT_WITH_VARIABLES({index}, {spare_index}, {variables})"
    return Translated(code, export, EntryPoint(name, None, entry.loops))
