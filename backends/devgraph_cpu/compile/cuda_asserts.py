"""`assert` in CUDA C++. include/cuda/failure.hpp reports those that fail."""

from __future__ import annotations

import re

from devgraph.compiler.read.scanner.structure import Scanner
from devgraph_cpu.compile.cuda_outline import CudaOutline

_SPACED = frozenset(["<", "<=", ">", ">=", "==", "!=", "&&", "||", "+", "/", "%"])


def spell_out_asserts(outline: CudaOutline) -> bool:
    """Turns each `assert` into its test. Returns whether there are any that mean the built-in."""
    scanner, texts = outline.scanner, outline.scanner.texts
    places = scanner.find("assert")
    if not all(_is_call(scanner, at) for at in places):
        return False
    for at in places:
        inside = scanner.inside(at + 1)
        condition = "".join(
            f" {texts[p]} " if texts[p] in _SPACED else scanner.spell([p]) + _gap(scanner, p)
            for p in inside
        )
        what = re.sub(r'["\\]', r"\\\g<0>", f"assert({condition}) failed").replace("@", r"\100")
        outline.edit(at, "(!")
        # The call may end on a later line.
        outline.edit(
            inside.stop, f'@ ? DG_FAIL_AT(__FILE__, {scanner.tokens[at].line}, "{what}") : void())'
        )
    return bool(places)


def _gap(scanner: Scanner, at: int) -> str:
    words = {scanner.kind(at), scanner.kind(at + 1)} <= {"name", "number"}
    return " " * (words or scanner.texts[at] == ",")


def _is_call(scanner: Scanner, at: int) -> bool:
    """False for the declaration of a function or a variable of the program's own."""
    before = scanner.texts[at - 1]
    is_type = scanner.kind(at - 1) == "name" and before not in ("else", "do", "return")
    return (
        scanner.texts[at + 1] == "(" and not is_type and before not in (".", "->", "::", "*", "&")
    )
