"""Finds where a declaration ends, and whether it is a function's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from devgraph.compiler.read.scanner.structure import Scanner

# After one of these, parentheses no longer hold the parameters of the thing that is declared.
_PAST_PARAMETERS = frozenset([",", "["])
_PAST_CXX_PARAMETERS = _PAST_PARAMETERS | {":", "->", "noexcept", "throw"}


class Declaration(NamedTuple):
    """A declaration or a definition.

    Attributes:
        span: All of its tokens.
        head: Those before the `;` or the function's body that ends it.
        words: The outer tokens of the head, up to any initializer.
        name, params: For a function, the place of its name and what is inside its parentheses.
        body: For a function's definition, what is inside its braces.
    """

    span: range
    head: range
    words: frozenset[str]
    name: int | None
    params: range | None
    body: range | None


def outermost_declarations(scanner: Scanner) -> Iterator[Declaration]:
    """Cuts a program into the declarations outside functions and classes, leaving no token out.

    A pragma, and the start and the end of a namespace or of `extern "C" { }`, each count as one.
    """
    start = 0
    while start < len(scanner.tokens):
        declaration = declaration_from(scanner, start)
        yield declaration
        start = declaration.span.stop


def declaration_around(scanner: Scanner, at: int) -> Declaration:
    """Returns the declaration, at any depth, that has a keyword such as `static` at this place."""
    while at and scanner.texts[at - 1] not in (";", "{", "}", ":"):
        if scanner.kind(at - 1) == "pragma":
            break
        at -= 1
    return declaration_from(scanner, at)


def declaration_from(scanner: Scanner, start: int) -> Declaration:
    """Reads a declaration from this place to its end."""
    texts, end = scanner.texts, len(scanner.tokens)
    words: set[str] = set()
    name = params = body = previous = None
    past = _PAST_CXX_PARAMETERS if scanner.dialect.is_cxx else _PAST_PARAMETERS
    for at in scanner.outer(range(start, end)):
        text = texts[at]
        if text in (";", "}") or (at == start and scanner.kind(at) == "pragma"):
            end = at
            break
        if "=" in words:
            continue
        if text == "{" and _ends_head(scanner, at, words):
            end, body = at, scanner.inside(at) if "(" in words else None
            break
        # The last parentheses count, since earlier ones may belong to a macro that is not expanded.
        if text == "(" and previous is not None and words.isdisjoint(past):
            found = _function_name(scanner, previous, at)
            name, params = (name, params) if found is None else (found, scanner.inside(at))
        words.add(text)
        previous = at
    stop = min(1 + (end if body is None else body.stop), len(scanner.tokens))
    return Declaration(range(start, stop), range(start, end), frozenset(words), name, params, body)


def _ends_head(scanner: Scanner, brace: int, words: set[str]) -> bool:
    """Whether a brace opens a function's body, a namespace or an `extern "C"`."""
    if "(" in words:
        # In `Pair::Pair(int n) : first{n} {}`, only the last brace does.
        return ":" not in words or scanner.texts[brace - 1] in (")", "}", "...")
    return scanner.dialect.is_cxx and ("namespace" in words or scanner.kind(brace - 1) == "string")


def _function_name(scanner: Scanner, previous: int, opener: int) -> int | None:
    """Returns the name whose parameters start at `opener`, given the outer place before that."""
    first = opener + 1
    if scanner.texts[first] in ("*", "&", "-") or scanner.kind(first) in ("number", "char"):
        return None  # A variable, as in `int (*p)[4]` or `int n(4)`.
    closer = scanner.closer[opener]
    if scanner.texts[closer - 3 : closer - 1] == ["::", "*"] and scanner.texts[closer + 1] == "(":
        return None  # A pointer to a method, as in `int (A::*p)()`.
    if scanner.texts[previous] == "(" and len(scanner.inside(previous)) == 1:
        return previous + 1
    return previous if scanner.kind(previous) == "name" else None
