"""Where paths meet, and the last steps on a translated body.

Each assignment in Python declares a new variable in the IR, so a name's type and constant value can
follow the path. Where paths meet, a name whose values differ gets one more variable, which each
path sets before it leaves.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from devgraph.compiler import ir
from devgraph.compiler.analyses.usage import assigned_variable, has_effect
from devgraph.compiler.ir.types import INT
from devgraph.compiler.rewrites import making
from devgraph.compiler.rewrites.exits import escapes
from devgraph.compiler.rewrites.statements import flat, renamed
from devgraph.lang.arithmetic import new_variable
from devgraph.lang.memory import Accesses
from devgraph.lang.values import (
    COMPUTED,
    NONE,
    Array,
    Number,
    Static,
    Tuple,
    Unusable,
    Value,
    numbers_in,
    with_numbers,
)

Names = dict[str, Value]


class Edge(NamedTuple):
    """The end of a path. Its assignments go into `slot`, once all the paths are known."""

    slot: ir.Compound
    names: Names


class Flow(Accesses):
    def edge(self, names: Names) -> Edge:
        self.body.append(slot := ir.Compound(self.at, ()))
        return Edge(slot, dict(names))

    def unified(self, values: Sequence[Value]) -> Value:
        """Returns a value, with no code yet, that can stand for any of these."""
        first = values[0]
        for other in values:
            if isinstance(other, Unusable):
                return other
            if not _alike(first, other):
                cure = "use it inside each branch, or put both in one array and choose by an index"
                if NONE in (first, other):
                    cure = "use a number, such as -1 or math.inf, in place of None"
                return Unusable(f"is {first} on one path and {other} on another; {cure}")
        columns = zip(*map(numbers_in, values), strict=True)
        return with_numbers(first, lambda _: self.common(next(columns)))

    def declare(self, held: Value, start: Value | None = None) -> Value:
        """Declares the variables of a value from `variables_for`, and returns that value."""
        for target, first in zip_longest(numbers_in(held), numbers_in(start) if start else ()):
            value = self.cast(first, target.dtype, target.weak).expression if first else None
            self.body.append(ir.Declare(self.at, _place(target).variable, value))
        return held

    def leave(self, edge: Edge, targets: Names) -> None:
        """Makes a path give its values to the variables in `targets`, all at once."""
        pairs = [
            (target, number)
            for name, held in targets.items()
            for target, number in zip(numbers_in(held), numbers_in(edge.names[name]), strict=True)
            if target.code is not number.code
        ]
        overwritten = {target.code for target, _ in pairs}
        with self.apart() as body:
            assignments = []
            for target, number in pairs:
                if number.code in overwritten:
                    (number,) = numbers_in(self.declare(variables_for("t", number), number))
                code = self.cast(number, target.dtype, target.weak).expression
                assignments.append(making.assign(_place(target), code))
            body += (ir.Evaluate(self.at, each) for each in assignments)
        edge.slot.body = (*edge.slot.body, *body)

    def merge(self, edges: Sequence[Edge], before: Names) -> Names:
        """Returns the names after paths that all start here, and declares their variables here."""
        merged: Names = {}
        for name in dict.fromkeys(name for edge in edges for name in edge.names):
            values = [edge.names.get(name, Unusable()) for edge in edges]
            start = before.get(name)
            if all(each is start for each in values) or _is_one_constant(values):
                merged[name] = values[0]
                continue
            merged[name] = like = self.unified(values)
            if not isinstance(like, Unusable):
                first = start if any(each is start for each in values) else None
                merged[name] = held = self.declare(variables_for(name, like), first)
                for edge, value in zip(edges, values, strict=True):
                    if value is not start:
                        self.leave(edge, {name: held})
        return merged


def variables_for(name: str, like: Value) -> Value:
    """Returns a value from `unified`, with a new variable for each of its numbers."""
    return with_numbers(
        like, lambda n: replace(n, code=ir.value_of(new_variable(name, COMPUTED[n.dtype])))
    )


def _place(held: Number) -> ir.Reference:
    assert isinstance(held.code, ir.Load) and isinstance(held.code.place, ir.Reference)
    return held.code.place


def _alike(a: Value, b: Value) -> bool:
    """Whether two values differ at most in their numbers."""
    if isinstance(a, Tuple) and isinstance(b, Tuple):
        return len(a.items) == len(b.items) and all(map(_alike, a.items, b.items))
    if isinstance(a, Array) and isinstance(b, Array):
        return (a.memory, a.fields, len(a.indices)) == (b.memory, b.fields, len(b.indices))
    return a == b if isinstance(a, Static) else isinstance(a, Number) and isinstance(b, Number)


def _is_one_constant(values: Sequence[Value]) -> bool:
    if not all(_alike(values[0], each) for each in values):
        return False
    numbers = [numbers_in(each) for each in values]
    if any(number.constant is None for each in numbers for number in each):
        return False
    return len({tuple((n.dtype, n.weak, repr(n.constant)) for n in each) for each in numbers}) == 1


def without_returns(statements: Sequence[ir.Statement]) -> list[ir.Statement]:
    """Makes an inlined helper's `Return`s skip the rest of it, with no `goto`."""
    at, flag = statements[0].at, ir.Variable("returned", INT)
    returned, leave = ir.value_of(flag), ir.Compound(at, (ir.Break(at),))

    def block(parts: Sequence[ir.Statement], in_loop: bool) -> ir.Compound:
        done: list[ir.Statement] = []
        for count, part in enumerate(parts := flat(parts), 1):
            if not any(isinstance(each, ir.Return) for each in ir.statements_of(part)):
                done.append(part)
                continue
            if isinstance(part, ir.If):
                then, otherwise = flat([part.then]), [part.otherwise] if part.otherwise else []
                if takes_rest := not in_loop and then and isinstance(then[-1], ir.Return):
                    otherwise.append(ir.Compound(at, tuple(parts[count:])))
                sides = block(then, in_loop), block(otherwise, in_loop)
                done.append(ir.If(part.at, part.test, *sides))
                if takes_rest:
                    break
            elif isinstance(part, ir.Loop):
                done.append(replace(part, body=block([part.body], True)))
                done += [ir.If(at, returned, leave)] * in_loop
            else:
                sets_flag = making.assign(making.named(flag), making.whole(1, INT))
                done.append(ir.Evaluate(at, sets_flag))
                done += leave.body * in_loop
                break
            if not in_loop:
                done.append(ir.If(at, ir.Unary(INT, "!", returned), block(parts[count:], False)))
                break
        return ir.Compound(at, tuple(done))

    return [ir.Declare(at, flag, making.whole(0, INT)), block(statements, False)]


def tidied(body: ir.Compound) -> ir.Compound:
    """Drops empty blocks, and the variables that nothing needs. Every read of memory stays."""
    # What the values of each variable are computed from. None stands for the other statements.
    needs: dict[ir.Variable | None, set[ir.Variable]] = {None: set()}
    for part in ir.statements_of(body):
        variable, value = _sets(part)
        own = (child for child in ir.children(part) if isinstance(child, ir.Expression))
        nodes = list(ir.walk(value) if variable else ir.walk(*own))
        named = {node.variable for node in nodes if isinstance(node, ir.Reference)}
        needs.setdefault(variable, set()).update(named)
        if variable and any(has_effect(node) or isinstance(node, ir.Element) for node in nodes):
            needs[None].add(variable)
    live: set[ir.Variable | None] = {None}
    todo = [*needs[None]]
    while todo:
        if (variable := todo.pop()) not in live:
            live.add(variable)
            todo += needs.get(variable, ())

    def change(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Compound):
            kept = [part for part in flat(node.body) if _sets(part)[0] in live]
            return replace(node, body=_updated_in_place(kept))
        if isinstance(node, ir.If) and node.otherwise and not node.otherwise.body:
            return replace(node, otherwise=None)
        if isinstance(node, ir.If) and node.otherwise and not node.then.body:
            return ir.If(node.at, ir.Unary(INT, "!", node.test), node.otherwise)
        return node

    return ir.rewrite(body, change)


def _updated_in_place(parts: list[ir.Statement]) -> tuple[ir.Statement, ...]:
    """Turns `float b = f(a); ...; a = b;` into `a = f(a); ...`, so a barrier has one to keep."""
    homes = {part.variable: k for k, part in enumerate(parts) if isinstance(part, ir.Declare)}
    for last in reversed(range(len(parts))):
        match parts[last]:
            case ir.Evaluate(
                value=ir.Assign(
                    op="",
                    target=ir.Reference(variable=old) as target,
                    value=ir.Load(place=ir.Reference(variable=new)),
                )
            ) if new in homes:
                first = homes[new]
                (_, value), between = _sets(parts[first]), parts[first + 1 : last]
                if not value or old not in _named(value) or old in _named(*between):
                    continue
                if new in _named(*parts[last + 1 :]) or any(map(escapes, between)):
                    continue
                update = ir.Evaluate(parts[first].at, making.assign(target, value))
                parts[first + 1 : last] = (renamed(each, {new: old}) for each in between)
                parts[last] = nothing = ir.Compound(parts[last].at, ())
                copies = isinstance(value, ir.Load) and isinstance(value.place, ir.Reference)
                parts[first] = nothing if copies else update
    return tuple(flat(parts))


def _named(*roots: ir.Node) -> set[ir.Variable]:
    return {node.variable for node in ir.walk(*roots) if isinstance(node, ir.Reference)}


def _sets(part: ir.Statement) -> tuple[ir.Variable | None, ir.Expression | None]:
    if isinstance(part, ir.Declare):
        return part.variable, part.value
    if isinstance(part, ir.Evaluate) and isinstance(part.value, ir.Assign):
        return assigned_variable(part.value), part.value.value
    return None, None
