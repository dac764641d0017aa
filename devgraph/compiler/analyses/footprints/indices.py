"""What the footprint analysis knows of a value, and what each operator makes of that.

None stands for a value of which nothing is known.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from devgraph.compiler.analyses.footprints import forms
from devgraph.compiler.analyses.footprints.forms import Form, Interval, operation
from devgraph.compiler.analyses.footprints.touches import Assumptions, Guard, Within
from devgraph.compiler.ir.types import INTEGERS, Refusal, Type

# Hashes and random number generators give forms that double with each step. No index is so large.
_MAX_WEIGHT = 200
_MAX_ASSUMPTIONS = 64
# The origin of a pointer that may have been made from a number.
ANYWHERE = "<anywhere>"
_NATURAL, _POSITIVE = Interval(0, 2**65), Interval(1, 2**65)
_QUERIES = {
    "get_global_id": [Form.of(symbol) for symbol in forms.GLOBAL_ID],
    "get_local_id": [Form.of(symbol) for symbol in forms.LOCAL_ID],
    "get_group_id": [Form.of(symbol) for symbol in forms.GROUP_ID],
    "get_local_size": [Form.of(symbol) for symbol in forms.LOCAL_SIZE],
    "get_num_groups": [Form.of(symbol) for symbol in forms.NUM_GROUPS],
    "get_global_offset": [Form.of(0)] * 3,
    "get_global_size": [
        Form.of(size) * Form.of(groups)
        for size, groups in zip(forms.LOCAL_SIZE, forms.NUM_GROUPS, strict=True)
    ],
}


@dataclass(frozen=True, slots=True)
class Integer:
    """An integer of n bits that equals `form` modulo 2**n, if the assumptions hold.

    Sums, products and narrowing keep that true at no cost. Whatever needs the value itself, as
    widening, division and comparison do, calls `exact` first.
    """

    form: Form
    assumes: Assumptions = frozenset()


@dataclass(frozen=True, slots=True)
class Truth:
    """A value that is 0 or 1, with what follows if it is 1 (`yes`) and if it is 0 (`no`)."""

    yes: tuple[Guard, ...] = ()
    no: tuple[Guard, ...] = ()


@dataclass(frozen=True, slots=True)
class Address:
    """A pointer.

    Attributes:
        origins: Where it may have come from. An int is the position of a buffer parameter, and
            findings.py defines the others. A pointer to any other memory has none.
        offset: In bytes and of 64 bits. It is known only if the one origin is a buffer parameter.
    """

    origins: frozenset[Hashable] = frozenset()
    offset: Integer | None = None

    def moved(self, count: Value, type: Type, size: int) -> Address:
        """Adds `count` elements of `size` bytes. `type` is that of the count."""
        if isinstance(count, Integer) and type.bits < 64:
            count = exact(count, type)
        if not (self.offset and isinstance(count, Integer)):
            return Address(self.origins)
        form = _reduced(self.offset.form + count.form * size, 64)
        return Address(self.origins, _derived(form, self.offset, count))


Value: TypeAlias = Integer | Truth | Address | None


def is_index(type: Type) -> bool:
    return type.lanes == 1 and type.name in INTEGERS


def as_address(value: Value) -> Address:
    return value if isinstance(value, Address) else Address(frozenset([ANYWHERE]))


def step_bytes(pointer: Type) -> int:
    try:
        return pointer.target.size
    except Refusal:
        return 1  # A void pointer moves by bytes, and no other incomplete type can be indexed.


def span(bits: int, unsigned: bool = False) -> Interval:
    low = 0 if unsigned else -(1 << bits - 1)
    return Interval(low, low + (1 << bits) - 1)


def exact(value: Integer, type: Type) -> Integer:
    """Returns it with a form that is the value itself."""
    interval = span(type.bits, type.is_unsigned)
    if (constant := value.form.constant) is not None:
        wrapped = (constant - interval.low) % (1 << type.bits) + interval.low
        return Integer(Form.of(wrapped), value.assumes)
    return assuming(value, value.form, interval)


def assuming(value: Integer, form: Form, interval: Interval) -> Integer:
    low, high = form.bounds({})
    if interval.low <= low and high <= interval.high:
        return value
    return Integer(value.form, value.assumes | {Within(form, interval)})


def convert(value: Value, old: Type, new: Type) -> Value:
    """Converts between scalars."""
    if new.name == "bool":
        return truth(value, old)
    if isinstance(value, Integer) and is_index(new):
        return exact(value, old) if new.bits > old.bits else value
    return value if isinstance(value, Truth) and is_index(new) else None


def truth(value: Value, type: Type) -> Truth:
    if isinstance(value, Integer):
        return _compare("!=", exact(value, type), Integer(Form.of(0)))
    return value if isinstance(value, Truth) else Truth()


def unary(op: str, value: Value, type: Type) -> Value:
    """`type` is the operand's."""
    if op == "!" and not type.is_vector:
        test = truth(value, type)
        return Truth(test.no, test.yes)
    if not isinstance(value, Integer):
        return None
    return _derived({"+": value.form, "-": -value.form, "~": -value.form - 1}[op], value)


def operate(op: str, left: Value, type: Type, right: Value, right_type: Type) -> Value:
    """Applies a binary operator to numbers or pointers."""
    if type.kind != "pointer":
        return binary(op, left, right, type)
    if right_type.kind == "pointer":
        return None
    return as_address(left).moved(right, right_type, step_bytes(type) * (-1 if op == "-" else 1))


def binary(op: str, left: Value, right: Value, type: Type) -> Value:
    """`type` is that of the left operand."""
    if not (isinstance(left, Integer) and isinstance(right, Integer)):
        return None
    a, b = left.form, right.form
    if op in ("+", "-", "*"):
        form = a + b if op == "+" else a - b if op == "-" else a * b
        return _derived(_reduced(form, type.bits), left, right)
    if op in ("<<", ">>"):
        if b.constant is None:
            return None
        scale = 1 << b.constant % type.bits
        if op == "<<":
            return _derived(a * scale, left, right)
        left = exact(left, type)
        return _derived(operation("div", left.form, scale), left, right)
    if op == "&":
        for form, mask in ((a, b.constant), (b, a.constant)):
            if mask is not None and 0 <= mask < 1 << type.bits and not mask & (mask + 1):
                return _derived(operation("mod", form, mask + 1), left, right)
    if op in ("&", "|", "^"):
        return None
    left, right = exact(left, type), exact(right, type)
    if op in ("/", "%"):
        left, right = assuming(left, left.form, _NATURAL), assuming(right, right.form, _POSITIVE)
        form = operation("div" if op == "/" else "mod", left.form, right.form)
        return _derived(form, left, right)
    return _compare(op, left, right)


def builtin(name: str, values: Sequence[Value], type: Type) -> Value:
    """`type` is the result's."""
    args = [value for value in values if isinstance(value, Integer)]
    if len(args) < len(values) or not is_index(type):
        return None
    if name in _QUERIES:
        axis = args[0].form.constant
        return _derived(_QUERIES[name][axis], *args) if axis in (0, 1, 2) else None
    if name in ("min", "max"):
        left, right = (exact(arg, type) for arg in args)
        form = operation("min" if name == "min" else "max", left.form, right.form)
        return _derived(form, left, right)
    if name == "clamp":
        value, low, high = (exact(arg, type) for arg in args)
        form = operation("min", operation("max", value.form, low.form), high.form)
        return _derived(form, value, low, assuming(high, high.form - low.form, _NATURAL))
    if name in ("mul24", "mad24"):
        left, right = (assuming(arg, arg.form, span(24, type.is_unsigned)) for arg in args[:2])
        product = binary("*", left, right, type)
        return product if name == "mul24" else binary("+", product, args[-1], type)
    return None


def choose(guard: Guard, yes: Value, no: Value) -> Value:
    """Returns the value that is `yes` where the guard holds, and `no` elsewhere."""
    if isinstance(yes, Address) and isinstance(no, Address) and yes.origins == no.origins:
        offset = choose(guard, yes.offset, no.offset)
        return Address(yes.origins, offset if isinstance(offset, Integer) else None)
    if not (isinstance(yes, Integer) and isinstance(no, Integer)):
        return None
    gap = yes.form - no.form
    if (guard.form + gap).constant in (0, -1):
        form = operation("min", yes.form, no.form)
    elif (guard.form - gap).constant in (0, -1):
        form = operation("max", yes.form, no.form)
    else:
        form = no.form + gap * operation("at_least", guard.form, 0)
    return _derived(form, yes, no, guard)


def count_passes(guard: Guard, counter: forms.Symbol) -> Integer | None:
    """Returns how often a loop's test can find the guard true, if each pass brings its end nearer.

    The result is below 1 if the guard is false from the start.
    """
    parts = guard.form.linear(counter)
    if not parts or not parts[0].terms:
        return None
    slope, rest = parts
    count = _derived(operation("div", rest, -slope) + 1, guard)
    return count and assuming(count, -slope, _POSITIVE)


def _compare(op: str, left: Integer, right: Integer) -> Truth:
    gap, assumes = left.form - right.form, left.assumes | right.assumes
    if op in ("==", "!="):
        equal = (Guard(gap, assumes), Guard(-gap, assumes))
        return Truth(yes=equal) if op == "==" else Truth(no=equal)
    form = (gap if op in (">", ">=") else -gap) - (op in ("<", ">"))
    return Truth((Guard(form, assumes),), (Guard(-form - 1, assumes),))


def _derived(form: Form, *operands: Integer | Guard) -> Integer | None:
    assumes = frozenset[Within]().union(*(operand.assumes for operand in operands))
    small = form.weight <= _MAX_WEIGHT and len(assumes) <= _MAX_ASSUMPTIONS
    return Integer(form, assumes) if small else None


def _reduced(form: Form, bits: int) -> Form:
    """Brings the coefficients near zero, so that `i + 0xffffffffu` is `i - 1`."""
    half = 1 << bits - 1
    if all(-half <= times < half for times in form.terms.values()):
        return form
    return Form({p: (times + half) % (2 * half) - half for p, times in form.terms.items()})
