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
from devgraph.compiler.ir.types import FLOAT, HALF, INT, UINT, VOID, Type, number, pointer

_VOTES = {"sub_group_any": "sub_group_reduce_max", "sub_group_all": "sub_group_reduce_min"}


def with_collectives_staged(
    kernel: ir.FunctionDef, unit: ir.Unit, calls: CallGraph, max_items: int
) -> tuple[ir.FunctionDef, ir.Unit, CallGraph]:
    """Returns the three anew, or as they are if the kernel reaches no collective."""
    if calls.builtins[kernel.name].isdisjoint(COLLECTIVES):
        return kernel, unit, calls
    helpers: dict[str, ir.FunctionDef] = {}

    def change(node: ir.Node) -> ir.Node:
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
        helpers[call.name] = _helper(call, name, max_items)
        return call if call.type == node.type else ir.Convert(node.type, call)

    functions = {each.name: ir.rewrite(each, change) for each in calls.reached(kernel)}
    unit = replace(unit, functions=helpers | functions)
    return functions[kernel.name], unit, CallGraph(unit)


def _helper(call: ir.Call, collective: str, max_items: int) -> ir.FunctionDef:
    at, params = call.at, tuple(ir.Variable("given", arg.type) for arg in call.args)
    value, *lane = map(ir.value_of, params)
    body: list[ir.Statement] = []

    def array(of: Type) -> ir.Expression:
        of = Type("array", inner=of.qualified(space="local"), length=max_items)
        body.append(ir.Declare(at, variable := ir.Variable("staged", of)))
        return ir.Decay(pointer(of.target), ir.Reference(of, variable))

    def step(name: str, *args: ir.Expression) -> None:
        body.append(ir.Evaluate(at, ir.Builtin(VOID, STAGED + name, args, at)))
        body.append(barrier)

    barrier = ir.Evaluate(at, ir.Builtin(VOID, "barrier", (ir.Constant(UINT, (1,)),), at))
    values, present = array(call.type), array(number("uchar"))
    step("sub_group_offer", values, present, value)
    if collective in SUB_GROUP_FOLDS:
        step(collective, values, present)
        body.append(ir.Return(at, ir.Builtin(call.type, f"{STAGED}sub_group_own", (values,), at)))
    else:
        result = ir.Variable("result", call.type)
        taken = ir.Builtin(call.type, STAGED + collective, (values, *lane), at)
        body += ir.Declare(at, result, taken), barrier, ir.Return(at, ir.value_of(result))
    return ir.FunctionDef(at, call.name, call.type, params, ir.Compound(at, tuple(body)))
