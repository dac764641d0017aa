"""Makes small statements, and gives statements other variables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

from devgraph.compiler import ir
from devgraph.compiler.analyses.usage import Usage, assigned_variable, inputs_of
from devgraph.compiler.ir.types import INT, UINT, VOID
from devgraph.compiler.locations import Location


def barrier(at: Location) -> ir.Statement:
    return ir.Evaluate(at, ir.Builtin(VOID, "barrier", (ir.Constant(UINT, (0,)),), at))


def assign(variable: ir.Variable, value: ir.Expression, op: str = "") -> ir.Expression:
    return ir.Assign(variable.type.plain, op, ir.Reference(variable.type, variable), value)


def joined(op: str, terms: Sequence[ir.Expression]) -> ir.Expression:
    """Joins terms with an operator that gives an `int`, such as "&&"."""
    return reduce(lambda left, right: ir.Binary(INT, op, left, right), terms)


def flat(statements: Sequence[ir.Statement]) -> list[ir.Statement]:
    """Dissolves the compound statements among these. Variables are told apart with no scopes."""
    parts = []
    for statement in statements:
        parts += flat(statement.body) if isinstance(statement, ir.Compound) else [statement]
    return parts


def renamed(statement: ir.Statement, new: Mapping[ir.Variable, ir.Variable]) -> ir.Statement:
    def change(node: ir.Node) -> ir.Node:
        if isinstance(node, (ir.Reference, ir.Declare)) and node.variable in new:
            return replace(node, variable=new[node.variable])
        return node

    return ir.rewrite(statement, change) if new else statement


def with_new_variables(statements: Sequence[ir.Statement]) -> list[ir.Statement]:
    """Returns a copy with private variables of its own. `with_shared_first` must follow."""
    declared = [s.variable for s in ir.statements_of(*statements) if isinstance(s, ir.Declare)]
    new = {variable: replace(variable) for variable in declared if not variable.shared}
    return [renamed(statement, new) for statement in statements]


def with_shared_first(kernel: ir.FunctionDef, body: ir.Compound) -> ir.FunctionDef:
    """Gives a kernel a new body, with each `__local` variable declared once at its start."""
    shared: dict[ir.Variable, ir.Statement] = {}

    def change(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Declare) and node.variable.shared:
            shared[node.variable] = node
            return ir.Compound(node.at, ())
        return node

    rest = ir.rewrite(body, change)
    return replace(kernel, body=ir.Compound(body.at, (*shared.values(), rest)))


def with_ids_declared(kernel: ir.FunctionDef, usage: Usage) -> ir.FunctionDef:
    """Declares a new variable for `i = get_global_id(0)`, `i += n` and the like.

    A variable that never changes can be seen through, and computed again after a barrier. This
    takes integers that follow from ids and parameters, and that are assigned in the block that
    declares them. The kernel must have no `goto`.
    """
    declarer = _Declarer(kernel, usage)
    body = declarer.block(kernel.body)
    return replace(kernel, body=body) if declarer.changed else kernel


class _Declarer:
    def __init__(self, kernel: ir.FunctionDef, usage: Usage) -> None:
        self._addressed = usage.addressed
        self._plain = set(kernel.params)
        self.changed = False

    def block(self, block: ir.Compound) -> ir.Compound:
        body: list[ir.Statement] = []
        new: dict[ir.Variable, ir.Variable] = {}
        # For each variable that the block declares by now, the user's one that it stands for.
        own: dict[ir.Variable | None, ir.Variable] = {}
        for original in flat(block.body):
            match statement := renamed(original, new):
                case ir.Declare(variable=variable, value=value):
                    fixed = variable.shared or variable.type.volatile or variable in self._addressed
                    if not fixed and variable.type.is_scalar and variable.type.is_integer:
                        own[variable] = variable
                        self._plain.update([variable] if self._is_plain(value) else [])
                case ir.Evaluate(value=ir.Assign() as write) if assigned_variable(write) in own:
                    users = own[assigned_variable(write)]
                    if (value := _assigned_value(write)) and self._is_plain(value):
                        new[users] = variable = replace(users)
                        own[variable], self.changed = users, True
                        self._plain.add(variable)
                        statement = ir.Declare(statement.at, variable, value)
                    else:
                        self._plain.discard(new.get(users, users))
                case ir.If(then=then, otherwise=otherwise):
                    then, otherwise = self.block(then), otherwise and self.block(otherwise)
                    statement = replace(statement, then=then, otherwise=otherwise)
                case ir.Loop():
                    statement = replace(statement, body=self.block(statement.body))
            body.append(statement)
        return ir.Compound(block.at, tuple(body))

    def _is_plain(self, value: ir.Expression | None) -> bool:
        found = inputs_of(value) if value else None
        return found is not None and not found.memory and found.variables <= self._plain


def _assigned_value(write: ir.Assign) -> ir.Expression | None:
    if write.op not in ("+", "-"):
        return None if write.op else write.value
    old = ir.Convert(write.value.type, ir.Load(write.type, write.target))
    return ir.Convert(write.type, ir.Binary(old.type, write.op, old, write.value))
