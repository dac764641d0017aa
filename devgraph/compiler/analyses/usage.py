"""How a function uses its variables, and what an expression depends on."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from devgraph.compiler import ir
from devgraph.compiler.ir.builtins import COLLECTIVES, ITEM_QUERIES, SUB_GROUP_ITEM_QUERIES


class Usage:
    """The variables of one function.

    Attributes:
        variables: Its parameters and then its own variables, each with its initialiser or None.
        writes: How many expressions assign to each, or to a part of it, besides the initialiser.
        addressed: Those to which a pointer may exist: they hold an array, or `&` is applied.
    """

    def __init__(self, function: ir.FunctionDef) -> None:
        self.variables: dict[ir.Variable, ir.Expression | None] = dict.fromkeys(function.params)
        self.writes: Counter[ir.Variable | None] = Counter()
        self.addressed: set[ir.Variable | None] = set()
        for node in ir.walk(function):
            if isinstance(node, ir.Declare):
                self.variables[node.variable] = node.value
            elif isinstance(node, (ir.Assign, ir.Increment)):
                self.writes[ir.owner(node.target)] += 1
            elif isinstance(node, ir.AddressOf):
                self.addressed.add(ir.owner(node.place))
            elif isinstance(node, ir.CompoundLiteral):
                self.addressed.add(node.storage.variable)
        self.addressed.update(variable for variable in self.variables if variable.type.holds_array)

    def may_change(self, variable: ir.Variable) -> bool:
        return variable in self.writes or variable in self.addressed

    def definition(self, variable: ir.Variable) -> ir.Expression | None:
        """Returns a variable's initialiser, if nothing else can give it a value."""
        return None if self.may_change(variable) else self.variables.get(variable)


class Inputs(NamedTuple):
    """What an expression with no effect depends on.

    Attributes:
        variables: The private variables that it names.
        item: Whether it asks for an id that differs between the work-items of a group.
        memory: Whether it reads through a pointer or an index, or reads a variable not private.
    """

    variables: frozenset[ir.Variable]
    item: bool
    memory: bool


def inputs_of(expression: ir.Expression | None) -> Inputs | None:
    """Returns None unless the expression surely has no effect."""
    variables = set()
    item = memory = False
    for node in ir.walk(expression):
        if has_effect(node):
            return None
        if isinstance(node, ir.Reference):
            if node.type.leaf.space == "private":
                variables.add(node.variable)
        elif isinstance(node, ir.Load):
            whole = ir.whole_of(node.place)
            memory |= isinstance(whole, ir.Element) or whole.type.space != "private"
        elif isinstance(node, ir.Builtin):
            item |= differs_by_item(node)
        elif isinstance(node, ir.Lane):
            memory = True
    return Inputs(frozenset(variables), item, memory)


def has_effect(node: ir.Node) -> bool:
    """Whether a node itself may do more than give a value, whatever its children do."""
    if not isinstance(node, ir.Builtin):
        return isinstance(node, (ir.Assign, ir.Increment, ir.Call, ir.CompoundLiteral))
    # Any other built-in with a result can have an effect only through a pointer.
    void = node.type.kind == "void"
    return void or node.name in COLLECTIVES or any(arg.type.kind == "pointer" for arg in node.args)


def differs_by_item(builtin: ir.Builtin) -> bool:
    return builtin.name in ITEM_QUERIES or builtin.name in SUB_GROUP_ITEM_QUERIES


def clauses(expression: ir.Expression | None) -> tuple[ir.Expression, ...]:
    """Returns the operands of a comma, or else the expression alone."""
    if isinstance(expression, ir.Comma):
        return (*expression.steps, expression.value)
    return (expression,) if expression else ()


def assigned_variable(expression: ir.Expression) -> ir.Variable | None:
    """Returns the variable of `name = value`, `name op= value`, `name++` or the like."""
    target = expression.target if isinstance(expression, (ir.Assign, ir.Increment)) else None
    return target.variable if isinstance(target, ir.Reference) else None
