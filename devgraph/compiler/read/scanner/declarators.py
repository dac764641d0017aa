"""Tells apart the type, the qualifiers and the name of a variable, a parameter or a typedef."""

from __future__ import annotations

from typing import NamedTuple

from devgraph.compiler.read.scanner.declarations import Declaration
from devgraph.compiler.read.scanner.dialects import TYPE_OPERATORS, TYPE_WORDS
from devgraph.compiler.read.scanner.structure import Scanner

_POINTERS = ("*", "&", "&&")


class Declarator(NamedTuple):
    """One thing that is declared, such as `p` in `const unsigned int n = 1, *volatile p[4]`.

    Attributes:
        specifiers: The tokens that it shares with the others in its list: `const unsigned int`.
        span: Its own tokens: `*volatile p[4]`.
        name: The place of its name, if it has one.
        type: The words of the type that it starts from: ("unsigned", "int"). One word may be as
            long as "a::B<int>", and "{}" stands for the members of a struct that has no name.
        qualifiers: The places of all its qualifiers: `const` and `volatile`.
        own_qualifiers: Those that are about it or its elements, and not what they point to.
        pointers: How many `*` and `&` it has.
        arrays: What is inside each of its `[]`.
    """

    specifiers: range
    span: range
    name: int | None
    type: tuple[str, ...]
    qualifiers: tuple[int, ...]
    own_qualifiers: tuple[int, ...]
    pointers: int
    arrays: tuple[range, ...]


class _Specifiers(NamedTuple):
    span: range
    type: tuple[str, ...]
    qualifiers: tuple[int, ...]


def declarator(scanner: Scanner, span: range) -> Declarator:
    """Reads a declaration of one thing, as that of a parameter is."""
    specifiers = _specifiers(scanner, span)
    return _declarator(scanner, specifiers, range(specifiers.span.stop, span.stop))


def declarators(scanner: Scanner, declaration: Declaration) -> list[Declarator]:
    """Returns the variables or the type names that a declaration lists."""
    specifiers = _specifiers(scanner, declaration.head)
    spans = scanner.split(range(specifiers.span.stop, declaration.head.stop))
    return [_declarator(scanner, specifiers, span) for span in spans]


def parameters(scanner: Scanner, function: Declaration) -> list[Declarator]:
    span = function.params or range(0)
    if scanner.texts[span.start : span.stop] == ["void"]:
        return []
    return [declarator(scanner, part) for part in scanner.split(span) if part]


def _specifiers(scanner: Scanner, span: range) -> _Specifiers:
    """Reads words up to the first symbol, and gives back the last if it is the declared name.

    That needs no table of types, and also works where a macro stands for a qualifier.
    """
    texts, dialect = scanner.texts, scanner.dialect
    words: list[range] = []
    qualifiers: list[int] = []
    stop, resume, may_be_name = span.stop, span.start, False
    for at in scanner.outer(span):
        text, after_tag = texts[at], bool(words) and texts[words[-1].start] in dialect.tags
        if at < resume or scanner.kind(at) in ("string", "pragma"):
            continue
        if text in dialect.qualifiers:
            qualifiers.append(at)
        elif words and words[-1].stop == at and "::" in (text, texts[at - 1]) and not after_tag:
            words[-1] = range(words[-1].start, scanner.after(at))
        elif scanner.kind(at) == "name" or text == "::":
            is_keyword = text in TYPE_WORDS or text in TYPE_OPERATORS or text in dialect.tags
            may_be_name = bool(words) and not is_keyword and not after_tag
            words.append(range(at, scanner.after(at)))
        elif text in ("{", ":") and any(texts[word.start] in dialect.tags for word in words[-2:]):
            # A struct's definition, with any base classes.
            braces = (brace for brace in scanner.outer(range(at, span.stop)) if texts[brace] == "{")
            resume, may_be_name = next(braces, span.stop) + 1, False
            words += [range(at, at)] * after_tag
        else:
            stop = at
            break
    if may_be_name and texts[stop + (texts[stop] == "(")] not in _POINTERS:
        stop = words.pop().start
    spelt = tuple(scanner.spell(word) or "{}" for word in words)
    return _Specifiers(range(span.start, stop), spelt, tuple(at for at in qualifiers if at < stop))


def _declarator(scanner: Scanner, specifiers: _Specifiers, span: range) -> Declarator:
    texts = scanner.texts
    qualifiers, first_own = list(specifiers.qualifiers), 0
    name, pointers, arrays = None, 0, []
    at = span.start
    while (at := scanner.skip_attributes(at)) < span.stop and texts[at] not in ("=", "{"):
        text = texts[at]
        if text == "(" and (name is not None or texts[at - 1] == ")"):
            break  # These hold parameters or an initializer. Any others only group.
        if text in _POINTERS:
            name, pointers, first_own = None, pointers + 1, len(qualifiers)
        elif text == "[":
            arrays.append(scanner.inside(at))
        elif text in scanner.dialect.qualifiers:
            qualifiers.append(at)
        elif scanner.kind(at) == "name" and not arrays:
            name = at
        at = at + 1 if text == "(" else scanner.after(at)
    return Declarator(
        specifiers.span,
        span,
        name,
        specifiers.type,
        tuple(qualifiers),
        tuple(qualifiers[first_own:]),
        pointers,
        tuple(arrays),
    )
