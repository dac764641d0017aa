"""Moves helper functions that hold barriers into their kernel, where it can be split at them."""

from __future__ import annotations

from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.analyses.calls import CallGraph

# Calls within calls multiply. Those past this number stay calls.
_MAX_CALLS = 64


def with_barriers_inlined(
    kernel: ir.FunctionDef, unit: ir.Unit, calls: CallGraph
) -> ir.FunctionDef:
    """Inlines `f(...);`, `name = f(...);`, `name op= f(...);` and `T name = f(...);`.

    It takes an `f` that can reach a barrier, has no `goto`, and returns only at its end.
    """
    return replace(kernel, body=_Inliner(unit, calls).compound(kernel.body))


class _Inliner:
    def __init__(self, unit: ir.Unit, calls: CallGraph) -> None:
        self._unit, self._calls = unit, calls
        self._count = 0

    def compound(self, compound: ir.Compound) -> ir.Compound:
        body = []
        for statement in compound.body:
            body += self._statement(statement)
        return ir.Compound(compound.at, tuple(body))

    def _statement(self, statement: ir.Statement) -> list[ir.Statement]:
        if not self._calls.waits(statement):
            return [statement]
        match statement:
            case ir.Compound():
                return [self.compound(statement)]
            case ir.If(then=then, otherwise=otherwise):
                then, otherwise = self.compound(then), otherwise and self.compound(otherwise)
                return [replace(statement, then=then, otherwise=otherwise)]
            case ir.Loop() | ir.Switch():
                return [replace(statement, body=self.compound(statement.body))]
            case ir.Declare() | ir.Evaluate() if inlined := self._inlined(statement):
                return list(self.compound(ir.Compound(statement.at, inlined)).body)
        return [statement]

    def _inlined(self, statement: ir.Declare | ir.Evaluate) -> tuple[ir.Statement, ...] | None:
        """Returns the callee's statements, and then this one with the result for the call."""
        call = statement.value
        if isinstance(call, ir.Assign) and isinstance(call.target, ir.Reference):
            call = call.value
        while isinstance(call, ir.Convert):
            call = call.operand
        if not isinstance(call, ir.Call) or call.name not in self._calls.waiting:
            return None
        if self._count == _MAX_CALLS:
            return None
        callee = _with_new_variables(self._unit.functions[call.name])
        body: list[ir.Statement] = []
        result = None
        for part in callee.body.body:
            if isinstance(part, ir.Return):
                result = part.value
                break
            if any(isinstance(s, (ir.Return, ir.Goto, ir.Label)) for s in ir.statements_of(part)):
                return None
            body.append(part)
        if result:
            body.append(ir.rewrite(statement, lambda node: result if node is call else node))
        elif callee.result.kind != "void":
            return None
        self._count += 1
        pairs = zip(callee.params, call.args, strict=True)
        return (*(ir.Declare(statement.at, param, arg) for param, arg in pairs), *body)


def _with_new_variables(function: ir.FunctionDef) -> ir.FunctionDef:
    """Returns a copy that shares no variable with the function, nor with any other copy."""
    declared = [s.variable for s in ir.statements_of(function.body) if isinstance(s, ir.Declare)]
    new = {variable: replace(variable) for variable in (*function.params, *declared)}

    def renewed(node: ir.Node) -> ir.Node:
        if isinstance(node, (ir.Reference, ir.Declare)) and node.variable in new:
            return replace(node, variable=new[node.variable])
        return node

    params = tuple(new[param] for param in function.params)
    return replace(function, params=params, body=ir.rewrite(function.body, renewed))
