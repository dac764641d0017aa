"""Moves helper functions that hold barriers into their kernel, where it can be split at them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.analyses.calls import CallGraph
from devgraph.compiler.ir.constants import LOGICAL
from devgraph.compiler.ir.types import INT
from devgraph.compiler.rewrites.statements import (
    assign,
    flat,
    renamed,
    with_new_variables,
    with_shared_first,
)

# Calls within calls multiply. Those past this number stay calls.
_MAX_CALLS = 64


def with_barriers_inlined(
    kernel: ir.FunctionDef, unit: ir.Unit, calls: CallGraph
) -> ir.FunctionDef:
    """Inlines the calls that can reach a barrier, and that their statement makes exactly once.

    It takes a helper that has no `goto`, and no `return` inside a loop or a `switch`.
    """
    inliner = _Inliner(unit, calls)
    body = inliner.compound(kernel.body)
    return with_shared_first(kernel, body) if inliner.count else kernel


class _Inliner:
    def __init__(self, unit: ir.Unit, calls: CallGraph) -> None:
        self._unit, self._calls = unit, calls
        self.count = 0

    def compound(self, compound: ir.Compound) -> ir.Compound:
        body: list[ir.Statement] = []
        pending = list(reversed(compound.body))
        while pending:
            statement = pending.pop()
            if not self._calls.waits(statement):
                body.append(statement)
            elif (inlined := self._inlined(statement)) is not None:
                pending += reversed(inlined)
            else:
                body.append(self._inside(statement))
        return ir.Compound(compound.at, tuple(body))

    def _inside(self, statement: ir.Statement) -> ir.Statement:
        match statement:
            case ir.Compound():
                return self.compound(statement)
            case ir.If(then=then, otherwise=otherwise):
                then, otherwise = self.compound(then), otherwise and self.compound(otherwise)
                return replace(statement, then=then, otherwise=otherwise)
            case ir.Loop() | ir.Switch():
                return replace(statement, body=self.compound(statement.body))
        return statement

    def _inlined(self, statement: ir.Statement) -> list[ir.Statement] | None:
        """Returns a callee's statements, and then this one with the result in place of the call."""
        call = self._first_part(statement)
        if isinstance(call, ir.Comma):
            steps = (ir.Evaluate(statement.at, step) for step in call.steps)
            return [*steps, _with(statement, call, call.value)]
        if call is None or self.count == _MAX_CALLS:
            return None
        callee, at = self._unit.functions[call.name], statement.at
        result = None if call.type.kind == "void" else ir.Variable("result", call.type)
        parts = flat(callee.body.body)
        if any(isinstance(part, ir.Label) for part in ir.statements_of(*parts)):
            return None
        if (body := _without_returns(parts, result)) is None:
            return None
        self.count += 1
        new = {param: replace(param) for param in callee.params}
        pairs = zip(new.values(), call.args, strict=True)
        inlined: list[ir.Statement] = [ir.Declare(at, param, arg) for param, arg in pairs]
        inlined += [ir.Declare(at, result)] if result else []
        inlined += with_new_variables([renamed(part, new) for part in body])
        if isinstance(statement, ir.Evaluate) and statement.value is call:
            return inlined
        value = ir.value_of(result) if result else ir.Convert(call.type, ir.Constant(INT, (0,)))
        return [*inlined, _with(statement, call, value)]

    def _first_part(self, statement: ir.Statement) -> ir.Call | ir.Comma | None:
        """Returns a waiting call, or a comma around one, that may come before the rest."""
        match statement:
            case ir.Declare(value=first) | ir.Evaluate(value=first) | ir.If(test=first) if first:
                pending: list[ir.Node] = [first]
            case _:
                return None
        while pending:
            match node := pending.pop():
                case ir.Call() if self._calls_helper(node):
                    return node
                case ir.Comma() if any(map(self._calls_helper, ir.walk(node))):
                    return node
                case ir.Conditional() | ir.Aggregate():
                    pending += ir.children(node)[:1]
                case ir.Binary() if node.op in LOGICAL:
                    pending.append(node.left)
                case ir.Assign():
                    pending += node.target, node.value
                case _:
                    pending += reversed(ir.children(node))
        return None

    def _calls_helper(self, node: ir.Node) -> bool:
        return isinstance(node, ir.Call) and node.name in self._calls.waiting


def _with(statement: ir.Statement, old: ir.Expression, new: ir.Expression) -> ir.Statement:
    return ir.rewrite(statement, lambda node: new if node is old else node)


def _without_returns(
    statements: Sequence[ir.Statement], result: ir.Variable | None
) -> list[ir.Statement] | None:
    """Moves what follows `if (...) return` into the other branch, and assigns what is returned."""
    for index, statement in enumerate(statements):
        if not any(isinstance(part, ir.Return) for part in ir.statements_of(statement)):
            continue
        at, before, rest = statement.at, statements[:index], statements[index + 1 :]
        if isinstance(statement, ir.Return):
            value = statement.value
            if value and result:
                value = assign(result, value)
            return [*before, ir.Evaluate(at, value)] if value else [*before]
        if not isinstance(statement, ir.If):
            return None
        branches = [
            flat(part.body) if part else [] for part in (statement.then, statement.otherwise)
        ]
        open_ended = [b for b in branches if not any(isinstance(part, ir.Return) for part in b)]
        if rest and len(open_ended) > 1:
            return None
        for branch in open_ended:
            branch.extend(rest)
        yes, no = (_without_returns(branch, result) for branch in branches)
        if yes is None or no is None:
            return None
        then, otherwise = ir.Compound(at, tuple(yes)), ir.Compound(at, tuple(no))
        return [*before, ir.If(at, statement.test, then, otherwise)]
    return list(statements)
