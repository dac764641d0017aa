"""Splits a kernel at its barriers, so that one thread can run a whole group with plain loops.

Control flow that holds a barrier runs once for the group, which is right if it is uniform: the
same for all work-items. Between barriers lie *regions*, and each becomes a loop over the
work-items. A kernel with no barrier is one region. In a program without races, the work-items of a
group may run in any order between two barriers, so a region may also end anywhere else. The
exception is a lock: a work-item that may hold one must go on, or the next would wait for ever.

A work-item that returns takes no part in later regions, and what is uniform for the others stays
so. `exits.py` turns other control flow that is not uniform into such returns.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from devgraph.compiler import ir
from devgraph.compiler.analyses.calls import CallGraph, is_barrier
from devgraph.compiler.analyses.uniformity import Uniformity
from devgraph.compiler.analyses.usage import Usage, assigned_variable, clauses
from devgraph.compiler.rewrites.exits import escapes, with_early_exits
from devgraph.compiler.rewrites.lockstep import in_lockstep
from devgraph.compiler.rewrites.statements import flat, with_ids_declared

_Variables = frozenset[ir.Variable]


@dataclass(eq=False, slots=True)
class Region:
    """Statements that each work-item runs.

    Attributes:
        steady: The uniform variables that keep one value for as long as the region's own variables
            are in scope.
        leaves: Whether a work-item may return here, and must then be left out of later regions.
    """

    statements: list[ir.Statement]
    steady: _Variables
    leaves: bool = False


@dataclass(slots=True)
class Control:
    """An `if` or a loop that the group takes together.

    `body` and `other` are the two branches of an `if`, or the body and the step of a loop.
    """

    statement: ir.If | ir.Loop
    body: list[Step]
    other: list[Step]


# A plain statement among the steps runs once for the group.
Step = Region | Control | ir.Statement


@dataclass(slots=True)
class SplitKernel:
    """A kernel as the steps of one group.

    Attributes:
        function: The kernel that the steps come from, which changes none of its parameters.
        uniform: The private variables of which a group needs only one copy.
    """

    function: ir.FunctionDef
    usage: Usage
    uniform: set[ir.Variable]
    steps: list[Step]

    def regions(self) -> Iterator[Region]:
        pending = list(self.steps)
        while pending:
            step = pending.pop()
            if isinstance(step, Region):
                yield step
            elif isinstance(step, Control):
                pending += step.body + step.other

    @property
    def leaves(self) -> bool:
        return any(region.leaves for region in self.regions())


def split_at_barriers(
    kernel: ir.FunctionDef, calls: CallGraph, lockstep: bool = True
) -> SplitKernel | None:
    """Returns None if a barrier is in an expression, or if work-items may be at different ones."""
    usage = Usage(kernel)
    changed = _with_copied_parameters(kernel, usage)
    if any(isinstance(part, ir.Label) for part in ir.statements_of(kernel.body)):
        if calls.waits(kernel.body):
            return None
        # A `goto` may pass a pair of braces, but not the initialisers that were between them.
        usage = Usage(changed)
        return _Splitter(Uniformity(usage), usage, calls, False).split(changed, changed.body.body)
    changed = with_ids_declared(changed, usage)
    usage = usage if changed is kernel else Usage(changed)
    if lockstep and (marked := in_lockstep(changed, usage, calls)):
        functions = {function.name: function for function in (*calls.reached(kernel), marked)}
        if split := _split(marked, Usage(marked), CallGraph(ir.Unit((), (), functions))):
            return split
    return _split(changed, usage, calls)


def _split(kernel: ir.FunctionDef, usage: Usage, calls: CallGraph) -> SplitKernel | None:
    """Prefers a split with few regions, and one in which no work-item leaves early.

    If neither splitter succeeds, it adds early exits and tries again, for as long as that adds any.
    """
    retried = False
    while True:
        body = flat(kernel.body.body)
        lazy = _Splitter(Uniformity(usage), usage, calls, eager=False).split(kernel, body)
        if lazy and (not lazy.leaves or calls.spins(kernel.body)):
            return lazy
        uniformity = Uniformity(usage)
        eager = _Splitter(uniformity, usage, calls, eager=True).split(kernel, body)
        if lazy or eager:
            return eager if eager and not eager.leaves else lazy or eager
        kernel, exits = with_early_exits(kernel, calls, usage, uniformity)
        if retried and not exits:
            return None
        usage, retried = Usage(kernel), True


def _with_copied_parameters(kernel: ir.FunctionDef, usage: Usage) -> ir.FunctionDef:
    """Turns each parameter that may change into a variable, which a new parameter initialises."""
    given = {param: replace(param) for param in kernel.params if usage.may_change(param)}
    if not given:
        return kernel
    copies = (ir.Declare(kernel.at, own, ir.value_of(param)) for own, param in given.items())
    params = tuple(given.get(param, param) for param in kernel.params)
    return replace(kernel, params=params, body=ir.Compound(kernel.at, (*copies, *kernel.body.body)))


class _Splitter:
    """An `eager` splitter gives the group all uniform control flow, with a barrier or without.

    That makes more regions, but the variables that such control flow changes stay uniform.
    """

    def __init__(self, uniformity: Uniformity, usage: Usage, calls: CallGraph, eager: bool) -> None:
        self._usage, self._calls, self._eager = usage, calls, eager
        self._uniformity, self._uniform = uniformity, uniformity.variables
        self._group_writes: Counter[ir.Variable | None] = Counter()
        self._possible = True

    def split(self, kernel: ir.FunctionDef, body: Sequence[ir.Statement]) -> SplitKernel | None:
        tail, writes = self._tail_start(body), self._usage.writes

        # Each round drops the variables that prove not to be uniform, until none does.
        count = -1
        while count != len(self._uniform):
            count, self._possible = len(self._uniform), True
            self._group_writes.clear()
            steady = frozenset(self._uniform.difference(writes))
            steps = self._steps(body[:tail], steady) + self._tail(body[tail:], steady)
            self._uniform -= {v for v in self._uniform if self._group_writes[v] != writes[v]}
        return SplitKernel(kernel, self._usage, self._uniform, steps) if self._possible else None

    def _tail_start(self, body: Sequence[ir.Statement]) -> int:
        """Returns the first `return` or lock after the last barrier; 0 if there is no barrier."""
        start = max((k + 1 for k, part in enumerate(body) if self._calls.waits(part)), default=0)
        while 0 < start < len(body) and not (escapes(body[start]) or self._locks(body[start])):
            start += 1
        return start

    def _tail(self, statements: Sequence[ir.Statement], steady: _Variables) -> list[Step]:
        """The tail is one region, so a work-item may return from it."""
        hoisted: list[Step] = []
        region = Region([], steady)
        for statement in statements:
            if self._hoists(statement):
                hoisted.append(statement)
            else:
                self._add(region, statement)
        return [*hoisted, region] if region.statements else hoisted

    def _steps(self, statements: Sequence[ir.Statement], steady: _Variables) -> list[Step]:
        steps: list[Step] = []
        region, locked = Region([], steady), False
        for statement in flat(statements):
            if self._hoists(statement):
                steps.append(statement)
                continue
            locked = (locked or self._locks(statement)) and not self._calls.waits(statement)
            if locked and not escapes(statement, caught=(ir.Return,)):
                region.leaves |= escapes(statement)
                self._add(region, statement)
                continue
            leaves = self._leaves(statement)
            if not (leaves or self._belongs_to_group(statement)):
                self._add(region, statement)
                continue
            if region.statements:
                steps.append(region)
                region = Region([], steady)
            if leaves:
                # It has a region to itself, so that the statements around it can be vectorised.
                steps.append(own := Region([], steady, leaves=True))
                self._add(own, statement)
            elif isinstance(statement, (ir.If, ir.Loop)):
                steps.append(self._control(statement, steady))
            elif self._uniformity.is_uniform(statement):
                if isinstance(statement, ir.Evaluate):
                    self._group_writes.update(map(assigned_variable, clauses(statement.value)))
                steps.append(statement)
            elif not is_barrier(statement):
                self._possible = False
        return [*steps, region] if region.statements else steps

    def _add(self, region: Region, statement: ir.Statement) -> None:
        region.statements.append(statement)
        for part in ir.statements_of(statement):
            if isinstance(part, ir.Declare):
                self._uniform.discard(part.variable)
            elif isinstance(part, ir.Evaluate) and (variable := assigned_variable(part.value)):
                # Counting writes would find this too, but only one link of a chain in each round.
                self._uniform.discard(variable)

    def _locks(self, statement: ir.Statement) -> bool:
        """An eager splitter is the last resort for a kernel that spins, and ignores its locks."""
        return not self._eager and self._calls.spins(statement)

    def _leaves(self, statement: ir.Statement) -> bool:
        """Whether some work-items may return in a statement, while the others go on after it."""
        if self._calls.waits(statement) or not escapes(statement):
            return False
        if isinstance(statement, ir.Return) or escapes(statement, caught=(ir.Return,)):
            return False
        if isinstance(statement, ir.If) or (self._eager and isinstance(statement, ir.Loop)):
            return not self._uniformity.inputs(statement.test)
        return True

    def _belongs_to_group(self, statement: ir.Statement) -> bool:
        if self._calls.waits(statement) or escapes(statement):
            return True
        if self._eager and isinstance(statement, (ir.If, ir.Loop)):
            return self._uniformity.inputs(statement.test) is not None
        return self._uniformity.is_uniform(statement)

    def _control(self, statement: ir.If | ir.Loop, steady: _Variables) -> Control:
        self._possible &= self._uniformity.inputs(statement.test) is not None
        if isinstance(statement, ir.If):
            then = self._steps(statement.then.body, steady)
            otherwise = statement.otherwise.body if statement.otherwise else ()
            return Control(statement, then, self._steps(otherwise, steady))
        step = clauses(statement.step)
        # A counter that only the step changes stays the same through each round of the body.
        stepped = Counter(map(assigned_variable, step))
        counters = (
            v for v in stepped if v in self._uniform and stepped[v] == self._usage.writes[v]
        )
        body = self._steps(statement.body.body, steady.union(filter(None, counters)))
        evaluated = [ir.Evaluate(statement.at, clause) for clause in step]
        return Control(statement, body, self._steps(evaluated, steady))

    def _hoists(self, statement: ir.Statement) -> bool:
        """Whether this declares a variable of the group that may move ahead of the open region."""
        if not isinstance(statement, ir.Declare):
            return False
        if statement.variable not in self._uniform:
            return statement.variable.shared
        found = self._uniformity.inputs(statement.value)
        return found is not None and not found.memory
