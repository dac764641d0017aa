"""Finds what a program's kernels reach, by the names that each declaration mentions.

Names are not looked up by scope or type, so more may be kept than is needed, but not less.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

from devgraph.compiler.read.scanner.dialects import CUDA_CXX, TYPE_WORDS
from devgraph.compiler.read.scanner.entities import Entity, entities
from devgraph.compiler.read.scanner.structure import Scanner
from devgraph.compiler.read.tokens import Token

_BEFORE_A_VALUE = frozenset([
    "return", "else", "case", "do", "new", "delete", "sizeof", "throw", "goto", "and", "or", "not",
    "using", "namespace", "const", "volatile",
])  # fmt: skip
_POINTEES = TYPE_WORDS | {"void", "bool", "auto", "const", "volatile"}
_AFTER_A_VARIABLE = frozenset("=,;)[:>{")
# The language calls these with no mention of their names.
IMPLICIT = frozenset(["operator", "begin", "end", "get"])

Reached = set[str | Entity]
"""Entities, and the forms of names that `mentions` gives."""


def local_names(scanner: Scanner, entity: Entity) -> set[str]:
    """Returns what an entity plainly declares inside itself: parameters, variables and members."""
    texts, params = scanner.texts, entity.declaration.params or range(0)
    found = set()
    for at in entity.own_places():
        if texts[at + 1] not in _AFTER_A_VARIABLE or scanner.kind(at) != "name" or not at:
            continue
        before = at - 1
        while texts[before] in ("*", "&", "const"):
            before -= 1
        if scanner.kind(before) != "name" or texts[before] in _BEFORE_A_VALUE:
            continue
        # Elsewhere, `a * b` may be a product.
        starts = texts[before - 1] in (";", "{", "}", "const") and texts[at + 1] in ("=", ";")
        if before == at - 1 or texts[before] in _POINTEES or at in params or starts:
            found.add(texts[at])
    return found


def mentions(scanner: Scanner, entity: Entity) -> set[str]:
    """Returns an entity's names, each in the forms that say how it is used.

    Any use of `x` gives ".x", since it may mean a member. One that follows no `.` or `->` also
    gives "x", and unless it plainly means something local or a template's member, "&x".
    """
    texts, local = scanner.texts, local_names(scanner, entity)
    found = set()
    for at in entity.own_places():
        kind, text = scanner.tokens[at].kind, texts[at]
        if kind == "pragma":
            found.update(re.findall(r"\w+", text))
        elif kind == "name" and not (at == entity.declaration.name and entity.kind == "function"):
            found.add("." + text)
            if texts[at - 1] not in (".", "->"):
                found.add(text)
                is_member = texts[at - 1] == "::" and texts[at - 2] in (">", ">>")
                if not is_member and (text not in local or texts[at + 1] == "("):
                    found.add("&" + text)
    return found


def free_names(scanner: Scanner, entity: Entity) -> set[str]:
    """Returns the names in an entity that may mean something outside it and its class."""
    return {name[1:] for name in mentions(scanner, entity) if name[0] == "&"}


def declared_and_used(tokens: Sequence[Token]) -> tuple[set[str], set[str]]:
    """Returns the names that CUDA C++ declares outside functions, and those that it only uses."""
    scanner = Scanner(tokens, CUDA_CXX)
    outermost = entities(scanner)
    declared = {name for each in outermost for name in each.names}
    found = (free_names(scanner, each) for outer in outermost for each in (outer, *outer.members))
    return declared, set().union(*found) - declared


class Reach:
    """What a program's entities need of each other. Those in `excluded` are never reached."""

    def __init__(
        self, scanner: Scanner, outermost: list[Entity], excluded: Collection[Entity] = ()
    ) -> None:
        self._scanner, self._outermost = scanner, outermost
        self._mentions: dict[Entity, set[str]] = {}
        # An entity is needed once each of its conditions has something that is mentioned or kept.
        self._conditions: dict[Entity, list[Reached]] = {}
        self._waiting: dict[str | Entity, list[Entity]] = defaultdict(list)
        for outer in outermost:
            for entity in (outer, *outer.members):
                if entity not in excluded:
                    self._conditions[entity] = conditions = list(self._needed_if(entity, outer))
                    for cause in set().union(*conditions):
                        self._waiting[cause].append(entity)

    def mentions(self, entity: Entity) -> set[str]:
        if entity not in self._mentions:
            self._mentions[entity] = mentions(self._scanner, entity)
        return self._mentions[entity]

    def beyond(self, known: Collection[str | Entity], roots: Iterable[str | Entity]) -> Reached:
        """Returns the entities and mentions that `roots` add to those that are `known`."""
        found: Reached = set()
        todo = list(roots)
        while todo:
            each = todo.pop()
            if each in found or each in known:
                continue
            found.add(each)
            if isinstance(each, Entity):
                todo += self.mentions(each)
            for entity in self._waiting.get(each, ()):
                conditions = self._conditions[entity]
                if all(any(c in found or c in known for c in causes) for causes in conditions):
                    todo.append(entity)
        return found

    def _needed_if(self, entity: Entity, outer: Entity) -> Iterator[Reached]:
        is_function = entity.kind == "function"
        name = entity.names[0] if entity.names else ""
        owner = entity.qualifier.rpartition("::")[2] if entity is outer else entity.owner
        if entity is not outer or owner in self._types:
            yield {str(owner)} if entity is outer else {outer}
            if is_function and name != owner and name not in IMPLICIT | self._virtuals:
                yield {"." + name}
        elif is_function and name == "operator":
            params = {self._scanner.texts[at] for at in entity.declaration.params or ()}
            types = params.intersection(self._types) - local_names(self._scanner, entity)
            # Every kernel mentions `void`, so an operator on built-in types is always kept.
            yield {name, *(types or ["void"])}
        elif is_function:
            yield {"&" + name, *entity.names[1:]}
        else:
            # A kernel's own variable often has the name of one of the host's.
            is_plain = entity.kind == "variable" and not entity.is_const
            may_be_host = is_plain and self._scanner.dialect.is_cxx and not entity.is_marked
            is_operator = "operator" in entity.names and "std" not in entity.words
            yield {"void"} if is_operator else {"&" * may_be_host + each for each in entity.names}

    @cached_property
    def _types(self) -> frozenset[str]:
        """The names of the classes and enums that are defined. A typedef may hide in any type."""
        types = (each for each in self._outermost if each.kind == "type" and "{" in each.words)
        nested = (member.owner for each in self._outermost for member in each.members)
        return frozenset([*(name for each in types for name in each.names), *filter(None, nested)])

    @cached_property
    def _virtuals(self) -> frozenset[str]:
        members = (member for outer in self._outermost for member in outer.members)
        return frozenset(name for m in members if "virtual" in m.words for name in m.names)
