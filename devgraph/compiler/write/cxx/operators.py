"""Writes operators and assignments. Each function takes a node and the C++ of its children."""

from __future__ import annotations

from devgraph.compiler import ir
from devgraph.compiler.ir.constants import COMPARISONS, LOGICAL, PRECEDENCE, SHIFTS
from devgraph.compiler.ir.types import HALF, Type, pointer, promoted
from devgraph.compiler.write.code import POSTFIX, PREFIX, Code
from devgraph.compiler.write.cxx import halves
from devgraph.compiler.write.cxx.spelling import ASSIGNMENT, Spelling, call, lanes_of

_PRODUCT = PRECEDENCE["*"]


def _infix(op: str, left: Code, right: Code) -> Code:
    """Operators of different levels get parentheses, or compilers warn. Products need none."""
    level = PRECEDENCE[op]
    first = left.text if left.level == level else left.within(_PRODUCT)
    return Code(f"{first} {op} {right.within(max(_PRODUCT, level + 1))}", level)


def _special(
    cxx: Spelling, op: str, within: Type, left: Code, right: Code, by: ir.Expression | None = None
) -> Code | None:
    """Returns arithmetic on scalars or pointers, unless C++'s own operator does the same.

    `by` is the right operand, which may be a constant.
    """
    known = by.lanes[0] if isinstance(by, ir.Constant) else None
    if op in SHIFTS:
        count = _infix("&", right, Code(str(within.bits - 1)))
        if known is not None:
            count = Code(str(int(known) % within.bits))
        if op == "<<" and not within.is_unsigned:
            return cxx.cast(within, _infix(op, cxx.cast(within.unsigned, left), count))
        return _infix(op, left, count)
    if op in "/%" and within.is_integer and known in (None, 0, -1):
        name = cxx.prelude.use("divide" if op == "/" else "modulo")
        return call(f"{name}<{cxx.type(within)}>", (left, right))
    if op == "*" and within.name == "ushort":
        return _infix(op, Code(f"dg_uint({left.text})"), right)
    if within.kind == "pointer" and within.target.kind == "void":
        return cxx.cast(within, _infix(op, Code(f"(char*){left.within(PREFIX)}", PREFIX), right))
    return None


def _lane(cxx: Spelling, op: str, vector: Type, left: str, right: str) -> str:
    special = _special(cxx, op, vector.element, Code(left), Code(right))
    return special.text if special else f"{left} {op} {right}"


def binary(cxx: Spelling, node: ir.Binary, left: Code, right: Code) -> Code:
    op, of = node.op, node.left.type
    if of.name == "half":
        operands, codes = halves.widened(cxx, (node.left, node.right), (left, right))
        wide = binary(cxx, ir.Binary(halves.wide(node.type), op, *operands), *codes)
        return halves.narrow(cxx, node.type, wide)
    if not of.is_vector:
        return _special(cxx, op, node.type, left, right, node.right) or _infix(op, left, right)
    if op in COMPARISONS or op in LOGICAL:
        return cxx.lanewise(node.type, (of, of), (left, right), lambda a, b: f"-({a} {op} {b})")
    return cxx.lanewise(of, (of, of), (left, right), lambda a, b: _lane(cxx, op, of, a, b))


def unary(cxx: Spelling, node: ir.Unary, operand: Code) -> Code:
    if (of := node.operand.type).name == "half":
        forms = {"+": "{}", "-": "int({}) ^ 0x8000", "!": "-!(int({}) & 0x7fff)"}
        return cxx.lanewise(node.type, [of], [operand], forms[node.op].format)
    if not node.type.is_vector:
        return Code(f"{node.op} {operand.within(PREFIX)}", PREFIX)
    op = "-!" if node.op == "!" else node.op
    return cxx.lanewise(node.type, [node.operand.type], [operand], lambda a: op + a)


def conditional(cxx: Spelling, node: ir.Conditional, test: Code, yes: Code, no: Code) -> Code:
    of = node.type
    if not node.test.type.is_vector:
        return Code(f"{test.within(_PRODUCT)} ? {yes.text} : {no.text}", ASSIGNMENT)
    signed = cxx.type(of.signed.element)
    params, args = (node.test.type, of, of), (test, yes, no)
    return cxx.lanewise(of, params, args, lambda c, a, b: f"{signed}({c}) < 0 ? {a} : {b}")


def assign(cxx: Spelling, node: ir.Assign, target: Code, value: Code) -> Code:
    op, of, place = node.op, node.type, node.target
    if of.is_vector and (op or isinstance(place, ir.Swizzle) or place.type.volatile):
        return _update_lanes(cxx, op, place, target, value, old=False)
    if of.record and place.type.volatile:
        return call(cxx.prelude.use("write_volatile"), (target, value))
    if op and HALF in (of, node.value.type):
        return _update_with_half(cxx, op, place, node.value.type, target, value, old=False)
    if op:
        within = promoted(of) if op in SHIFTS else of if of.kind == "pointer" else node.value.type
        # Only a variable's name can be written twice without evaluating something twice.
        simple = isinstance(place, ir.Reference)
        left, right = (target, value) if simple else (Code("a0"), Code("a1"))
        if result := _special(cxx, op, within, left, right, node.value):
            update = f"{left.text} = {cxx.cast(of, result).text}"
            if simple:
                return Code(update, ASSIGNMENT)
            params = [cxx.type(place.type) + "&", cxx.type(node.value.type)]
            name = cxx.prelude.function(cxx.type(of), params, f"return {update};")
            return call(name, (target, value))
    return Code(f"{target.text} {op}= {value.text}", ASSIGNMENT)


def increment(cxx: Spelling, node: ir.Increment, target: Code) -> Code:
    if node.type.is_vector:
        ones = Code(cxx.constant(ir.Constant(node.type, (1,) * node.type.lanes)))
        return _update_lanes(cxx, node.op[0], node.target, target, ones, old=node.postfix)
    if node.type == HALF:
        one = Code(cxx.constant(ir.Constant(HALF, (1.0,))))
        return _update_with_half(cxx, node.op[0], node.target, HALF, target, one, node.postfix)
    if node.postfix:
        return Code(target.within(POSTFIX) + node.op)
    return Code(f"{node.op} {target.text}", PREFIX)


def _combined(cxx: Spelling, op: str, of: Type, left: Code, right: Code) -> Code:
    """Returns `left op right`, where both have the real type `of`."""
    operand = ir.value_of(ir.Variable("operand", of))
    return binary(cxx, ir.Binary(of, op, operand, operand), left, right)


def _update_with_half(
    cxx: Spelling, op: str, place: ir.Expression, within: Type, target: Code, value: Code, old: bool
) -> Code:
    """Like `_update_lanes` for a scalar, where it or the operation's type `within` is half."""
    of = place.type.plain
    result = _combined(cxx, op, within, halves.cast(cxx, within, of, Code("old")), Code("a1"))
    body = (
        f"{cxx.type(of)} old = *a0, now = {halves.cast(cxx, of, within, result).text}; "
        f"*a0 = now; return {'old' if old else 'now'};"
    )
    # A reference could not be bound to a member of a packed struct.
    address = Code(f"& {target.text}", PREFIX)
    return cxx.apply(of, (pointer(place.type), within), (address, value), body)


def _update_lanes(
    cxx: Spelling, op: str, place: ir.Expression, whole: Code, value: Code, old: bool
) -> Code:
    """Assigns to lanes of a vector that is evaluated once, and gives their new or `old` values."""
    of, lanes = place.type.plain, lanes_of("a0", place.type)
    if isinstance(place, ir.Swizzle):
        lanes, place = [f"a0.s[{pick}]" for pick in place.picks], place.whole
    steps = []
    if op and of.name == "half":
        whole_result = _combined(cxx, op, of, Code(cxx.gather(of, lanes)), Code("a1"))
        steps, op = [f"a1 = {whole_result.text};"], ""
    steps += [
        f"{lane} = {_lane(cxx, op, of, lane, new) if op else new};"
        for lane, new in zip(lanes, lanes_of("a1", of), strict=True)
    ]
    steps.insert(0 if old else len(steps), f"auto result = {cxx.gather(of, lanes)};")
    params = [cxx.type(place.type) + "&", cxx.type(of)]
    name = cxx.prelude.function(cxx.type(of), params, " ".join(steps) + " return result;")
    return call(name, (whole, value))
