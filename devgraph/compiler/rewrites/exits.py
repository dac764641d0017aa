"""Lets the work-items that will meet no more barriers finish early.

In `if (row < n) { ...barriers... } rest`, the work-items disagree on a test around barriers. But if
`rest` has none, those outside the guard never wait again. So this becomes
`if (!(row < n)) { rest; return; } ...barriers...; rest`, which can be split. The same goes for the
test of a loop with barriers, and for a `break` out of one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.analyses.calls import CallGraph
from devgraph.compiler.analyses.uniformity import Uniformity
from devgraph.compiler.analyses.usage import Usage
from devgraph.compiler.ir.types import INT
from devgraph.compiler.locations import Location
from devgraph.compiler.rewrites.statements import (
    flat,
    renamed,
    with_new_variables,
    with_shared_first,
)

# All that is left of the kernel after some point, or None if a barrier may yet come.
_Rest = Sequence[ir.Statement] | None


def escapes(statement: ir.Node, caught: tuple[type[ir.Statement], ...] = ()) -> bool:
    """Whether a `return`, `break` or `continue` that is not `caught` can leave this statement."""
    if isinstance(statement, (ir.Return, ir.Break, ir.Continue)):
        return not isinstance(statement, caught)
    if isinstance(statement, ir.Loop):
        caught += (ir.Break, ir.Continue)
    elif isinstance(statement, ir.Switch):
        caught += (ir.Break,)
    parts = ir.children(statement)
    return any(escapes(part, caught) for part in parts if isinstance(part, ir.Statement))


def with_early_exits(
    kernel: ir.FunctionDef, calls: CallGraph, usage: Usage, uniformity: Uniformity
) -> tuple[ir.FunctionDef, int]:
    """Takes a kernel with barriers and no `goto`. Also returns how many exits it has added."""
    exits = _Exits(calls, usage, uniformity)
    body = flat(exits.block(kernel.body, (), None).body)
    end = max(k + 1 for k, part in enumerate(body) if calls.waits(part))
    body[end:] = _on_copies(kernel.at, body[end:], usage)
    return with_shared_first(kernel, ir.Compound(kernel.at, tuple(body))), exits.count


class _Exits:
    def __init__(self, calls: CallGraph, usage: Usage, uniformity: Uniformity) -> None:
        self._calls, self._usage, self._uniformity = calls, usage, uniformity
        self.count = 0

    def block(self, block: ir.Compound, after: _Rest, after_loop: _Rest) -> ir.Compound:
        """`after` follows the block, and `after_loop` follows a `break` in it."""
        body = flat(block.body)
        last = max((k for k, part in enumerate(body) if self._calls.waits(part)), default=None)
        if last is not None and after is not None:
            body[last] = self._waiting(body[last], [*body[last + 1 :], *after])
        elif after_loop is not None:
            body = [self._with_breaks_ended(part, after_loop) for part in body]
        return ir.Compound(block.at, tuple(body))

    def _waiting(self, statement: ir.Statement, rest: Sequence[ir.Statement]) -> ir.Statement:
        """Takes the last statement that can wait."""
        if not isinstance(statement, (ir.If, ir.Loop)):
            return statement
        at, test = statement.at, statement.test
        # Work-items may differ on a test, unless it waits itself, which nothing here can mend.
        if test and (self._uniformity.inputs(test) or self._calls.waits(test)):
            test = None
        if isinstance(statement, ir.Loop):
            body = self.block(statement.body, None, rest)
            if not test or (not statement.tests_first and escapes(body, (ir.Return, ir.Break))):
                return replace(statement, body=body)
            leave = ir.If(at, ir.Unary(INT, "!", test), self._exit(at, rest))
            parts = (leave, body) if statement.tests_first else (body, leave)
            return ir.Loop(at, None, statement.step, ir.Compound(at, parts))
        then = self.block(statement.then, rest, None)
        otherwise = self.block(statement.otherwise or ir.Compound(at, ()), rest, None)
        if not test or (self._calls.waits(then) and self._calls.waits(otherwise)):
            return replace(statement, then=then, otherwise=statement.otherwise and otherwise)
        if self._calls.waits(then):
            test, then, otherwise = ir.Unary(INT, "!", test), otherwise, then
        return ir.Compound(at, (ir.If(at, test, self._exit(at, [then, *rest])), otherwise))

    def _with_breaks_ended(
        self, statement: ir.Statement, rest: Sequence[ir.Statement], together: bool = True
    ) -> ir.Statement:
        """`together` says that either the whole group comes to the statement, or none of it."""
        if isinstance(statement, ir.Break) and not together:
            return self._exit(statement.at, rest)
        if not isinstance(statement, ir.If):
            return statement
        together = together and bool(self._uniformity.inputs(statement.test))

        def ended(block: ir.Compound) -> ir.Compound:
            parts = (self._with_breaks_ended(part, rest, together) for part in flat(block.body))
            return ir.Compound(block.at, tuple(parts))

        then, otherwise = statement.then, statement.otherwise
        return replace(statement, then=ended(then), otherwise=otherwise and ended(otherwise))

    def _exit(self, at: Location, rest: Sequence[ir.Statement]) -> ir.Compound:
        self.count += 1
        return ir.Compound(at, (*_on_copies(at, rest, self._usage), ir.Return(at)))


def _on_copies(at: Location, rest: Sequence[ir.Statement], usage: Usage) -> list[ir.Statement]:
    """Makes the last statements change only copies, so that the variables may stay uniform."""
    nodes = list(ir.walk(*rest))
    fixed = usage.addressed | {node.variable for node in nodes if isinstance(node, ir.Declare)}
    written = (ir.owner(n.target) for n in nodes if isinstance(n, (ir.Assign, ir.Increment)))
    new = {v: replace(v) for v in written if v and v not in fixed and v.type.space == "private"}
    copies = (ir.Declare(at, copy, ir.value_of(variable)) for variable, copy in new.items())
    return [*copies, *flat(with_new_variables([renamed(statement, new) for statement in rest]))]
