"""Rewrites the usual start of a CUDA C++ kernel so that the loop over its threads vectorises."""

from __future__ import annotations

import re
from collections.abc import Sequence

from devgraph.compiler.read.scanner.declarations import Declaration
from devgraph.compiler.read.tokens import Token, tokenize
from devgraph_cpu.compile.cuda_outline import CudaOutline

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


def lift_guard(outline: CudaOutline, kernel: Declaration) -> str:
    """Lets the entry point test a guard such as `i < n` once for a whole range of threads.

    It applies to a kernel whose first two statements are its index and that guard. Returns the
    arguments of `dg::Guard`: the index's type, and the position of the parameter that bounds it.
    """
    params = kernel.params or range(0)
    brace = params.stop + 1
    match = _GUARD.match(" ".join(outline.texts(range(brace, brace + 23))))
    names = outline.parameter_names(kernel)
    if not match or match["bound"] not in names or "..." in outline.texts(params):
        return "int, -1"
    condition = brace + len(match.group().split()) - 4
    outline.edit(condition, "dg::inside || @" if match["relation"] == "<" else "!dg::inside && @")
    return f"{match['type']}, {names.index(match['bound'])}"
