"""What stands for a pointer, and for a place, while a kernel is being rewritten."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from devgraph.compiler import ir
from devgraph.compiler.ir.types import INT, LONG, ULONG, Composite, Field, Type, number, pointer
from devgraph.compiler.locations import Location
from devgraph.compiler.rewrites.making import binary, cast, known, literal, read, whole

_ZERO = whole(0)


class Unfollowable(Exception):
    """The kernel has a pointer whose object cannot be known, so none of it can be checked."""


def bytes_in(space: str) -> Type:
    return pointer(number("char").qualified(space=space))


class Pointer(NamedTuple):
    """Each part is an expression with no effect. No address is formed until it has been tested.

    Attributes:
        base: A `char` pointer to the start of the region, which is an argument or a variable.
        at: With `low` and `high`, bytes from there. The bounds are the region's, or a member's.
        watch: As in a row of the ledger.
    """

    base: ir.Expression
    at: ir.Expression
    low: ir.Expression
    high: ir.Expression
    watch: ir.Expression
    region: ir.Expression

    @classmethod
    def into(
        cls, start: ir.Expression, size: ir.Expression, region: int, watch: ir.Expression = _ZERO
    ) -> Pointer:
        base = cast(start, bytes_in(start.type.target.leaf.space))
        return cls(base, _ZERO, _ZERO, size, watch, whole(region, INT))

    @classmethod
    def unpacked(cls, place: ir.Expression) -> Pointer:
        """Takes a place that holds what `Types.packed` gave."""
        assert place.type.record
        fields = place.type.record.fields.items()
        found = cls(*(read(ir.Member(field.type, place, name)) for name, field in fields))
        return found if found.space in ("global", "constant") else found._replace(watch=_ZERO)

    @property
    def space(self) -> str:
        return self.base.type.target.space

    def moved(self, count: ir.Expression, size: int, op: str = "+") -> Pointer:
        """Adds or subtracts `count` elements. The sum wraps around, as an address does."""
        step = binary(cast(count, ULONG), "*", size)
        if known(step) == 0:
            return self
        if known(self.at) != 0 or op == "-":
            step = binary(cast(self.at, ULONG), op, step)
        return self._replace(at=cast(step, LONG))

    def narrowed(self, nbytes: int, at: Location) -> Pointer:
        """Keeps it within the bytes that start where it points."""
        end = self.moved(whole(nbytes), 1).at
        low = ir.Builtin(LONG, "max", (self.low, self.at), at)
        return self._replace(low=low, high=ir.Builtin(LONG, "min", (self.high, end), at))

    def raw(self, to: Type | None = None) -> ir.Expression:
        """Returns the ordinary pointer."""
        if to and to.target.leaf.record:
            # Mesa 22 crashes on a copy of a struct whose address is a sum of bytes.
            odd, count = (binary(self.at, op, to.target.size) for op in "%/")
            return ir.Binary(to, "+", cast(self._replace(at=odd).raw(), to), count)
        moved = ir.Binary(self.base.type, "+", self.base, self.at)
        return cast(self.base if known(self.at) == 0 else moved, to or self.base.type)


class Subscript(NamedTuple):
    value: ir.Expression
    length: int
    path: str


@dataclass(frozen=True, slots=True)
class Place:
    """An object that may be read or written.

    Attributes:
        real: The place itself. It has no effect, and is safe once the tests have passed.
        direct: Whether it is a part of a variable, reached through no pointer.
        subscripts: The indices into arrays on the way, as in `tile[y][x]`, each to be tested.
        lanes: For several components of a vector behind a pointer, the place of each.
    """

    real: ir.Expression
    pointer: Pointer
    at: Location
    direct: bool
    subscripts: tuple[Subscript, ...] = ()
    path: str = ""
    lanes: tuple[Place, ...] = ()


def holds_pointer(of: Type) -> bool:
    record = of.leaf.record
    fields = record.fields.values() if record else ()
    return of.leaf.kind == "pointer" or any(holds_pointer(field.type) for field in fields)


class Types:
    """Puts a struct with the parts of a `Pointer` in place of each pointer that is stored.

    Attributes:
        records: The structs that it has made, each after those that it holds.
    """

    def __init__(self, at: Location) -> None:
        self._at = at
        self._made: dict[Composite | Type | str, Composite] = {}

    @property
    def records(self) -> tuple[Composite, ...]:
        return tuple(self._made.values())

    def lowered(self, of: Type) -> Type:
        """Shared memory keeps its layout, so the pointers there cannot be used."""
        if not holds_pointer(of) or of.leaf.space != "private":
            return of
        if of.kind == "array":
            return replace(of, inner=self.lowered(of.target))
        if of.record is None:
            return self._wide(of.target.leaf.space)
        if of.record.union:
            raise Unfollowable("a pointer is kept in a union")
        if of.record not in self._made:
            members = {name: self.lowered(field.type) for name, field in of.record.fields.items()}
            self._made[of.record] = self._struct(of.record.tag, members)
        return Type("record", record=self._made[of.record])

    def size(self, of: Type) -> int:
        return 1 if of.kind == "void" else self.lowered(of).size

    def packed(self, parts: Pointer) -> ir.Expression:
        return literal(self._wide(parts.space), *parts)

    def boxed(self, of: Type) -> Type:
        """Returns a struct with one member, `value`."""
        if of not in self._made:
            self._made[of] = self._struct("dg_box", {"value": of})
        return Type("record", record=self._made[of])

    def _wide(self, space: str) -> Type:
        if space not in self._made:
            types = (bytes_in(space), LONG, LONG, LONG, LONG, INT)
            members = dict(zip(Pointer._fields, types, strict=True))
            self._made[space] = self._struct(f"dg_{space}_pointer", members)
        return Type("record", record=self._made[space])

    def _struct(self, tag: str, members: dict[str, Type]) -> Composite:
        record = Composite(tag, False, self._at)
        for name, of in members.items():
            record.size += -record.size % of.align
            record.fields[name] = Field(of, record.size)
            record.size, record.align = record.size + of.size, max(record.align, of.align)
            record.holds_array |= of.holds_array
        record.size += -record.size % record.align
        return record
