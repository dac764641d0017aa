"""Rewrites expressions.

Each becomes steps, which hold the tests and the accesses, and a value. The value keeps the shape of
the user's arithmetic, so a compiler that fuses products within an expression fuses the same ones.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from devgraph.compiler import ir
from devgraph.compiler.ir.constants import LOGICAL
from devgraph.compiler.ir.types import INT, LONG, VOID, Type, pointer
from devgraph.compiler.locations import Location
from devgraph.compiler.rewrites.checking.accesses import Accesses, Steps
from devgraph.compiler.rewrites.checking.builtins import checked_builtin
from devgraph.compiler.rewrites.checking.ledger import Region
from devgraph.compiler.rewrites.checking.pointers import (
    Place,
    Pointer,
    Subscript,
    Unfollowable,
    bytes_in,
    holds_pointer,
)
from devgraph.compiler.rewrites.making import (
    NOTHING,
    address,
    after,
    assign,
    binary,
    element,
    known,
    literal,
    named,
    read,
    whole,
)

Value = ir.Expression | Pointer | Place


class Part(NamedTuple):
    """A rewritten expression. `array` is the place that a pointer has just decayed from."""

    steps: Steps
    value: Value
    array: Place | None = None


class Expressions(Accesses):
    """Rewrites the expressions of one function.

    Attributes:
        variables: The new variable for each that holds a pointer.
        constant: The value of each pointer parameter of a kernel that never changes.
        at: The present statement's line.
    """

    variables: dict[ir.Variable, ir.Variable]
    constant: dict[ir.Variable, Pointer]
    at: Location

    def variable(self, old: ir.Variable) -> ir.Variable:
        if old not in self.variables and (of := self.program.types.lowered(old.type)) != old.type:
            self.variables[old] = ir.Variable(old.name, of)
        return self.variables.get(old, old)

    def rewritten(self, expression: ir.Expression) -> Part:
        return ir.bottom_up(expression, self._part)

    def storable(self, value: Value) -> ir.Expression:
        """Returns a value as variables hold it."""
        assert not isinstance(value, Place)
        return self.program.types.packed(value) if isinstance(value, Pointer) else value

    def hidden_args(self, callee: str) -> list[ir.Expression]:
        """Returns what a helper takes after the user's arguments."""
        program, state, waits = self.program, self.state, callee in self.program.waiting
        args = [state.ledger, state.row, address(state.phase) if waits else read(state.phase)]
        args += [address(state.last_phase)] * (waits and program.votes)
        return args + [address(state.met_nan)] * program.nan

    def _part(self, node: ir.Node, parts: list[Part]) -> Part:
        assert isinstance(node, ir.Expression)
        match node:
            case ir.Conditional() if not node.test.type.is_vector:
                return self._conditional(node, *parts)
            case ir.Binary() if node.op in LOGICAL and not node.type.is_vector:
                (steps, left, _), (later, right, _) = parts
                value = replace(node, left=ordinary(left), right=after(later, ordinary(right)))
                return Part(steps, read(self.kept(steps, value)) if later else value)
            case ir.Comma():
                steps = [step for part in parts[:-1] for step in effects(part)]
                return Part(steps + parts[-1].steps, parts[-1].value)
            case ir.Assign():
                return self._assign(node, *parts)
        steps = parts[0].steps if parts else []
        for part in parts[1:]:
            steps += part.steps
        values = [part.value for part in parts]
        if isinstance(node, ir.Decay):
            return self._decay(steps, node, values[0])
        if isinstance(node, ir.Element):
            return Part(steps, self._element(steps, node, parts[0], ordinary(values[1])))
        return Part(steps, self._place(steps, node, values) or self._value(steps, node, values))

    def _place(self, steps: Steps, node: ir.Expression, values: list[Value]) -> Place | None:
        whole_ = values[0] if values else None
        match node:
            case ir.Reference():
                return self._whole(self.variable(node.variable))
            case ir.String():
                return self._whole(ir.Variable("", node.type), node)
            case ir.CompoundLiteral():
                # Clang gives a literal no address space, and only a struct can be assigned.
                of = self.program.types.lowered(node.storage.type)
                box = literal(self.program.types.boxed(of), self.storable(values[1]))
                return self._whole(
                    ir.Variable("", of), ir.Member(of, self.kept(steps, box), "value")
                )
            case ir.Member() if isinstance(whole_, Place):
                return self._member(whole_, node)
            case ir.Swizzle() if isinstance(whole_, Place):
                if whole_.direct:
                    return replace(whole_, real=replace(node, whole=whole_.real))
                lanes = tuple(self._lane(whole_, whole(pick, INT)) for pick in node.picks)
                return replace(whole_, real=node, lanes=lanes) if lanes[1:] else lanes[0]
            case ir.Lane() if isinstance(whole_, Place):
                index = self.settled(steps, ordinary(values[1]))
                lane = self._lane(replace(whole_, at=self.at), index)
                return _indexed(lane, index, node.whole.type.lanes)
        return None

    def _value(self, steps: Steps, node: ir.Expression, values: list[Value]) -> Value:
        first, types = values[0] if values else None, self.program.types
        match node:
            case ir.Constant() if node.type.kind == "pointer":
                null = ir.Constant(bytes_in(node.type.target.leaf.space), (0,))
                return Pointer.into(null, whole(0), 0)
            case ir.Load() if isinstance(first, Place):
                if isinstance(node.place, ir.Reference) and node.place.variable in self.constant:
                    return self.constant[node.place.variable]
                return _value_in(self.load(steps, first), node.type)
            case ir.AddressOf() if isinstance(first, Place):
                return first.pointer
            case ir.Increment() if isinstance(first, Place):
                return self._increment(steps, node, first)
            case ir.Convert() if node.type.kind == "pointer":
                if not isinstance(first, Pointer):
                    raise Unfollowable("an integer becomes a pointer")
                ends = node.type.target, node.operand.type.target
                lowered = tuple(map(types.lowered, ends))
                if lowered != ends and len(set(lowered)) > 1:
                    raise Unfollowable("memory that holds a pointer is seen as another type")
                return first
            case ir.Binary() if isinstance(first, Pointer) and node.op in "+-":
                size, right = types.size(node.left.type.target), values[1]
                if isinstance(right, Pointer):
                    return binary(ir.Binary(LONG, "-", first.raw(), right.raw()), "/", size)
                return first.moved(self.settled(steps, ordinary(right)), size, node.op)
            case ir.Member() if holds_pointer(node.whole.type) or node.type.holds_array:
                held = self._whole(self.kept(steps, ordinary(values[0])).variable)
                member = self._member(held, node)
                return member if node.type.kind == "array" else _value_in(member.real, node.type)
            case ir.Aggregate():
                parts = tuple(map(self.storable, values))
                return ir.Aggregate(types.lowered(node.type), parts, node.positions)
            case ir.Call():
                args = (*map(self.storable, values), *self.hidden_args(node.name))
                return self._result(
                    steps, replace(node, type=types.lowered(node.type), args=args), node
                )
            case ir.Builtin():
                given = [each for each in values if not isinstance(each, Place)]
                return checked_builtin(self, steps, node, given)
        return _with_operands(node, list(map(ordinary, values)))

    def _result(self, steps: Steps, value: ir.Expression, node: ir.Expression) -> Value:
        """Makes a step of the new form of `node`."""
        if node.type.kind == "void":
            steps.append(value)
            return NOTHING
        return _value_in(self.kept(steps, value), node.type)

    def _conditional(self, node: ir.Conditional, test: Part, *sides: Part) -> Part:
        yes, no = (after(side.steps, self.storable(side.value)) for side in sides)
        value = ir.Conditional(self.program.types.lowered(node.type), ordinary(test.value), yes, no)
        if node.type.kind == "pointer" or any(side.steps for side in sides):
            return Part(test.steps, self._result(test.steps, value, node))
        return Part(test.steps, value)

    def _whole(self, variable: ir.Variable, real: ir.Expression | None = None) -> Place:
        of, real = variable.type, real or named(variable)
        region = Region(variable.name, of.leaf.space, of.leaf.size, of.size)
        start = Pointer.into(address(real), whole(of.size), self.program.region(variable, region))
        return Place(real, start, self.at, True)

    def _member(self, place: Place, node: ir.Member) -> Place:
        record = place.real.type.record
        assert record
        real = ir.Member(self.program.types.lowered(node.type), place.real, node.name)
        where = place.pointer.moved(whole(record.fields[node.name].offset), 1)
        path = place.path + f".{node.name}" * node.name.isidentifier()
        return replace(place, real=real, pointer=where, path=path)

    def _lane(self, vector: Place, index: ir.Expression) -> Place:
        of = replace(vector.real.type, lanes=1)
        where = vector.pointer.moved(index, of.size)
        if vector.direct:
            return replace(vector, real=ir.Lane(of, vector.real, index), pointer=where)
        # A compiler may read and write a whole vector for the sake of one lane.
        return replace(vector, real=element(where.raw(pointer(of)), 0, vector.at), pointer=where)

    def _decay(self, steps: Steps, node: ir.Decay, array: Value) -> Part:
        """A pointer may roam a whole array of arrays, as C programs expect, but not a struct."""
        assert isinstance(array, Place)
        length = array.real.type.length
        # A last member of length 1 is an old way to say that more elements follow.
        if length is None or (length == 1 and not array.direct):
            return Part(steps, array.pointer)
        if not isinstance(node.array, ir.Member):
            return Part(steps, array.pointer, array)
        return Part(steps, array.pointer.narrowed(array.real.type.size, self.at), array)

    def _element(self, steps: Steps, node: ir.Element, start: Part, index: ir.Expression) -> Place:
        assert isinstance(start.value, Pointer)
        of, index = self.program.types.lowered(node.type), self.settled(steps, index)
        where = start.value.moved(index, of.size)
        if (array := start.array) is None:
            return Place(element(where.raw(pointer(of)), 0, node.at), where, node.at, False)
        real = element(address(array.real), index, node.at)
        place = replace(array, real=real, pointer=where, at=node.at)
        return _indexed(place, index, array.real.type.length or 0)

    def _assign(self, node: ir.Assign, target: Part, source: Part) -> Part:
        place, steps, value = target.value, source.steps, self.storable(source.value)
        assert isinstance(place, Place)
        is_pointer = node.type.kind == "pointer"
        if self.is_plain(place) and not is_pointer:
            return Part(steps + target.steps, assign(place.real, value, node.op))
        if not node.op:
            held = self.kept(steps, value)
            steps += target.steps
        else:
            steps += target.steps
            held = self.kept(steps, read(self.load(steps, place)))
            steps.append(self._changed(held, node, node.op, value))
        self._store(steps, place, held)
        return Part(steps, _value_in(held, node.type))

    def _increment(self, steps: Steps, node: ir.Increment, place: Place) -> Value:
        if self.is_plain(place) and node.type.kind != "pointer":
            return replace(node, target=place.real)
        old = self.kept(steps, read(self.load(steps, place)))
        new = self.kept(steps, read(old))
        if node.type.kind == "pointer":
            steps.append(self._changed(new, node, node.op[0], whole(1)))
        else:
            steps.append(replace(node, target=new))
        self._store(steps, place, new)
        return _value_in(old if node.postfix else new, node.type)

    def _changed(
        self, held: ir.Expression, node: ir.Expression, op: str, value: ir.Expression
    ) -> ir.Expression:
        if node.type.kind != "pointer":
            return assign(held, value, op)
        moved = Pointer.unpacked(held).moved(value, self.program.types.size(node.type.target), op)
        return assign(ir.Member(LONG, held, "at"), moved.at)

    def _store(self, steps: Steps, place: Place, held: ir.Expression) -> None:
        if self.is_plain(place):
            steps.append(assign(place.real, read(held)))
        else:
            self.store(steps, place, held)


def ordinary(value: Value) -> ir.Expression:
    """Returns a value to compare, test or compute with."""
    assert not isinstance(value, Place)
    return value.raw() if isinstance(value, Pointer) else value


def effects(part: Part) -> Steps:
    """Returns the steps of an expression whose value is not used."""
    value = part.value
    if not isinstance(value, ir.Expression) or value is NOTHING:
        return part.steps
    if isinstance(value, ir.Load) and not value.place.type.volatile:
        return part.steps
    keeps_shape = isinstance(value, (ir.Assign, ir.Increment)) or value.type.kind == "void"
    return [*part.steps, value if keeps_shape else ir.Convert(VOID, value)]


def _value_in(place: ir.Expression, of: Type) -> ir.Expression | Pointer:
    return Pointer.unpacked(place) if of.kind == "pointer" else read(place)


def _indexed(place: Place, index: ir.Expression, length: int) -> Place:
    number = known(index)
    if number is None or not 0 <= number < length:
        place = replace(place, subscripts=(*place.subscripts, Subscript(index, length, place.path)))
    return replace(place, path=f"{place.path}[]")


def _with_operands(node: ir.Expression, operands: list[ir.Expression]) -> ir.Expression:
    if isinstance(node, ir.VectorLiteral):
        return replace(node, parts=tuple(operands))
    changes = dict(zip(node.CHILDREN, operands, strict=True))
    return replace(node, **changes) if changes else node  # type: ignore[arg-type]
