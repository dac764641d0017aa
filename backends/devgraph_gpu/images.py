"""Reads what a device binary holds, with every offset checked."""

from __future__ import annotations

import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from devgraph.backend import CompileError, Dims

ELF_MAGIC = b"\x7fELF"
OBJECT, FUNCTION = 1, 2

_HEADER = struct.Struct("<4sB13xH12xQQ6xHHHHH")
_SECTION = struct.Struct("<IIQ8xQQII16x")
_SEGMENT = struct.Struct("<8xQ16xQ16x")
_SYMBOL = struct.Struct("<IBBH8xQ")
_NOBITS = 8
_WRITABLE = 1


class BinaryParam(NamedTuple):
    """What a binary reveals of one parameter."""

    size: int
    kind: Literal["pointer", "float", "integer"] | None = None


@dataclass(frozen=True, slots=True)
class Contents:
    """A binary's symbols.

    Attributes:
        kernels: Each kernel's parameters, where they show. None if even the kernels do not.
        variables: Whether each variable is constant.
        statics: The symbols of writable variables that cannot be looked up by a C++ name, such
            as a function's static ones.
        required_blocks: The only block that a kernel accepts, for those that name one.
    """

    kernels: Mapping[str, tuple[BinaryParam, ...] | None] | None
    variables: Mapping[str, bool] = field(default_factory=dict)
    statics: Sequence[str] = ()
    required_blocks: Mapping[str, Dims] = field(default_factory=dict)


class Section(NamedTuple):
    type: int
    writable: bool
    data: bytes
    link: int
    info: int


class Symbol(NamedTuple):
    name: str
    type: int
    other: int
    size: int
    writable: bool
    section: int


def damaged(what: str) -> CompileError:
    return CompileError(f"the {what} is truncated or damaged")


def elf_sections(image: bytes, machine: int, what: str) -> list[Section]:
    """Returns the sections of a 64-bit ELF file for `machine`, which messages call `what`."""
    try:
        _, bits, found, segments, sections, _, segment_count, _, count, _ = _HEADER.unpack_from(
            image
        )
        if (bits, found) != (2, machine):
            raise CompileError(f"the ELF file is for another processor; expected a {what}")
        for index in range(segment_count):
            if sum(_SEGMENT.unpack_from(image, segments + index * _SEGMENT.size)) > len(image):
                raise damaged(what)
        result = []
        for index in range(count):
            at = sections + index * _SECTION.size
            _, kind, flags, offset, size, link, info = _SECTION.unpack_from(image, at)
            # The vendors' own section types include some that take no room in the file.
            if kind < _NOBITS and offset + size > len(image):
                raise damaged(what)
            data = image[offset : offset + size]
            result.append(Section(kind, bool(flags & _WRITABLE), data, link, info))
    except (struct.error, OverflowError):
        raise damaged(what) from None
    return result


def elf_symbols(sections: list[Section], table_type: int, what: str) -> list[Symbol]:
    """Returns the defined symbols in the tables of one section type."""
    symbols = []
    try:
        for table in (section for section in sections if section.type == table_type):
            names = sections[table.link].data
            for at, info, other, home, size in _SYMBOL.iter_unpack(table.data):
                if 0 < home < len(sections):
                    name = names[at : names.index(0, at)].decode()
                    writable = sections[home].writable
                    symbols.append(Symbol(name, info & 15, other, size, writable, home))
    except (struct.error, IndexError, ValueError):
        raise damaged(what) from None
    return symbols


def last_name(symbol: str) -> str | None:
    """Returns the name that a symbol ends in: "total" for "_ZZ1kPfE5total"."""
    for match in re.finditer(r"(?=([1-9]\d{0,5})(\w+)$)", symbol):
        if int(match[1]) == len(match[2]):
            return match[2]
    return None


def source_name(symbol: str) -> str | None:
    """Returns a symbol's C++ name, such as "ns::scale"; None for templates and internals."""
    if not symbol.startswith("_Z"):
        return symbol if symbol.isidentifier() and not symbol.startswith("__") else None
    nested = symbol.startswith("_ZN")
    rest = symbol[3 if nested else 2 :]
    parts = []
    while match := re.match(r"L?(\d{1,6})", rest):
        end = match.end() + int(match[1])
        parts.append(rest[match.end() : end])
        rest = rest[end:]
        if not nested:
            break
    if rest.startswith("I") or (nested and not rest.startswith("E")):
        return None
    return "::".join(p for p in parts if not p.startswith(("_GLOBAL__N", "_INTERNAL_"))) or None
