"""Turns `get_group_id(a) * get_local_size(a) + get_local_id(a)` into `get_global_id(a)`.

Spelled out, a global id is 64-bit unsigned arithmetic, which keeps a loop over work-items scalar.
The two are equal only in a launch with no global offset.
"""

from __future__ import annotations

from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.analyses.ids import query_axis


def with_global_ids(unit: ir.Unit) -> ir.Unit:
    functions = {name: ir.rewrite(function, _joined) for name, function in unit.functions.items()}
    return replace(unit, functions=functions)


def _joined(node: ir.Node) -> ir.Node:
    for product, local in _operands(node, "+"):
        axis = query_axis(local, "get_local_id")
        if axis is not None and isinstance(local, ir.Builtin):
            for group, size in _operands(product, "*"):
                if query_axis(group, "get_group_id") == query_axis(size, "get_local_size") == axis:
                    return replace(local, name="get_global_id")
    return node


def _operands(node: ir.Node, op: str) -> list[tuple[ir.Expression, ir.Expression]]:
    """Returns the operands in both orders, if the node applies `op`."""
    if isinstance(node, ir.Binary) and node.op == op:
        return [(node.left, node.right), (node.right, node.left)]
    return []
