"""Tokens of C and C++, each with its place in the user's source."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from devgraph.compiler.locations import error_at, line_marker

LEXEME = re.compile(
    r"""(?P<space>[ \t\f\v]+|\n)
      | (?P<comment>//[^\n]*|/\*.*?\*/)
      | (?P<unclosed>/\*.*)
      | (?P<string>"(?:\\.|[^"\\\n])*+"
          |(?:u8|[uUL])?R"(?P<fence>[^\s()\\"]{0,16})\(.*?\)(?P=fence)")
      | (?P<name>[^\W\d]\w*)
      | (?P<number>\.?[0-9](?:[eEpP][+-]|'?\w|\.)*+)
      | (?P<char>'(?:\\.|[^'\\\n])++')
      | (?P<symbol>\.\.\.|<<=|>>=|->\*?|\.\*|\+\+|--|<<|>>|&&|\|\||\#\#|::
          |[-+*/%&|^<>=!]=|["'][^\n]*|.)
    """,
    re.VERBOSE | re.DOTALL,
)
# Any white space, and then a whole directive, a lexeme or the end.
_DIRECTIVE = r"""\#(?://[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*+"|[^\n])*+"""
_UNEXPANDED = rf"\s*+(?:(?P<pragma>{_DIRECTIVE})|{LEXEME.pattern}|\Z)"
# A backslash that joins two lines.
SPLICE = re.compile(r"\\[ \t]*\n")


class Token(NamedTuple):
    """`kind` is "name", "number", "string", "char", "symbol" or "pragma" (a whole line)."""

    kind: str
    text: str
    file: str
    line: int


class Include(NamedTuple):
    """An `#include`. `path` is where the header is, and `macros` are those defined so far."""

    name: str
    quoted: bool
    path: str | None
    at: Token
    macros: Collection[str]


def tokenize(text: str, file: str = "<source>", line: int = 1) -> list[Token]:
    """Splits text that needs no preprocessing, and drops white space and comments."""
    tokens = []
    for match in LEXEME.finditer(text):
        kind = match.lastgroup or ""
        if kind in ("space", "comment"):
            line += match.group().count("\n")
        elif kind == "unclosed":
            raise error_at(Token(kind, "/*", file, line), "unterminated comment")
        else:
            tokens.append(Token(kind, match.group(), file, line))
            line += match.group().count("\n") if kind == "string" else 0
    return tokens


def tokenize_unexpanded(text: str) -> list[Token]:
    """Splits text that only another compiler can preprocess. It never raises, and keeps no lines.

    Each directive becomes one token of kind "pragma", so all branches of an `#if` are there.
    """
    matches = re.finditer(_UNEXPANDED, SPLICE.sub("", text), LEXEME.flags)
    kept = ((kind, m[kind]) for m in matches if (kind := m.lastgroup) and kind != "comment")
    return [Token(kind, lexeme, "", 0) for kind, lexeme in kept]


def untokenize(tokens: Iterable[Token]) -> str:
    """Joins tokens into text, with line markers that keep each at its place."""
    parts = []
    place = None
    for token in tokens:
        if (token.file, token.line) != place or token.kind == "pragma":
            parts.append("\n" + line_marker(token))
        parts.append(token.text + " ")
        place = None if token.kind == "pragma" or "\n" in token.text else (token.file, token.line)
    return "".join(parts) + "\n"
