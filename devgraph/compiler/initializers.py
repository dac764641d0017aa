"""Parses initialisers, and writes them with every brace, in order, with no narrowing."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from devgraph.compiler import vectors
from devgraph.compiler.expressions import Expressions, member_path
from devgraph.compiler.types import Refusal, Type, number
from devgraph.compiler.values import Value, after, constant, convert, load

_MAX_GAPS = 1 << 18


@dataclass(slots=True)
class _Aggregate:
    """An array, struct or union being filled. `place` is the part that comes next."""

    type: Type
    parts: dict[int, _Aggregate | Value] = field(default_factory=dict)
    place: int = 0

    @property
    def full(self) -> bool:
        record = self.type.record
        if record:
            return self.place >= len(record.members)
        return self.type.length is not None and self.place >= self.type.length

    @property
    def next_type(self) -> Type:
        record = self.type.record
        return list(record.members.values())[self.place] if record else self.type.target

    @property
    def is_union(self) -> bool:
        return self.type.record is not None and self.type.record.union

    def put(self, part: _Aggregate | Value) -> None:
        if self.is_union:
            self.parts.clear()
        self.parts[self.place] = part

    def advance(self) -> None:
        record = self.type.record
        self.place = len(record.members) if record and record.union else self.place + 1

    def enter(self) -> _Aggregate:
        part = self.parts.get(self.place)
        if isinstance(part, Value):
            raise Refusal("overriding a part of an initialised member is not supported")
        if part is None:
            self.put(part := _Aggregate(self.next_type))
        part.place = 0
        return part


def _is_aggregate(of: Type) -> bool:
    return of.kind in ("array", "record")


class Initializers(Expressions):
    _gaps = 0

    def initializer(self, of: Type, static: bool = False) -> Value:
        """Parses the initialiser of an object. The result's type has the length of an open array.

        For a `static` object, every number must be a constant.
        """
        of.leaf.require_size()
        part = self._whole(of)
        if isinstance(part, _Aggregate) and of.kind == "array" and of.length is None:
            if not part.parts:
                raise Refusal("an array's length must be positive, not 0")
            of = replace(of, length=max(part.parts) + 1)
        known = part.known if isinstance(part, Value) else None
        return Value(self._write(part, static), of, known)

    def _at_string(self, of: Type, ahead: int = 0) -> bool:
        chars = of.kind == "array" and of.target.plain in (number("char"), number("uchar"))
        return chars and self.tokens[self.index + ahead].kind == "string"

    def _whole(self, of: Type) -> _Aggregate | Value:
        if self._at_string(of):
            chars = self.string()[: of.length]
            return _Aggregate(of, {k: constant(of.target.plain, c) for k, c in enumerate(chars)})
        if not self.accept("{"):
            return convert(self.prelude, self.assignment(), of)
        if _is_aggregate(of) and not self._at_string(of):
            return self._fill(of)
        if of.is_vector:
            return self._vector(of)
        part = self._whole(of)
        self.accept(",")
        self.expect("}")
        return part

    def _more(self) -> None:
        if self.peek() != "}":
            self.expect(",")

    def _vector(self, of: Type) -> Value:
        parts, effects = [], self.effects
        while not self.accept("}"):
            parts.append(self.assignment())
            self._more()
        if len(parts) == 1 and parts[0].type.is_scalar and parts[0].number != 0:
            raise Refusal(f"a '{of.plain}' in braces needs {of.lanes} components, not 1")
        steps: list[str] = []
        parts = self._in_order(parts, effects, steps) or [constant(of.element, 0)]
        return after(steps, vectors.literal(self.prelude, of, parts))

    def _fill(self, of: Type) -> _Aggregate:
        """Parses up to the closing brace. `path` leads to the part whose braces were left out."""
        root = _Aggregate(of)
        path = [root]
        while not self.accept("}"):
            if self.peek() in (".", "["):
                path = self._designation(root)
            while path[-1].full:
                path.pop()
                if not path:
                    raise Refusal(f"too many initialisers for '{of}'")
                path[-1].advance()
            value = None
            if self.peek() != "{" and self.token.kind != "string":
                value = load(self.assignment())
            while _is_aggregate(inner := path[-1].next_type):
                if (
                    value.type == inner.plain
                    if value
                    else self.peek() == "{" or self._at_string(inner)
                ):
                    break
                path.append(path[-1].enter())
            path[-1].put(convert(self.prelude, value, inner) if value else self._whole(inner))
            path[-1].advance()
            self._more()
        return root

    def _designation(self, root: _Aggregate) -> list[_Aggregate]:
        path = [root]
        while True:
            of = path[-1].type
            if self.accept("["):
                path[-1].place = self.integer("a designator")
                if of.kind != "array" or path[-1].place < 0 or path[-1].full:
                    raise Refusal(f"'{of}' has no element {path[-1].place}")
                self.expect("]")
            else:
                self.expect(".")
                name = self.name()
                steps = member_path(of, name)
                if not steps:
                    raise Refusal(f"'{of}' has no member '{name}'")
                for step in steps:
                    record = path[-1].type.record
                    assert record is not None
                    path[-1].place = list(record.members).index(step)
                    if step != name:
                        path.append(path[-1].enter())
            if self.accept("="):
                return path
            path.append(path[-1].enter())

    def _write(self, part: _Aggregate | Value, static: bool) -> str:
        if isinstance(part, Value):
            if part.known and part.type.kind == "number":
                return constant(part.type, *part.known).code
            if static and not part.known:
                raise Refusal("the initialiser of a __constant variable must be made of numbers")
            return part.code
        parts = {place: self._write(inner, static) for place, inner in part.parts.items()}
        if part.is_union and part.type.record and parts and 0 not in parts:
            ((place, code),) = parts.items()
            if static:
                raise Refusal("a __constant union can be initialised only through its first member")
            member = list(part.type.record.members.values())[place]
            return f"dg_union<{part.type.plain.cxx}>(dg_box<{member.cxx}>{{{code}}})"
        count = max(parts, default=-1) + 1
        self._gaps += count - len(parts)
        if self._gaps > _MAX_GAPS:
            raise Refusal("the designators skip too many elements")
        return "{" + ", ".join(parts.get(place, "{}") for place in range(count)) + "}"
