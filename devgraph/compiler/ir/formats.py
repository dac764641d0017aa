"""The formats of `printf`."""

from __future__ import annotations

import re
from typing import NamedTuple

from devgraph.compiler import ir
from devgraph.compiler.ir.types import Refusal

_PIECE = re.compile(
    r"(?:[^%]|%%)+"
    r"|%(?P<style>[-+ #0]*\d{0,4}(?:\.\d{0,4})?)(?:v(?P<lanes>2|3|4|8|16))?"
    r"(?P<length>hh|hl|h|ll|l|z|t|j)?(?P<letter>[diouxXfFeEgGaAcsp])"
    r"|(?P<wrong>%[^a-zA-Z\s]*\w*)",
    re.ASCII,
)


class Conversion(NamedTuple):
    """What prints one argument, such as `%8.3v4hlf`. `style` is its flags, width and precision."""

    style: str
    lanes: int
    length: str
    letter: str

    def __str__(self) -> str:
        vector = f"v{self.lanes}" * (self.lanes > 1)
        return f"%{self.style}{vector}{self.length}{self.letter}"


def literal_of(value: ir.Expression) -> ir.String | None:
    """Returns the string literal that a pointer is, if it is one."""
    array = value.array if isinstance(value, ir.Decay) else None
    return array if isinstance(array, ir.String) else None


def pieces(literal: ir.String) -> list[str | Conversion]:
    """Splits a format. Each character of plain text stands for a byte, and `%%` stays as it is."""
    text = "".join(chr(char & 255) for char in literal.chars).partition("\0")[0]
    found: list[str | Conversion] = []
    for match in _PIECE.finditer(text):
        if match["wrong"]:
            raise Refusal(f"printf has no conversion {match['wrong'][:20]!r}")
        if letter := match["letter"]:
            lanes = int(match["lanes"] or 1)
            found.append(Conversion(match["style"], lanes, match["length"] or "", letter))
        else:
            found.append(match[0])
    return found
