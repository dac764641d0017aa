"""Finds the variables that a program's kernels share, which order them in a graph."""

from __future__ import annotations

from collections.abc import Sequence

from devgraph.backend import CompileError
from devgraph_gpu.compiler import GpuCompiler
from devgraph_gpu.declarations import Declarations
from devgraph_gpu.images import Contents, last_name, source_name

_CONST = frozenset(["const", "constexpr"])
_PROBE = """
template <class> struct dg_is_const { enum { dg_value = 0 }; };
template <class dg_type> struct dg_is_const<const dg_type> { enum { dg_value = 1 }; };
template <int, int> __global__ void dg_variable() {}
"""


def variable_symbols(contents: Contents) -> dict[str, tuple[str, bool]]:
    """Returns each variable's symbol and whether it is in constant memory, by its C++ name."""
    return {
        name: (symbol, const)
        for symbol, const in contents.variables.items()
        if (name := source_name(symbol))
    }


def mutable_variables(
    compiler: GpuCompiler, contents: Contents, text: str, options: Sequence[str]
) -> dict[str, tuple[str, bool]]:
    """Leaves the consts out of `variable_symbols`: a compiler folds their values into the code."""
    declarations, variables = Declarations(text), variable_symbols(contents)
    words = {name: declarations.qualifiers(name) for name in variables}
    consts = _consts_among(compiler, text, options, [name for name in words if not words[name]])
    return {
        name: (symbol, constant or "__constant__" in words[name])
        for name, (symbol, constant) in variables.items()
        if name not in consts and not words[name] & _CONST
    }


def is_stateful(contents: Contents, text: str) -> bool:
    """Whether kernels may write to a variable that has no C++ name."""
    declarations = Declarations(text)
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
