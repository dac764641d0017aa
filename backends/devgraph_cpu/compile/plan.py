"""Decides which parts of a kernel run once for a group, and which once for each work-item.

Control flow that holds a barrier runs once for the group, which is right if it is uniform: the
same for all work-items. Between barriers lie regions, and each becomes a loop over the work-items.
A kernel with no barrier is one region. In a program without races, the work-items of a group may
run in any order between two barriers, so a region may also end anywhere else.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from devgraph.compiler import Function, Statement
from devgraph_cpu.compile.expressions import (
    Reads,
    assignment,
    may_wait,
    reads,
    split,
    walk,
    words_of,
)

_LOOPS = ("for", "while", "do")


@dataclass(eq=False, slots=True)
class Region:
    """Statements that each work-item runs. `steady` variables cannot change in their scope."""

    statements: list[Statement]
    steady: frozenset[str]


@dataclass(slots=True)
class Control:
    """An `if` or a loop that the group takes together, with the steps of each block and clause."""

    statement: Statement
    blocks: list[list[Step]]
    step: list[Step] = field(default_factory=list)


Step = Region | Control | Statement


class Plan:
    """The steps of a kernel's work-group.

    Attributes:
        variables: The kernel's parameters and variables.
        uniform: Those of which a group needs only one copy.
        copied: Parameters that the kernel changes. Each is declared again, from `dg_given_NAME`.
        possible: False if some barrier is in a call, or in control flow not known to be uniform.

    An `eager` plan gives the group all uniform control flow, with a barrier or without. It has more
    regions, but variables that such control flow changes stay uniform.
    """

    def __init__(self, function: Function, eager: bool = False) -> None:
        self._eager = eager
        self.copied = [param for param in function.params if param.writes or param.addressed]
        copies = [replace(param, init=f"dg_given_{param.name}") for param in self.copied]
        at = function.body.at
        body = [Statement("declaration", at, variable=copy) for copy in copies]
        # A `goto` may pass a block, but not the initialisers that were in it.
        jumps = any(part.kind == "label" for part in walk(function.body))
        body += function.body.body if jumps else _flat(function.body.body)
        parts = [part for statement in body for part in walk(statement)]
        declared = {part.variable.name: part.variable for part in parts if part.variable}
        self.variables = {param.name: param for param in function.params} | declared
        self.uniform = {name for name, v in self.variables.items() if v.shared or not v.addressed}
        tail = _tail_start(body)

        # Takes every variable for uniform, and drops those that prove not to be until none does.
        count = -1
        while count != len(self.uniform):
            count = len(self.uniform)
            self.possible = not (jumps and function.body.barrier)
            self._writes: Counter[str] = Counter()
            steady = frozenset(name for name in self.uniform if not self.variables[name].writes)
            self.steps = self._steps(body[:tail], steady) + self._tail(body[tail:], steady)
            self._drop([name for name, v in declared.items() if self._writes[name] != v.writes])

    def regions(self) -> Iterator[Region]:
        pending = list(self.steps)
        while pending:
            step = pending.pop()
            if isinstance(step, Region):
                yield step
            elif isinstance(step, Control):
                pending += [inner for block in (*step.blocks, step.step) for inner in block]

    def _tail(self, statements: Sequence[Statement], steady: frozenset[str]) -> list[Step]:
        """The tail is one region, so a work-item may return from it."""
        hoisted: list[Step] = []
        region = Region([], steady)
        for statement in statements:
            if self._hoists(statement):
                hoisted.append(statement)
            else:
                self._add(region, statement)
        return [*hoisted, region] if region.statements else hoisted

    def _steps(self, statements: Sequence[Statement], steady: frozenset[str]) -> list[Step]:
        steps: list[Step] = []
        region = Region([], steady)
        for statement in _flat(statements):
            if self._hoists(statement):
                steps.append(statement)
                continue
            if not self._belongs_to_group(statement):
                self._add(region, statement)
                continue
            if region.statements:
                steps.append(region)
                region = Region([], steady)
            if statement.kind in ("if", *_LOOPS):
                steps.append(self._control(statement, steady))
            elif self._is_uniform(statement):
                if statement.kind == "expression":
                    self._writes.update(self._assigned(statement.code) or ())
                steps.append(statement)
            elif statement.kind != "barrier":
                self.possible = False
        return [*steps, region] if region.statements else steps

    def _add(self, region: Region, statement: Statement) -> None:
        region.statements.append(statement)
        for part in walk(statement):
            if part.variable:
                self._drop([part.variable.name])
            elif part.kind == "expression" and (found := assignment(words_of(part.code))):
                # Counting writes would find this too, but only one link of a chain in each round.
                self._drop([found[0]])

    def _drop(self, names: Sequence[str]) -> None:
        self.uniform -= {n for n in names if n in self.uniform and not self.variables[n].shared}

    def _belongs_to_group(self, statement: Statement) -> bool:
        if statement.barrier or _escapes(statement) or self._is_uniform(statement):
            return True
        controls = self._eager and statement.kind in ("if", *_LOOPS)
        return controls and self._uniform_value(statement.code) is not None

    def _control(self, statement: Statement, steady: frozenset[str]) -> Control:
        self.possible &= self._uniform_value(statement.code) is not None
        clauses = split(words_of(statement.step), {","})[0] if statement.step else []
        step = [
            Statement("expression", statement.at, " ".join(words), barrier=may_wait(words))
            for words in clauses
        ]
        stepped = Counter(found[0] for words in clauses if (found := assignment(words)))
        # A counter that only this clause changes stays the same through each round of the body.
        inside = steady.union(
            name
            for name in self.uniform.intersection(stepped)
            if stepped[name] == self.variables[name].writes
        )
        blocks = [self._steps(block.body, inside) for block in statement.body]
        return Control(statement, blocks, self._steps(step, steady))

    def _hoists(self, statement: Statement) -> bool:
        """Whether this declares a uniform variable that may move ahead of the open region."""
        variable = statement.variable
        if variable is None or variable.name not in self.uniform:
            return False
        found = self._uniform_value(variable.init or "")
        return found is not None and not found.memory

    def _uniform_value(self, code: str) -> Reads | None:
        found = reads(words_of(code), self.variables)
        return found if found and not found.item and found.variables <= self.uniform else None

    def _assigned(self, code: str) -> list[str] | None:
        """Returns the targets, if this only assigns uniform values to uniform variables."""
        names = []
        for words in split(words_of(code), {","})[0] if code else ():
            found = assignment(words)
            if not found or found[0] not in self.uniform or self.variables[found[0]].shared:
                return None
            if self._uniform_value(" ".join(found[1])) is None:
                return None
            names.append(found[0])
        return names

    def _is_uniform(self, statement: Statement) -> bool:
        """Whether running it once for the group does all that each work-item would."""
        for part in walk(statement):
            if part.variable:
                known = part.variable.name in self.uniform
                known = known and self._uniform_value(part.variable.init or "") is not None
            elif part.kind == "expression":
                known = self._assigned(part.code) is not None
            else:
                known = part.kind not in ("barrier", "switch", "case", "label", "goto")
                known = known and self._uniform_value(part.code) is not None
                known = known and self._assigned(part.step) is not None
            if not known:
                return False
        return True


def _flat(statements: Sequence[Statement]) -> list[Statement]:
    """Dissolves blocks, which is safe because names are unique."""
    return [
        part
        for statement in statements
        for part in (_flat(statement.body) if statement.kind == "block" else [statement])
    ]


def _tail_start(body: Sequence[Statement]) -> int:
    """Returns where the first `return` after the last barrier is; 0 if there is no barrier."""
    start = max((index + 1 for index, part in enumerate(body) if part.barrier), default=0)
    while 0 < start < len(body) and not _escapes(body[start]):
        start += 1
    return start


def _escapes(statement: Statement, caught: frozenset[str] = frozenset()) -> bool:
    """Whether a `return`, `break` or `continue` can leave this statement."""
    if statement.kind in ("return", "break", "continue"):
        return statement.kind not in caught
    if statement.kind in _LOOPS:
        caught |= {"break", "continue"}
    elif statement.kind == "switch":
        caught |= {"break"}
    return any(_escapes(part, caught) for part in statement.body)
