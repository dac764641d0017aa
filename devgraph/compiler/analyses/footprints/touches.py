"""What the footprint analysis answers with, and how to apply an answer to a launch.

A kernel computes with integers that wrap around, and forms do not. So each answer lists the
assumptions under which the two agree, such as that `row * n` fits an `int`. They depend on the
launch, so use a footprint only through `Footprint.under`, which checks them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from devgraph.compiler import ir
from devgraph.compiler.analyses.footprints import forms
from devgraph.compiler.analyses.footprints.forms import Form, Interval, Limits, Symbol

# The limits of the symbol that counts a loop's passes. No loop lives to make more.
ANY_PASS = Interval(0, 2**64)


class Within(NamedTuple):
    """The assumption that a form's value is in an interval."""

    form: Form
    interval: Interval


Assumptions: TypeAlias = frozenset[Within]


@dataclass(frozen=True, slots=True)
class Guard:
    """The fact that `form >= 0`, which a test on the way has established."""

    form: Form
    assumes: Assumptions


@dataclass(frozen=True, slots=True)
class Passes:
    """The fact that a loop's `counter` is below `count`. It starts at 0."""

    counter: Symbol
    count: Form
    assumes: Assumptions


Fact: TypeAlias = Guard | Passes


@dataclass(frozen=True, slots=True)
class Touch:
    """`size` bytes that a work-item may read or write, `offset` bytes into an argument.

    It may do so once for each value of the loops' counters that satisfies all of `facts`. Each
    counter has a `Passes` there, which comes before the other facts that mention it. An operation
    that both reads and writes is two touches.
    """

    offset: Form
    size: int
    writes: bool
    facts: tuple[Fact, ...]
    assumes: Assumptions

    def keeping(self, wanted: Callable[[Fact], bool]) -> Touch | None:
        """Drops the other facts. Returns None if that leaves the offset with an endless counter."""
        counted: set[Symbol] = set()

        def is_counted(form: Form) -> bool:
            return all(s.limits is not ANY_PASS or s in counted for s in form.symbols())

        facts = []
        for fact in self.facts:
            if is_counted(fact.form if isinstance(fact, Guard) else fact.count) and wanted(fact):
                facts.append(fact)
                if isinstance(fact, Passes):
                    counted.add(fact.counter)
        return replace(self, facts=tuple(facts)) if is_counted(self.offset) else None

    def under(self, limits: Limits) -> Touch | None:
        """Returns it with the facts that are sure within `limits`, or None if its offset is not."""
        known = dict(limits)
        guards: list[Form] = []

        def holds(assumption: Within) -> bool:
            form, (low, high) = assumption
            plain = form.bounds(known)
            return (
                plain.low >= low or any((form - g).bounds(known).low >= low for g in guards)
            ) and (plain.high <= high or any((form + g).bounds(known).high <= high for g in guards))

        # Each fact is checked with the help of earlier ones only, so none can vouch for itself.
        def is_sure(fact: Fact) -> bool:
            if isinstance(fact, Guard):
                if sure := all(map(holds, fact.assumes)):
                    guards.append(fact.form)
                return sure
            # The test that ends the loop must be right too, and it sees the counter at `count`.
            count = max(fact.count.bounds(known).high, 0)
            known[fact.counter.name] = Interval(0, count)
            sure = all(map(holds, fact.assumes))
            known[fact.counter.name] = Interval(0, max(count - 1, 0)) if sure else ANY_PASS
            return sure

        touch = self.keeping(is_sure)
        return touch if all(map(holds, self.assumes)) else None


@dataclass(frozen=True, slots=True)
class Footprint:
    """All that one work-item may touch through one buffer parameter.

    Attributes:
        touches: None if they are not understood, which means the whole argument.
        reads: Whether anything may be read. `writes` is the same for writing.
    """

    touches: tuple[Touch, ...] | None
    reads: bool
    writes: bool

    def under(self, limits: Limits) -> tuple[Touch, ...] | None:
        """Returns the touches of any launch within `limits`, or None for the whole argument."""
        if self.touches is None:
            return None
        sure = tuple(filter(None, (touch.under(limits) for touch in self.touches)))
        return sure if len(sure) == len(self.touches) else None


class Nest(NamedTuple):
    """A loop that a kernel reaches, with the `Passes` that are known of it and those around it."""

    loop: ir.Loop
    passes: tuple[Passes, ...]
    is_counted: bool


class Footprints(NamedTuple):
    """The footprints of a kernel.

    Attributes:
        buffers: By the position of each `__global` or `__constant` pointer parameter.
        stray: Whether it may use a pointer that comes from no parameter, such as one made from a
            number. Every footprint is then whole, and other memory may be touched too.
        nests: None if the analysis was given up.
    """

    buffers: Mapping[int, Footprint]
    stray: bool
    nests: tuple[Nest, ...] | None = None


def argument_name(position: int) -> str:
    return f"argument({position})"


def launch_limits(
    grid: Sequence[int], block: Sequence[int], arguments: Mapping[int, int]
) -> dict[str, Interval]:
    """Describes one launch. `arguments` has the integer ones that are known, by position."""
    limits = {argument_name(at): Interval(value, value) for at, value in arguments.items()}
    for axis, (groups, size) in enumerate(zip(grid, block, strict=True)):
        limits[forms.NUM_GROUPS[axis].name] = Interval(groups, groups)
        limits[forms.LOCAL_SIZE[axis].name] = Interval(size, size)
        limits[forms.GROUP_ID[axis].name] = Interval(0, groups - 1)
        limits[forms.LOCAL_ID[axis].name] = Interval(0, size - 1)
        limits[forms.GLOBAL_ID[axis].name] = Interval(0, groups * size - 1)
    return limits
