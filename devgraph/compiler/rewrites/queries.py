"""Answers a kernel's queries, such as `get_global_size`, from parameters that it is given."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.ir.builtins import LAUNCH_QUERIES
from devgraph.compiler.ir.types import UINT, ULONG
from devgraph.compiler.rewrites.making import cast, whole

Answers = Mapping[str, Sequence[ir.Variable]]
"""For the name of each query, an integer variable for each of the three axes."""


def with_answers(
    function: ir.FunctionDef, answers: Answers, takers: Container[str]
) -> ir.FunctionDef:
    """Adds the variables as parameters, and passes them on to the functions in `takers`."""
    added = [variable for axes in answers.values() for variable in axes]

    def change(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Call) and node.name in takers:
            return replace(node, args=(*node.args, *map(ir.value_of, added)))
        if not (isinstance(node, ir.Builtin) and node.name in answers):
            return node
        values = [cast(ir.value_of(variable), ULONG) for variable in answers[node.name]]
        values.append(whole(node.name in LAUNCH_QUERIES, ULONG))
        (axis,) = node.args
        if isinstance(axis, ir.Constant):
            return values[min(int(axis.lanes[0]), 3)]
        # The axis may have effects, so it appears only once.
        lanes = ir.VectorLiteral(replace(ULONG, lanes=4), tuple(values))
        return ir.Lane(ULONG, lanes, ir.Builtin(UINT, "min", (axis, whole(3, UINT)), node.at))

    return replace(ir.rewrite(function, change), params=(*function.params, *added))
