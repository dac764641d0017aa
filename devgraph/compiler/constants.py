"""Literals, and arithmetic on values that are known while translating."""

from __future__ import annotations

import math
import operator
import re
import struct
from collections.abc import Callable
from typing import Any

from devgraph.compiler.types import DOUBLE, FLOAT, INT, Refusal, Type, number

Number = int | float

# Binary operators by how tightly they bind.
PRECEDENCE = {
    "||": 1, "&&": 2, "|": 3, "^": 4, "&": 5, "==": 6, "!=": 6, "<": 7, ">": 7, "<=": 7, ">=": 7,
    "<<": 8, ">>": 8, "+": 9, "-": 9, "*": 10, "/": 10, "%": 10,
}  # fmt: skip
COMPARISONS = ("==", "!=", "<", ">", "<=", ">=")

_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "|": operator.or_, "^": operator.xor, "&": operator.and_, "==": operator.eq, "!=": operator.ne,
    "<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge, "+": operator.add,
    "-": operator.sub, "*": operator.mul, "<<": operator.lshift, ">>": operator.rshift,
}  # fmt: skip
_INTEGER = re.compile(
    r"(0x[0-9a-f]{1,64}|0b[01]{1,64}|0[0-7]{0,64}|[1-9][0-9]{0,63})(u?l{0,2}|l{1,2}u)"
)
_LONG_INTEGER = re.compile(r"(0x[0-9a-f]{65,}|(0b)?[0-9]{65,})[ul]*")
_REAL = re.compile(
    r"((?:\d+\.\d*|\.\d+)(?:e[+-]?\d+)?|\d+e[+-]?\d+"
    r"|0x(?:[0-9a-f]+(?:\.[0-9a-f]*)?|\.[0-9a-f]+)p[+-]?\d{1,5})([fhl]?)",
    re.ASCII,
)
_ESCAPE = re.compile(rb"\\(?:x([0-9a-fA-F]+)|([0-7]{1,3})|(.))")
_ESCAPED = dict(zip(b"abfnrtv\\'\"?", b"\a\b\f\n\r\t\v\\'\"?", strict=True))


def fit(value: Number, to: Type) -> Number | None:
    """Converts as C does, or returns None where C leaves the result open."""
    if to.name == "bool":
        return int(value != 0)
    if to.name == "double":
        return float(value)
    if to.name == "float":
        if isinstance(value, int) and (extra := value.bit_length() - 53) > 0:
            # Rounding to odd first keeps the two roundings from adding up.
            value = (value >> extra | bool(value % (1 << extra))) << extra
        try:
            return float(struct.unpack("=f", struct.pack("=f", value))[0])
        except OverflowError:
            return math.copysign(math.inf, value)
    low = 0 if to.is_unsigned else -(1 << to.bits - 1)
    if isinstance(value, float):
        return int(value) if low - 1 < value < low + (1 << to.bits) else None
    return (value - low) % (1 << to.bits) + low


def fold(op: str, left: Number | None, right: Number | None, within: Type) -> Number | None:
    """Applies a binary operator in the scalar type `within`. None stands for unknown."""
    if op in ("&&", "||"):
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
    if op in ("<<", ">>"):
        right = int(right) % within.bits
    if op in _OPERATIONS:
        return fit(_OPERATIONS[op](left, right), within)
    if within.is_real:
        return fit(left / right if right else left * math.copysign(math.inf, right), within)
    if right == 0:
        return None
    quotient = abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)
    return fit(quotient if op == "/" else left - quotient * right, within)


def read_number(text: str) -> tuple[Number, Type]:
    """Returns the value and the type of a numeric literal."""
    if match := _INTEGER.fullmatch(text.lower()):
        digits, suffix = match.groups()
        value = int(digits, 8 if digits[0] == "0" and digits.isdigit() else 0)
        names = ["long", "ulong"] if "l" in suffix else ["int", "uint", "long", "ulong"]
        if "u" in suffix:
            names = names[1::2]
        elif digits[0] != "0" and "uint" in names:
            names.remove("uint")
        for name in names:
            if fit(value, number(name)) == value:
                return value, number(name)
    if match or _LONG_INTEGER.fullmatch(text.lower()):
        raise Refusal(f"the integer {text[:40]}{'...' * (len(text) > 40)} does not fit in 64 bits")
    if match := _REAL.fullmatch(text.lower()):
        digits, suffix = match.groups()
        if suffix in ("h", "l"):
            raise Refusal(f"half and long double literals such as {text} are not supported")
        try:
            real = float.fromhex(digits) if digits.startswith("0x") else float(digits)
        except OverflowError:
            real = math.inf
        return real, FLOAT if suffix else DOUBLE
    raise Refusal(f"invalid number '{text[:40]}'")


def read_chars(text: str) -> list[int]:
    """Returns the signed bytes of a quoted string or character."""

    def unescape(match: re.Match[bytes]) -> bytes:
        hexadecimal, octal, letter = match.groups()
        code = (
            _ESCAPED.get(letter[0], 256)
            if letter
            else int(hexadecimal or octal, 8 if octal else 16)
        )
        if code > 255:
            raise Refusal(f"unsupported escape sequence in {text[:40]}")
        return bytes([code])

    data = _ESCAPE.sub(unescape, text[1:-1].encode(errors="replace"))
    if text[0] == "'" and len(data) != 1:
        raise Refusal(f"the character constant {text[:40]} is not one byte")
    return [byte - 256 if byte > 127 else byte for byte in data]


def spell(value: Number, of: Type) -> str:
    """Returns a constant primary expression of C++ with exactly this value and scalar type."""
    if isinstance(value, float):
        if math.isfinite(value):
            text = value.hex() if value == 0 else re.sub(r"\.?0*p", "p", value.hex())
            text += "f" * (of.name == "float")
        else:
            name = "DG_NAN" if math.isnan(value) else "DG_INF"
            text = f"{'-' * (math.copysign(1, value) < 0)}{of.cxx}({name})"
    elif of.bits < 32:
        return f"(({of.cxx}){value})"
    else:
        suffix = "U" * of.is_unsigned + "LL" * (of.bits == 64)
        lowest = value == -(1 << of.bits - 1)
        text = f"{value + 1}{suffix} - 1" if lowest else f"{value}{suffix}"
    return text if text[0].isdigit() else f"({text})"


def read_literal(kind: str, text: str) -> tuple[Number, Type]:
    """Returns the value and the type of a number or character token."""
    return (read_chars(text)[0], INT) if kind == "char" else read_number(text)
