"""Short ways to make expressions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from devgraph.compiler import ir
from devgraph.compiler.ir.constants import COMPARISONS, LOGICAL, fold
from devgraph.compiler.ir.types import INT, LONG, VOID, Type, pointer
from devgraph.compiler.locations import Location

NOTHING = ir.Convert(VOID, ir.Constant(INT, (0,)))


def whole(number: int, of: Type = LONG) -> ir.Constant:
    return ir.Constant(of, (int(number),))


def known(value: ir.Expression) -> int | None:
    return int(value.lanes[0]) if isinstance(value, ir.Constant) else None


def cast(value: ir.Expression, to: Type) -> ir.Expression:
    if value.type == to:
        return value
    if to.is_integer and value.type.is_integer and (number := known(value)) is not None:
        return whole(int(fold("+", number, 0, to) or 0), to)
    return ir.Convert(to, value)


def binary(left: ir.Expression, op: str, right: ir.Expression | int) -> ir.Expression:
    """Applies an operator to integers of one type, and folds it if both are constants."""
    right = whole(right, left.type) if isinstance(right, int) else right
    of = INT if op in COMPARISONS or op in LOGICAL else left.type
    if op not in LOGICAL and (number := fold(op, known(left), known(right), left.type)) is not None:
        return whole(int(number), of)
    return ir.Binary(of, op, left, right)


def joined(op: str, terms: Sequence[ir.Expression]) -> ir.Expression:
    """Joins truth values with "&&" or "||", and leaves out the constants that change nothing."""
    neutral = int(op == "&&")
    kept = [term for term in terms if known(term) != neutral] or [whole(neutral, INT)]
    return reduce(lambda left, right: binary(left, op, right), kept)


def after(steps: Sequence[ir.Expression], value: ir.Expression) -> ir.Expression:
    return ir.Comma(value.type, tuple(steps), value) if steps else value


def only_if(test: ir.Expression, *steps: ir.Expression) -> ir.Expression:
    return binary(test, "&&", after(steps, whole(1, INT)))


def named(variable: ir.Variable) -> ir.Reference:
    return ir.Reference(variable.type, variable)


def read(place: ir.Expression) -> ir.Load:
    return ir.Load(place.type.plain, place)


def assign(place: ir.Expression, value: ir.Expression, op: str = "") -> ir.Assign:
    return ir.Assign(place.type.plain, op, place, value)


def address(place: ir.Expression) -> ir.Expression:
    if place.type.kind == "array":
        return ir.Decay(pointer(place.type.target), place)
    return ir.AddressOf(pointer(place.type), place)


def element(start: ir.Expression, index: ir.Expression | int, at: Location) -> ir.Element:
    index = whole(index, INT) if isinstance(index, int) else index
    return ir.Element(start.type.target, start, index, at)


def literal(of: Type, *parts: ir.Expression) -> ir.Expression:
    """Returns a value whose first members are `parts`, and which is otherwise zero."""
    if of.kind == "number":
        return ir.Constant(of, (0.0 if of.is_real else 0,) * of.lanes)
    storage = named(ir.Variable("literal", of))
    return read(ir.CompoundLiteral(of, storage, ir.Aggregate(of, parts, tuple(range(len(parts))))))
