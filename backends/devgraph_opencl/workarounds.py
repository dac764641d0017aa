"""Rewrites valid code that a driver gets wrong."""

from __future__ import annotations

from typing import Any

from devgraph_cxx import Token
from devgraph_opencl.drivers import pocl_version

_GROUP_ID = """
static inline size_t dg_group_id(uint axis) {
    return (axis == 0) * get_group_id(0) + (axis == 1) * get_group_id(1)
        + (axis == 2) * get_group_id(2);
}
"""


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
