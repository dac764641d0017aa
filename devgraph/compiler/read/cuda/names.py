"""Parses names, with their namespaces and template arguments, and finds what they mean."""

from __future__ import annotations

from abc import abstractmethod
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, TypeVar

from devgraph.compiler import ir
from devgraph.compiler.ir.constants import PRECEDENCE
from devgraph.compiler.ir.types import Refusal, Type
from devgraph.compiler.read.cuda import intrinsics, library
from devgraph.compiler.read.cuda.catalog import Entry
from devgraph.compiler.read.cuda.overloads import is_blurred
from devgraph.compiler.read.cuda.program import (
    Meaning,
    Names,
    Overloads,
    Program,
    TemplateArgument,
    key_of,
)
from devgraph.compiler.read.statements import Statements
from devgraph.compiler.read.tokens import Token
from devgraph.compiler.read.values import convert, load

_KEYWORDS = frozenset(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl const
    const_cast constexpr continue decltype default delete do double dynamic_cast else enum explicit
    extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast return short signed
    sizeof static static_assert static_cast struct switch template this throw true try typedef
    typeid typename union unsigned using virtual void volatile while xor
    xor_eq __attribute__""".split()  # noqa: SIM905
)
_MAX_DECLARATIONS = 4096
_Parsed = TypeVar("_Parsed")


class Lookup(Statements):
    """Reads one entry. `names` has what is declared inside it, over the given `names`."""

    names: ChainMap[str, Any]

    def __init__(self, program: Program, entry: Entry, names: Mapping[str, Meaning] = {}) -> None:
        super().__init__(entry.tokens, Token("end", "", *entry.tokens[-1][2:]))
        self.program, self.entry, self.records = program, entry, program.records
        self.names = ChainMap({}, dict(names))
        self._last: tuple[int, int, Meaning | Refusal] | None = None

    @abstractmethod
    def namespace_member(self) -> None:
        """Parses a declaration outside functions, other than a function's."""

    def reader(self, entry: Entry, names: Mapping[str, Meaning] = {}) -> Self:
        return type(self)(self.program, entry, names)

    def at_name(self) -> bool:
        return self.token.kind == "name" and self.peek() not in _KEYWORDS

    def attempt(self, parse: Callable[[], _Parsed]) -> _Parsed | None:
        """Returns what `parse` gives, or goes back to this place if it declines."""
        start = self.index
        try:
            return parse()
        except Refusal:
            self.index = start
            return None

    def meaning(self) -> Meaning:
        """Parses a name such as `x`, `ns::f<int>` or `Pair<T>::First`.

        The last answer is kept. Looking ahead would otherwise double the work for each `<`.
        """
        start = self.index
        if self._last is None or self._last[0] != start:
            found: Meaning | Refusal
            try:
                found = self._parse_name()
            except Refusal as refusal:
                found = refusal
            self._last = start, self.index, found
        _, self.index, found = self._last
        if isinstance(found, Refusal):
            raise found
        return found

    def _parse_name(self) -> Meaning:
        qualifier = "::" * self.accept("::")
        name = self.name()
        while self.peek() == "::" and name not in self.names:
            if not (namespace := self.program.catalog.namespace(name)):
                break
            self.take()
            qualifier, name = f"{qualifier}{namespace}::", self.name()
        scope: Mapping[str, Meaning] = self.names
        # Inside a template of a struct, its name can mean this instance or the template.
        if qualifier or name not in scope or (self.peek() == "<" and isinstance(scope[name], Type)):
            scope = self.outer_names(qualifier, name)
        while name in scope and self.accept("::"):
            outer = scope[name]
            if isinstance(outer, Type) and outer.record:
                scope, name = self.program.members.get(outer.record, {}), self.name()
            else:
                name += "::" + self.name()
        if name not in scope:
            raise Refusal(f"unknown name '{name}'")
        found = scope[name]
        return self.with_arguments(found) if isinstance(found, Overloads) else found

    def with_arguments(self, found: Overloads) -> Overloads:
        if self.peek() != "<":
            return found
        return replace(found, given=self.arguments_in_angles())

    def outer_names(self, qualifier: str, name: str) -> Names:
        """Returns `name` and the others that its declaration has, after parsing any arguments."""
        entries, spread = self.program.catalog.find(qualifier, name, self.entry)
        if self.program.catalog.leaks(name) and intrinsics.is_built_in(name):
            raise Refusal(f"it is unclear where a namespace's '{name}' hides the built-in")
        if not entries:
            if known := library.meaning(qualifier, name):
                return {name: known}
            entries = library.entries(name, self.here(-1), qualifier)
        if all(entry.params is not None for entry in entries):
            return {name: Overloads(name, tuple(entries), spread=spread)}
        if entries[0].position > self.entry.position or entries[0] is self.entry:
            raise Refusal(f"'{name}' is not declared yet")
        if entries[0].is_template:
            return self._instance(name, entries)
        first, *others = (self._declared_by(name, self.reader(entry), ()) for entry in entries)
        if any(other.get(name) != first.get(name) for other in others):
            raise Refusal(f"'{name}' has several meanings")
        return first

    def _instance(self, name: str, entries: list[Entry]) -> Names:
        """Parses the arguments of a template that is no function, and reads what they choose."""
        general, *special = entries
        if general.specialized or not all(entry.is_specialization for entry in special):
            raise Refusal(f"'{name}' is partly specialised")
        reader = self.reader(general)
        arguments = reader.template_head(self.arguments_in_angles())
        for entry in special:
            full = self.reader(general).template_head(self.specialized(entry))
            if key_of(full) == key_of(arguments):
                if is_blurred(self.program, *arguments):
                    raise Refusal(f"the specialisations of '{name}' are too alike")
                reader = self.reader(entry)
                reader.template_head(())
        names = self._declared_by(name, reader, arguments)
        if isinstance(of := names.get(name), Type) and of.record and of.record.tag == name:
            self.program.instances[of.record] = name, arguments
        return names

    def specialized(self, entry: Entry) -> tuple[TemplateArgument, ...]:
        """Returns the template arguments that an explicit specialisation spells out."""
        if not entry.specialized:
            return ()
        return self.reader(replace(entry, tokens=entry.specialized)).arguments_in_angles()

    def _declared_by(
        self, name: str, reader: Self, arguments: tuple[TemplateArgument, ...]
    ) -> Names:
        entry, declared = reader.entry, self.program.declared
        key = name if entry.scope is None else entry, key_of(arguments)
        if key not in declared and len(declared) < _MAX_DECLARATIONS:
            declared[key] = None
            with reader.scope():
                reader.namespace_member()
                declared[key] = dict(reader.names.maps[0])
        if (names := declared.get(key)) is None:
            raise Refusal(f"'{name}' cannot be read")
        return names

    def template_head(
        self, given: Sequence[TemplateArgument], deduced: Mapping[str, TemplateArgument] = {}
    ) -> tuple[TemplateArgument, ...]:
        """Parses `template <...>`, declares its parameters, and returns their values."""
        self.expect("template")
        self.expect("<")
        values: list[TemplateArgument] = []
        while not self.accept(">"):
            of = None if self.accept("class") or self.accept("typename") else self.specifiers().type
            name = self.name() if self.at_name() else ""
            default = self._template_argument() if self.accept("=") else None
            value = given[len(values)] if len(values) < len(given) else deduced.get(name, default)
            if value is None or isinstance(value, Type) != (of is None):
                raise Refusal(f"the template parameter '{name}' has no fitting value")
            if of and isinstance(value, ir.Constant):
                fitted = convert(value, of)
                if not isinstance(fitted, ir.Constant) or fitted.lanes != value.lanes:
                    raise Refusal(f"the value of '{name}' does not fit")
                value = fitted
            values.append(value)
            self.names[name] = value
            if self.peek() != ">":
                self.expect(",")
        if len(given) > len(values):
            raise Refusal("too many template arguments")
        return tuple(values)

    def arguments_in_angles(self) -> tuple[TemplateArgument, ...]:
        self.expect("<")
        given: list[TemplateArgument] = []
        while not self.close_angle():
            if given:
                self.expect(",")
            given.append(self._template_argument())
        return tuple(given)

    def close_angle(self) -> bool:
        if self.peek() == ">>":
            self.tokens[self.index : self.index + 1] = [self.token._replace(text=">")] * 2
        return self.accept(">")

    def _template_argument(self) -> TemplateArgument:
        if self.at_type():
            return self.type_name()
        value = load(self._binary(PRECEDENCE[">>"] + 1))
        if not (isinstance(value, ir.Constant) and value.type.is_integer):
            raise Refusal("a template argument must be a type or an integer")
        return value
