"""Keeps the meaning of CUDA C++ that works under nvcc although C++ does not promise it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from devgraph.compiler.read.scanner.declarations import Declaration
from devgraph.compiler.read.tokens import Token, tokenize
from devgraph_cpu.compile.cuda_outline import CudaOutline

_MAKE = re.compile(r"make_((?:u?(?:char|short|int|long|longlong)|float|double)[234])")
_NUMBERS = {"bool", "char", "short", "int", "long", "unsigned", "float", "double"}


def with_ordered_components(tokens: Sequence[Token]) -> list[Token]:
    """g++ would evaluate `make_float2(random(s), random(s))` from right to left."""
    result: list[Token] = []
    for token in tokens:
        match = token.text == "(" and len(result) > 1 and _MAKE.fullmatch(result[-1].text)
        if match and _precedes_call(result[-2]):
            result[-1:] = tokenize(f"DG_MAKE({match[1]},", token.file, token.line)
        else:
            result.append(token)
    return result


def _precedes_call(token: Token) -> bool:
    return token.text == "return" or (token.kind != "name" and token.text not in ("::", ".", "->"))


def add_final_return(outline: CudaOutline, function: Declaration) -> None:
    """nvcc lets a function run off its end. After g++, it would run on into other code."""
    texts, name, body = outline.scanner.texts, function.name, function.body
    if name is None or body is None or texts[body.stop] != "}":
        return
    if texts[name - 1] in _NUMBERS and texts[name + 1] == "(" and texts[name] != "operator":
        outline.edit(body.stop, "return {}; @")


def accept_late_alignas(outline: CudaOutline) -> None:
    """To nvcc `__shared__` is an attribute, so `alignas` may follow it. Here it is a keyword."""
    for at in outline.scanner.find("alignas"):
        if outline.scanner.texts[at - 1] == "__shared__":
            outline.edit(at, "DG_ALIGNAS")
