"""Rewrites the usual start of a CUDA C++ kernel so that the loop over its threads vectorises."""

from __future__ import annotations

import re
from collections.abc import Sequence

from devgraph.compiler import Token, tokenize
from devgraph_cpu.compile.cuda_outline import parameter_list, parameter_names

_GLOBAL_ID = re.compile(
    r"blockIdx \. ([xyz]) \* blockDim \. \1 \+ threadIdx \. \1"
    r"|blockDim \. ([xyz]) \* blockIdx \. \2 \+ threadIdx \. \2"
    r"|threadIdx \. ([xyz]) \+ (?:blockIdx \. \3 \* blockDim|blockDim \. \3 \* blockIdx) \. \3"
)
_GUARD = re.compile(
    r"\{ (?:const )?(?P<type>(?:unsigned |int |long )+|size_t )(?P<index>\w+) "
    r"= dg_global_id \( 0 \) ; if \( (?P=index) (?P<relation><|>=) (?P<bound>\w+) \)"
)


def with_global_ids(tokens: Sequence[Token]) -> list[Token]:
    """Replaces `blockIdx.x * blockDim.x + threadIdx.x` where it is a whole expression.

    That sum is unsigned and might wrap for all the compiler knows, so its loop would stay scalar.
    """
    result, at, length = [], 0, 11
    while at < len(tokens):
        token = tokens[at]
        if token.text in ("blockIdx", "blockDim", "threadIdx") and 0 < at < len(tokens) - length:
            match = _GLOBAL_ID.fullmatch(" ".join(word.text for word in tokens[at : at + length]))
            before, after = tokens[at - 1].text, tokens[at + length].text
            if match and before in ("=", "(", "[", "return") and after in (";", ",", ")", "]"):
                axis = "xyz".index(match.group(match.lastindex or 0))
                result += tokenize(f"dg_global_id({axis})", token.file, token.line)
                at += length
                continue
        result.append(token)
        at += 1
    return result


def lift_guard(kernel: list[Token]) -> tuple[list[Token], str]:
    """Does what guards.py does, for a kernel whose first two statements are its index and guard.

    Returns the kernel, and the arguments of `dg::Guard`: the index's type and the bound's position.
    """
    start, end = parameter_list(kernel) or (0, 0)
    match = _GUARD.match(" ".join(token.text for token in kernel[end + 1 : end + 24]))
    names = parameter_names(kernel)
    if not match or match["bound"] not in names or any(t.text == "..." for t in kernel[start:end]):
        return kernel, "int, -1"
    condition = end + len(match.group().split()) - 3
    known = "dg::inside ||" if match["relation"] == "<" else "!dg::inside &&"
    prefix = tokenize(known, kernel[condition].file, kernel[condition].line)
    arguments = f"{match['type']}, {names.index(match['bound'])}"
    return [*kernel[:condition], *prefix, *kernel[condition:]], arguments
