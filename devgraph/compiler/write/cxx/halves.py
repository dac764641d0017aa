"""Writes `half`, which no C++ compiler is trusted to compute with.

A `dg_half` is only 16 bits. An operation widens its operands to float, and narrows its result. A
float is precise enough that `+ - * /` and `sqrt` are then rounded as if they were done in half.
"""

from __future__ import annotations

from collections.abc import Sequence

from devgraph.compiler import ir
from devgraph.compiler.ir.types import Type, number
from devgraph.compiler.write.code import Code
from devgraph.compiler.write.cxx.spelling import Spelling, call


def wide(of: Type) -> Type:
    """Returns float in the place of half, and any other type as it is."""
    return number("float", of.lanes) if of.name == "half" else of


def widen(cxx: Spelling, of: Type, code: Code) -> Code:
    """Converts a value of the type `of` to `wide(of)`."""
    if of.name != "half":
        return code
    return call(cxx.prelude.use("from_halves" if of.is_vector else "from_half"), [code])


def narrow(cxx: Spelling, to: Type, code: Code, rounding: str | None = None) -> Code:
    """Rounds a number with as many lanes to the type `to`, if that is half."""
    if to.name != "half":
        return code
    name = cxx.prelude.use("to_halves" if to.is_vector else "to_half")
    return call(f"{name}<dg_{rounding or 'rte'}>", [code])


def widened(
    cxx: Spelling, operands: Sequence[ir.Expression], codes: Sequence[Code]
) -> tuple[tuple[ir.Expression, ...], list[Code]]:
    """Returns operands of which none is half, and their C++. The nodes serve only to be written."""
    nodes, texts = [], []
    for operand, code in zip(operands, codes, strict=True):
        of = operand.type
        if of.name == "half" and isinstance(operand, ir.Constant):
            operand = ir.Constant(wide(of), operand.lanes)
            code = Code(cxx.constant(operand))
        elif of.name == "half":
            operand, code = ir.Convert(wide(of), operand), widen(cxx, of, code)
        nodes.append(operand)
        texts.append(code)
    return tuple(nodes), texts


def cast(cxx: Spelling, to: Type, of: Type, code: Code) -> Code:
    """Converts between two scalars or pointers, of which either or neither may be half."""
    if to.name != "half":
        return cxx.cast(to, widen(cxx, of, code))
    return code if of.name == "half" else narrow(cxx, to, code)
