"""Constants, reads of objects, and the conversions between types."""

from __future__ import annotations

from collections.abc import Sequence

from devgraph.compiler import ir
from devgraph.compiler.ir.constants import Number, fit
from devgraph.compiler.ir.types import FLOAT, HALF, INT, Refusal, Type, pointer


def constant(of: Type, *lanes: Number) -> ir.Constant:
    known = all_known([fit(lane, of) for lane in lanes])
    assert known is not None
    return ir.Constant(of.plain, known)


def all_known(lanes: Sequence[Number | None]) -> tuple[Number, ...] | None:
    known = tuple(lane for lane in lanes if lane is not None)
    return known if len(known) == len(lanes) else None


def known_number(value: ir.Expression) -> Number | None:
    """Returns the number that a scalar is, if it is a constant."""
    return value.lanes[0] if isinstance(value, ir.Constant) and value.type.is_scalar else None


def is_null(value: ir.Expression) -> bool:
    return isinstance(value, ir.Constant) and value.lanes == (0,) and not value.type.is_real


def load(value: ir.Expression) -> ir.Expression:
    """Reads a place, and leaves a value alone. An array becomes a pointer to its first element."""
    of = value.type
    if of.kind == "array":
        return ir.Decay(pointer(of.target), value)
    if isinstance(value, ir.Reference):
        return value.variable.known or ir.Load(of.plain, value)
    if isinstance(value, ir.Swizzle):
        whole = value.whole.variable.known if isinstance(value.whole, ir.Reference) else value.whole
        if isinstance(whole, ir.Constant) and max(value.picks) < len(whole.lanes):
            return ir.Constant(of.plain, tuple(whole.lanes[pick] for pick in value.picks))
    return ir.Load(of.plain, value) if ir.is_place(value) else value


def discard(value: ir.Expression) -> ir.Expression:
    """Returns what to evaluate for a result that goes unused."""
    return load(value)


def after(steps: Sequence[ir.Expression], value: ir.Expression) -> ir.Expression:
    """Evaluates the expressions `steps`, and then `value`."""
    return ir.Comma(value.type, tuple(steps), value) if steps else value


def convert(value: ir.Expression, to: Type, explicit: bool = False) -> ir.Expression:
    """Converts as assignment does, or with `explicit` as a cast does."""
    value, to = load(value), to.plain
    source = value.type
    if source is to or source == to:
        return value
    if source.is_scalar and to.kind == "number":
        return _from_scalar(value, to)
    if to.kind == "pointer" and is_null(value):
        return ir.Constant(to, (0,))
    if to.kind == source.kind == "pointer":
        if to.target.leaf.space != source.target.leaf.space:
            raise Refusal(f"converting '{source}' to '{to}' changes the address space")
        return ir.Convert(to, value)
    pointers = "pointer" in (source.kind, to.kind)
    address = pointers and any(side.is_scalar and side.is_integer for side in (source, to))
    if (pointers and to.name == "bool") or (explicit and (address or to.kind == "void")):
        return ir.Convert(to, value)
    hint = f": use convert_{to} or as_{to}" if source.is_vector and to.is_vector else ""
    raise Refusal(f"cannot convert '{source}' to '{to}'{hint}")


def _from_scalar(value: ir.Expression, to: Type) -> ir.Expression:
    number = known_number(value)
    if to.is_vector and value.type.name == "bool":
        # True spreads as -1.
        negated = ir.Unary(INT, "-", ir.Convert(INT, value))
        return convert(negated if number is None else constant(INT, -number), to)
    if number is not None and (fitted := fit(number, to)) is not None:
        return ir.Constant(to, (fitted,) * to.lanes)
    return ir.Convert(to, convert(value, to.element) if to.is_vector else value)


def condition(value: ir.Expression) -> ir.Expression:
    """Checks what is to be compared with zero. A half becomes a float, so no test is of a half."""
    value = load(value)
    if not value.type.is_scalar and value.type.kind != "pointer":
        raise Refusal(f"a condition must be a scalar, not '{value.type}'")
    return convert(value, FLOAT) if value.type is HALF else value
