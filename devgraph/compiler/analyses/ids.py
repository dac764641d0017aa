"""Recognises a work-item's id behind copies and casts."""

from __future__ import annotations

from devgraph.compiler import ir
from devgraph.compiler.analyses.usage import Usage
from devgraph.compiler.ir.builtins import ITEM_QUERIES


def query_axis(expression: ir.Node, name: str) -> int | None:
    """Returns the axis, if this calls the built-in `name` with a constant one."""
    if isinstance(expression, ir.Builtin) and expression.name == name:
        (axis,) = expression.args
        return int(axis.lanes[0]) if isinstance(axis, ir.Constant) else None
    return None


def id_along_x(expression: ir.Expression | None, usage: Usage) -> str | None:
    """Returns "get_global_id" or "get_local_id", if an expression is that id along x.

    It takes ids to fit in an int, so a cast to 32 bits or more keeps them.
    """
    seen = set()
    while expression and expression not in seen:
        seen.add(expression)
        if not (expression.type.is_scalar and expression.type.is_integer):
            return None
        match expression:
            case _ if expression.type.bits < 32:
                return None
            case ir.Convert():
                expression = expression.operand
            case ir.Load(place=ir.Reference(variable=variable)):
                expression = usage.definition(variable)
            case ir.Builtin(name=name) if name in ITEM_QUERIES:
                return name if query_axis(expression, name) == 0 else None
    return None
