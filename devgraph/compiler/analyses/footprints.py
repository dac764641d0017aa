"""Finds the footprints of a kernel: the bytes that one work-item may touch in each buffer.

The analysis runs through the kernel once, with forms in the place of numbers (indices.py), and
notes each load and store as a `Touch` (touches.py). It *follows* the private integers and pointers
whose address is never taken. What it cannot follow is unknown, and a touch at an unknown offset
makes the footprint the whole argument.

A pointer whose offset is lost still has origins, so that it spoils only the arguments that it can
point into. Besides the position of a buffer parameter, an origin may be a variable, which stands
for all that is ever assigned to it, or one of `_MEMORY` and `_ANYWHERE`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple, TypeAlias

from devgraph.compiler import ir
from devgraph.compiler.analyses import indices
from devgraph.compiler.analyses.forms import Form, Symbol
from devgraph.compiler.analyses.indices import Address, Integer, Truth, Value
from devgraph.compiler.analyses.touches import (
    ANY_PASS,
    Fact,
    Footprint,
    Guard,
    Passes,
    Touch,
    argument_name,
)
from devgraph.compiler.ir.builtins import ATOMIC, GROUP_COPIES, TRANSFER
from devgraph.compiler.ir.types import INT, LONG, Refusal, Type, common, promoted

# The origin of all pointers that the kernel has stored where they are not followed.
_MEMORY = "memory"
# The same for pointers into buffers, which a union or a cast may also have made from a number.
_BUFFER_MEMORY = "buffer memory"
# The origin of a pointer that may have been made from a number.
_ANYWHERE = "anywhere"
# Each call of a helper is run anew, which can take exponential time. After this many, a helper is
# run just once more, with unknown arguments.
_MAX_CALLS = 500
# What is kept of one test, which `b = b && b` would double each time.
_MAX_GUARDS = 32
_SECOND_RESULTS = frozenset(("fract", "frexp", "lgamma_r", "modf", "remquo", "sincos"))
_ZERO, _ONE = Integer(Form.of(0)), Integer(Form.of(1))
_READ, _WRITE, _BOTH = (False,), (True,), (False, True)

# A piece of the analysis. It yields the pieces that it would call, and is sent their results, so
# trees and chains of calls may be deeper than Python's stack.
_Task: TypeAlias = Generator["_Task", Value, Value]


class Footprints(NamedTuple):
    """The footprints of a kernel.

    Attributes:
        buffers: By the position of each `__global` or `__constant` pointer parameter.
        stray: Whether it uses a pointer that may come from no parameter, such as one made from a
            number. Every footprint is then whole, and other memory may be touched too.
    """

    buffers: Mapping[int, Footprint]
    stray: bool


def find_footprints(unit: ir.Unit, kernel: ir.FunctionDef) -> Footprints:
    buffers: list[int] = []
    args: list[Value] = []
    for position, param in enumerate(kernel.params):
        type = param.type
        if type.kind == "pointer" and _is_buffer(type):
            buffers.append(position)
            args.append(Address(frozenset([position]), _ZERO))
        elif indices.is_index(type):
            limits = indices.span(type.bits, type.is_unsigned)
            args.append(Integer(Form.of(Symbol(argument_name(position), limits))))
        else:
            args.append(Address() if type.kind == "pointer" else None)
    findings = _Findings(unit)
    tasks, result = [_Run(findings, kernel, ()).call(args)], None
    while tasks:
        try:
            tasks.append(tasks[-1].send(result))
            result = None
        except StopIteration as stop:
            tasks.pop()
            result = stop.value
    return findings.footprints(buffers)


class _Findings:
    """What the runs of a kernel and of its helpers gather.

    Attributes:
        flows: For an origin that is a variable or `_MEMORY`, the origins of what was put there.
        lost: The origins of pointers that were read (False) or written (True) at unknown offsets.
        summarised: The helpers that have been run with unknown arguments.
    """

    def __init__(self, unit: ir.Unit) -> None:
        self.unit = unit
        self.touches: defaultdict[Hashable, dict[Touch, None]] = defaultdict(dict)
        self.flows: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
        self.lost: dict[bool, set[Hashable]] = {False: set(), True: set()}
        self.summarised: set[str] = set()
        self.calls, self.loops = count(), count()
        fields = (field for record in unit.records for field in record.fields.values())
        forgeable = any(field.type.leaf.kind == "pointer" for field in fields)
        self.flows[_BUFFER_MEMORY] = {_MEMORY, _ANYWHERE} if forgeable else {_MEMORY}

    def flow(self, value: Value, into: Hashable) -> None:
        if isinstance(value, Address):
            self.flows[into] |= value.origins

    def footprints(self, buffers: Sequence[int]) -> Footprints:
        read, written = (self._closure(self.lost[writes]) for writes in _BOTH)
        found = {}
        for position in buffers:
            touches, names = tuple(self.touches[position]), {position, _ANYWHERE}
            found[position] = Footprint(
                None if names & (read | written) else touches,
                reads=bool(names & read) or any(not touch.writes for touch in touches),
                writes=bool(names & written) or any(touch.writes for touch in touches),
            )
        return Footprints(found, _ANYWHERE in read | written)

    def _closure(self, origins: set[Hashable]) -> set[Hashable]:
        reached, pending = set(origins), list(origins)
        while pending:
            new = self.flows[pending.pop()] - reached
            reached |= new
            pending += new
        return reached


@dataclass(slots=True)
class _State:
    """What is known at one point of a function. A variable that is left out is unknown."""

    facts: tuple[Fact, ...]
    values: dict[ir.Variable, Value] = field(default_factory=dict)

    def given(self, facts: Iterable[Fact]) -> _State:
        return _State((*self.facts, *facts), dict(self.values))

    def during(self, *code: ir.Node | None) -> _State:
        """Returns what stays true all through some code, however often and wherever it runs."""
        changed = {variable for variable, _ in _writes(*code)}
        return _State(self.facts, {v: x for v, x in self.values.items() if v not in changed})

    def join(self, other: _State) -> _State:
        """Returns what is known where the paths of two states meet."""
        shared, fork = min(len(self.facts), len(other.facts)), None
        for at, (mine, theirs) in enumerate(zip(self.facts, other.facts, strict=False)):
            if mine is not theirs:
                shared = at
                if isinstance(mine, Guard) and theirs == Guard(-mine.form - 1, mine.assumes):
                    fork = mine
                break
        values = {}
        for variable, yes in self.values.items():
            no = other.values.get(variable)
            if yes is no or yes == no:
                values[variable] = yes
            elif fork:
                values[variable] = _choose(fork, yes, no)
        return _State(self.facts[:shared], values)


class _Run:
    """One run through one function.

    Attributes:
        state: At the point that the run has reached. It means nothing while `live` is false.
        live: False after a jump, until a label or the end of a statement that others reach.
        at_label: What is known at every label of the function. `at_case` is the same for the
            cases of the innermost switch.
        returned: What is known after the returns so far, with the result in the variable `result`.
    """

    def __init__(self, findings: _Findings, function: ir.FunctionDef, facts: tuple[Fact, ...]):
        self.findings = findings
        self.function = function
        self.state = self.at_label = self.at_case = _State(facts)
        self.live = True
        self.returned: _State | None = None
        self.result = ir.Variable("result", function.result)
        nodes = list(ir.walk(function.body))
        self.addressed = {ir.owner(node.place) for node in nodes if isinstance(node, ir.AddressOf)}
        self.has_gotos = any(isinstance(node, ir.Goto) for node in nodes)

    def call(self, args: Sequence[Value]) -> _Task:
        for param, arg in zip(self.function.params, args, strict=True):
            self.set(param, arg)
        body, seeking = self.function.body.body, self.has_gotos
        for at, statement in enumerate(body):
            if seeking and _holds(statement, ir.Label, ir.Goto):
                self.at_label, seeking = self.state.during(*body[at:]), False
            yield self.execute(statement)
        self.state = self.returned or self.state
        result = self.get(self.result)
        self.findings.flow(result, self.function.name)
        return result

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
        if self.follows(variable):
            self.state.values[variable] = value
        self.findings.flow(value, variable if self.follows(variable) else _MEMORY)

    def execute(self, statement: ir.Statement) -> _Task:
        match statement:
            case ir.Compound():
                for part in statement.body:
                    yield self.execute(part)
            case ir.Declare():
                self.set(statement.variable, (yield self.evaluate(statement.value)))
            case ir.Evaluate():
                yield self.evaluate(statement.value)
            case ir.If():
                yield from self.branch(statement)
            case ir.Loop():
                yield from self.loop(statement)
            case ir.Switch():
                yield self.evaluate(statement.value)
                self.admit_jumps(statement)
                outer, live, self.at_case = self.at_case, self.live, self.state.during(statement)
                yield self.execute(statement.body)
                self.state, self.live, self.at_case = self.at_case, live, outer
            case ir.Case():
                self.state, self.live = self.at_case.given(()), True
            case ir.Label():
                if self.has_gotos:
                    self.state, self.live = self.at_label.given(()), True
            case ir.Return():
                self.set(self.result, (yield self.evaluate(statement.value)))
                if self.live:
                    end = _State(self.state.facts, {self.result: self.get(self.result)})
                    self.returned = self.returned.join(end) if self.returned else end
                self.live = False
            case ir.Break() | ir.Continue() | ir.Goto():
                # Where these lead, only that is taken as known which no path there can change.
                self.live = False
            case _:
                raise TypeError(f"no rule for the footprint of {type(statement).__name__}")
        return None

    def admit_jumps(self, statement: ir.Loop | ir.Switch) -> bool:
        """Returns whether a jump can land inside. If so, forgets what is not known on its path."""
        if self.has_gotos and _holds(statement, ir.Label):
            self.state, self.live = self.at_label.given(()), True
        elif ir.bottom_up(statement, _has_outer_case):
            self.state, self.live = self.at_case.given(()), True
        else:
            return False
        return True

    def branch(self, statement: ir.If) -> _Task:
        test = indices.truth((yield self.evaluate(statement.test)), statement.test.type)
        before, live, ends = self.state, self.live, []
        for guards, body in ((test.yes, statement.then), (test.no, statement.otherwise)):
            self.state, self.live = before.given(guards), live
            if body:
                yield self.execute(body)
            if self.live:
                ends.append(self.state)
        if ends:
            self.state, self.live = ends[0].join(ends[-1]), True
        return None

    def loop(self, loop: ir.Loop) -> _Task:
        has_side_entry = self.admit_jumps(loop)
        live, steady = self.live, self.state.during(loop)
        counter = Symbol(f"pass({next(self.findings.loops)})", ANY_PASS)
        starts = {change: self.get(change.variable) for change in _inductions(loop)}
        # A variable that moves by the same stride in each pass is a form of the counter.
        moving: dict[ir.Variable, Value] = {}
        for (variable, op, stride), start in starts.items():
            self.state = steady.given(())
            type = LONG if variable.type.kind == "pointer" else variable.type
            step = indices.convert((yield self.evaluate(stride)), stride.type, type)
            distance = indices.binary("*", step, Integer(Form.of(counter)), type)
            moving[variable] = _operate(op, start, variable.type, distance, type)
        self.state = _State(steady.facts, steady.values | moving)
        if loop.test and loop.tests_first:
            guards = indices.truth((yield self.evaluate(loop.test)), loop.test.type).yes
            counts = filter(None, (indices.count_passes(guard, counter) for guard in guards))
            limits = [Passes(counter, each.form, each.assumes) for each in counts]
            self.state = self.state.given((*limits[:1], *guards))
        after_body = steady.given(()) if has_side_entry else self.state.during(loop.body)
        yield self.execute(loop.body)
        self.state, self.live = after_body, live
        yield self.evaluate(loop.step if loop.tests_first else loop.test)
        self.state = steady
        return None

    def evaluate(self, node: ir.Expression | None) -> _Task:
        """Notes what an expression touches. For a place, the result is its address."""
        match node:
            case ir.Load(place=ir.Reference(variable=variable)) if self.follows(variable):
                return self.get(variable)
            case ir.Load():
                self.touch((yield self.evaluate(node.place)), _stored(node.place).size, _READ)
                return _from_memory(node.type)
            case ir.Constant() if indices.is_index(node.type):
                return Integer(Form.of(int(node.lanes[0])))
            case ir.Constant():
                return Address() if node.type.kind == "pointer" else None
            case None:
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
                return _operate("+", pointer, node.pointer.type, index, node.index.type)
            case ir.Binary(op="&&" | "||") if not node.type.is_vector:
                return (yield from self.logic(node))
            case ir.Binary():
                left = yield self.evaluate(node.left)
                right = yield self.evaluate(node.right)
                return _operate(node.op, left, node.left.type, right, node.right.type)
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
                return _address(values[0]).moved(offset, LONG, 1)
            case ir.Swizzle() | ir.Lane() if ir.is_place(node):
                return values[0]
        # What remains builds a struct, an array or a vector, or takes a part of such a value.
        for value in values:
            self.findings.flow(value, _MEMORY)
        return Address() if isinstance(node, ir.CompoundLiteral) else _from_memory(node.type)

    def convert(self, value: Value, old: Type, new: Type) -> Value:
        if any(type.kind == "pointer" == type.target.leaf.kind for type in (old, new)):
            self.findings.flows[_BUFFER_MEMORY].add(_ANYWHERE)
        if new.kind == "pointer":
            return _address(value)
        if new.name not in ("bool", "void"):
            self.findings.flow(value, _MEMORY)
        return indices.convert(value, old, new)

    def logic(self, node: ir.Binary) -> _Task:
        left = indices.truth((yield self.evaluate(node.left)), node.left.type)
        goes_on, stops = (left.yes, left.no) if node.op == "&&" else (left.no, left.yes)
        stopped, self.state = self.state.given(stops), self.state.given(goes_on)
        right = indices.truth((yield self.evaluate(node.right)), node.right.type)
        self.state = self.state.join(stopped)
        both = (goes_on + (right.yes if node.op == "&&" else right.no))[:_MAX_GUARDS]
        return Truth(yes=both) if node.op == "&&" else Truth(no=both)

    def conditional(self, node: ir.Conditional) -> _Task:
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

    def assign(self, node: ir.Assign | ir.Increment) -> _Task:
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
            self.findings.flow(value, _MEMORY)
            return _from_memory(type) if op or type.kind != "pointer" else value
        old = self.get(target.variable)
        if op and type.kind == "pointer":
            value = _operate(op, old, type, value, given)
        elif op:
            wide = promoted(type) if op in ("<<", ">>") else common(type, given)
            value = indices.binary(op, indices.convert(old, type, wide), value, wide)
            value = indices.convert(value, wide, type)
        self.set(target.variable, value)
        return old if isinstance(node, ir.Increment) and node.postfix else value

    def helper(self, function: ir.FunctionDef, args: Sequence[Value]) -> _Task:
        findings = self.findings
        matters = indices.is_index(function.result) or any(isinstance(a, Address) for a in args)
        if matters and next(findings.calls) < _MAX_CALLS:
            return (yield _Run(findings, function, self.state.facts).call(args))
        for param, arg in zip(function.params, args, strict=True):
            findings.flow(arg, param)
        if function.name not in findings.summarised:
            findings.summarised.add(function.name)
            run = _Run(findings, function, ())
            yield run.call([run.get(param) for param in function.params])
        return Address(frozenset([function.name])) if function.result.kind == "pointer" else None

    def builtin(self, node: ir.Builtin, values: Sequence[Value]) -> None:
        for at, (arg, value) in enumerate(zip(node.args, values, strict=True)):
            if arg.type.kind != "pointer" or node.name == "prefetch":
                continue
            address, size = _address(value), _step_bytes(arg.type)
            if transfer := TRANSFER.fullmatch(node.name):
                lanes = int(transfer["width"] or transfer["half_width"] or 1)
                size *= 4 if lanes == 3 and transfer["aligned"] else lanes
                address = address.moved(values[at - 1], node.args[at - 1].type, size)
                self.touch(address, size, _WRITE if transfer["direction"] == "store" else _READ)
            elif ATOMIC.fullmatch(node.name):
                self.touch(address, size, _BOTH)
            elif node.name in _SECOND_RESULTS:
                self.touch(address, size, _WRITE)
            else:
                modes = _BOTH if node.name not in GROUP_COPIES else _READ if at else _WRITE
                self.touch(Address(address.origins), size, modes)

    def touch(self, pointer: Value, size: int, modes: Sequence[bool]) -> None:
        """Notes a touch for each of `modes`, which say whether it writes."""
        address = _address(pointer)
        if not (self.live and address.origins):
            return
        offset = address.offset and indices.exact(address.offset, LONG)
        for writes in modes:
            touch = offset and Touch(offset.form, size, writes, self.state.facts, offset.assumes)
            if touch := touch and touch.keeping(bool):
                (position,) = address.origins
                self.findings.touches[position][touch] = None
            else:
                self.findings.lost[writes] |= address.origins


def _is_buffer(pointer: Type) -> bool:
    return pointer.target.leaf.space in ("global", "constant")


def _address(value: Value) -> Address:
    return value if isinstance(value, Address) else Address(frozenset([_ANYWHERE]))


def _from_memory(type: Type) -> Value:
    """Returns what is known of a value that has been in memory, where a union may have made it."""
    if type.kind != "pointer":
        return None
    return Address(frozenset([_BUFFER_MEMORY if _is_buffer(type) else _MEMORY]))


def _stored(place: ir.Expression) -> Type:
    """Returns the type of what is loaded or stored for a place. For lanes, that is their vector."""
    while isinstance(place, (ir.Swizzle, ir.Lane)):
        place = place.whole
    return place.type


def _step_bytes(pointer: Type) -> int:
    try:
        return pointer.target.size
    except Refusal:
        return 1  # A void pointer moves by bytes, and no other incomplete type can be indexed.


def _operate(op: str, left: Value, type: Type, right: Value, right_type: Type) -> Value:
    if type.kind != "pointer":
        return indices.binary(op, left, right, type)
    if right_type.kind == "pointer":
        return None
    return _address(left).moved(right, right_type, _step_bytes(type) * (-1 if op == "-" else 1))


def _choose(guard: Guard, yes: Value, no: Value) -> Value:
    if isinstance(yes, Integer) and isinstance(no, Integer):
        return indices.choose(guard, yes, no)
    if isinstance(yes, Address) and isinstance(no, Address) and yes.origins == no.origins:
        offset = yes.offset and no.offset and indices.choose(guard, yes.offset, no.offset)
        return Address(yes.origins, offset)
    return None


def _holds(code: ir.Node, *kinds: type[ir.Node]) -> bool:
    return any(isinstance(node, kinds) for node in ir.walk(code))


def _has_outer_case(node: ir.Node, below: list[bool]) -> bool:
    return isinstance(node, ir.Case) or (any(below) and not isinstance(node, ir.Switch))


def _writes(*code: ir.Node | None) -> Iterator[tuple[ir.Variable, ir.Node]]:
    """Yields each variable that is declared or assigned as a whole, with the node that does it."""
    for node in ir.walk(*code):
        if isinstance(node, ir.Declare):
            yield node.variable, node
        elif isinstance(node, (ir.Assign, ir.Increment)) and isinstance(node.target, ir.Reference):
            yield node.target.variable, node


class _Change(NamedTuple):
    """`variable += stride`, or the same with "-" as `op`."""

    variable: ir.Variable
    op: str
    stride: ir.Expression


def _inductions(loop: ir.Loop) -> Iterator[_Change]:
    """Yields each addition that every pass makes, and that is its variable's only change."""
    always = [loop.step]
    if not _holds(loop.body, ir.Continue):
        always += [part.value for part in loop.body.body if isinstance(part, ir.Evaluate)]
    for node in always:
        if isinstance(node, ir.Comma):
            always += (*node.steps, node.value)
    writers = defaultdict(list)
    for variable, writer in _writes(loop):
        writers[variable].append(writer)
    for variable, (writer, *others) in writers.items():
        change = _change(variable, writer) if writer in always and not others else None
        # A stride is evaluated ahead of the loop, so it must touch nothing.
        if change and not _holds(change.stride, ir.Element, ir.Call):
            yield change


def _change(variable: ir.Variable, writer: ir.Node) -> _Change | None:
    match writer:
        case ir.Increment():
            return _Change(variable, writer.op[0], ir.Constant(INT, (1,)))
        case ir.Assign(op="+" | "-"):
            return _Change(variable, writer.op, writer.value)
        case ir.Assign(op="", value=ir.Binary(op="+" | "-", left=ir.Load(place=old)) as total):
            if isinstance(old, ir.Reference) and old.variable is variable:
                return _Change(variable, total.op, total.right)
    return None
