"""Finds the functions that reach a barrier, and the loops and branches that hold one."""

from __future__ import annotations

from bisect import bisect_left

from devgraph_opencl.compile.outline import Outline

_BUILT_INS = frozenset(["barrier", "work_group_barrier", "sub_group_barrier", "wait_group_events"])


def barrier_functions(outline: Outline) -> set[str]:
    """Returns the built-in barriers, and the program's own functions that lead to one."""
    texts, names = outline.scanner.texts, set(_BUILT_INS)
    uses = {name: set(texts[body.start : body.stop]) for name, body in outline.bodies.items()}
    while callers := {name for name, used in uses.items() if used & names} - names:
        names |= callers
    return names


def barrier_joins(outline: Outline) -> set[int]:
    """Returns the last token of each loop or branch with a barrier, if a statement may follow it.

    None may follow one that is the unbraced body of a `do`, or of an `if` with an `else`. That
    outer statement has the barrier too, and so is found itself.
    """
    scanner, names, found = outline.scanner, barrier_functions(outline), set()
    texts = scanner.texts
    for body in (body for name, body in outline.bodies.items() if name in names):
        barriers = [at for at in body if texts[at] in names]
        ends = scanner.control_statements(body)
        of_do = {scanner.statement_end(at + 1, body, ends) for at in ends if texts[at] == "do"}
        for start, end in ends.items():
            is_unbraced = end >= body.stop or end in of_do or texts[end + 1] == "else"
            if not is_unbraced and bisect_left(barriers, start) < bisect_left(barriers, end):
                found.add(end)
    return found
