"""Makes a kernel for the groups whose work-items all agree on the tests around its barriers.

A test such as `row < n` may differ between work-items, but it does so in few groups. If it follows
from ids and parameters alone, a group can find that out before it starts.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from devgraph.compiler import ir
from devgraph.compiler.analyses.calls import CallGraph
from devgraph.compiler.analyses.usage import Usage, inputs_of
from devgraph.compiler.ir.types import INT
from devgraph.compiler.rewrites.indices import without_overflow
from devgraph.compiler.rewrites.statements import joined

_MAX_TESTS = 30


class Voted(NamedTuple):
    """A kernel as two functions.

    Attributes:
        vote: Takes the kernel's parameters, and gives a work-item's outcome of each test as a bit.
        kernel: Takes those bits as a further parameter, and does not make the tests itself.
    """

    vote: ir.FunctionDef
    kernel: ir.FunctionDef


def with_vote(kernel: ir.FunctionDef, calls: CallGraph) -> Voted | None:
    """Returns None if there is no such test."""
    usage, at = Usage(kernel), kernel.at
    known = {param for param in kernel.params if not usage.may_change(param)}
    varying: set[ir.Variable] = set()
    declared: list[ir.Statement] = []

    def varies(value: ir.Expression | None) -> bool | None:
        """Returns None unless the value is known from the start."""
        found = inputs_of(value) if value else None
        if found is None or found.memory or not found.variables <= known:
            return None
        if any(isinstance(node, ir.Reference) and node.variable.shared for node in ir.walk(value)):
            return None
        return found.item or not varying.isdisjoint(found.variables)

    for variable in usage.variables:
        if (differs := varies(value := usage.definition(variable))) is not None:
            known.add(variable)
            varying.update([variable] * differs)
            declared.append(ir.Declare(at, variable, value))

    bits, zero = ir.Variable("votes", INT), ir.Constant(INT, (0,))
    outcomes: list[ir.Expression] = []

    def change(node: ir.Node) -> ir.Node:
        if not (isinstance(node, ir.If) and calls.waits(node) and varies(node.test)):
            return node
        bit = ir.Constant(INT, (1 << len(outcomes) % _MAX_TESTS,))
        outcomes.append(ir.Conditional(INT, node.test, bit, zero))
        return replace(node, test=ir.Binary(INT, "&", ir.value_of(bits), bit))

    body = ir.rewrite(kernel.body, change)
    if not 0 < len(outcomes) <= _MAX_TESTS:
        return None
    result = ir.Return(at, joined("|", outcomes))
    vote = ir.rewrite(ir.Compound(at, (*declared, result)), without_overflow)
    return Voted(
        replace(kernel, result=INT, body=vote),
        replace(kernel, params=(*kernel.params, bits), body=body),
    )
