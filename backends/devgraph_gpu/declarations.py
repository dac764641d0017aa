"""Reads from CUDA C++ text what the compilers do not report: names and qualifiers.

Macros and headers are not expanded, so a miss is normal and costs only a plainer message or a
needless edge.
"""

from __future__ import annotations

import re
from dataclasses import replace

from devgraph.backend import Param

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_VARIABLE = re.compile(r"([\w\s*:]+)\b(\w+)\s*(?:\[[^;=]*\]\s*)?(?:=|$)")
_STORAGE = re.compile(r"\b(?:__constant__|__device__|static)\b")
_BRACE = re.compile(r"\bnamespace\s+([\w:]+)\s*\{|[{}]")
_PARAM = re.compile(r"(.*[\s*])(\w+)\s*", re.DOTALL)
_QUALIFIER = re.compile(r"\b(?:const|volatile|__restrict__|__restrict|__grid_constant__)\b")
_TYPE_WORDS = frozenset(["char", "short", "int", "long", "float", "double", "unsigned", "signed"])


class Declarations:
    def __init__(self, text: str) -> None:
        self._text = _COMMENT.sub(" ", text)

    def qualifiers(self, variable: str) -> set[str]:
        """Returns the words that precede a variable's name in each of its declarations."""
        name = variable.rpartition("::")[2]
        found = [
            set(re.findall(r"\w+", match[1].rpartition("*")[2]))
            | set(re.findall(r"__\w+", match[1]))
            for statement in re.split(r"[;{}]|^\s*#.*$", self._text, flags=re.MULTILINE)
            if name in statement and _STORAGE.search(statement)
            if (match := _VARIABLE.match(statement.strip())) and match[2] == name
        ]
        return set.intersection(*found) if found else set()

    def scoped(self, kernel: str) -> str:
        """Returns a kernel's name with its namespaces, which `extern "C"` keeps out of a symbol."""
        pattern = rf"__global__[^;{{}}]*?\b{re.escape(kernel)}\s*\("
        head = re.search(pattern, self._text) if kernel.isidentifier() else None
        scopes: list[str | None] = []
        for brace in _BRACE.finditer(self._text, 0, head.start() if head else 0):
            if brace[0] != "}":
                scopes.append(brace[1])
            elif scopes:
                scopes.pop()
        return "::".join([*filter(None, scopes), kernel])

    def named(self, kernel: str, params: tuple[Param, ...]) -> tuple[Param, ...]:
        """Returns a kernel's parameters with their declared names and types, if those are plain."""
        name = re.escape(kernel.partition("<")[0].rpartition("::")[2].strip())
        heads = re.findall(rf"__global__[^;{{}}]*?\b{name}\s*\(([^()]*)\)\s*\{{", self._text)
        parts = [_PARAM.fullmatch(part) for part in heads[0].split(",")] if len(heads) == 1 else []
        if len(parts) != len(params):
            return params
        named = []
        for param, part in zip(params, parts, strict=True):
            declared = " ".join(_QUALIFIER.sub("", part[1]).split()) if part else ""
            if part and declared and part[2] not in _TYPE_WORDS and not _QUALIFIER.match(part[2]):
                # In a template specialization, the compiler's type says more than "T".
                spelt = param.type if "<" in kernel else declared.replace(" *", "*")
                param = replace(param, name=part[2], type=spelt)
                if spelt.removesuffix("*") in ("half", "__half") and param.size == 2:
                    # The compiler knows only the vendor's, and a program may define its own.
                    param = replace(param, dtype=param.dtype or "float16")
            named.append(param)
        return tuple(named)
