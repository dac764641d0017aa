"""Writes OpenCL's `printf` as C's, which has no vectors."""

from __future__ import annotations

from devgraph.compiler import ir
from devgraph.compiler.ir.formats import Conversion, literal_of, pieces
from devgraph.compiler.write.code import Code
from devgraph.compiler.write.cxx.spelling import Spelling, lanes_of, quoted

# CUDA prints no more values than this in one call.
_MAX_VALUES = 32
_NARROW = {"hh": "char", "h": "short"}


def printf(cxx: Spelling, node: ir.Builtin, _format: Code, *args: Code) -> Code:
    literal = literal_of(node.args[0])
    assert literal is not None
    types = [arg.type for arg in node.args[1:]]
    given = iter(enumerate(types))
    texts: list[str] = [""]
    values: list[list[str]] = [[]]
    for piece in pieces(literal):
        if not isinstance(piece, Conversion):
            texts[-1] += piece
            continue
        index, of = next(given)
        if len(values[-1]) + of.lanes > _MAX_VALUES:
            texts.append("")
            values.append([])
        length, cast = _in_c(piece)
        texts[-1] += ",".join([f"%{piece.style}{length}{piece.letter}"] * of.lanes)
        form = cxx.prelude.use("from_half") + "({})" if of.name == "half" else "{}"
        values[-1] += (cast + form.format(lane) for lane in lanes_of(f"a{index}", of))
    function = cxx.prelude.use("printf")
    calls = "".join(
        f"{function}({', '.join([quoted(map(ord, text)), *each])}); "
        for text, each in zip(texts, values, strict=True)
        if text
    )
    return cxx.apply(node.type, types, args, f"{calls}return 0;")


def _in_c(conversion: Conversion) -> tuple[str, str]:
    """Returns the length that C's conversion needs, and the casts that give it its value."""
    letter, length = conversion.letter, conversion.length
    if letter not in "diouxX":
        return "", {"c": "(int)", "s": "(const char*)", "p": "(void*)"}.get(letter, "(double)")
    sign = "signed" if letter in "di" else "unsigned"
    if length == "l":
        return "ll", f"({sign} long long)"
    return "", f"({sign})({sign} {_NARROW.get(length, 'int')})"
