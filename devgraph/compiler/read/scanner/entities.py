"""Cuts a program into the pieces that can be left out one by one, and says what each declares."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from devgraph.compiler.read.scanner.declarations import (
    Declaration,
    declaration_from,
    outermost_declarations,
)
from devgraph.compiler.read.scanner.declarators import declarators
from devgraph.compiler.read.scanner.dialects import CONST, TYPE_WORDS
from devgraph.compiler.read.scanner.structure import Scanner

Kind = Literal["frame", "function", "variable", "type", "using", "other"]
_ON_DEVICE = ("__device__", "__global__", "__constant__", "__shared__", "__managed__")
_ACCESS = ("public", "private", "protected")
_AFTER_PARAMETERS = frozenset([
    ";", "{", "=", ":", "->", "&", "&&", "const", "volatile", "noexcept", "throw", "override",
    "final", "try", "requires",
])  # fmt: skip


@dataclass(eq=False, slots=True)
class Entity:
    """A declaration outside functions.

    Attributes:
        kind: A "frame" is a pragma, or the start or the end of a namespace or of `extern "C" { }`.
            "using" is a `using namespace` directive. What is not understood is "other".
        names: What it declares, without scopes. All operator functions are called "operator".
        qualifier: What stands before a function's or a variable's name, as "a::B" in `a::B<T>::f`.
        is_const: Whether it is a variable that cannot change.
        members: For a class, its functions, static variables and typedefs, with those of the
            classes in it. Data members are no entities, since the layout needs them all.
        owner: For a member, the name of its class.
    """

    declaration: Declaration
    kind: Kind
    names: tuple[str, ...] = ()
    qualifier: str = ""
    is_const: bool = False
    members: list[Entity] = field(default_factory=list)
    owner: str | None = None

    @property
    def words(self) -> frozenset[str]:
        return self.declaration.words

    @property
    def is_marked(self) -> bool:
        """Whether CUDA C++ gives it to the device."""
        return not self.words.isdisjoint(_ON_DEVICE)

    def own_places(self) -> Iterator[int]:
        """Yields the places of its tokens that belong to none of its members."""
        start = self.declaration.span.start
        for member in self.members:
            yield from range(start, member.declaration.span.start)
            start = member.declaration.span.stop
        yield from range(start, self.declaration.span.stop)


def entities(scanner: Scanner) -> list[Entity]:
    """Returns a program's outermost entities, which hold all of its tokens."""
    return [_entity(scanner, each) for each in outermost_declarations(scanner)]


def _entity(scanner: Scanner, declaration: Declaration) -> Entity:
    texts, (span, head, words, name, params, body) = scanner.texts, declaration
    if body is None and (texts[head.stop] == "{" or (not head and texts[span.start] != ";")):
        return Entity(declaration, "frame")
    if texts[head.stop] == "}" or "static_assert" in words or "_Static_assert" in words:
        return Entity(declaration, "other")
    if scanner.dialect.is_cxx and not words.isdisjoint(("using", "namespace")):
        if {"using", "namespace"} <= words:
            return Entity(declaration, "using")
        aliases = [at for at in scanner.outer(head) if texts[at + 1] == "=" and "=" in words]
        places = aliases[:1] or [[*scanner.outer(part)][-1] for part in scanner.split(head) if part]
        return Entity(declaration, "type", tuple(texts[at] for at in places))
    if name is not None and params is not None and "typedef" not in words:
        return _function(scanner, declaration, name, params)

    declared = [each for each in declarators(scanner, declaration) if each.name is not None]
    places = [each.name for each in declared if each.name is not None]
    tags = tuple(_tags(scanner, head))
    names = (*tags, *(texts[at] for at in places))
    if tags or words & {"typedef", "friend"} or not places:
        members = list(_members(scanner, head))
        return Entity(declaration, "type" if names else "other", names, members=members)
    is_const = "constexpr" in words or all(
        any(texts[at] in CONST for at in each.own_qualifiers) for each in declared
    )
    return Entity(declaration, "variable", names, _qualifier(scanner, head, places[0]), is_const)


def _function(scanner: Scanner, declaration: Declaration, name: int, params: range) -> Entity:
    """Reads what has a name and then parentheses, which is mostly a function."""
    texts, head = scanner.texts, declaration.head
    before = range(head.start, name)
    if declaration.body is None:
        follower = texts[scanner.skip_attributes(params.stop + 1)]
        if follower not in _AFTER_PARAMETERS or texts[name] in TYPE_WORDS:
            return Entity(declaration, "other")
        if follower == "->" and "auto" not in declaration.words:
            return Entity(declaration, "type", (texts[name],))  # A deduction guide.
        specifiers = {texts[at] for at in scanner.outer(before)}
        is_const = specifiers & CONST and not specifiers & {"*", "&", "template"}
        if is_const and params and follower == ";":
            return Entity(declaration, "variable", (texts[name],), is_const=True)  # const T n(N);
    names = (texts[name], *_tags(scanner, before))
    return Entity(declaration, "function", names, _qualifier(scanner, head, name))


def _qualifier(scanner: Scanner, head: range, name: int) -> str:
    outer = [scanner.texts[at] for at in scanner.outer(range(head.start, name))]
    outer, parts = outer[:-1] if outer[-1:] == ["~"] else outer, []
    while len(outer) > 1 and outer[-1] == "::" and outer[-2] != "void":
        parts.append(outer[-2])
        del outer[-2:]
    return "::".join(reversed(parts))


def _tags(scanner: Scanner, head: range) -> Iterator[str]:
    """Yields the tags and the enumerators that a declaration introduces."""
    texts, dialect = scanner.texts, scanner.dialect
    # In C, those among a struct's members are visible outside it too.
    for at in scanner.outer(head) if dialect.is_cxx else head:
        if texts[at] not in dialect.tags:
            continue
        tag = end = scanner.skip_attributes(at + 1)
        if texts[tag] in dialect.tags:
            tag = end = tag + 1
        if scanner.kind(tag) == "name":
            while texts[end := scanner.after(tag)] == "::":
                tag = end + 1
            if texts[end] in ("{", ":", ";", "final"):
                yield texts[tag]
        if texts[at] == "enum" and texts[end] in ("{", ":"):
            for brace in [each for each in range(end, head.stop) if texts[each] == "{"][:1]:
                yield from (texts[part.start] for part in scanner.split(scanner.inside(brace)))


def _members(scanner: Scanner, head: range) -> Iterator[Entity]:
    texts, outer = scanner.texts, list(scanner.outer(head))
    brace = next((at for at in outer if texts[at] in ("{", "=", "enum")), None)
    if not scanner.dialect.is_cxx or brace is None or texts[brace] != "{":
        return
    owner, body = next(_tags(scanner, head), ""), scanner.inside(brace)
    at = body.start
    while at < body.stop:
        if texts[at] in _ACCESS and texts[at + 1] == ":":
            at += 2
            continue
        member = _entity(scanner, declaration_from(scanner, at))
        at, member.owner = member.declaration.span.stop, owner
        if member.members:
            yield from member.members
        elif at <= body.stop and _takes_no_room(scanner, member):
            yield member


def _takes_no_room(scanner: Scanner, member: Entity) -> bool:
    """Whether a member is surely not one of an object's data."""
    if member.words & {"static", "typedef", "using", "friend"}:
        return True
    if member.kind != "function":
        return False
    # `T (x);` is data. Only constructors, destructors and conversions have no type before the name.
    outer = scanner.outer(range(member.declaration.head.start, member.declaration.name or 0))
    has_type = any(scanner.texts[at] not in scanner.dialect.qualifiers for at in outer)
    return has_type or member.names[0] in (member.owner, "operator")
