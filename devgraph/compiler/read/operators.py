"""Checks the operands of each operator, converts them, and folds those that are constants."""

from __future__ import annotations

from devgraph.compiler import ir
from devgraph.compiler.ir.constants import COMPARISONS, LOGICAL, SHIFTS, fold
from devgraph.compiler.ir.types import (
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
from devgraph.compiler.locations import Location
from devgraph.compiler.read.values import (
    all_known,
    condition,
    constant,
    convert,
    is_null,
    known_number,
    load,
)

_INTEGER_ONLY = ("%", "&", "|", "^", *SHIFTS)


def _invalid(op: str, *operands: ir.Expression) -> Refusal:
    types = " and ".join(f"'{operand.type}'" for operand in operands)
    return Refusal(f"invalid operands to '{op}': {types}")


def _spread(operand: ir.Expression, of: Type) -> ir.Expression:
    """Converts an operand. Unlike in an assignment, true stays 1 in each lane."""
    if of.is_vector and operand.type.is_scalar:
        operand = convert(operand, of.element)
    return convert(operand, of)


def _vector_binary(
    op: str, left: ir.Expression, right: ir.Expression, at: Location
) -> ir.Expression:
    of = left.type if left.type.is_vector else right.type
    if op in SHIFTS:
        if not left.type.is_vector or right.type.lanes not in (1, of.lanes):
            raise _invalid(op, left, right)
        if right.type.is_vector and right.type != of:
            right = ir.Builtin(of, f"convert_{of}", (right,), at)
    elif not (_meets(left, of) and _meets(right, of)):
        raise _invalid(op, left, right)
    left, right = _spread(left, of), _spread(right, of)
    if op in COMPARISONS or op in LOGICAL:
        return ir.Binary(of.signed, op, left, right)
    if isinstance(left, ir.Constant) and isinstance(right, ir.Constant):
        pairs = zip(left.lanes, right.lanes, strict=True)
        if known := all_known([fold(op, a, b, of.element) for a, b in pairs]):
            return constant(of, *known)
    return ir.Binary(of, op, left, right)


def _meets(operand: ir.Expression, vector: Type) -> bool:
    """Whether an operand may be combined with a vector. A scalar must not outrank its lanes."""
    of = operand.type
    if of.is_vector:
        return of == vector
    literal = isinstance(operand, ir.Constant) and (vector.is_real or of.is_integer)
    return literal or rank(of) <= rank(vector.unsigned if vector.is_integer else vector)


def _pointer_binary(op: str, left: ir.Expression, right: ir.Expression) -> ir.Expression:
    base, other = (left, right) if left.type.kind == "pointer" else (right, left)
    both = other.type.kind == "pointer"
    if op in COMPARISONS and (both or is_null(other)):
        of = other.type if both and is_null(base) else base.type
        return ir.Binary(INT, op, convert(left, of), convert(right, of))
    if op == "-" and both and left.type.target.size == right.type.target.size:
        return ir.Binary(LONG, op, left, convert(right, left.type))
    offset = other.type.is_scalar and other.type.is_integer
    if offset and (op == "+" or (op == "-" and base is left)):
        if base.type.target.kind != "void":
            base.type.target.require_size()
        return ir.Binary(base.type, op, base, other)
    raise _invalid(op, left, right)


def binary(op: str, left: ir.Expression, right: ir.Expression, at: Location) -> ir.Expression:
    left, right = load(left), load(right)
    vectors = left.type.is_vector or right.type.is_vector
    if op in LOGICAL and not vectors:
        left, right = condition(left), condition(right)
        known = fold(op, known_number(left), known_number(right), INT)
        return ir.Binary(INT, op, left, right) if known is None else constant(INT, known)
    if "pointer" in (left.type.kind, right.type.kind):
        return _pointer_binary(op, left, right)
    for side in (left.type, right.type):
        if side.kind != "number" or (op in _INTEGER_ONLY and side.is_real):
            raise _invalid(op, left, right)
    if vectors:
        return _vector_binary(op, left, right, at)
    within = promoted(left.type) if op in SHIFTS else common(left.type, right.type)
    result = INT if op in COMPARISONS else within
    known = fold(op, known_number(left), known_number(right), within)
    if known is not None:
        return constant(result, known)
    if op not in SHIFTS and right.type is not within:
        right = convert(right, within)
    return ir.Binary(result, op, left if left.type is within else convert(left, within), right)


def unary(op: str, operand: ir.Expression) -> ir.Expression:
    """Applies one of `+ - ~ !`."""
    operand = load(operand)
    of = operand.type
    if op == "!" and of.kind in ("pointer", "number"):
        if (known := known_number(operand)) is not None:
            return constant(INT, not known)
        if of.is_vector:
            return ir.Unary(of.signed, op, operand)
        return ir.Unary(INT, op, condition(operand))
    if of.kind != "number" or (op == "~" and of.is_real):
        raise _invalid(op, operand)
    result = of if of.is_vector else promoted(of)
    if isinstance(operand, ir.Constant):
        lanes = (~int(a) if op == "~" else -a if op == "-" else a for a in operand.lanes)
        return constant(result, *lanes)
    return ir.Unary(result, op, convert(operand, result))


def _merged(yes: ir.Expression, no: ir.Expression) -> Type:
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


def conditional(test: ir.Expression, yes: ir.Expression, no: ir.Expression) -> ir.Expression:
    test, yes, no = load(test), load(yes), load(no)
    of = _merged(yes, no)
    if test.type.is_vector:
        if of.is_scalar:
            # Two scalars meet without promotion, and then spread.
            of = number(max(yes.type, no.type, key=rank).name, test.type.lanes)
        if not test.type.is_integer or not of.is_vector or of.signed != test.type.signed:
            raise _invalid("?:", test, yes, no)
    yes, no = _spread(yes, of), _spread(no, of)
    if not test.type.is_vector and (known := known_number(test := condition(test))) is not None:
        chosen = yes if known else no
        if isinstance(chosen, ir.Constant):
            return chosen
    return ir.Conditional(of, test, yes, no)


def _writable(target: ir.Expression) -> Type:
    """Checks that an expression can be assigned to, and returns the type of its value."""
    of = target.type
    if not ir.is_place(target) or of.kind in ("array", "void"):
        raise Refusal("the expression cannot be assigned to")
    if of.const:
        raise Refusal(f"cannot assign to a read-only '{of}'")
    if isinstance(target, ir.Swizzle) and len(set(target.picks)) != len(target.picks):
        raise Refusal("cannot assign to a vector's component twice at once")
    return of.plain


def assign(op: str, target: ir.Expression, value: ir.Expression, at: Location) -> ir.Expression:
    """Returns `target op= value`, where `op` may be empty."""
    of = _writable(target)
    if not op:
        return ir.Assign(of, op, target, convert(value, of))
    old = load(target)
    result = binary(op, old, value, at)
    convert(result, of)
    assert isinstance(result, ir.Binary)
    if result.right is old:
        # `binary` has moved a pointer to the left, and only a bool could take that result.
        raise _invalid(op, old, result.left)
    return ir.Assign(of, op, target, result.right)


def increment(op: str, target: ir.Expression, postfix: bool) -> ir.Expression:
    """Applies `++` or `--`."""
    _writable(target)
    of = load(target).type
    steps = of.is_scalar or of.is_integer or (of.kind == "pointer" and of.target.size > 0)
    if not steps or of.name == "bool":
        raise _invalid(op, target)
    return ir.Increment(of, op, target, postfix)
