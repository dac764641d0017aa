"""Finds the kernels and variables among the declarations of CUDA C++, without parsing it all."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from devgraph.compiler import Token

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_ATTRIBUTES = {"__launch_bounds__", "__align__", "__attribute__", "alignas", "decltype"}
_TYPE_WORDS = {
    "void", "bool", "char", "short", "int", "long", "float", "double", "signed", "unsigned",
    "const", "volatile", "__restrict__", "__restrict",
}  # fmt: skip


class Declaration(NamedTuple):
    """A declaration outside functions and classes. `scope` is its namespaces, such as "a::b::"."""

    tokens: list[Token]
    scope: str


def declarations(tokens: Sequence[Token]) -> Iterator[Declaration]:
    """Cuts a program into pieces, which together are all of its tokens."""
    scopes: list[str] = []
    start = at = 0
    while at < len(tokens):
        text, head = tokens[at].text, tokens[start : min(at, start + 2)]
        scope, ends = "".join(scopes), text == ";" or tokens[at].kind == "pragma"
        if text == "{" and "namespace" in (token.text for token in head):
            words = [token.text for token in tokens[start:at]]
            name = "".join(words[words.index("namespace") + 1 :])
            scopes.append(name and f"{name}::")
            ends = True
        elif text == "{" and at - start == 2 and head[1].kind == "string":
            scopes.append("")
            ends = True
        elif text == "}":
            del scopes[-1:]
            ends = True
        elif text in _CLOSERS:
            ends = text == "{" and parameter_list(tokens[start:at]) is not None
            at = _closer(tokens, at)
        at += 1
        if ends or at >= len(tokens):
            yield Declaration(list(tokens[start:at]), scope)
            start = at


def _closer(tokens: Sequence[Token], at: int) -> int:
    depth = 0
    for index in range(at, len(tokens)):
        text = tokens[index].text
        depth += (text in _CLOSERS) - (text in (")", "]", "}"))
        if not depth:
            return index
    return len(tokens) - 1


def _outermost(tokens: Sequence[Token]) -> Iterator[int]:
    """Yields the places that are in no bracket, attribute or template's arguments."""
    at = angles = 0
    assigned = False
    while at < len(tokens):
        text = tokens[at].text
        if text in _ATTRIBUTES:
            at = _closer(tokens, at + 1)
        elif text == "<" and not assigned:
            angles += 1
        elif text in (">", ">>") and angles:
            angles = max(angles - len(text), 0)
        else:
            if not angles:
                assigned = text == "=" or (assigned and text != ",")
                yield at
            if text in _CLOSERS:
                at = _closer(tokens, at)
        at += 1


def parameter_list(tokens: Sequence[Token]) -> tuple[int, int] | None:
    """Returns where a function's parentheses are, or None for a variable or a type."""
    for at in _outermost(tokens):
        if tokens[at].text == "operator":
            start = next((i for i in range(at + 2, len(tokens)) if tokens[i].text == "("), at)
            return start, _closer(tokens, start)
        if tokens[at].text == "(":
            pointer = tokens[at + 1 : at + 2] and tokens[at + 1].text == "*"
            return None if pointer else (at, _closer(tokens, at))
        if tokens[at].text in ("=", "[", "{"):
            return None
    return None


def parameter_names(function: Sequence[Token]) -> tuple[str | None, ...]:
    start, end = parameter_list(function) or (0, 0)
    tokens = function[start + 1 : end]
    return tuple(None if at is None else tokens[at].text for at in declared_names(tokens))


def declared_names(tokens: Sequence[Token]) -> list[int | None]:
    """Returns where the name is in each declarator of a list, if it has one."""
    names: list[int | None] = []
    name, settled, words = None, False, 0
    for at in _outermost(tokens):
        token = tokens[at]
        if token.text == ",":
            names.append(name)
            name, settled = None, False
        elif token.text in ("=", "[", "{", "("):
            settled = True
        elif token.kind == "name" and not settled:
            words += 1
            name = None if token.text in _TYPE_WORDS or words == 1 else at
        elif token.text == "*" and not settled:
            name = None
    return [*names, name]
