"""What each operator means on scalars, pointers and vectors."""

from __future__ import annotations

from dataclasses import replace

from devgraph.compiler.constants import COMPARISONS, Number, fold
from devgraph.compiler.prelude import Prelude
from devgraph.compiler.types import (
    INT,
    LONG,
    VOID,
    Refusal,
    Type,
    common,
    number,
    pointer,
    promoted,
    rank,
)
from devgraph.compiler.values import (
    Value,
    all_known,
    condition,
    constant,
    convert,
    gather,
    is_null,
    lanewise,
    load,
)

_SHIFTS = ("<<", ">>")
_LOGICAL = ("&&", "||")
_INTEGER_ONLY = ("%", "&", "|", "^", *_SHIFTS)


def _invalid(op: str, *operands: Value) -> Refusal:
    types = " and ".join(f"'{operand.type}'" for operand in operands)
    return Refusal(f"invalid operands to '{op}': {types}")


def _arithmetic(op: str, left: str, right: str, within: Type, by: Number | None = None) -> str:
    """Returns C++ for one lane. `by` is the right operand, if it is known."""
    if op in _SHIFTS:
        count = f"(({right}) & {within.bits - 1})" if by is None else int(by) % within.bits
        if op == "<<" and not within.is_unsigned:
            return f"(({within.cxx})(({within.unsigned.cxx})({left}) << {count}))"
        return f"{left} {op} {count}"
    if op in "/%" and within.is_integer and by in (None, 0, -1):
        return f"{'dg_divide' if op == '/' else 'dg_modulo'}<{within.cxx}>({left}, {right})"
    if op == "*" and within.name == "ushort":
        return f"dg_uint({left}) * {right}"
    return f"{left} {op} {right}"


def _spread(prelude: Prelude, operand: Value, of: Type) -> Value:
    """Converts an operand. Unlike in an assignment, true stays 1 in each lane."""
    if of.is_vector and operand.type.is_scalar:
        operand = convert(prelude, operand, of.element)
    return convert(prelude, operand, of)


def _vector_operands(prelude: Prelude, op: str, left: Value, right: Value) -> tuple[Value, Value]:
    """Gives both operands the vector's type."""
    of = left.type if left.type.is_vector else right.type
    if op in _SHIFTS:
        if not left.type.is_vector or right.type.lanes not in (1, of.lanes):
            raise _invalid(op, left, right)
        count = lanewise(prelude, of, [right], lambda a: a)
        return left, _spread(prelude, right, of) if right.number is not None else count
    for side in (left, right):
        if side.type.is_vector:
            fits = side.type == of
        else:
            literal = side.known is not None and (of.is_real or side.type.is_integer)
            fits = literal or rank(side.type) <= rank(of.unsigned if of.is_integer else of)
        if not fits:
            raise _invalid(op, left, right)
    return _spread(prelude, left, of), _spread(prelude, right, of)


def _vector_binary(prelude: Prelude, op: str, left: Value, right: Value) -> Value:
    left, right = _vector_operands(prelude, op, left, right)
    of, lane = left.type, left.type.element
    truth = op in COMPARISONS or op in _LOGICAL
    if left.known and right.known and not truth:
        pairs = zip(left.known, right.known, strict=True)
        if known := all_known([fold(op, a, b, lane) for a, b in pairs]):
            return constant(of, *known)
    if truth:
        return lanewise(prelude, of.signed, [left, right], lambda a, b: f"-({a} {op} {b})")
    return lanewise(prelude, of, [left, right], lambda a, b: _arithmetic(op, a, b, lane))


def _stepped(value: Value) -> str:
    """Returns a pointer on which C++ allows arithmetic."""
    target = value.type.target
    return f"((char*)({value.code}))" if target.kind == "void" or not target.size else value.code


def _pointer_binary(prelude: Prelude, op: str, left: Value, right: Value) -> Value:
    base, other = (left, right) if left.type.kind == "pointer" else (right, left)
    if op in COMPARISONS and (other.type.kind == "pointer" or is_null(other)):
        base, other = (other, base) if is_null(base) and other.type.inner else (base, other)
        codes = [convert(prelude, side, base.type).code for side in (left, right)]
        return Value(f"{codes[0]} {op} {codes[1]}", INT)
    if (
        op == "-"
        and other.type.kind == "pointer"
        and left.type.target.size == right.type.target.size
    ):
        return Value(f"{left.code} - {convert(prelude, right, left.type).code}", LONG)
    if (
        other.type.is_scalar
        and other.type.is_integer
        and (op == "+" or (op == "-" and base is left))
    ):
        codes = [_stepped(side) if side is base else side.code for side in (left, right)]
        code = f"{codes[0]} {op} {codes[1]}"
        return Value(f"((void*)({code}))" if base.type.target.kind == "void" else code, base.type)
    raise _invalid(op, left, right)


def binary(prelude: Prelude, op: str, left: Value, right: Value) -> Value:
    left, right = load(left), load(right)
    vectors = left.type.is_vector or right.type.is_vector
    if op in _LOGICAL and not vectors:
        known = fold(op, condition(left).number, condition(right).number, INT)
        return Value(f"{left.code} {op} {right.code}", INT, all_known([known]))
    if "pointer" in (left.type.kind, right.type.kind):
        return _pointer_binary(prelude, op, left, right)
    for side in (left.type, right.type):
        if side.kind != "number" or (op in _INTEGER_ONLY and side.is_real):
            raise _invalid(op, left, right)
    if vectors:
        return _vector_binary(prelude, op, left, right)
    within = promoted(left.type) if op in _SHIFTS else common(left.type, right.type)
    result = INT if op in COMPARISONS else within
    known = fold(op, left.number, right.number, within)
    if known is not None:
        return constant(result, known)
    return Value(_arithmetic(op, left.code, right.code, within, right.number), result)


def unary(prelude: Prelude, op: str, operand: Value) -> Value:
    """Applies one of `+ - ~ !`."""
    operand = load(operand)
    of = operand.type
    if op == "!" and of.kind == "pointer":
        return Value(f"!{operand.code}", INT)
    if of.kind != "number" or (op == "~" and of.is_real):
        raise _invalid(op, operand)
    if op == "!":
        if of.is_vector:
            return lanewise(prelude, of.signed, [operand], lambda a: f"-!{a}")
        if operand.known:
            return constant(INT, not operand.known[0])
        return Value(f"!{operand.code}", INT)
    result = of if of.is_vector else promoted(of)
    if operand.known:
        lanes = (~int(a) if op == "~" else -a if op == "-" else a for a in operand.known)
        return constant(result, *lanes)
    if of.is_vector:
        return lanewise(prelude, of, [operand], lambda a: op + a)
    return Value(f"{op} {operand.code}", result)


def _merged(yes: Value, no: Value) -> Type:
    """Returns the type of `? yes : no`."""
    first, second = yes.type, no.type
    if first.is_scalar and second.is_scalar:
        return common(first, second)
    if first.is_vector or second.is_vector:
        return first if first.is_vector else second
    if is_null(yes) and second.kind == "pointer":
        return second
    if first.kind == second.kind == "pointer" and not is_null(no):
        if first.target.plain != second.target.plain:
            return pointer(VOID.qualified(space=first.target.leaf.space))
        return pointer(first.target.qualified(second.target.const, second.target.volatile))
    return first


def conditional(prelude: Prelude, test: Value, yes: Value, no: Value) -> Value:
    test, yes, no = load(test), load(yes), load(no)
    of = _merged(yes, no)
    if test.type.is_vector:
        if of.is_scalar:
            # Two scalars meet without promotion, and then spread.
            of = number(max(yes.type, no.type, key=rank).name, test.type.lanes)
        if not test.type.is_integer or not of.is_vector or of.signed != test.type.signed:
            raise _invalid("?:", test, yes, no)
        args = [test, _spread(prelude, yes, of), _spread(prelude, no, of)]
        signed = of.signed.element.cxx
        return lanewise(prelude, of, args, lambda c, a, b: f"{signed}({c}) < 0 ? {a} : {b}")
    yes, no = _spread(prelude, yes, of), _spread(prelude, no, of)
    known = None if condition(test).number is None else (yes if test.number else no).known
    return Value(f"{test.code} ? {yes.code} : {no.code}", of, known)


def _write_to(target: Value) -> None:
    of = target.type
    if not target.lvalue or of.kind in ("array", "void"):
        raise Refusal("the expression cannot be assigned to")
    if of.const:
        raise Refusal(f"cannot assign to a read-only '{of}'")
    if len(set(target.picks)) != len(target.picks):
        raise Refusal("cannot assign to a vector's component twice at once")
    if target.owner:
        target.owner.writes += 1


def _update_lanes(prelude: Prelude, op: str, target: Value, value: Value, old: bool) -> Value:
    """Assigns to components of a vector, which is evaluated once. Returns their `old` values."""
    of, whole = target.type.plain, target.whole or target
    lanes = [f"a0.s[{pick}]" for pick in target.picks or range(of.lanes)]
    steps = [
        f"{lane} = {_arithmetic(op, lane, f'a1.s[{k}]', of.element) if op else f'a1.s[{k}]'};"
        for k, lane in enumerate(lanes)
    ]
    steps.insert(0 if old else len(steps), f"auto result = {gather(of, lanes)};")
    name = prelude.function(
        of.cxx, [whole.type.cxx + "&", of.cxx], " ".join(steps) + " return result;"
    )
    return Value(f"{name}({whole.code}, {value.code})", of)


def assign(prelude: Prelude, op: str, target: Value, value: Value) -> Value:
    """Returns `target op= value`, where `op` may be empty."""
    _write_to(target)
    of = target.type.plain
    if not op:
        value = convert(prelude, value, of)
        if of.is_vector and (target.whole or target.type.volatile):
            return _update_lanes(prelude, op, target, value, old=False)
        if of.record and target.type.volatile:
            return Value(f"dg_write_volatile({target.code}, {value.code})", of)
        return Value(f"{target.code} = {value.code}", of)
    value = load(value)
    result = binary(prelude, op, Value("a0", of), replace(value, code="a1"))
    converted = convert(prelude, result, of)
    if of.is_vector:
        _, value = _vector_operands(prelude, op, Value("", of), value)
        return _update_lanes(prelude, op, target, value, old=False)
    if result.code == f"a0 {op} a1":
        return Value(f"{target.code} {op}= {value.code}", of)
    if target.code.isidentifier():
        result = binary(prelude, op, target, replace(value, code=f"({value.code})"))
        return Value(f"{target.code} = {convert(prelude, result, of).code}", of)
    params = [target.type.cxx + "&", value.type.cxx]
    name = prelude.function(of.cxx, params, f"return a0 = {converted.code};")
    return Value(f"{name}({target.code}, {value.code})", of)


def increment(prelude: Prelude, op: str, target: Value, postfix: bool) -> Value:
    """Applies `++` or `--`."""
    _write_to(target)
    of = load(target).type
    if of.is_vector and of.is_integer:
        return _update_lanes(prelude, op[0], target, constant(of, *[1] * of.lanes), old=postfix)
    steps = of.is_scalar or (of.kind == "pointer" and of.target.size > 0)
    if not steps or of.name == "bool":
        raise _invalid(op, target)
    return Value(f"{target.code}{op}" if postfix else f"{op} {target.code}", of)
