"""Parses what C++ and CUDA add to types: specifiers, references, structs' members and enums."""

from __future__ import annotations

from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.ir.constants import fit
from devgraph.compiler.ir.types import INT, VOID, Composite, Refusal, Type, number, pointer
from devgraph.compiler.read.components import element
from devgraph.compiler.read.cuda.catalog import entry_of
from devgraph.compiler.read.cuda.names import Lookup
from devgraph.compiler.read.cuda.program import Names, Overloads
from devgraph.compiler.read.declarators import (
    Attributes,
    Declared,
    arithmetic_type,
    with_qualifiers,
)
from devgraph.compiler.read.operators import binary
from devgraph.compiler.read.scanner.declarations import declaration_from
from devgraph.compiler.read.scanner.dialects import CUDA_CXX
from devgraph.compiler.read.scanner.structure import Scanner
from devgraph.compiler.read.values import constant, known_number, load

# Stands in `Declared.storage` for a reference. `type` is then what it refers to.
REFERENCE = "&"

_QUALIFIERS = {
    "const": "const", "volatile": "volatile", "__restrict__": "restrict", "__restrict": "restrict",
}  # fmt: skip
_STORAGE = frozenset(
    """typedef static extern constexpr auto inline register __inline__ __inline __forceinline__
    __noinline__ __global__ __device__ __host__ __shared__ __constant__
    __grid_constant__""".split()  # noqa: SIM905
)
_WORDS = ("void", "char", "short", "int", "long", "float", "double", "signed", "unsigned")
_ATTRIBUTES = ("__attribute__", "__align__", "alignas", "__launch_bounds__")
_STARTS = {*_QUALIFIERS, *_STORAGE, *_WORDS, *_ATTRIBUTES, *CUDA_CXX.tags, "bool", "typename"}
# A struct with one of these members is not plain data.
_NOT_PLAIN = frozenset(("virtual", "friend", "mutable", "~", "explicit"))


class Types(Lookup):
    """For `auto`, a `Declared` has the type void, and "auto" in its storage."""

    def at_type(self, ahead: int = 0) -> bool:
        if self.peek(ahead) in _STARTS:
            return True
        start = self.index
        self.index += ahead
        found = self.attempt(self.meaning) if self.at_name() or self.peek() == "::" else None
        self.index = start
        return isinstance(found, Type)

    def attributes(self, into: Attributes) -> None:
        while (word := self.peek()) in _ATTRIBUTES:
            if word == "__attribute__":
                super().attributes(into)
                continue
            self.take()
            if word == "__launch_bounds__":
                self.skip_brackets()
            else:
                self._attribute("aligned", into)

    def _attribute(self, name: str, into: Attributes) -> None:
        if name == "noinline":
            raise Refusal("the IR's helpers are inlined, so their variables would share one frame")
        super()._attribute(name, into)

    def skip_brackets(self) -> None:
        """Passes over the bracket that comes next, up to its partner."""
        depth = 0
        while True:
            text = self.take().text
            depth += (text in ("(", "[", "{")) - (text in (")", "]", "}"))
            if depth <= 0:
                return

    def specifiers(self) -> Declared:
        found = Declared(VOID, "", set())
        words: list[str] = []
        qualifiers: set[str] = set()
        base = None
        while True:
            self.attributes(found.attributes)
            text = self.peek()
            if text in _QUALIFIERS:
                qualifiers.add(_QUALIFIERS[self.take().text])
            elif text in _STORAGE:
                found.storage.add(self.take().text)
                if text == "extern" and self.token.kind == "string":
                    self.take()
                base = VOID if text == "auto" else base
            elif base is None and text in _WORDS:
                words.append(self.take().text)
            elif base is not None or words:
                break
            else:
                start, base = self.index, self._named_type()
                found.spelling = "".join(token.text for token in self.tokens[start : self.index])
        found.type = with_qualifiers(base or arithmetic_type(words), qualifiers)
        found.spelling = found.spelling if found.spelling.isidentifier() else str(found.type.plain)
        return found

    def _named_type(self) -> Type:
        if self.accept("bool"):
            return number("bool")
        if self.peek() in CUDA_CXX.tags:
            keyword, found = self.take().text, Attributes()
            scoped = keyword == "enum" and (self.accept("class") or self.accept("struct"))
            self.attributes(found)
            start, tag = self.index, self.name() if self.at_name() else ""
            if keyword == "enum" and self.peek() in ("{", ":"):
                return self._enumerators(tag, scoped)
            if self.peek() in ("{", ":", ";"):
                return self._struct(Composite(tag, keyword == "union", self.here(-1)), found)
            self.index = start
        self.accept("typename")
        meaning = self.meaning()
        if not isinstance(meaning, Type):
            raise Refusal("expected a type")
        return meaning

    def _enumerators(self, tag: str, scoped: bool) -> Type:
        """An enum is the integer type that it promotes to, or that it is given."""
        self.program.has_enum = True
        fixed = self.type_name() if self.accept(":") else None
        of = fixed or INT
        self.expect("{")
        value: ir.Expression = constant(INT, -1)
        values: dict[str, ir.Expression] = {}
        with self.scope():
            while not self.accept("}"):
                name = self.name()
                following = binary("+", value, constant(INT, 1), self.here())
                value = load(self._conditional()) if self.accept("=") else following
                known = known_number(value)
                if not (of.is_integer and isinstance(known, int) and fit(known, of) == known):
                    raise Refusal(f"'{name}' does not fit in '{of}'")
                values[name] = constant(of, known)
                # Until the closing brace, an enumerator has the type of its value.
                self.declare(name, values[name] if fixed else value)
                if self.peek() != "}":
                    self.expect(",")
        self.names.update({f"{tag}::{name}": each for name, each in values.items()})
        self.names.update({tag: of} if scoped else {tag: of, **values})
        if self.peek() in _ATTRIBUTES:
            raise Refusal("an enum has attributes")
        return of

    def _struct(self, record: Composite, found: Attributes) -> Type:
        if self.program.catalog.packs and self.entry.scope is not None:
            raise Refusal("#pragma pack")
        of = self.names[record.tag] = Type("record", record=record)
        self.records.append(record)
        self.expect("{")
        with self.scope():
            fields = self._members_of(record)
            own: Names = dict(self.names.maps[0])
        self.program.members[record] = {
            n: m for n, m in own.items() if not isinstance(m, ir.Element)
        }
        if any(isinstance(each, Overloads) for each in own.values()):
            # Its functions are read later, and see all that is in scope here.
            self.program.declared[record] = {**self.names, **own}
        self.attributes(found)
        # An empty struct takes a byte.
        self._lay_out(record, fields or [Declared(number("char"), "", set(), name="0")], found, 0)
        return of

    def _members_of(self, record: Composite) -> list[Declared]:
        """Declares the members, and returns the fields."""
        fields: list[Declared] = []
        scanner = Scanner([], CUDA_CXX)
        while not self.accept("}"):
            if self.peek() in ("public", "private", "protected"):
                self.take()
                self.expect(":")
                continue
            # Reading a member may have split a `>>`, and so moved the tokens.
            if len(scanner.tokens) != len(self.tokens):
                scanner = Scanner(list(self.tokens), CUDA_CXX)
            found = declaration_from(scanner, self.index)
            entry = entry_of(scanner, found, self.entry.scope, self.entry.position)
            if found.words & _NOT_PLAIN or entry.name in (record.tag or None, "operator="):
                raise Refusal(f"'{record.tag}' is not plain")
            if (
                entry.name
                and found.body is None
                and "," in (scanner.texts[at] for at in scanner.outer(found.span))
            ):
                raise Refusal(f"'{entry.name}' is declared in a list")
            if entry.name:
                earlier = self.names.maps[0].get(entry.name)
                entries = earlier.entries if isinstance(earlier, Overloads) else ()
                self.names[entry.name] = Overloads(entry.name, (*entries, entry), record)
                self.index = found.span.stop
            elif found.words & {"static", "typedef", "using", "static_assert"}:
                self.namespace_member()
            elif not self.accept(";"):
                fields += self._fields(len(fields))
        return fields

    def _fields(self, count: int) -> list[Declared]:
        base, fields = self.specifiers(), []
        if self.peek() == ";" and base.type.record and not base.type.record.tag:
            fields.append(replace(base, name=f"{count}anonymous"))
        while not self.accept(";"):
            fields.append(self.declarator(base))
            if fields[-1].storage:
                raise Refusal(f"'{fields[-1].name}' cannot be a field")
            # Without an object, only `sizeof` can use it.
            self.names[fields[-1].name] = self.stand_in(fields[-1].type)
            if self.peek() != ";":
                self.expect(",")
        return fields

    def stand_in(self, of: Type) -> ir.Expression:
        """Returns an object that is good only for its type."""
        return element(ir.Constant(pointer(of), (0,)), self.here())

    def declarator(self, base: Declared, named: bool = True) -> Declared:
        base = replace(base, storage=set(base.storage))
        if self.accept("&"):
            base.storage.add(REFERENCE)
        found = super().declarator(base, named)
        if "constexpr" in found.storage:
            found.type = found.type.qualified(const=True)
        return found

    def _qualifiers(self, found: Declared) -> set[str]:
        qualifiers = set()
        while self.peek() in _QUALIFIERS:
            qualifiers.add(_QUALIFIERS[self.take().text])
        if self.previous.text != "[" and self.accept("&"):
            found.storage.add(REFERENCE)
        return qualifiers

    def _params(self) -> list[Declared]:
        raise Refusal("a function's type, or an initialiser in parentheses")
