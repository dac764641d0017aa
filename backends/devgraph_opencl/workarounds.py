"""Rewrites or refuses code that a driver gets wrong."""

from __future__ import annotations

from typing import Any

from devgraph_cxx import Token, error_at
from devgraph_opencl.declarations import Declarations, Scanner
from devgraph_opencl.drivers import is_oclgrind, pocl_version
from devgraph_opencl.offsets import find_calls

_GROUP_ID = """
static inline size_t dg_group_id(uint axis) {
    return (axis == 0) * get_group_id(0) + (axis == 1) * get_group_id(1)
        + (axis == 2) * get_group_id(2);
}
"""


def refuse_called_locals(
    device: Any, tokens: list[Token], scanner: Scanner, found: Declarations
) -> None:
    """PoCL lets all groups share the `__local` variables of a kernel that another one calls."""
    if not pocl_version(device) and not is_oclgrind(device):
        return
    for close, header in find_calls(scanner, found.headers).items():
        if scanner.declares_local(header):
            raise error_at(
                tokens[close],
                f"this driver gives wrong results for a call of '{tokens[header.name].text}', a "
                "kernel that declares a __local variable; declare it in the caller and pass a "
                "pointer",
            )


def work_around(device: Any, tokens: list[Token]) -> str:
    """Edits `tokens`, and returns the definitions that they then need."""
    if not pocl_version(device):
        return ""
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
