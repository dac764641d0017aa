"""Turns the collectives of sub-groups into barriers, so that a kernel can be split at them.

A collective becomes a call of a helper in which each work-item puts its value in a `__local` array,
and takes its result after a barrier. That is right only if one thread runs the group, and all its
work-items that have not returned make the call together. So the result serves only to be inlined
and split, which proves the latter. Its `STAGED` built-ins can be written only as C++ for a CPU.
"""

from __future__ import annotations

from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.analyses.calls import CallGraph
from devgraph.compiler.ir.builtins import COLLECTIVES, STAGED, SUB_GROUP_FOLDS
from devgraph.compiler.ir.types import FLOAT, HALF, INT, VOID, Type, number, pointer
from devgraph.compiler.locations import Location
from devgraph.compiler.rewrites.statements import barrier

_VOTES = {"sub_group_any": "sub_group_reduce_max", "sub_group_all": "sub_group_reduce_min"}
_FLAG = number("uchar")


def with_collectives_staged(
    kernel: ir.FunctionDef, unit: ir.Unit, calls: CallGraph, max_items: int
) -> tuple[ir.FunctionDef, ir.Unit, CallGraph]:
    """Returns the three anew, or as they are if the kernel reaches no collective."""
    if calls.builtins[kernel.name].isdisjoint(COLLECTIVES):
        return kernel, unit, calls
    stager = _Stager(kernel.at, max_items)
    functions = {each.name: ir.rewrite(each, stager.change) for each in calls.reached(kernel)}
    body = ir.Compound(kernel.at, (*stager.start, barrier(kernel.at), functions[kernel.name].body))
    kernel = functions[kernel.name] = replace(kernel, body=body)
    unit = replace(unit, functions=stager.helpers | functions)
    return kernel, unit, CallGraph(unit)


class _Stager:
    """Makes one helper for each collective and type.

    Attributes:
        start: What the kernel must begin with, for the helpers' arrays.
    """

    def __init__(self, at: Location, max_items: int) -> None:
        self._at, self._max_items = at, max_items
        self.helpers: dict[str, ir.FunctionDef] = {}
        self.start: list[ir.Statement] = []

    def change(self, node: ir.Node) -> ir.Node:
        if not (isinstance(node, ir.Builtin) and node.name in COLLECTIVES) or node.args[2:]:
            return node
        if node.name == "sub_group_barrier":
            return replace(node, name="barrier")
        name, (value, *lane) = _VOTES.get(node.name, node.name), node.args
        if node.name in _VOTES:
            value = ir.Binary(INT, "!=", value, ir.Constant(INT, (0,)))
        elif node.type == HALF and name in SUB_GROUP_FOLDS:
            value = ir.Convert(FLOAT, value)
        call = ir.Call(value.type, f"{name} of {value.type}", (value, *lane), node.at)
        if call.name not in self.helpers:
            params = tuple(ir.Variable("given", arg.type) for arg in call.args)
            make = self._fold if name in SUB_GROUP_FOLDS else self._shuffle
            body = ir.Compound(node.at, make(name, *map(ir.value_of, params)))
            self.helpers[call.name] = ir.FunctionDef(node.at, call.name, call.type, params, body)
        return call if call.type == node.type else ir.Convert(node.type, call)

    def _fold(self, name: str, value: ir.Expression) -> tuple[ir.Statement, ...]:
        at, values, present = self._at, self._array(value.type), self._array(_FLAG)
        return (
            self._put(values, value),
            self._put(present, ir.Constant(_FLAG, (1,))),
            barrier(at),
            ir.Evaluate(at, ir.Builtin(VOID, STAGED + name, (values, present), at)),
            barrier(at),
            ir.Return(at, ir.Builtin(value.type, f"{STAGED}sub_group_own", (values,), at)),
        )

    def _shuffle(
        self, name: str, value: ir.Expression, lane: ir.Expression
    ) -> tuple[ir.Statement, ...]:
        """The array holds zeros between calls, which is what a lane that has returned gives."""
        at, of = self._at, value.type
        values, result = self._array(of), ir.Variable("result", of)
        clear = self._put(values, ir.Constant(of, (0.0 if of.is_real else 0,) * of.lanes))
        self.start.append(clear)
        return (
            self._put(values, value),
            barrier(at),
            ir.Declare(at, result, ir.Builtin(of, STAGED + name, (values, lane), at)),
            barrier(at),
            clear,
            ir.Return(at, ir.value_of(result)),
        )

    def _array(self, of: Type) -> ir.Expression:
        of = Type("array", inner=of.qualified(space="local"), length=self._max_items)
        self.start.insert(0, ir.Declare(self._at, variable := ir.Variable("staged", of)))
        return ir.Decay(pointer(of.target), ir.Reference(of, variable))

    def _put(self, array: ir.Expression, value: ir.Expression) -> ir.Statement:
        put = ir.Builtin(VOID, f"{STAGED}sub_group_put", (array, value), self._at)
        return ir.Evaluate(self._at, put)
