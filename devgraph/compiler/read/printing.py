"""Checks a call of `printf` against its format.

In the IR the format is a literal that keeps to OpenCL's own conversions, and each argument has
exactly the type that its conversion prints. Arguments past the last conversion are only evaluated.
"""

from __future__ import annotations

from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.ir.formats import Conversion, literal_of, pieces
from devgraph.compiler.ir.types import FLOAT, INT, Refusal, Type, number, promoted
from devgraph.compiler.read.overloads import Arguments
from devgraph.compiler.read.values import convert, load

_LENGTHS = {8: "hh", 16: "h", 32: "hl", 64: "l"}


def printf(call: Arguments) -> ir.Builtin:
    literal = literal_of(call.args[0]) if call.args else None
    if literal is None:
        raise Refusal("the first argument of 'printf' must be a string literal")
    text, args, rest = "", [], list(call.args[1:])
    for piece in pieces(literal):
        if isinstance(piece, Conversion):
            if not rest:
                raise Refusal(f"printf has no argument for '{piece}'")
            piece, of = _matched(piece, rest[0].type)
            args.append(convert(rest.pop(0), of))
        text += str(piece)
    if any(arg.type.kind not in ("number", "pointer") for arg in rest):
        raise call.mismatch()
    chars = (*((ord(char) ^ 128) - 128 for char in text), 0)
    written = load(ir.String(replace(literal.type, length=len(chars)), chars))
    return ir.Builtin(INT, call.name, (written, *args, *rest), call.at)


def _matched(given: Conversion, of: Type) -> tuple[Conversion, Type]:
    """Returns the conversion as OpenCL spells it, and the type that it prints.

    Kernels often print a `size_t` with `%d`, so an integer may have any width.
    """
    letter, length = given.letter, "l" if given.length in ("ll", "z", "t", "j") else given.length
    real = letter in "fFeEgGaA"
    if letter in "csp" and (length or given.lanes > 1):
        raise Refusal(f"printf has no conversion '{given}'")
    if letter in "sp":
        is_text = of.kind == "pointer" and of.target.plain in (number("char"), number("uchar"))
        if is_text or (letter, of.kind) == ("p", "pointer"):
            return given, of
    elif of.lanes == given.lanes and (of.is_real if real else of.is_integer):
        if of.is_vector and length in ("", _LENGTHS[of.bits]):
            return given._replace(length=_LENGTHS[of.bits]), of
        if of.is_scalar and real:
            return given._replace(length=""), FLOAT if of.name == "half" else of
        if of.is_scalar and length != "hl":
            wide = number("long" if length == "l" else "int")
            unsigned = promoted(of).is_unsigned
            return given._replace(length=length), wide.unsigned if unsigned else wide
    raise Refusal(f"printf's '{given}' cannot print '{of}'")
