"""Finds the variables that a program's kernels share, which order them in a graph."""

from __future__ import annotations

from collections.abc import Sequence

from devgraph.backend import CompileError
from devgraph_gpu.compiler import GpuCompiler
from devgraph_gpu.declarations import CudaDeclarations
from devgraph_gpu.images import Contents, last_name
from devgraph_gpu.programs import variable_symbols

_CONST = frozenset(["const", "constexpr"])
_PROBE = """
template <class> struct dg_is_const { enum { dg_value = 0 }; };
template <class dg_type> struct dg_is_const<const dg_type> { enum { dg_value = 1 }; };
template <int, int> __global__ void dg_variable() {}
"""


def mutable_variables(
    compiler: GpuCompiler,
    contents: Contents,
    declarations: CudaDeclarations,
    text: str,
    options: Sequence[str],
) -> dict[str, tuple[str, bool]]:
    """Returns `variable_symbols` but for the consts, whose values are folded into the code."""
    variables = variable_symbols(contents)
    words = {name: declarations.qualifiers(name) for name in variables}
    consts = _consts_among(compiler, text, options, [name for name in words if not words[name]])
    return {
        name: (symbol, constant or "__constant__" in words[name])
        for name, (symbol, constant) in variables.items()
        if name not in consts and not words[name] & _CONST
    }


def is_stateful(contents: Contents, declarations: CudaDeclarations) -> bool:
    """Whether kernels may write to a variable that has no C++ name."""
    names = map(last_name, contents.statics)
    return not all(name and declarations.qualifiers(name) & _CONST for name in names)


def _consts_among(
    compiler: GpuCompiler, text: str, options: Sequence[str], names: Sequence[str]
) -> set[str]:
    """Asks the compiler. A variable that cannot be named, as a private one, counts as mutable."""
    if not names:
        return set()
    expressions = [
        f"dg_variable<{index}, dg_is_const<decltype({name})>::dg_value>"
        for index, name in enumerate(names)
    ]
    try:
        symbols = compiler.compile(_PROBE + text, options, expressions).symbols
    except CompileError:
        return set()
    return {name for name, symbol in zip(names, symbols, strict=True) if "ELi1EE" in symbol}
