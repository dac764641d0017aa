"""Finds the kernels whose work-items keep to their own elements, which runtime/tiles.hpp needs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from devgraph.compiler import Function, Kernel, Variable
from devgraph_cpu.compile.expressions import (
    GLOBAL_ID,
    Words,
    bare,
    codes_of,
    item_index,
    variables_of,
    words_of,
)
from devgraph_cpu.compile.program import Footprint

_OPERAND_END = re.compile(r"[\w\])}]")
_LITERAL = re.compile(r"\d{1,4}U?L*")


def footprints(kernel: Kernel, reached: Sequence[Function]) -> tuple[Footprint, ...] | None:
    """Returns one for each buffer, or None if a work-item may touch more than they can say.

    `reached` is the kernel's function, and then all that it calls.
    """
    function = reached[0]
    own = list(_expressions(function))
    if any(map(_takes_address, own)) or any(
        ("*", ")") in pairwise(words) for callee in reached for words in _expressions(callee)
    ):
        return None
    variables = {variable.name: variable for variable in variables_of(function)}
    found = []
    for param, variable in zip(kernel.params, function.params, strict=True):
        if param.kind != "buffer":
            continue
        uses = [use for words in own for use in _subscripts(words, variable.name)]
        # An element that holds an array gives a pointer with no `&`.
        if uses and (param.dtype is None or "dg_array" in variable.type):
            return None
        if not (footprint := _footprint(uses, variables, param.size, not param.const)):
            return None
        found.append(footprint)
    return tuple(found)


def _footprint(
    uses: Sequence[Words], variables: Mapping[str, Variable], size: int, written: bool
) -> Footprint | None:
    if not uses:
        return Footprint(0, 0, False)
    if all((index := item_index(use, variables)) and index[1] == GLOBAL_ID for use in uses):
        return Footprint(size, 0, written)
    if not written and all(len(use) == 1 and _LITERAL.fullmatch(use[0]) for use in uses):
        return Footprint(0, size * (1 + max(int(use[0].rstrip("UL")) for use in uses)), False)
    return None


def _expressions(function: Function) -> Iterator[Words]:
    return (words_of(code) for code in codes_of(function.body) if code)


def _takes_address(words: Words) -> bool:
    return any(
        word == "&" and not _OPERAND_END.match(before[-1])
        for before, word in pairwise(("(", *words))
    )


def _subscripts(words: Words, name: str) -> Iterator[Words]:
    """Yields the subscript of each use of a pointer, or no words for a use that has none."""
    for at, word in enumerate(words):
        if word != name:
            continue
        if words[at + 1 : at + 2] == ("[",):
            # A subscript with brackets of its own is cut short, and then matches nothing.
            yield bare(words[at + 2 : words.index("]", at)])
        else:
            yield ()
