"""The values and types of numbers, characters and strings in the source."""

from __future__ import annotations

import math
import re

from devgraph.compiler.ir.constants import Number, fit
from devgraph.compiler.ir.types import DOUBLE, FLOAT, HALF, INT, Refusal, Type, number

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
        if suffix == "l":
            raise Refusal(f"long double literals such as {text} are not supported")
        try:
            real = float.fromhex(digits) if digits.startswith("0x") else float(digits)
        except OverflowError:
            real = math.inf
        return real, {"h": HALF, "f": FLOAT, "": DOUBLE}[suffix]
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


def read_literal(kind: str, text: str) -> tuple[Number, Type]:
    """Returns the value and the type of a number or character token."""
    return (read_chars(text)[0], INT) if kind == "char" else read_number(text)
