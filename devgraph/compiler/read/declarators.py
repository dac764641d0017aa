"""Parses types: specifiers, attributes, structs, enums and declarators."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace

from devgraph.compiler.ir.builtins import SUB_GROUP_WIDTH
from devgraph.compiler.ir.types import (
    INT,
    UINT,
    VOID,
    Composite,
    Field,
    Refusal,
    Type,
    number,
    pointer,
)
from devgraph.compiler.read.cursor import Cursor, unknown
from devgraph.compiler.read.values import constant

_SPACES = {
    prefix + s: s for s in ("global", "local", "constant", "private") for prefix in ("", "__")
}
_QUALIFIERS = {
    **{
        form.format(q): q
        for q in ("const", "volatile", "restrict")
        for form in ("{}", "__{}", "__{}__")
    },
    **_SPACES,
}
_STORAGE = {
    **{
        word: word
        for word in ("typedef", "static", "extern", "inline", "kernel", "register", "auto")
    },
    **{"__kernel": "kernel", "__inline": "inline", "__inline__": "inline"},
}
_WORDS = ("void", "char", "short", "int", "long", "float", "double", "signed", "unsigned")
_SYNONYMS = {
    "": "int", "int short": "short", "int long": "long", "long long": "long",
    "int long long": "long",
}  # fmt: skip
_STARTS = {*_QUALIFIERS, *_STORAGE, *_WORDS, "struct", "union", "enum", "__attribute__"}
# Attributes that change no result.
_HINTS = (
    "always_inline", "noinline", "unused", "used", "const", "pure", "vec_type_hint", "nosvm",
    "work_group_size_hint", "opencl_unroll_hint", "fallthrough", "convergent", "may_alias",
)  # fmt: skip
_MAX_BYTES = 1 << 31


@dataclass(slots=True)
class Attributes:
    align: int = 0
    packed: bool = False
    required_block: tuple[int, int, int] | None = None
    sub_group_size: int | None = None

    @property
    def change_layout(self) -> bool:
        return bool(self.align or self.packed)


@dataclass(slots=True)
class Declared:
    """Specifiers, or one declarator. `params` is set for a function, and `type` is its result.

    `spelling` is the base type as the user wrote it.
    """

    type: Type
    spelling: str
    storage: set[str]
    attributes: Attributes = field(default_factory=Attributes)
    name: str = ""
    params: list[Declared] | None = None


class Declarators(Cursor, ABC):
    """`records` has the structs and unions so far, each after those that it holds."""

    records: list[Composite]

    @abstractmethod
    def integer(self, what: str) -> int:
        """Parses an integer constant expression; `what` names it in an error."""

    def at_type(self, ahead: int = 0) -> bool:
        text = self.peek(ahead)
        return text in _STARTS or isinstance(self.names.get(text), Type)

    def attributes(self, into: Attributes) -> None:
        while self.accept("__attribute__"):
            self.expect("(")
            self.expect("(")
            while not self.accept(")"):
                self._attribute(self.take().text.strip("_"), into)
                self.accept(",")
            self.expect(")")

    def _attribute(self, name: str, into: Attributes) -> None:
        if name == "packed":
            into.packed = True
        elif name in ("aligned", "reqd_work_group_size"):
            self.expect("(")
            args = [self.integer(name)]
            while self.accept(","):
                args.append(self.integer(name))
            self.expect(")")
            if name == "aligned" and len(args) == 1 and args[0] in (1 << k for k in range(13)):
                into.align = max(into.align, args[0])
            elif name != "aligned" and len(args) == 3 and min(args) > 0:
                into.required_block = (args[0], args[1], args[2])
            else:
                raise Refusal(f"invalid arguments to the attribute '{name}'")
        elif name == "intel_reqd_sub_group_size":
            self.expect("(")
            into.sub_group_size = size = self.integer(name)
            self.expect(")")
            if size < 1 or SUB_GROUP_WIDTH % size:
                raise Refusal(f"a sub-group has 1, 2, 4, 8, 16 or 32 work-items, not {size}")
        elif name not in _HINTS:
            raise Refusal(f"the attribute '{name}' is not supported")
        elif self.accept("("):
            depth = 1
            while depth:
                depth += {"(": 1, ")": -1}.get(self.take().text, 0)

    def specifiers(self) -> Declared:
        found = Declared(VOID, "", set())
        words: list[str] = []
        qualifiers: set[str] = set()
        base = None
        while True:
            text = self.peek()
            if text == "__attribute__":
                self.attributes(found.attributes)
            elif text in _QUALIFIERS:
                qualifiers.add(_QUALIFIERS[self.take().text])
            elif text in _STORAGE:
                found.storage.add(_STORAGE[self.take().text])
            elif base is None and text in _WORDS:
                words.append(self.take().text)
            elif base is not None or words:
                break
            elif text in ("struct", "union", "enum"):
                base = self._enum() if text == "enum" else self._record()
                found.spelling = str(base)
            elif isinstance(meaning := self.names.get(text), Type):
                base, found.spelling = meaning, self.take().text
            elif self.at_name():
                raise unknown(self.take().text, "unknown type name")
            else:
                raise self.expected("a type")
        if base is None:
            base = arithmetic_type(words)
            found.spelling = str(base)
        found.type = with_qualifiers(base, qualifiers)
        return found

    def _tag(self, found: Attributes) -> str:
        self.take()
        self.attributes(found)
        return self.name() if self.peek() != "{" else ""

    def _enum(self) -> Type:
        found = Attributes()
        tag = self._tag(found)
        if not self.accept("{"):
            known = self.names.get(f"tag {tag}")
            if not isinstance(known, Type) or known.record:
                raise Refusal(f"unknown enum '{tag}'")
            return known
        value, highest, of = -1, 0, UINT
        while not self.accept("}"):
            name = self.name()
            value = self.integer("an enumerator") if self.accept("=") else value + 1
            of, highest = INT if value < 0 else of, max(highest, value)
            if value < -(1 << 31) or highest >> (32 if of is UINT else 31):
                raise Refusal(f"with '{name}', the enum does not fit in 32 bits")
            self.declare(name, constant(UINT if value >= 1 << 31 else INT, value))
            if self.peek() != "}":
                self.expect(",")
        self.attributes(found)
        if found.change_layout:
            raise Refusal("a packed or aligned enum is not supported")
        if tag:
            self.declare(f"tag {tag}", of)
        return of

    def _record(self) -> Type:
        keyword, found = self.peek(), Attributes()
        tag = self._tag(found)
        visible = self.names.maps[0] if self.peek() in ("{", ";") else self.names
        of = visible.get(f"tag {tag}")
        if of is None:
            record = Composite(tag, keyword == "union", self.here(-1))
            of = Type("record", record=record)
            self.records.append(record)
            if tag:
                self.declare(f"tag {tag}", of)
        if not isinstance(of, Type) or not of.record or of.record.union != (keyword == "union"):
            raise Refusal(f"'{tag}' is not a {keyword}")
        if self.accept("{"):
            if of.record.fields:
                raise Refusal(f"redefinition of '{of}'")
            members = self._members()
            self.attributes(found)
            self._lay_out(of.record, members, found, 0 if tag else self._alignment_ahead())
        return of

    def _alignment_ahead(self) -> int:
        """Looks for `name __attribute__((aligned(N)));`, and returns N or 0."""
        start, found = self.index, Attributes()
        if self.at_name():
            self.take()
            self.attributes(found)
        alone = self.peek() == ";"
        self.index = start
        return found.align * alone

    def _members(self) -> list[Declared]:
        members: list[Declared] = []
        while not self.accept("}"):
            base = self.specifiers()
            inner = base.type.record
            if self.peek() == ";" and inner and base.spelling in ("struct", "union"):
                # The digit keeps the name out of the user's reach.
                members.append(replace(base, name=f"{len(members)}anonymous"))
            while not self.accept(";"):
                member = self.declarator(base)
                if self.peek() == ":":
                    raise Refusal("bit-fields are not supported")
                if (
                    member.params is not None
                    or member.storage
                    or member.type.leaf.space != "private"
                ):
                    raise Refusal(f"'{member.name}' cannot be a member")
                members.append(member)
                if self.peek() != ";" and not self.accept(","):
                    raise self.expected("';'")
        return members

    def _lay_out(
        self, record: Composite, members: list[Declared], found: Attributes, wish: int
    ) -> None:
        """`wish` is the alignment of the type's only name. It cannot change the size."""
        if not members:
            raise Refusal("an empty struct or union is not supported")
        size, align = 0, max(found.align, 1)
        for member in members:
            if member.name in record.fields:
                raise Refusal(f"duplicate member '{member.name}'")
            member.type.require_size()
            own = member.attributes
            step = max(1 if found.packed or own.packed else member.type.align, own.align)
            offset = 0 if record.union else size + -size % step
            size, align = max(size, offset + member.type.size), max(align, step)
            record.fields[member.name] = Field(member.type, offset, own.align, own.packed)
            record.holds_array |= member.type.holds_array
        size += -size % align
        if wish > align and size % wish == 0:
            align = found.align = wish
        if size > _MAX_BYTES:
            raise Refusal(f"'{Type('record', record=record)}' is too large")
        record.size, record.align, record.at = size, align, self.here(-1)
        record.aligned, record.packed = found.align, found.packed
        self.records.remove(record)
        self.records.append(record)

    def declarator(self, base: Declared, named: bool = True) -> Declared:
        """Parses one declarator, which may lack a name unless `named`."""
        found = replace(base, attributes=replace(base.attributes))
        for step in self._derivations(found):
            if found.params is not None:
                raise Refusal("function pointers are not supported")
            if isinstance(step, set):
                if found.type.kind == "array":
                    found.type.require_size()
                found.type = with_qualifiers(pointer(found.type), step)
            elif isinstance(step, list):
                found.params = step
            elif (step or 1) * found.type.size > _MAX_BYTES:
                raise Refusal(f"the array '{found.name}' is too large")
            else:
                found.type = Type("array", inner=found.type, length=step)
        if named and not found.name:
            raise self.expected("a name")
        self.attributes(found.attributes)
        return found

    def _derivations(self, found: Declared) -> list[set[str] | list[Declared] | int | None]:
        """Returns pointers' qualifiers, parameter lists and array lengths, innermost first."""
        steps: list[set[str] | list[Declared] | int | None] = []
        while self.accept("*"):
            steps.append(self._qualifiers(found))
        nested = []
        if self.peek() == "(" and self.peek(1) != ")" and not self.at_type(1):
            self.take()
            nested = self._derivations(found)
            self.expect(")")
        elif self.at_name():
            found.name = self.name()
        place = len(steps)
        while self.peek() in ("[", "("):
            steps.insert(place, self._length(found) if self.take().text == "[" else self._params())
        return steps + nested

    def _qualifiers(self, found: Declared) -> set[str]:
        qualifiers = set()
        self.attributes(found.attributes)
        while self.peek() in _QUALIFIERS:
            qualifiers.add(_QUALIFIERS[self.take().text])
            self.attributes(found.attributes)
        return qualifiers

    def _length(self, found: Declared) -> int | None:
        self.accept("static")
        self._qualifiers(found)
        length = None if self.peek() == "]" else self.integer("an array's length")
        if length is not None and length <= 0:
            raise Refusal(f"an array's length must be positive, not {length}")
        self.expect("]")
        return length

    def _params(self) -> list[Declared]:
        params: list[Declared] = []
        if self.peek(1) == ")":
            self.accept("void")
        while not self.accept(")"):
            if params:
                self.expect(",")
            if self.accept("..."):
                raise Refusal("variadic functions are not supported")
            base = self.specifiers()
            param = self.declarator(base, named=False)
            if param.params is not None:
                raise Refusal("function pointers are not supported")
            if param.type.kind == "array":
                param.type = pointer(param.type.target)
            if param.type.space != "private" or param.type.name == "void":
                raise Refusal(f"a parameter cannot have the type '{param.type}'")
            if param.type.kind == "pointer" and base.type.kind != "pointer":
                param.spelling += "*"
            params.append(param)
        return params

    def type_name(self) -> Type:
        found = self.declarator(self.specifiers(), named=False)
        if (
            found.name
            or found.storage
            or found.params is not None
            or found.attributes.change_layout
        ):
            raise Refusal("expected a type alone")
        return found.type


def with_qualifiers(base: Type, qualifiers: set[str]) -> Type:
    spaces = qualifiers & _SPACES.keys()
    if len(spaces) > 1:
        raise Refusal("a type can have only one address space")
    of = base.qualified("const" in qualifiers, "volatile" in qualifiers, *spaces)
    return replace(of, restrict=True) if "restrict" in qualifiers and of.kind == "pointer" else of


def arithmetic_type(words: list[str]) -> Type:
    signs = [word for word in words if word.endswith("signed")]
    rest = " ".join(sorted(word for word in words if word not in signs))
    name = _SYNONYMS.get(rest, rest)
    if len(signs) <= 1 and name in ("char", "short", "int", "long"):
        return number("u" * (signs == ["unsigned"]) + name)
    if not signs and name in ("void", "float", "double"):
        return VOID if name == "void" else number(name)
    raise Refusal(f"the type '{' '.join(words)}' is not supported")
