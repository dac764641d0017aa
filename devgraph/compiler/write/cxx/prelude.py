"""Gathers the C++ that one program needs: parts of the library, and functions made to measure."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

_FILES = (
    "base",
    "groups",
    "integers",
    "reals",
    "conversions",
    "halves",
    "geometry",
    "atomics",
    "sub_groups",
)


class _Part(NamedTuple):
    text: str
    uses: frozenset[str]


@cache
def _library() -> dict[str, _Part]:
    """Splits the library at its `// == name` lines. A part uses only parts above it."""
    folder = Path(__file__).with_name("library")
    parts = {}
    for file in _FILES:
        pieces = re.split(r"(?m)^// == (\w+)\n", (folder / f"{file}.hpp").read_text("utf-8"))
        for name, text in zip(pieces[1::2], pieces[2::2], strict=True):
            parts[name] = _Part(text, frozenset(re.findall(r"dg_\w+", text)))
    return parts


class Prelude:
    def __init__(self) -> None:
        self._used = {"dg_base"}
        self._made: dict[tuple[str, str, str], str] = {}

    def use(self, name: str) -> str:
        """Notes that the program needs the library's part `dg_NAME`, and returns that name."""
        self._used.add(name := f"dg_{name}")
        return name

    def function(self, result: str, params: Sequence[str], body: str) -> str:
        """Returns the name of a function with this text, whose parameters are a0, a1 and so on."""
        declared = ", ".join(f"{param} a{index}" for index, param in enumerate(params))
        return self._made.setdefault((result, declared, body), f"dg_op{len(self._made)}")

    def library_text(self) -> str:
        wanted, chosen = set(self._used), []
        for name, part in reversed(_library().items()):
            if name in wanted:
                wanted |= part.uses
                chosen.append(part.text)
        return "".join(reversed(chosen))

    def functions_text(self) -> str:
        return "".join(
            f"DG_FN {result} {name}({params}) {{ {body} }}\n"
            for (result, params, body), name in self._made.items()
        )
