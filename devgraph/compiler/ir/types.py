"""OpenCL C's types: their layout and their usual conversions."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

from devgraph.compiler.locations import Location

SIZES = {
    "bool": 1, "char": 1, "uchar": 1, "short": 2, "ushort": 2, "int": 4, "uint": 4, "long": 8,
    "ulong": 8, "half": 2, "float": 4, "double": 8,
}  # fmt: skip
INTEGERS = ("char", "uchar", "short", "ushort", "int", "uint", "long", "ulong")
REALS = ("half", "float", "double")
WIDTHS = (2, 3, 4, 8, 16)
_SIGNED = {1: "char", 2: "short", 4: "int", 8: "long"}


class Refusal(Exception):
    """The program is wrong or outside the subset. The parser adds the place."""


@dataclass(frozen=True, slots=True)
class Field:
    """A member of a struct or union. `aligned`, or 0, and `packed` are its own attributes."""

    type: Type
    offset: int
    aligned: int = 0
    packed: bool = False


@dataclass(eq=False, slots=True)
class Composite:
    """A struct or union, known by its identity. It is incomplete while `size` is 0.

    Attributes:
        tag: The user's name for it, which may be empty, and which other records may share.
        fields: In order. The name of an anonymous struct or union starts with a digit.
        aligned: The value of its `aligned` attribute, or 0. `align` is its actual alignment.
    """

    tag: str
    union: bool
    at: Location
    fields: dict[str, Field] = field(default_factory=dict)
    aligned: int = 0
    packed: bool = False
    holds_array: bool = False
    size: int = 0
    align: int = 1

    @property
    def keyword(self) -> str:
        return "union" if self.union else "struct"


@dataclass(frozen=True, slots=True)
class Type:
    """A "number" is a scalar or a vector. An array's qualifiers sit on its elements.

    Attributes:
        name: For a number, its element type, such as "uint".
        space: Where an object of this type lives: "private", "global", "local" or "constant".
            So the space that a pointer points into is `target.leaf.space`.
    """

    kind: Literal["void", "number", "pointer", "array", "record"]
    name: str = ""
    lanes: int = 1
    inner: Type | None = None
    length: int | None = None
    record: Composite | None = None
    const: bool = False
    volatile: bool = False
    restrict: bool = False
    space: str = "private"

    @property
    def target(self) -> Type:
        """What a pointer points to, or an array's element."""
        assert self.inner is not None
        return self.inner

    @property
    def leaf(self) -> Type:
        """The type itself, or the innermost element of an array."""
        return self.target.leaf if self.kind == "array" else self

    @property
    def plain(self) -> Type:
        """The type without its own qualifiers and address space."""
        if self.const or self.volatile or self.restrict or self.space != "private":
            if self.kind == "number":
                return _NUMBERS[self.name, self.lanes]
            return Type(self.kind, self.name, self.lanes, self.inner, self.length, self.record)
        return self

    @property
    def is_vector(self) -> bool:
        return self.lanes > 1

    @property
    def is_scalar(self) -> bool:
        return self.kind == "number" and self.lanes == 1

    @property
    def is_real(self) -> bool:
        return self.name in REALS

    @property
    def is_integer(self) -> bool:
        return self.name in INTEGERS or self.name == "bool"

    @property
    def is_unsigned(self) -> bool:
        return self.name.startswith("u")

    @property
    def element(self) -> Type:
        return number(self.name)

    @property
    def bits(self) -> int:
        """The width of one lane."""
        return 8 * SIZES[self.name]

    @property
    def signed(self) -> Type:
        """The signed integer type with the same lanes and width."""
        return number(_SIGNED[SIZES[self.name]], self.lanes)

    @property
    def unsigned(self) -> Type:
        return number("u" + _SIGNED[SIZES[self.name]], self.lanes)

    @property
    def size(self) -> int:
        if self.kind == "number":
            return SIZES[self.name] * (4 if self.lanes == 3 else self.lanes)
        if self.kind == "pointer":
            return 8
        if self.length is not None:
            return self.length * self.target.size
        if self.record and self.record.size:
            return self.record.size
        raise Refusal(f"'{self}' is an incomplete type")

    @property
    def align(self) -> int:
        leaf = self.leaf
        return leaf.record.align if leaf.record else leaf.size

    @property
    def holds_array(self) -> bool:
        return self.kind == "array" or (self.record is not None and self.record.holds_array)

    def require_size(self) -> None:
        """Refuses an incomplete type."""
        _ = self.size

    def qualified(
        self, const: bool = False, volatile: bool = False, space: str = "private"
    ) -> Type:
        """Adds qualifiers to those that the type has."""
        if not const and not volatile and space == "private":
            return self
        if self.kind == "array":
            return replace(self, inner=self.target.qualified(const, volatile, space))
        if space == "private":
            space = self.space
        elif self.space not in ("private", space):
            raise Refusal(f"'{self}' cannot also be __{space}")
        return replace(
            self,
            const=self.const or const or space == "constant",
            volatile=self.volatile or volatile,
            space=space,
        )

    def __str__(self) -> str:
        if self.kind == "array":
            return f"{self.target}[{self.length or ''}]"
        space = "" if self.space == "private" else f"__{self.space} "
        if self.kind == "pointer":
            return f"{self.target}*"
        if self.record:
            return f"{space}{self.record.keyword} {self.record.tag}".strip()
        return space + self.name + (str(self.lanes) if self.is_vector else "")


_NUMBERS = {(name, n): Type("number", name, n) for name in SIZES for n in (1, *WIDTHS)}


def number(name: str, lanes: int = 1) -> Type:
    return _NUMBERS[name, lanes]


def pointer(target: Type) -> Type:
    return Type("pointer", inner=target)


VOID = Type("void", "void")
INT, UINT, LONG, ULONG = (number(name) for name in ("int", "uint", "long", "ulong"))
HALF, FLOAT, DOUBLE = (number(name) for name in REALS)

NAMED = {
    **{str(t): t for t in _NUMBERS.values() if t.name != "bool" or t.lanes == 1},
    "size_t": ULONG,
    "uintptr_t": ULONG,
    "ptrdiff_t": LONG,
    "intptr_t": LONG,
    "cl_mem_fence_flags": UINT,
    "event_t": INT,
}


def promoted(scalar: Type) -> Type:
    return INT if scalar.bits < 32 and scalar.is_integer else scalar.element


def rank(scalar: Type) -> int:
    return (*INTEGERS, *REALS).index(scalar.name) if scalar.name != "bool" else -1


def common(left: Type, right: Type) -> Type:
    """Returns the result of the usual arithmetic conversions of two scalars."""
    return max(promoted(left), promoted(right), key=rank)
