"""Finds what is *uniform*: the same for all the work-items of a group."""

from __future__ import annotations

from functools import cache

from devgraph.compiler import ir
from devgraph.compiler.analyses.usage import Inputs, Usage, assigned_variable, clauses, inputs_of


class Uniformity:
    """Answers on the assumption that `variables` are uniform. Each answer errs toward "no".

    `variables` starts with every private variable that no pointer can reach. Whether one really is
    uniform depends on who runs its assignments, so the caller takes out those that prove not to be,
    and asks again.
    """

    def __init__(self, usage: Usage) -> None:
        self.variables = {v for v in usage.variables if not v.shared and v not in usage.addressed}
        self._inputs_of = cache(inputs_of)

    def inputs(self, expression: ir.Expression | None) -> Inputs | None:
        """Returns what an expression depends on, if it is uniform and has no effect."""
        found = self._inputs_of(expression)
        return found if found and not found.item and found.variables <= self.variables else None

    def is_uniform(self, statement: ir.Statement) -> bool:
        """Whether running a statement once for the group does all that each work-item would."""
        return all(map(self._is_uniform_alone, ir.statements_of(statement)))

    def _is_uniform_alone(self, statement: ir.Statement) -> bool:
        match statement:
            case ir.Declare(variable=variable, value=value):
                return variable.shared or (variable in self.variables and bool(self.inputs(value)))
            case ir.Evaluate():
                return self._only_assigns(statement.value)
            case ir.If(test=value) | ir.Return(value=value):
                return bool(self.inputs(value))
            case ir.Loop():
                return bool(self.inputs(statement.test)) and self._only_assigns(statement.step)
        return isinstance(statement, (ir.Compound, ir.Break, ir.Continue))

    def _only_assigns(self, expression: ir.Expression | None) -> bool:
        """Whether all that an expression does is to give uniform variables uniform values."""
        return all(
            assigned_variable(clause) in self.variables
            and (not isinstance(clause, ir.Assign) or self.inputs(clause.value))
            for clause in clauses(expression)
        )
