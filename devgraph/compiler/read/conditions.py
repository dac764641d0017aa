"""Evaluates `#if`. pcpp's own evaluator has no bound on shifts and takes floats and strings."""

from __future__ import annotations

from collections.abc import Callable

from devgraph.compiler.ir.constants import COMPARISONS, PRECEDENCE, Number, fit, fold
from devgraph.compiler.ir.types import LONG, ULONG, Refusal, Type, common
from devgraph.compiler.read.literals import read_literal
from devgraph.compiler.read.tokens import Token

# None is a division by zero, which is an error only if it decides the result.
_Term = tuple[Number | None, Type]


def holds(tokens: list[Token], value_of: Callable[[str], int]) -> bool:
    """Takes the condition with its macros and `defined` replaced, and values for other names."""
    rest = [_resolved(token, value_of) for token in reversed(tokens)]
    value, _ = _conditional(rest)
    if rest:
        raise Refusal(f"unexpected '{rest[-1].text}' in #if")
    if value is None:
        raise Refusal("division by zero in #if")
    return bool(value)


def _resolved(token: Token, value_of: Callable[[str], int]) -> Token:
    if token.kind != "name":
        return token
    return token._replace(
        kind="value", text=str(1 if token.text == "true" else value_of(token.text))
    )


def _accept(rest: list[Token], text: str) -> bool:
    return bool(rest and rest[-1].text == text and rest.pop())


def _expect(rest: list[Token], text: str) -> None:
    if not _accept(rest, text):
        raise Refusal(f"expected '{text}' in #if")


def _conditional(rest: list[Token]) -> _Term:
    test, of = _binary(rest, 1)
    if not _accept(rest, "?"):
        return test, of
    yes = _conditional(rest)
    _expect(rest, ":")
    no = _conditional(rest)
    of, value = common(yes[1], no[1]), (yes if test else no)[0]
    return None if test is None or value is None else fit(value, of), of


def _binary(rest: list[Token], lowest: int) -> _Term:
    left, of = _unary(rest)
    while rest and (level := PRECEDENCE.get(rest[-1].text, 0)) >= lowest:
        op = rest.pop().text
        right, other = _binary(rest, level + 1)
        within = of if op in ("<<", ">>") else common(of, other)
        left, of = (
            fold(op, left, right, within),
            LONG if op in (*COMPARISONS, "&&", "||") else within,
        )
    return left, of


def _unary(rest: list[Token]) -> _Term:
    if not rest:
        raise Refusal("expected a value in #if")
    token = rest.pop()
    if token.text == "(":
        inner = _conditional(rest)
        _expect(rest, ")")
        return inner
    if token.text in ("+", "-", "~", "!"):
        value, of = _unary(rest)
        if token.text == "!":
            return fold("==", value, 0, of), LONG
        return fold("^", -1, value, of) if token.text == "~" else fold(token.text, 0, value, of), of
    if token.kind == "value":
        return int(token.text), LONG if int(token.text) < 1 << 63 else ULONG
    if token.kind in ("number", "char"):
        value, of = read_literal(token.kind, token.text)
        if of.is_integer:
            unsigned = of == ULONG or (token.kind == "number" and "u" in token.text.lower())
            return value, ULONG if unsigned else LONG
    raise Refusal(f"unexpected '{token.text}' in #if")
