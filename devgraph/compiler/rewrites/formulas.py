"""Writes out the calls of helpers that only compute an integer, as `at(x, y, n)` does an index.

A C++ compiler inlines them too, but only after the other rewrites have failed to see how the index
changes from one work-item to the next.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice

from devgraph.compiler import ir
from devgraph.compiler.analyses.usage import inputs_of
from devgraph.compiler.ir.builtins import NEVER_INLINED
from devgraph.compiler.ir.types import Type
from devgraph.compiler.rewrites.statements import flat

# An argument is repeated at each use, so calls within calls multiply. Larger ones stay calls.
_MAX_NODES = 128


def with_formulas_inlined(unit: ir.Unit) -> ir.Unit:
    """Takes the calls that follow their helper's definition, and whose arguments read no memory."""
    functions = dict(unit.functions)
    formulas: dict[str, ir.Expression] = {}

    def change(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Call) and node.name in formulas and all(map(_is_plain, node.args)):
            values = dict(zip(functions[node.name].params, node.args, strict=True))
            return _substituted(formulas[node.name], values) or node
        return node

    for name, function in unit.functions.items():
        functions[name] = ir.rewrite(function, change) if formulas else function
        if formula := _formula(functions[name]):
            formulas[name] = formula
    return replace(unit, functions=functions)


def _formula(function: ir.FunctionDef) -> ir.Expression | None:
    """Returns the result in terms of the parameters, if the body is declarations and a `return`."""
    types = function.result, *(param.type for param in function.params)
    if function.name.startswith(NEVER_INLINED) or not all(map(_is_integer, types)):
        return None
    values: dict[ir.Variable, ir.Expression] = {p: ir.value_of(p) for p in function.params}
    for statement in flat(function.body.body):
        if not (isinstance(statement, (ir.Declare, ir.Return)) and statement.value):
            return None
        found = inputs_of(statement.value)
        if not found or found.memory or not found.variables <= values.keys():
            return None
        if any(isinstance(node, ir.AddressOf) for node in ir.walk(statement.value)):
            return None
        value = _substituted(statement.value, values)
        if value is None or isinstance(statement, ir.Return):
            return value
        if not _is_integer(statement.variable.type):
            return None
        values[statement.variable] = value
    return None


def _substituted(
    formula: ir.Expression, values: Mapping[ir.Variable, ir.Expression]
) -> ir.Expression | None:
    """Returns None if the result would be too large. No node appears twice in the result."""

    def change(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Load) and isinstance(node.place, ir.Reference):
            return values[node.place.variable]
        return node

    result = ir.rewrite(formula, change)
    if next(islice(ir.walk(result), _MAX_NODES, None), None):
        return None
    return ir.rewrite(
        result, lambda node: replace(node) if isinstance(node, ir.Expression) else node
    )


def _is_plain(value: ir.Expression) -> bool:
    found = inputs_of(value)
    return found is not None and not found.memory


def _is_integer(of: Type) -> bool:
    return of.is_scalar and of.is_integer and not of.volatile
