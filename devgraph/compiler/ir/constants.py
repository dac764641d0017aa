"""C's operators, and arithmetic on constants."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable
from typing import Any

from devgraph.compiler.ir.types import Type

Number = int | float

# Binary operators by how tightly they bind.
PRECEDENCE = {
    "||": 1, "&&": 2, "|": 3, "^": 4, "&": 5, "==": 6, "!=": 6, "<": 7, ">": 7, "<=": 7, ">=": 7,
    "<<": 8, ">>": 8, "+": 9, "-": 9, "*": 10, "/": 10, "%": 10,
}  # fmt: skip
COMPARISONS = ("==", "!=", "<", ">", "<=", ">=")
LOGICAL = ("&&", "||")
SHIFTS = ("<<", ">>")
# The macro `NAN`. Drivers give it other bits than `0.0f / 0.0f` has, so its payload sets it apart.
NAN_MACRO: float = struct.unpack(">f", b"\x7f\xff\xff\xff")[0]

_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "|": operator.or_, "^": operator.xor, "&": operator.and_, "==": operator.eq, "!=": operator.ne,
    "<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge, "+": operator.add,
    "-": operator.sub, "*": operator.mul, "<<": operator.lshift, ">>": operator.rshift,
}  # fmt: skip


def fit(value: Number, to: Type) -> Number | None:
    """Converts as C does, or returns None where C leaves the result open."""
    if to.name == "bool":
        return int(value != 0)
    if to.name == "double":
        return float(value)
    if to.is_real:
        if isinstance(value, int) and (extra := value.bit_length() - 53) > 0:
            # Rounding to odd first keeps the two roundings from adding up.
            value = (value >> extra | bool(value % (1 << extra))) << extra
        try:
            form = "=e" if to.name == "half" else "=f"
            return float(struct.unpack(form, struct.pack(form, float(value)))[0])
        except OverflowError:
            return math.copysign(math.inf, value)
    low = 0 if to.is_unsigned else -(1 << to.bits - 1)
    if isinstance(value, float):
        return int(value) if low - 1 < value < low + (1 << to.bits) else None
    return (value - low) % (1 << to.bits) + low


def _divide_reals(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def fold(op: str, left: Number | None, right: Number | None, within: Type) -> Number | None:
    """Applies a binary operator in the scalar type `within`. None stands for unknown."""
    if op in LOGICAL:
        decided = left is not None and bool(left) == (op == "||")
        last = left if decided or left is None else right
        return None if last is None else int(bool(last))
    if left is None or right is None:
        return None
    left, right = fit(left, within), fit(right, within)
    if left is None or right is None:
        return None
    if op in COMPARISONS:
        return int(_OPERATIONS[op](left, right))
    if op in SHIFTS:
        right = int(right) % within.bits
    if within.is_real:
        result = _OPERATIONS.get(op, _divide_reals)(left, right)
        # The sign of a new NaN would depend on the host. Clang makes it positive.
        is_new = math.isnan(result) and not (math.isnan(left) or math.isnan(right))
        return fit(math.nan if is_new else result, within)
    if op in _OPERATIONS:
        return fit(_OPERATIONS[op](left, right), within)
    if right == 0:
        return None
    quotient = abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)
    return fit(quotient if op == "/" else left - quotient * right, within)
