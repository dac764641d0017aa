"""What a launch must know of a kernel: its parameters and its `__local` memory."""

from __future__ import annotations

from devgraph.backend import Param
from devgraph.compiler import ir
from devgraph.compiler.params import DTYPES


def parameters(kernel: ir.FunctionDef) -> tuple[Param, ...]:
    return tuple(map(_parameter, kernel.params))


def _parameter(param: ir.Variable) -> Param:
    of, name, spelling = param.type, param.name, param.spelling
    if of.kind != "pointer":
        return Param("value", spelling, DTYPES.get(of.name), of.size, of.align, of.lanes, name=name)
    leaf = of.target.leaf
    opaque = leaf.kind == "void" or (leaf.record is not None and not leaf.record.size)
    size, align = (0, 1) if opaque else (leaf.size, leaf.align)
    dtype = DTYPES.get(leaf.name)
    if leaf.space == "local":
        return Param("local", spelling, dtype, size, align, leaf.lanes, name=name)
    return Param("buffer", spelling, dtype, size, align, leaf.lanes, leaf.const, name)


def alignment(variable: ir.Variable) -> int:
    """Returns the alignment to declare a variable with, or 0 if its type's will do."""
    if not variable.shared:
        return variable.align
    # Kernels often read a `__local` array of scalars as vectors, and drivers let them.
    return max(variable.align, variable.type.align, 16 * (variable.type.kind == "array"))


def shared_variables(kernel: ir.FunctionDef) -> list[ir.Variable]:
    parts = ir.statements_of(kernel.body)
    return [p.variable for p in parts if isinstance(p, ir.Declare) and p.variable.shared]


def local_bytes(kernel: ir.FunctionDef) -> int:
    """Returns the size of the `__local` variables that a kernel declares."""
    size = 0
    for variable in shared_variables(kernel):
        size += -size % alignment(variable) + variable.type.size
    return size
