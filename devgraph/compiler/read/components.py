"""Checks the parts of things: elements, members, a vector's components, and vector literals."""

from __future__ import annotations

import re
from collections.abc import Sequence

from devgraph.compiler import ir
from devgraph.compiler.ir.types import INT, WIDTHS, Refusal, Type, number
from devgraph.compiler.locations import Location
from devgraph.compiler.read.values import convert, load

_ZERO = ir.Constant(INT, (0,))


def element(base: ir.Expression, at: Location, index: ir.Expression = _ZERO) -> ir.Element:
    """Returns `base[index]` of a pointer or an array, or `*base`."""
    base = load(base)
    if base.type.kind != "pointer" or base.type.target.kind == "void":
        raise Refusal(f"cannot dereference '{base.type}'")
    return ir.Element(base.type.target, base, index, at)


def subscript(base: ir.Expression, index: ir.Expression, at: Location) -> ir.Expression:
    index = load(index)
    if index.type.kind == "pointer" and base.type.is_scalar:
        base, index = index, load(base)
    if not (index.type.is_scalar and index.type.is_integer):
        raise Refusal(f"an index must be an integer, not '{index.type}'")
    if not base.type.is_vector:
        return element(base, at, index)
    if isinstance(base, ir.Swizzle):
        raise Refusal("indexing components of a vector is not supported")
    return ir.Lane(_within(base.type, base.type.element), base, index)


def _within(whole: Type, part: Type) -> Type:
    """Gives a part the qualifiers of its whole."""
    return part.qualified(whole.const, whole.volatile, whole.space)


def member_path(of: Type, name: str) -> list[str]:
    """Returns the members that lead to `name`, through anonymous ones; empty if there is none."""
    fields = of.record.fields if of.record else {}
    if name in fields:
        return [name]
    for inner, field in fields.items():
        if inner[0].isdigit() and (path := member_path(field.type, name)):
            return [inner, *path]
    return []


def member(whole: ir.Expression, name: str) -> ir.Expression:
    """Returns `whole.name` of a struct, a union or a vector."""
    if whole.type.is_vector:
        return _swizzle(whole, name)
    path = member_path(whole.type, name)
    if not path:
        raise Refusal(f"'{whole.type}' has no member '{name}'")
    place = ir.is_place(whole)
    for step in path:
        assert whole.type.record is not None
        of = _within(whole.type, whole.type.record.fields[step].type)
        whole = ir.Member(of if place else of.plain, whole, step)
    return whole


def _swizzle(whole: ir.Expression, name: str) -> ir.Swizzle:
    picks = _picks(whole.type, name)
    if isinstance(whole, ir.Swizzle):
        picks = [whole.picks[min(pick, len(whole.picks) - 1)] for pick in picks]
        whole = whole.whole
    return ir.Swizzle(_within(whole.type, number(whole.type.name, len(picks))), whole, tuple(picks))


def _picks(of: Type, name: str) -> list[int]:
    # A vector of three halves like one of four, whose last lane is padding.
    stored = list(range(4 if of.lanes == 3 else of.lanes))
    half = len(stored) // 2
    halves = {"lo": stored[:half], "hi": stored[half:], "even": stored[::2], "odd": stored[1::2]}
    if name in halves:
        return halves[name]
    picks = []
    if re.fullmatch("[xyzw]+", name):
        picks = ["xyzw".index(letter) for letter in name]
    elif re.fullmatch("[sS][0-9a-fA-F]+", name):
        picks = [int(digit, 16) for digit in name[1:]]
    if len(picks) not in (1, *WIDTHS) or max(picks) >= of.lanes:
        raise Refusal(f"'{of.plain}' has no component '{name}'")
    return picks


def vector_literal(of: Type, parts: Sequence[ir.Expression]) -> ir.Expression:
    """Returns `(of)(parts...)`."""
    of = of.plain
    if len(parts) == 1:
        return convert(parts[0], of)
    args = [convert(part, number(of.name, part.type.lanes)) for part in parts]
    count = sum(arg.type.lanes for arg in args)
    if count != of.lanes:
        raise Refusal(f"a '{of}' literal needs {of.lanes} components, not {count}")
    known = [lane for arg in args if isinstance(arg, ir.Constant) for lane in arg.lanes]
    if len(known) == count:
        return ir.Constant(of, tuple(known))
    return ir.VectorLiteral(of, tuple(args))
