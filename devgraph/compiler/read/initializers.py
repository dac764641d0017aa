"""Parses initialisers, and puts in the braces and the order that the source may leave out."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from devgraph.compiler import ir
from devgraph.compiler.ir.types import Refusal, Type, number
from devgraph.compiler.read.components import member_path, vector_literal
from devgraph.compiler.read.expressions import Expressions
from devgraph.compiler.read.values import after, constant, convert, known_number, load

_MAX_GAPS = 1 << 18


@dataclass(slots=True)
class _Filling:
    """An array, struct or union being filled. `position` is the part that comes next."""

    type: Type
    parts: dict[int, _Filling | ir.Expression] = field(default_factory=dict)
    position: int = 0

    @property
    def full(self) -> bool:
        record = self.type.record
        if record:
            return self.position >= len(record.fields)
        return self.type.length is not None and self.position >= self.type.length

    @property
    def next_type(self) -> Type:
        record = self.type.record
        return list(record.fields.values())[self.position].type if record else self.type.target

    @property
    def is_union(self) -> bool:
        return self.type.record is not None and self.type.record.union

    def put(self, part: _Filling | ir.Expression) -> None:
        if self.is_union:
            self.parts.clear()
        self.parts[self.position] = part

    def advance(self) -> None:
        record = self.type.record
        self.position = len(record.fields) if record and record.union else self.position + 1

    def enter(self) -> _Filling:
        part = self.parts.get(self.position)
        if isinstance(part, ir.Expression):
            raise Refusal("overriding a part of an initialised member is not supported")
        if part is None:
            self.put(part := _Filling(self.next_type))
        part.position = 0
        return part


def _is_aggregate(of: Type) -> bool:
    return of.kind in ("array", "record")


class Initializers(Expressions):
    _gaps = 0

    def initializer(self, of: Type, static: bool = False) -> ir.Expression:
        """Parses the initialiser of an object. The result's type has the length of an open array.

        For a `static` object, every number must be a constant.
        """
        of.leaf.require_size()
        part = self._whole(of)
        if isinstance(part, _Filling) and of.kind == "array" and of.length is None:
            if not part.parts:
                raise Refusal("an array's length must be positive, not 0")
            part.type = replace(of, length=max(part.parts) + 1)
        return self._finished(part, static)

    def _at_string(self, of: Type, ahead: int = 0) -> bool:
        chars = of.kind == "array" and of.target.plain in (number("char"), number("uchar"))
        return chars and self.tokens[self.index + ahead].kind == "string"

    def _whole(self, of: Type) -> _Filling | ir.Expression:
        if self._at_string(of):
            chars = self.string()[: of.length]
            return _Filling(of, {k: constant(of.target.plain, c) for k, c in enumerate(chars)})
        if not self.accept("{"):
            return convert(self.assignment(), of)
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

    def _vector(self, of: Type) -> ir.Expression:
        parts, effects = [], self.effects
        while not self.accept("}"):
            parts.append(load(self.assignment()))
            self._more()
        if len(parts) == 1 and parts[0].type.is_scalar and known_number(parts[0]) != 0:
            raise Refusal(f"a '{of.plain}' in braces needs {of.lanes} components, not 1")
        steps: list[ir.Expression] = []
        parts = self._in_order(parts, effects, steps) or [constant(of.element, 0)]
        return after(steps, vector_literal(of, parts))

    def _fill(self, of: Type) -> _Filling:
        """Parses up to the closing brace. `path` leads to the part whose braces were left out."""
        root = _Filling(of)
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
            path[-1].put(convert(value, inner) if value else self._whole(inner))
            path[-1].advance()
            self._more()
        return root

    def _designation(self, root: _Filling) -> list[_Filling]:
        path = [root]
        while True:
            of = path[-1].type
            if self.accept("["):
                path[-1].position = self.integer("a designator")
                if of.kind != "array" or path[-1].position < 0 or path[-1].full:
                    raise Refusal(f"'{of}' has no element {path[-1].position}")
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
                    path[-1].position = list(record.fields).index(step)
                    if step != name:
                        path.append(path[-1].enter())
            if self.accept("="):
                return path
            path.append(path[-1].enter())

    def _finished(self, part: _Filling | ir.Expression, static: bool) -> ir.Expression:
        if isinstance(part, ir.Expression):
            if static and not isinstance(part, ir.Constant):
                raise Refusal("the initialiser of a __constant variable must be made of numbers")
            return part
        positions = tuple(sorted(part.parts))
        parts = tuple(self._finished(part.parts[position], static) for position in positions)
        if not part.is_union:
            self._gaps += max(positions, default=-1) + 1 - len(positions)
        elif static and any(positions):
            raise Refusal("a __constant union can be initialised only through its first member")
        if self._gaps > _MAX_GAPS:
            raise Refusal("the designators skip too many elements")
        return ir.Aggregate(part.type.plain, parts, positions)
