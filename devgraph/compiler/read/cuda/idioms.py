"""Puts what C++ says in its own way into the forms that analyses of OpenCL C look for."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce
from itertools import product

from devgraph.compiler import ir
from devgraph.compiler.analyses.ids import query_axis
from devgraph.compiler.analyses.usage import Usage
from devgraph.compiler.ir.builtins import QUERIES
from devgraph.compiler.ir.constants import COMPARISONS, LOGICAL
from devgraph.compiler.read.values import convert

# A longer sum is not searched for a global id.
_MAX_TERMS = 8


def idiomatic(function: ir.FunctionDef) -> ir.FunctionDef:
    function = ir.rewrite(function, _without_bools)
    return _GlobalIds(function).function()


def _truth(value: ir.Expression) -> ir.Expression:
    """Returns a comparison as the int that it is in C, and leaves other values alone."""
    match value:
        case ir.Convert(operand=ir.Binary(op=op) | ir.Unary(op=op) as operand):
            if value.type.name == "bool" and op in (*COMPARISONS, *LOGICAL, "!"):
                return operand
    return value


def _without_bools(node: ir.Node) -> ir.Node:
    match node:
        case ir.If() | ir.Loop() | ir.Conditional() if node.test:
            return replace(node, test=_truth(node.test))
        case ir.Binary() if node.op in LOGICAL:
            return replace(node, left=_truth(node.left), right=_truth(node.right))
        case ir.Unary(op="!"):
            return replace(node, operand=_truth(node.operand))
        case ir.Convert() if _truth(node.operand) is not node.operand:
            return convert(_truth(node.operand), node.type, explicit=True)
    return node


class _GlobalIds:
    """Finds `blockIdx * blockDim + threadIdx`, through casts and copies, and in longer sums."""

    def __init__(self, function: ir.FunctionDef) -> None:
        self._function, self._usage = function, Usage(function)

    def function(self) -> ir.FunctionDef:
        function = ir.rewrite(self._function, self._joined)
        # Copies that nothing reads any more would make the kernel seem to depend on its groups.
        while True:
            read = {node.variable for node in ir.walk(function) if isinstance(node, ir.Reference)}
            unread = {
                statement
                for statement in ir.statements_of(function.body)
                if isinstance(statement, ir.Declare) and statement.variable not in read
                if statement.value and self._is_about_ids(statement.value)
            }
            if not unread:
                return function
            function = ir.rewrite(function, partial(_without, unread))

    def _is_about_ids(self, value: ir.Expression) -> bool:
        value = self._origin(value)
        return self._start_axis(value) is not None or (
            isinstance(value, ir.Builtin)
            and value.name in QUERIES
            and isinstance(value.args[0], ir.Constant)
        )

    def _origin(self, value: ir.Expression) -> ir.Expression:
        """Looks through copies, and through casts that an id survives."""
        seen = set()
        while value not in seen and value.type.is_integer and value.type.bits >= 32:
            seen.add(value)
            match value:
                case ir.Convert():
                    value = value.operand
                case ir.Load(place=ir.Reference(variable=variable)):
                    value = self._usage.definition(variable) or value
        return value

    def _start_axis(self, value: ir.Expression) -> int | None:
        """Returns the axis, if this is `blockIdx * blockDim` along it."""
        value = self._origin(value)
        if isinstance(value, ir.Binary) and value.op == "*":
            factors = self._origin(value.left), self._origin(value.right)
            for group, size in (factors, factors[::-1]):
                axis = query_axis(group, "get_group_id")
                if axis is not None and axis == query_axis(size, "get_local_size"):
                    return axis
        return None

    def _joined(self, node: ir.Node) -> ir.Node:
        if not (isinstance(node, ir.Binary) and node.op == "+" and node.type.is_integer):
            return node
        terms, rest = [node.right], node.left
        # Only unsigned sums can be put in another order, since they cannot overflow.
        while node.type.is_unsigned and isinstance(rest, ir.Binary) and rest.op == "+":
            if len(terms) == _MAX_TERMS:
                break
            terms, rest = [rest.right, *terms], rest.left
        terms.insert(0, rest)
        for (first, start), (second, term) in product(enumerate(terms), repeat=2):
            local = self._origin(term)
            axis = query_axis(local, "get_local_id")
            if (
                isinstance(local, ir.Builtin)
                and axis is not None
                and axis == self._start_axis(start)
            ):
                terms[first] = convert(replace(local, name="get_global_id"), node.type)
                del terms[second]
                return reduce(lambda left, right: ir.Binary(node.type, "+", left, right), terms)
        return node


def _without(gone: set[ir.Declare], node: ir.Node) -> ir.Node:
    if isinstance(node, ir.Compound) and not gone.isdisjoint(node.body):
        return replace(node, body=tuple(each for each in node.body if each not in gone))
    return node
