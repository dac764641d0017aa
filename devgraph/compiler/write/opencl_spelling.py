"""How OpenCL C spells constants, qualifiers, blocks and line markers."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Sequence

from devgraph.compiler.ir.constants import NAN_MACRO, PRECEDENCE
from devgraph.compiler.ir.types import Type
from devgraph.compiler.locations import Location, line_marker
from devgraph.compiler.write.code import PREFIX, Code

# The levels of a `Code` that bind more loosely than those in `PRECEDENCE`.
COMMA, ASSIGNMENT, CONDITIONAL = -2, -1, 0
_SUFFIXES = {
    "int": "",
    "uint": "U",
    "long": "L",
    "ulong": "UL",
    "half": "h",
    "float": "f",
    "double": "",
}
_MARKER = re.compile(r' *#line (\d+) (".*")\n')


def marker(at: Location) -> str:
    """C has no line 0."""
    return line_marker(Location(at.file, max(at.line, 1)))


def with_fewer_markers(text: str) -> str:
    """Leaves out what a marker need not say, since preprocessing takes time for each word."""
    kept, file, number = [], "", 0
    for line in text.splitlines(keepends=True):
        if not (found := _MARKER.fullmatch(line)):
            kept.append(line)
            number += 1
        elif (found[2], int(found[1])) != (file, number):
            kept.append(line.lstrip() if found[2] != file else f"#line {found[1]}\n")
            file, number = found[2], int(found[1])
    return "".join(kept)


def braces(*statements: str) -> str:
    lines = "".join(statements).splitlines(keepends=True)
    return "{\n" + "".join(f"    {line}" for line in lines) + "}"


def listed(parts: Sequence[Code]) -> str:
    return ", ".join(part.within(ASSIGNMENT) for part in parts)


def qualifiers(type: Type) -> str:
    space = "" if type.space == "private" else f"__{type.space} "
    return space + "const " * type.const + "volatile " * type.volatile + "restrict " * type.restrict


def layout(aligned: int, packed: bool = False) -> str:
    attributes = [f"aligned({aligned})"] * bool(aligned) + ["packed"] * packed
    return f" __attribute__(({', '.join(attributes)}))" if attributes else ""


def member(name: str) -> str:
    return f"{name}_" if name.isidentifier() else f"unnamed{name}"


def swizzle(picks: Sequence[int], lanes: int) -> str:
    if lanes == 3 and 3 in picks:
        # Only `.hi` and `.odd` can name the padding.
        half = ".odd" if 1 in picks else ".hi"
        return half + swizzle([int(pick == 3) for pick in picks], 2)
    return ".s" + "".join(f"{pick:x}" for pick in picks)


def aggregate(type: Type, positions: Sequence[int], parts: Sequence[Code]) -> str:
    fields = type.record.fields if type.record else {}
    if not parts:
        # C has no empty braces, so the first scalar is named, and the rest is zero anyway.
        first = next(iter(fields.values())).type if fields else type.target
        inner = first.kind in ("array", "record")
        zero = f"({first.plain})(0)" if first.is_vector else "0"
        return f"{{{aggregate(first, (), ()) if inner else zero}}}"
    names, items = list(fields), []
    for before, position, part in zip((-1, *positions), positions, parts, strict=False):
        designator = f".{member(names[position])} = " if fields else f"[{position}] = "
        items.append(designator * (position != before + 1) + part.within(ASSIGNMENT))
    return f"{{{', '.join(items)}}}"


def literal(value: int | float, type: Type) -> Code:
    if type.is_real:
        sign = "-" * (math.copysign(1, value) < 0)
        if math.isfinite(value):
            digits = value if type.name == "double" else float(f"{value:.9g}")
            code = f"{digits!r}{_SUFFIXES[type.name]}"
        else:
            is_macro = struct.pack("d", abs(value)) == struct.pack("d", NAN_MACRO)
            name = "INFINITY" if math.isinf(value) else "NAN" if is_macro else "(0.0f / 0.0f)"
            code = f"({type.name})" * (type.name != "float") + sign + name
    elif type.name not in _SUFFIXES:
        code = f"({type.name}){int(value)}"
    elif value == -(1 << type.bits - 1):
        # C reads the most negative number as the negation of one that does not fit the type.
        return Code(f"{value + 1}{_SUFFIXES[type.name]} - 1", PRECEDENCE["-"])
    else:
        code = f"{value}{_SUFFIXES[type.name]}"
    return Code(code, PREFIX)
