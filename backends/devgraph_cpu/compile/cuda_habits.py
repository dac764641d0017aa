"""Keeps the meaning of CUDA C++ that works under nvcc although C++ does not promise it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from devgraph.compiler import Token, tokenize
from devgraph_cpu.compile.cuda_outline import parameter_list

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


def with_final_return(tokens: list[Token]) -> list[Token]:
    """nvcc lets a function run off its end. After g++, it runs on into other code."""
    start = (parameter_list(tokens) or (0, 0))[0]
    returns_number = start >= 2 and tokens[start - 2].text in _NUMBERS
    if not returns_number or tokens[start - 1].kind != "name" or tokens[-1].text != "}":
        return tokens
    return [*tokens[:-1], *tokenize("return {}; }", tokens[-1].file, tokens[-1].line)]
