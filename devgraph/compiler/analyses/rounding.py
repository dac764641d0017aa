"""Finds kernels whose floating-point results depend on the code that a compiler sees around them.

C fuses a product into a sum only within one expression. A GPU's compiler also does it wherever it
can follow the product to the sum, through variables and through memory.
"""

from __future__ import annotations

from enum import IntEnum

from devgraph.compiler import ir
from devgraph.compiler.ir.builtins import BARRIERS


def real_operations(unit: ir.Unit) -> list[str]:
    """Returns the operators and built-ins that work on real numbers. A difference is a "+"."""
    return [
        node.name if isinstance(node, ir.Builtin) else node.op[0].replace("-", "+")
        for node in ir.walk(*unit.functions.values())
        if isinstance(node, ir.Builtin | ir.Binary | ir.Assign | ir.Increment)
        and getattr(node, "op", True)
        and any(
            isinstance(each, ir.Expression) and each.type.is_real
            for each in (node, *ir.children(node))
        )
    ]


def leaves_a_choice(unit: ir.Unit) -> bool:
    """Whether a compiler that may reorder floating-point work could do so here in several ways.

    It cannot with at most one product and one sum, outside loops and helpers.
    """
    ops, nodes = real_operations(unit), ir.walk(*unit.functions.values())
    repeats = any(isinstance(node, ir.Loop | ir.Goto | ir.Call) for node in nodes)
    return bool(ops) and (repeats or sorted(ops) not in (["*"], ["+"], ["*", "+"]))


def has_restrict(unit: ir.Unit) -> bool:
    functions = unit.functions.values()
    declared = (node.variable for node in ir.walk(*functions) if isinstance(node, ir.Declare))
    params = (param for function in functions for param in function.params)
    return any(each.type.restrict for each in (*declared, *params))


def hides_a_product(unit: ir.Unit, kernel: ir.FunctionDef, is_split: bool) -> bool:
    """Whether a product may reach a sum by a way that a compiler can follow only before merging.

    That is through memory, once `restrict` is gone or the `__local` variables share one array. In a
    kernel that `is_split` at its barriers, it is through a variable too.
    """
    products = _Products(unit, is_split)
    products.follow(kernel.body)
    return products.found


class _Value(IntEnum):
    OTHER = 0
    PRODUCT = 1
    HIDDEN_PRODUCT = 2


class _Products:
    """Goes through a kernel in order, and notes where products may be."""

    def __init__(self, unit: ir.Unit, is_split: bool) -> None:
        self._unit, self._is_split = unit, is_split
        self._variables: dict[ir.Variable, _Value] = {}
        self._calls: dict[tuple[object, ...], tuple[_Value, bool]] = {}
        self._returned = _Value.OTHER
        self._in_memory = self._repeating = self.found = False

    def follow(self, root: ir.Node) -> _Value:
        return ir.bottom_up(root, self._value)

    def _value(self, node: ir.Node, below: list[_Value]) -> _Value:
        most = max(below, default=_Value.OTHER)
        match node:
            case ir.Builtin(name=name) if name in BARRIERS:
                self._in_memory = False
            case ir.Loop() if not self._repeating:
                # One pass may use what the pass before it left.
                self._repeating = True
                self.follow(node)
                self._repeating = False
            case ir.Call():
                return self._call(self._unit.functions[node.name], below)
            case ir.Return():
                self._returned = max(self._returned, most)
            case ir.Declare():
                self._store(node.variable, most)
            case ir.Load():
                return self._load(node.place)
            case ir.Assign():
                value = below[1]
                if node.op:
                    value = self._operate(node, max(value, self._load(node.target)))
                self._store(ir.owner(node.target), value)
                return value
            case ir.Binary():
                return self._operate(node, most)
            case ir.Expression() if not isinstance(node, ir.Builtin):
                return most
        return _Value.OTHER

    def _operate(self, node: ir.Binary | ir.Assign, most: _Value) -> _Value:
        if not node.type.is_real:
            return _Value.OTHER
        self.found |= node.op in "+-" and most is _Value.HIDDEN_PRODUCT
        return _Value.PRODUCT if node.op == "*" else _Value.OTHER

    def _load(self, place: ir.Expression) -> _Value:
        if (variable := ir.owner(place)) and not variable.type.holds_array and not variable.shared:
            return self._variables.get(variable, _Value.OTHER)
        return _Value.HIDDEN_PRODUCT if self._in_memory and not place.type.const else _Value.OTHER

    def _store(self, variable: ir.Variable | None, value: _Value) -> None:
        if not value:
            return
        if variable is None or variable.type.holds_array or variable.shared:
            self._in_memory = True
        elif self._variables.get(variable) is not _Value.HIDDEN_PRODUCT:
            self._variables[variable] = _Value.HIDDEN_PRODUCT if self._is_split else value

    def _call(self, callee: ir.FunctionDef, args: list[_Value]) -> _Value:
        key = callee, self._in_memory, *args
        if key not in self._calls:
            for param, value in zip(callee.params, args, strict=True):
                self._store(param, value)
            outer, self._returned = self._returned, _Value.OTHER
            self.follow(callee.body)
            self._calls[key], self._returned = (self._returned, self._in_memory), outer
        result, self._in_memory = self._calls[key]
        return result
