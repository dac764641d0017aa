"""Questions about the C++ expressions that the translator writes. Each answer errs toward "no"."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import lru_cache
from typing import NamedTuple

from devgraph.compiler import Function, Statement, Variable, tokenize

Words = tuple[str, ...]

INDEX_TYPES = frozenset(("dg_int", "dg_uint", "dg_long", "dg_ulong", "int"))
INTEGER_TYPES = INDEX_TYPES | {"dg_char", "dg_uchar", "dg_short", "dg_ushort", "bool"}
_SCALAR_TYPES = INTEGER_TYPES | {"float", "double", "dg_float", "dg_double"}

_ASSIGNMENTS = frozenset(("=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="))
_STEPS = frozenset(("++", "--"))
_GROUP_QUERIES = frozenset(("group_id", "local_size", "global_size", "num_groups"))
_ITEM_QUERIES = frozenset(("global_id", "local_id"))
_ARITHMETIC = frozenset(("dg_divide", "dg_modulo", "const_cast", "dg_vector", "dg_array"))
# The user's names end in an underscore and perhaps a number.
_TEMPLATE = re.compile(r"const_cast|dg_(?!\w*_\d*$)\w+")
_OPERAND_END = re.compile(r"[\w\]]")


@lru_cache(maxsize=4096)
def words_of(code: str) -> Words:
    return tuple(token.text for token in tokenize(code))


def codes_of(statement: Statement) -> Iterator[str]:
    """Yields every expression in a statement and in those that it holds."""
    for part in walk(statement):
        yield from (part.code, part.step, (part.variable and part.variable.init) or "")


def walk(statement: Statement) -> Iterator[Statement]:
    pending = [statement]
    while pending:
        yield (found := pending.pop())
        pending += reversed(found.body)


def variables_of(function: Function) -> list[Variable]:
    return [*function.params, *(part.variable for part in walk(function.body) if part.variable)]


def split(words: Words, separators: Set[str]) -> tuple[list[Words], list[str]]:
    """Cuts at the separators that are in no bracket. Returns the pieces and those separators."""
    pieces, found = [], []
    start = 0
    opened: list[str] = []
    for at, word in enumerate(words):
        if word in ("(", "[", "{") or (word == "<" and _TEMPLATE.fullmatch(words[at - 1])):
            opened.append(word)
        elif word in (")", "]", "}"):
            opened.pop()
        elif word in (">", ">>") and opened[-1:] == ["<"]:
            del opened[-len(word) :]
        elif not opened and word in separators:
            pieces.append(words[start:at])
            found.append(word)
            start = at + 1
    return [*pieces, words[start:]], found


def bare(words: Words) -> Words:
    """Removes parentheses around the whole expression."""
    while words[:1] == ("(",) and words[-1] == ")" and _balanced(words[1:-1]):
        words = words[1:-1]
    return words


def _balanced(words: Words) -> bool:
    depth = 0
    for word in words:
        depth += (word == "(") - (word == ")")
        if depth < 0:
            return False
    return True


GLOBAL_ID = "dg_ctx.origin.x"
_IDS = {words_of("dg_ctx.global_id(0U)"): GLOBAL_ID, words_of("dg_ctx.local_id(0U)"): "0"}


def item_index(words: Words, variables: Mapping[str, Variable]) -> tuple[str, str] | None:
    """For a work-item's id along x, returns its type and its value for the first item."""
    types = []
    # Follows copies and casts back to their origin. The first type is that of the expression.
    while True:
        words = bare(words)
        if len(words) == 1 and (variable := variables.get(words[0])):
            words = words_of(variable.init or "")
            changes = variable.writes or variable.addressed or variable.name in words
            if changes or variable.type not in INDEX_TYPES:
                return None
            types.append(variable.type)
        elif len(words) > 3 and words[0] == "(" and words[1] in INDEX_TYPES and words[2] == ")":
            types.append(words[1])
            words = words[3:]
        else:
            offset = _IDS.get(words)
            return None if offset is None else (types[0] if types else "int", offset)


class Reads(NamedTuple):
    """What an expression with no effect depends on."""

    variables: frozenset[str]
    item: bool
    memory: bool


def reads(words: Words, variables: Mapping[str, Variable]) -> Reads | None:
    """Returns None unless the expression surely has no effect."""
    names = set()
    item = memory = pointers = calls = False
    for at, word in enumerate(words):
        before, after = words[at - 1] if at else "", words[at + 1 : at + 3]
        if word in _ASSIGNMENTS or word in _STEPS or word.startswith('"'):
            return None
        if word == "dg_ctx":
            if after[:1] != (".",) or after[1] not in _GROUP_QUERIES | _ITEM_QUERIES:
                return None
            item |= after[1] in _ITEM_QUERIES
        elif word in variables and before != ".":
            variable = variables[word]
            names.add(word)
            pointers |= variable.type not in _SCALAR_TYPES
            memory |= variable.shared and not variable.type.startswith("dg_array<")
        elif word == "*" and after[:1] == (")",):
            pointers = True
        elif word in ("[", "->", "const_cast") or (
            word == "*" and not _OPERAND_END.match(before[-1:])
        ):
            # After `)`, a star may multiply or may follow a cast. Only a pointer makes it matter.
            memory |= word != "*" or before != ")" or _may_point(words[at + 1 :], variables)
            pointers |= word == "const_cast"
        elif word.isidentifier() and after[:1] in (("(",), ("<",)) and before != ".":
            calls |= word not in _ARITHMETIC and word not in _SCALAR_TYPES
    # A built-in function can only load, store or print through a pointer.
    if calls and (pointers or memory):
        return None
    return Reads(frozenset(names), item, memory)


def _may_point(words: Sequence[str], variables: Mapping[str, Variable]) -> bool:
    return any(
        variables[word].type not in _SCALAR_TYPES if word in variables else word in ("&", "*")
        for word in words
    )


def may_wait(words: Words) -> bool:
    """Whether an expression has a barrier, or calls a function of the program's, which may."""
    return any(
        word == "dg_ctx" and (words[at + 1] != "." or words[at + 2] == "barrier")
        for at, word in enumerate(words)
    )


def assignment(words: Words) -> tuple[str, Words] | None:
    """Returns the name and the other operand of `name op= value`, `name++` or `++name`."""
    words = bare(words)
    if len(words) == 2 and _STEPS.intersection(words):
        return words[words[0] in _STEPS], ()
    if len(words) > 2 and words[1] in _ASSIGNMENTS:
        return words[0], words[2:]
    return None
