"""Finds the kernels that are so long that g++ would take quadratic time over them."""

from __future__ import annotations

from collections.abc import Iterable

from devgraph.compiler import ir
from devgraph.compiler.ir.builtins import NEVER_INLINED

_MAX_OPERATIONS = 450
_MATH_OPERATIONS = 10
_OPERATIONS = (ir.Binary, ir.Unary, ir.Element, ir.Conditional, ir.Assign, ir.Builtin, ir.Call)


def is_long(statements: Iterable[ir.Statement], unit: ir.Unit) -> bool:
    """Counts the operations that the statements have once their helpers are inlined."""
    count, pending = 0, list[ir.Node](statements)
    while pending and count <= _MAX_OPERATIONS:
        node = pending.pop()
        math = isinstance(node, ir.Builtin) and node.type.is_real and len(node.args) == 1
        count += _MATH_OPERATIONS if math else isinstance(node, _OPERATIONS)
        # Most of an index is folded into the address.
        pending += [node.pointer] if isinstance(node, ir.Element) else ir.children(node)
        if isinstance(node, ir.Call) and not node.name.startswith(NEVER_INLINED):
            pending.append(unit.functions[node.name].body)
    return count > _MAX_OPERATIONS
