"""What the footprint analysis knows at one point of a function, and how loops change variables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from devgraph.compiler import ir
from devgraph.compiler.analyses.footprints import indices
from devgraph.compiler.analyses.footprints.indices import Value
from devgraph.compiler.analyses.footprints.touches import Fact, Guard
from devgraph.compiler.analyses.usage import assigned_variable, clauses, inputs_of
from devgraph.compiler.ir.types import INT

# Later facts are dropped, or a long list of tests would make every touch after it slow.
MAX_FACTS = 48


@dataclass(slots=True)
class State:
    """A variable that `values` leaves out is unknown."""

    facts: tuple[Fact, ...]
    values: dict[ir.Variable, Value] = field(default_factory=dict)

    def given(self, facts: Iterable[Fact]) -> State:
        return State((*self.facts, *facts)[:MAX_FACTS], dict(self.values))

    def during(self, code: ir.Node) -> State:
        """Returns what stays true all through some code, however often and wherever it runs."""
        changed = _writers(code)
        return State(self.facts, {v: x for v, x in self.values.items() if v not in changed})

    def join(self, other: State) -> State:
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
                values[variable] = indices.choose(fork, yes, no)
        return State(self.facts[:shared], values)


class Induction(NamedTuple):
    """`variable += stride`, or the same with "-" as `op`."""

    variable: ir.Variable
    op: str
    stride: ir.Expression


def inductions(loop: ir.Loop) -> Iterator[Induction]:
    """Yields each addition that every pass makes, and that is its variable's only change."""
    always = list(clauses(loop.step))
    if not any(isinstance(part, ir.Continue) for part in ir.statements_of(loop.body)):
        always += [part.value for part in loop.body.body if isinstance(part, ir.Evaluate)]
    for variable, (writer, *others) in _writers(loop).items():
        found = _induction(variable, writer) if writer in always and not others else None
        # A stride is evaluated ahead of the loop, so it must touch nothing.
        if found and (inputs := inputs_of(found.stride)) and not inputs.memory:
            yield found


def _induction(variable: ir.Variable, writer: ir.Node) -> Induction | None:
    match writer:
        case ir.Increment():
            return Induction(variable, writer.op[0], ir.Constant(INT, (1,)))
        case ir.Assign(op="+" | "-"):
            return Induction(variable, writer.op, writer.value)
        case ir.Assign(op="", value=ir.Binary(op="+" | "-", left=ir.Load(place=old)) as total):
            if isinstance(old, ir.Reference) and old.variable is variable:
                return Induction(variable, total.op, total.right)
    return None


def _writers(code: ir.Node) -> dict[ir.Variable, list[ir.Node]]:
    """Returns the nodes that declare each variable or assign to it as a whole."""
    found = defaultdict[ir.Variable, list[ir.Node]](list)
    for node in ir.walk(code):
        if isinstance(node, ir.Declare):
            found[node.variable].append(node)
        elif isinstance(node, ir.Expression) and (variable := assigned_variable(node)):
            found[variable].append(node)
    return found
