"""Runs through expressions for the footprint analysis, and notes what they touch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from typing import TypeAlias

from devgraph.compiler import ir
from devgraph.compiler.analyses.footprints import indices
from devgraph.compiler.analyses.footprints.findings import MEMORY, Findings, from_memory
from devgraph.compiler.analyses.footprints.forms import Form
from devgraph.compiler.analyses.footprints.indices import Address, Integer, Truth, Value
from devgraph.compiler.analyses.footprints.states import MAX_FACTS, State
from devgraph.compiler.analyses.footprints.touches import Fact
from devgraph.compiler.ir.builtins import ATOMIC, GROUP_COPIES, TRANSFER
from devgraph.compiler.ir.types import INT, LONG, Type, common, promoted

_SECOND_RESULTS = frozenset(("fract", "frexp", "lgamma_r", "modf", "remquo", "sincos"))
_ONE = Integer(Form.of(1))
_READ, _WRITE, _BOTH = (False,), (True,), (False, True)

# A piece of the analysis. It yields the pieces that it would call, and is sent their results, so
# trees and chains of calls may be deeper than Python's stack.
Task: TypeAlias = Generator["Task", Value, Value]


class Evaluator(ABC):
    """The half of a run through one function that deals with expressions.

    Attributes:
        state: At the point that the run has reached. It means nothing while `live` is false.
        live: False after a jump, until a point that other paths reach.
        structured: Whether the function has no `goto`, and no `case` inside a loop of its switch.
            Otherwise no variable in it is known, and all of it is taken to be live.
    """

    def __init__(self, findings: Findings, function: ir.FunctionDef, facts: tuple[Fact, ...]):
        self.findings = findings
        self.function = function
        self.state = State(facts)
        self.live = True
        nodes = list(ir.walk(function.body))
        self.addressed = {ir.owner(node.place) for node in nodes if isinstance(node, ir.AddressOf)}
        self.structured = not any(map(_jumps_freely, nodes))

    @abstractmethod
    def helper(self, function: ir.FunctionDef, args: Sequence[Value]) -> Task:
        """Runs through a function that this one calls, and returns its result."""

    def follows(self, variable: ir.Variable) -> bool:
        type = variable.type
        plain = type.kind == "pointer" or (type.is_scalar and type.is_integer)
        return plain and type.space == "private" and variable not in self.addressed

    def get(self, variable: ir.Variable) -> Value:
        value = self.state.values.get(variable)
        if value is None and variable.type.kind == "pointer":
            return Address(frozenset([variable]))
        return value

    def set(self, variable: ir.Variable, value: Value) -> None:
        if self.structured and self.follows(variable):
            self.state.values[variable] = value
        self.findings.flow(value, variable if self.follows(variable) else MEMORY)

    def evaluate(self, node: ir.Expression | None) -> Task:
        """Notes what an expression touches. For a place, the result is its address."""
        match node:
            case ir.Load(place=ir.Reference(variable=variable)) if self.follows(variable):
                return self.get(variable)
            case ir.Load():
                self.touch((yield self.evaluate(node.place)), _stored(node.place).size, _READ)
                return from_memory(node.type)
            case ir.Constant() if indices.is_index(node.type):
                return Integer(Form.of(int(node.lanes[0])))
            case ir.Constant():
                return Address() if node.type.kind == "pointer" else None
            case None | ir.Builtin(name="assert"):
                return None
            case ir.Reference() | ir.String():
                return Address()
            case ir.Convert():
                return self.convert(
                    (yield self.evaluate(node.operand)), node.operand.type, node.type
                )
            case ir.Element():
                pointer = yield self.evaluate(node.pointer)
                index = yield self.evaluate(node.index)
                return indices.operate("+", pointer, node.pointer.type, index, node.index.type)
            case ir.Binary(op="&&" | "||") if not node.type.is_vector:
                return (yield from self.logic(node))
            case ir.Binary():
                left = yield self.evaluate(node.left)
                right = yield self.evaluate(node.right)
                return indices.operate(node.op, left, node.left.type, right, node.right.type)
            case ir.Assign() | ir.Increment():
                return (yield from self.assign(node))
            case ir.Conditional() if not node.test.type.is_vector:
                return (yield from self.conditional(node))
        values = []
        for child in ir.children(node):
            assert isinstance(child, ir.Expression)
            values.append((yield self.evaluate(child)))
        match node:
            case ir.Builtin():
                self.builtin(node, values)
                return indices.builtin(node.name, values, node.type)
            case ir.Call():
                return (yield from self.helper(self.findings.unit.functions[node.name], values))
            case ir.Unary():
                return indices.unary(node.op, values[0], node.operand.type)
            case ir.Comma() | ir.AddressOf():
                return values[-1]
            case ir.Decay():
                return values[0] or Address()
            case ir.Member() if node.whole.type.record and ir.is_place(node):
                offset = Integer(Form.of(node.whole.type.record.fields[node.name].offset))
                return indices.as_address(values[0]).moved(offset, LONG, 1)
            case ir.Swizzle() | ir.Lane() if ir.is_place(node):
                return values[0]
        # What remains builds a struct, an array or a vector, or takes a part of such a value.
        for value in values:
            self.findings.flow(value, MEMORY)
        return Address() if isinstance(node, ir.CompoundLiteral) else from_memory(node.type)

    def convert(self, value: Value, old: Type, new: Type) -> Value:
        for type in (old, new):
            if type.kind == "pointer":
                self.findings.reinterpret(type.target)
        if new.kind == "pointer":
            return indices.as_address(value)
        if new.name not in ("bool", "void"):
            self.findings.flow(value, MEMORY)
        return indices.convert(value, old, new)

    def logic(self, node: ir.Binary) -> Task:
        left = indices.truth((yield self.evaluate(node.left)), node.left.type)
        goes_on, stops = (left.yes, left.no) if node.op == "&&" else (left.no, left.yes)
        stopped, self.state = self.state.given(stops), self.state.given(goes_on)
        right = indices.truth((yield self.evaluate(node.right)), node.right.type)
        self.state = self.state.join(stopped)
        both = (goes_on + (right.yes if node.op == "&&" else right.no))[:MAX_FACTS]
        return Truth(yes=both) if node.op == "&&" else Truth(no=both)

    def conditional(self, node: ir.Conditional) -> Task:
        test = indices.truth((yield self.evaluate(node.test)), node.test.type)
        before, chosen, ends = self.state, ir.Variable("chosen", node.type), []
        for guards, side in ((test.yes, node.yes), (test.no, node.no)):
            self.state = before.given(guards)
            self.set(chosen, (yield self.evaluate(side)))
            ends.append(self.state)
        self.state = ends[0].join(ends[1])
        value = self.get(chosen)
        self.state.values.pop(chosen, None)
        return value

    def assign(self, node: ir.Assign | ir.Increment) -> Task:
        target, type = node.target, node.target.type
        address = yield self.evaluate(target)
        if isinstance(node, ir.Assign):
            op, value, given = node.op, (yield self.evaluate(node.value)), node.value.type
        else:
            op, value, given = node.op[0], _ONE, INT
        if not (isinstance(target, ir.Reference) and self.follows(target.variable)):
            # To change some lanes, a compiler may load the vector and store all of it.
            stored = _stored(target)
            self.touch(address, stored.size, _BOTH if op or stored is not type else _WRITE)
            self.findings.flow(value, MEMORY)
            return from_memory(type) if op or type.kind != "pointer" else value
        old = self.get(target.variable)
        if op and type.kind == "pointer":
            value = indices.operate(op, old, type, value, given)
        elif op:
            wide = promoted(type) if op in ("<<", ">>") else common(type, given)
            value = indices.binary(op, indices.convert(old, type, wide), value, wide)
            value = indices.convert(value, wide, type)
        self.set(target.variable, value)
        return old if isinstance(node, ir.Increment) and node.postfix else value

    def builtin(self, node: ir.Builtin, values: Sequence[Value]) -> None:
        for at, (arg, value) in enumerate(zip(node.args, values, strict=True)):
            if arg.type.kind != "pointer" or node.name == "prefetch":
                continue
            address, size = indices.as_address(value), indices.step_bytes(arg.type)
            if transfer := TRANSFER.fullmatch(node.name):
                lanes = int(transfer["width"] or transfer["half_width"] or 1)
                size *= 4 if lanes == 3 and transfer["aligned"] else lanes
                address = address.moved(values[at - 1], node.args[at - 1].type, size)
                self.touch(address, size, _WRITE if transfer["direction"] == "store" else _READ)
            elif ATOMIC.fullmatch(node.name):
                self.touch(address, size, _BOTH)
            elif node.name == "printf":
                self.touch(Address(address.origins), 1, _READ)
            elif node.name in _SECOND_RESULTS:
                self.touch(address, size, _WRITE)
            else:
                modes = _BOTH if node.name not in GROUP_COPIES else _READ if at else _WRITE
                self.touch(Address(address.origins), size, modes)

    def touch(self, pointer: Value, size: int, modes: Sequence[bool]) -> None:
        """Notes a touch for each of `modes`, which say whether it writes."""
        for writes in modes if self.live or not self.structured else ():
            self.findings.touch(indices.as_address(pointer), size, writes, self.state.facts)


def _stored(place: ir.Expression) -> Type:
    """Returns the type of what is loaded or stored for a place. For lanes, that is their vector."""
    while isinstance(place, (ir.Swizzle, ir.Lane)):
        place = place.whole
    return place.type


def _jumps_freely(node: ir.Node) -> bool:
    if isinstance(node, ir.Switch):
        loops = (part for part in ir.statements_of(node) if isinstance(part, ir.Loop))
        return any(ir.bottom_up(loop, _has_outer_case) for loop in loops)
    return isinstance(node, ir.Goto)


def _has_outer_case(node: ir.Node, below: list[bool]) -> bool:
    return isinstance(node, ir.Case) or (any(below) and not isinstance(node, ir.Switch))
