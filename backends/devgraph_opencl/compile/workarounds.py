"""Rewrites or refuses code that a driver gets wrong."""

from __future__ import annotations

import os

import pyopencl as cl

from devgraph.compiler.locations import error_at
from devgraph.compiler.read.tokens import Token
from devgraph_opencl.compile.barriers import barrier_functions, barrier_joins
from devgraph_opencl.compile.offsets import find_calls, top_of_body
from devgraph_opencl.compile.outline import Outline
from devgraph_opencl.drivers import is_oclgrind, pocl_version

_GROUP_ID = """
size_t dg_group_id(uint axis) {
    return (axis == 0) * get_group_id(0) + (axis == 1) * get_group_id(1)
        + (axis == 2) * get_group_id(2);
}
"""
# An optimiser takes a short cut past some code by copying that code. It will not copy this much,
# so a call of this function, the ballast, keeps paths as they are.
_BALLAST = f"void dg_ballast(void) {{ volatile int unused; {'unused = 0; ' * 16}}}\n"
# PoCL compiles a kernel by its slower, sound method ("cbs") if a loop with barriers has two exits.
# This loop never runs.
_CHOOSE_CBS = (
    " for (volatile int dg_never = 0; dg_never;) {"
    " barrier(CLK_LOCAL_MEM_FENCE); if (dg_never) break; barrier(CLK_LOCAL_MEM_FENCE); }"
)


def refuse_called_locals(device: cl.Device, outline: Outline) -> None:
    """PoCL lets all groups share the `__local` variables of a kernel that another one calls."""
    if not pocl_version(device) and not is_oclgrind(device):
        return
    for close, header in find_calls(outline.scanner, outline.headers).items():
        if outline.declares_local(header):
            raise error_at(
                outline.scanner.tokens[close],
                f"this driver gives wrong results for a call of '{header.name}', a "
                "kernel that declares a __local variable; declare it in the caller and pass a "
                "pointer",
            )


def work_around(device: cl.Device, tokens: list[Token], outline: Outline) -> str:
    """Edits `tokens`, and returns the definitions that they then need."""
    version = pocl_version(device)
    if not version:
        return ""
    definitions = ""
    if version[0] != 7:
        definitions = _keep_paths_apart(tokens, outline)
    elif "POCL_WORK_GROUP_METHOD" not in os.environ:
        _choose_cbs(tokens, outline)
    return definitions + _replace_group_ids(tokens)


def _keep_paths_apart(tokens: list[Token], outline: Outline) -> str:
    """Puts ballast where the path that skips a barrier meets the path through it.

    On the skipping path an optimiser may know the value of a flag that is tested later, and jump
    straight into one arm of that test. PoCL then sends all work-items where the first one goes.
    """
    joins = barrier_joins(outline)
    for at in joins:
        tokens[at] = tokens[at]._replace(text=tokens[at].text + " dg_ballast();")
    return _BALLAST if joins else ""


def _choose_cbs(tokens: list[Token], outline: Outline) -> None:
    """PoCL 7's default method also repeats loads after a barrier, which no source reveals."""
    with_barriers = barrier_functions(outline)
    for header in outline.headers:
        if header.body is not None and header.name in with_barriers:
            top, opening = top_of_body(outline.scanner, header.body)
            # The lines that add the kernel's offsets may be here already.
            text = max(opening, tokens[top].text, key=len)
            tokens[top] = tokens[top]._replace(text=text + _CHOOSE_CBS)


def _replace_group_ids(tokens: list[Token]) -> str:
    # PoCL 7.1 cannot link a kernel that calls `get_group_id` in a loop over the axes.
    computed = [
        at
        for at, token in enumerate(tokens[:-3])
        if token.text == "get_group_id"
        and tokens[at + 1].text == "("
        and (tokens[at + 2].kind, tokens[at + 3].text) != ("number", ")")
    ]
    for at in computed:
        tokens[at] = tokens[at]._replace(text="dg_group_id")
    return _GROUP_ID if computed else ""
