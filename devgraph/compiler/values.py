"""Typed expressions, and the conversions between their types.

An expression's C++ binds at least as tightly as the source that it came from, so operands are
joined without new parentheses.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from devgraph.compiler.constants import Number, fit, spell
from devgraph.compiler.output import Variable
from devgraph.compiler.prelude import Prelude
from devgraph.compiler.types import INT, Refusal, Type, pointer


@dataclass(frozen=True, slots=True)
class Value:
    """An expression.

    Attributes:
        known: Its value, lane by lane, when that is known and evaluating it has no effect.
        lvalue: Whether it names an object.
        owner: The variable that this object is, or is a part of.
        whole: For components of a vector, that vector; `picks` are their places in it.
    """

    code: str
    type: Type
    known: tuple[Number, ...] | None = None
    lvalue: bool = False
    owner: Variable | None = None
    whole: Value | None = None
    picks: tuple[int, ...] = ()

    @property
    def number(self) -> Number | None:
        return self.known[0] if self.known and self.type.is_scalar else None


def all_known(lanes: Sequence[Number | None]) -> tuple[Number, ...] | None:
    known = tuple(lane for lane in lanes if lane is not None)
    return known if len(known) == len(lanes) else None


def gather(of: Type, lanes: Sequence[str]) -> str:
    """Returns the C++ for a scalar or vector with these lanes."""
    return f"{of.plain.cxx}{{{{{', '.join(lanes)}}}}}" if of.is_vector else lanes[0]


def constant(of: Type, *lanes: Number) -> Value:
    known = all_known([fit(lane, of) for lane in lanes])
    assert known is not None
    return Value(gather(of, [spell(lane, of.element) for lane in known]), of, known)


def load(value: Value) -> Value:
    """Reads an object. An array becomes a pointer to its first element."""
    of = value.type
    if of.kind == "array":
        return Value(value.code, pointer(of.target))
    if of.name == "half":
        raise Refusal("arithmetic on half is not supported: use vload_half and vstore_half")
    if of.volatile and (of.is_vector or of.record):
        return Value(f"dg_read_volatile({value.code})", of.plain)
    return Value(value.code, of.plain, value.known) if value.lvalue or of.plain is not of else value


def lanewise(
    prelude: Prelude, result: Type, args: Sequence[Value], lane: Callable[..., str]
) -> Value:
    """Evaluates `args` once, and computes each lane of the result from theirs.

    `lane` takes each argument's C++ for one lane. A scalar serves every lane.
    """

    def part(index: int, of: Type, k: int) -> str:
        if of.kind == "pointer":
            return f"&a{index}->s[{k}]"
        return f"a{index}.s[{k}]" if of.is_vector else f"a{index}"

    if not result.is_vector:
        return Value(f"(({result.cxx})({lane(*(f'({arg.code})' for arg in args))}))", result)
    lanes = [
        f"{result.element.cxx}({lane(*(part(i, arg.type, k) for i, arg in enumerate(args)))})"
        for k in range(result.lanes)
    ]
    return apply(prelude, result, args, f"return {gather(result, lanes)};")


def apply(prelude: Prelude, result: Type, args: Sequence[Value], body: str) -> Value:
    """Calls a function made of `body`, in which the arguments are a0, a1 and so on."""
    name = prelude.function(result.cxx, [arg.type.cxx for arg in args], body)
    return Value(f"{name}({', '.join(arg.code for arg in args)})", result)


def after(steps: Sequence[str], value: Value) -> Value:
    """Evaluates the expressions `steps`, and then `value`."""
    return Value(f"({', '.join(steps)}, {value.code})", value.type) if steps else value


def is_null(value: Value) -> bool:
    return value.known == (0,) and not value.type.is_real


def convert(prelude: Prelude, value: Value, to: Type, explicit: bool = False) -> Value:
    """Converts as assignment does, or with `explicit` as a cast does."""
    value, to = load(value), to.plain
    source = value.type
    if source == to:
        return value
    cast = f"(({to.cxx})({value.code}))"
    if to.name == "half":
        raise Refusal("arithmetic on half is not supported: use vload_half and vstore_half")
    if source.is_scalar and to.kind == "number":
        known = None if value.number is None else fit(value.number, to)
        if to.is_vector and source.name == "bool":
            # True spreads as -1.
            return convert(prelude, Value(f"(-({value.code}))", INT), to)
        if known is not None:
            return constant(to, *[known] * to.lanes)
        return lanewise(prelude, to, [value], lambda a: a) if to.is_vector else Value(cast, to)
    if to.kind == "pointer" and is_null(value):
        return Value(f"(({to.cxx})0)", to, (0,))
    if to.kind == source.kind == "pointer":
        if to.target.leaf.space != source.target.leaf.space:
            raise Refusal(f"converting '{source}' to '{to}' changes the address space")
        return Value(value.code if to.cxx == source.cxx else cast, to)
    if source.kind == "pointer" and to.name == "bool":
        return Value(cast, to)
    if explicit:
        if to.kind == "void":
            return Value(cast, to)
        pointers = [side for side in (source, to) if side.kind == "pointer"]
        if pointers and any(side.is_scalar and side.is_integer for side in (source, to)):
            return Value(f"(({to.cxx})(dg_ulong)({value.code}))", to)
    hint = f": use convert_{to} or as_{to}" if source.is_vector and to.is_vector else ""
    raise Refusal(f"cannot convert '{source}' to '{to}'{hint}")


def condition(value: Value) -> Value:
    value = load(value)
    if not value.type.is_scalar and value.type.kind != "pointer":
        raise Refusal(f"a condition must be a scalar, not '{value.type}'")
    return value
