"""Gathers the C++ that one program needs: parts of the library, and functions made to measure."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from devgraph.compiler.output import Target

_FILES = ("base", "groups", "integers", "reals", "conversions", "geometry", "atomics")
_NAME = re.compile(r"\bdg_\w+")


@cache
def _parts() -> dict[str, str]:
    """Splits the library at its `// == name` lines. A part uses only parts above it."""
    folder = Path(__file__).with_name("library")
    parts: dict[str, str] = {}
    for file in _FILES:
        pieces = re.split(r"(?m)^// == (\w+)\n", (folder / f"{file}.hpp").read_text("utf-8"))
        parts.update(zip(pieces[1::2], pieces[2::2], strict=True))
    return parts


class Prelude:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.records: list[str] = []
        self._made: dict[tuple[str, str, str], str] = {}

    def function(self, result: str, params: Sequence[str], body: str) -> str:
        """Returns the name of a function with this text, whose parameters are a0, a1 and so on."""
        declared = ", ".join(f"{param} a{index}" for index, param in enumerate(params))
        return self._made.setdefault((result, declared, body), f"dg_op{len(self._made)}")

    def text(self, program: str) -> str:
        """Returns all that must precede `program`."""
        made = "".join(
            f"DG_FN {result} {name}({params}) {{ {body} }}\n"
            for (result, params, body), name in self._made.items()
        )
        parts = _parts()
        wanted = {"dg_base", *_NAME.findall(made), *_NAME.findall(program)}
        chosen = []
        for name in reversed(parts):
            if name in wanted:
                wanted.update(_NAME.findall(parts[name]))
                chosen.append(parts[name])
        head = f'#line 1 "<devgraph>"\n#define DG_GPU {int(self.target is Target.GPU)}\n'
        return head + "".join([*reversed(chosen), *self.records, made])
