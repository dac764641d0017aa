"""Makes a group take some loops in lockstep: all its work-items run one round, and then the next.

A loop inside a kernel keeps the loop over work-items around it scalar, and a grid-stride loop also
leaps through memory. A barrier in the loop turns the two inside out once the kernel is split, and
changes nothing for a program without races, unless a work-item holds a lock. The loop as written
stays, for narrow groups.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from devgraph.compiler import ir
from devgraph.compiler.analyses.calls import CallGraph
from devgraph.compiler.analyses.ids import Along, Row
from devgraph.compiler.analyses.usage import (
    Usage,
    assigned_variable,
    clauses,
    has_effect,
    inputs_of,
)
from devgraph.compiler.ir.builtins import ITEM_QUERIES
from devgraph.compiler.ir.types import INT, LONG
from devgraph.compiler.locations import Location
from devgraph.compiler.rewrites.exits import escapes
from devgraph.compiler.rewrites.guards import Cut, terms_of
from devgraph.compiler.rewrites.statements import (
    assign,
    barrier,
    flat,
    joined,
    renamed,
    with_new_variables,
)

# The loop over work-items must define this: how many it runs along x, perhaps of several groups.
WIDTH = ir.Variable("width", INT.qualified(space="local"))

_MIN_WIDTH = 16
# Compilers unroll a loop of up to this constant length, and then vectorise the loop around it.
_UNROLLED = 16
# Each adds to the time of compiling.
_MAX_LOOPS = 4
_MAX_STRIDE = 1 << 30
_MAX_BYTES = 1024


def in_lockstep(kernel: ir.FunctionDef, usage: Usage, calls: CallGraph) -> ir.FunctionDef | None:
    """Returns None if no loop would gain. The kernel has no `goto`, and changes no parameter."""
    if not any(isinstance(part, ir.Loop) for part in ir.statements_of(kernel.body)):
        return None
    if ITEM_QUERIES.isdisjoint(calls.builtins[kernel.name]):
        return None
    # Each work-item would need its own copy of a private array, in memory.
    private = [variable for variable in usage.variables if not variable.shared]
    if usage.addressed.intersection(private) or sum(v.type.size for v in private) > _MAX_BYTES:
        return None
    marker = _Marker(kernel, usage, calls)
    body = marker.block(kernel.body)
    return replace(kernel, body=body) if marker.count else None


class _Turned(NamedTuple):
    """Statements that do a loop's work in lockstep, if all the conditions hold."""

    conditions: list[ir.Expression]
    statements: list[ir.Statement]


class _Marker:
    def __init__(self, kernel: ir.FunctionDef, usage: Usage, calls: CallGraph) -> None:
        self._calls, self._usage = calls, usage
        loops = (part for part in ir.statements_of(kernel.body) if isinstance(part, ir.Loop))
        stepped = Counter(assigned_variable(each) for loop in loops for each in clauses(loop.step))
        # `_constant` are the variables with one value for the whole group, which never changes.
        # `_same` adds loop counters that seem to be shared too. The splitter proves that they are.
        # `_loaded` adds what the whole group reads from one place in memory.
        self._constant, self._same, self._loaded = (set(kernel.params) for _ in range(3))
        for variable, value in usage.variables.items():
            if value and variable not in usage.addressed:
                writes = usage.writes[variable]
                if not writes and _follows(value, self._constant):
                    self._constant.add(variable)
                if writes == stepped[variable] and _follows(value, self._same):
                    self._same.add(variable)
                if writes == stepped[variable] and _follows(value, self._loaded, memory=True):
                    self._loaded.add(variable)
        self._row = Row([kernel.body], usage, self._loaded)
        # Set once a work-item may hold a lock, or once few work-items may be left.
        self._stopped = False
        self.count = 0

    def block(self, block: ir.Compound) -> ir.Compound:
        body = flat(block.body)
        for index, part in enumerate(body):
            if self._stopped or self.count == _MAX_LOOPS:
                break
            if isinstance(part, ir.If):
                self._stopped = self._calls.spins(part.test)
                then = self._branch(part.then, part.test, True)
                otherwise = part.otherwise and self._branch(part.otherwise, part.test, False)
                body[index] = replace(part, then=then, otherwise=otherwise)
            elif isinstance(part, ir.Loop) and self._calls.waits(part):
                body[index] = replace(part, body=self.block(part.body))
            else:
                if isinstance(part, ir.Loop):
                    turned = self._turned(part, body[:index], body[index + 1 :])
                    body[index], self.count = turned or part, self.count + bool(turned)
                self._stopped = self._calls.spins(part)
        return ir.Compound(block.at, tuple(body))

    def _branch(self, block: ir.Compound, test: ir.Expression, passes: bool) -> ir.Compound:
        if self._keeps_rows(test, passes):
            block = self.block(block)
        else:
            self._stopped |= self._calls.spins(block)
        self._stopped |= escapes(block) and not self._keeps_rows(test, not passes)
        return block

    def _keeps_rows(self, test: ir.Expression, passes: bool) -> bool:
        """Whether the work-items that pass a test, or else fail it, should be long runs of a row.

        That is so for `id < n`, but not for `id < 4`, `id % 2` or `flags[id]`.
        """
        for term, cut in terms_of(test, passes, self._row):
            match cut:
                case None if not _follows(term, self._loaded, memory=True):
                    return False
                case Cut(op="<" | "<=", bound=ir.Constant(lanes=(end,))) if end < _MIN_WIDTH:
                    return False
        return True

    def _turned(
        self, loop: ir.Loop, before: Sequence[ir.Statement], after: Sequence[ir.Statement]
    ) -> ir.Statement | None:
        """Takes a loop with one counter, which is declared `before` it and not used `after` it."""
        at, body, steps = loop.at, flat(loop.body.body), clauses(loop.step)
        if not steps and body and isinstance(last := body.pop(), ir.Evaluate):
            steps = (last.value,)
        counter = assigned_variable(steps[0]) if len(steps) == 1 else None
        if not (counter and loop.tests_first and loop.test) or escapes(loop.body):
            return None
        if not any(isinstance(part, ir.Declare) and part.variable is counter for part in before):
            return None
        if self._usage.writes[counter] != 1:
            return None
        if counter in self._same:
            marked = self._marked(loop) if self._gains(loop) else None
            turned = _Turned([], [marked]) if marked else None
        else:
            turned = self._strided(at, counter, loop.test, steps[0], body)
        if not turned or any(
            isinstance(node, ir.Reference) and node.variable is counter for node in ir.walk(*after)
        ):
            return None
        own = replace(counter)
        plain = with_new_variables([renamed(loop, {counter: own})])
        return ir.If(
            at,
            joined("&&", [_compare(ir.value_of(WIDTH), ">=", _MIN_WIDTH), *turned.conditions]),
            ir.Compound(at, tuple(turned.statements)),
            ir.Compound(at, (ir.Declare(at, own, ir.value_of(counter)), *plain)),
        )

    def _gains(self, loop: ir.Loop) -> bool:
        """Whether the whole group runs a nest of loops alike, and its rounds would vectorise."""
        nodes = list(ir.walk(loop))
        # With only integers, a compiler may reorder the rounds and vectorise the loop itself.
        reals = any(isinstance(node, ir.Assign) and node.type.is_real for node in nodes)
        return reals and all(map(self._vectorises, nodes))

    def _vectorises(self, node: ir.Node) -> bool:
        match node:
            case ir.Loop():
                shared = node.test is not None and _follows(node.test, self._same)
                return shared and not escapes(node.body)
            case ir.If():
                return not any(isinstance(part, ir.Loop) for part in ir.statements_of(node))
            case ir.Element(pointer=ir.Decay(array=array), index=index):
                return array.type.leaf.space != "private" and self._rises_or_stays(node, index)
            case ir.Element():
                fixed = self._row.along(node.pointer) is Along.FIXED
                return fixed and self._rises_or_stays(node, node.index)
            case ir.Expression(type=of):
                assigns = isinstance(node, (ir.Assign, ir.Increment))
                plain = not (of.is_vector or of.record or of.volatile)
                return plain and (assigns or not has_effect(node))
        return not isinstance(node, ir.Switch)

    def _rises_or_stays(self, element: ir.Element, index: ir.Expression) -> bool:
        along = self._row.along(index)
        return along is Along.FIXED or (along is not None and element.type.is_scalar)

    def _marked(self, loop: ir.Loop) -> ir.Loop | None:
        """Puts a barrier into each loop of a nest that is not unrolled, if there is any."""
        body = flat(loop.body.body)
        marked = [(self._marked(p) or p) if isinstance(p, ir.Loop) else p for p in body]
        match loop.test:
            case ir.Binary(right=ir.Constant(lanes=(end,))) if end <= _UNROLLED and marked == body:
                return None
        return replace(loop, body=ir.Compound(loop.at, (barrier(loop.at), *marked)))

    def _strided(
        self,
        at: Location,
        counter: ir.Variable,
        test: ir.Expression,
        step: ir.Expression,
        body: Sequence[ir.Statement],
    ) -> _Turned | None:
        """Where nothing can wrap around, `for (i = id; i < end; i += stride) body` becomes:

        for (long done = 0, reached = 0; done <= reached; done += stride)
            if (i < end && i + done < end) { body with i + done; reached = done + stride; }

        The group shares `reached`, so it stops after a round in which no work-item had work.
        """
        if not (isinstance(test, ir.Binary) and test.op == "<" and test.left.type.is_integer):
            return None
        if not (isinstance(step, ir.Assign) and step.op == "+" and step.value.type.is_integer):
            return None
        of, first = counter.type, self._usage.variables[counter]
        end, stride = test.right, step.value
        named = test.left.operand if isinstance(test.left, ir.Convert) else test.left
        if not (isinstance(named, ir.Load) and ir.owner(named.place) is counter):
            return None
        if not (first and self._row.along(first) and test.left.type.size >= of.size):
            return None
        inner = {p.variable for p in ir.statements_of(*body) if isinstance(p, ir.Declare)}
        if not (_follows(end, self._constant) and _follows(stride, self._constant - inner)):
            return None
        if of.volatile or any(isinstance(part, ir.Loop) for part in ir.statements_of(*body)):
            return None
        largest = 2 ** min(of.bits - (not of.is_unsigned), end.type.bits - 1, 62) - 1
        conditions = [
            _compare(stride, ">", 0),
            _compare(stride, "<=", _MAX_STRIDE),
            _compare(end, "<=", largest - _MAX_STRIDE),
        ]
        done, now = ir.Variable("done", LONG), replace(counter)
        reached = ir.Variable("reached", LONG.qualified(space="local"))
        zero, far = ir.Constant(LONG, (0,)), ir.Convert(LONG, stride)
        wide = ir.Binary(LONG, "+", ir.Convert(LONG, test.left), ir.value_of(done))
        work = (
            ir.Declare(at, now, ir.Convert(of.plain, wide)),
            *(renamed(part, {counter: now}) for part in body),
            ir.Evaluate(at, assign(reached, ir.Binary(LONG, "+", ir.value_of(done), far))),
        )
        inside = joined("&&", [test, ir.Binary(INT, "<", wide, ir.Convert(LONG, end))])
        one_round = ir.Compound(at, (barrier(at), ir.If(at, inside, ir.Compound(at, work))))
        more = ir.Binary(INT, "<=", ir.value_of(done), ir.value_of(reached))
        statements = [
            ir.Declare(at, reached),
            ir.Evaluate(at, assign(reached, zero)),
            ir.Declare(at, done, zero),
            ir.Loop(at, more, assign(done, far, "+"), one_round),
        ]
        return _Turned(conditions, statements)


def _follows(value: ir.Expression, variables: Set[ir.Variable], memory: bool = False) -> bool:
    """Whether a value depends on nothing but these variables, and perhaps memory."""
    found = inputs_of(value)
    if found is None or found.item or (found.memory and not memory):
        return False
    return found.variables <= variables


def _compare(value: ir.Expression, op: str, number: int) -> ir.Expression:
    return ir.Binary(INT, op, value, ir.Constant(value.type, (number,)))
