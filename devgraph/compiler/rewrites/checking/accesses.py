"""Reads and writes that are made only if their tests pass."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from devgraph.compiler import ir
from devgraph.compiler.analyses.calls import CallGraph
from devgraph.compiler.ir.types import INT, LONG, UINT, ULONG, Type, pointer
from devgraph.compiler.locations import Location
from devgraph.compiler.rewrites.checking.ledger import READ_ONLY, Fault, Region, Site
from devgraph.compiler.rewrites.checking.pointers import (
    Place,
    Pointer,
    Types,
    Unfollowable,
    holds_pointer,
)
from devgraph.compiler.rewrites.making import (
    address,
    assign,
    binary,
    cast,
    element,
    joined,
    known,
    literal,
    named,
    only_if,
    read,
    whole,
)

Steps = list[ir.Expression]
"""Expressions to evaluate for their effects, in order."""

LEDGER = pointer(UINT.qualified(volatile=True, space="global"))
_INFINITY_BITS = {16: 0x7C00, 32: 0xFF << 23, 64: 0x7FF << 52}
_MAX_NUMBERS = 128


@dataclass(slots=True)
class Program:
    """What the functions of one unit share while they are rewritten.

    Attributes:
        waiting: The functions that can reach a barrier.
        votes: Whether a loop can, so that a group must agree on when to leave it.
    """

    types: Types
    calls: CallGraph
    waiting: set[str]
    votes: bool
    nan: bool
    sites: list[Site] = field(default_factory=list)
    regions: dict[ir.Variable, Region] = field(default_factory=dict)
    _numbers: dict[ir.Variable, int] = field(default_factory=dict)

    def region(self, variable: ir.Variable, region: Region) -> int:
        self.regions.setdefault(variable, region)
        return self._numbers.setdefault(variable, len(self.regions))


@dataclass(slots=True)
class State:
    """What the checks in one function use. `ledger` and `row` are values, and the rest places.

    Attributes:
        phase: The number of barriers that the work-item has passed.
        last_phase: In `__local` memory: after which phase the group leaves its loops.
        met_nan: Whether the work-item has loaded a NaN, or was given one.
    """

    ledger: ir.Expression
    row: ir.Expression
    phase: ir.Expression
    last_phase: ir.Expression
    met_nan: ir.Expression


class Accesses:
    """Writes the accesses of one function. Each method adds what must come first to `steps`.

    Attributes:
        temporaries: The variables that the caller has yet to declare.
    """

    def __init__(self, program: Program, state: State) -> None:
        self.program, self.state = program, state
        self.temporaries: list[ir.Variable] = []

    def kept(self, steps: Steps, value: ir.Expression) -> ir.Reference:
        """Returns a new variable that holds a value."""
        self.temporaries.append(ir.Variable("t", value.type))
        steps.append(assign(place := named(self.temporaries[-1]), value))
        return place

    def settled(self, steps: Steps, value: ir.Expression) -> ir.Expression:
        """Returns a number as an expression that may be evaluated any number of times."""
        place = value.place if isinstance(value, ir.Load) else None
        simple = isinstance(place, ir.Reference) and place.type.space == "private"
        return value if simple or isinstance(value, ir.Constant) else read(self.kept(steps, value))

    def is_plain(self, place: Place) -> bool:
        """Whether an access needs nothing added. Each read and write asks this first."""
        if place.pointer.space != "private" and holds_pointer(place.real.type):
            raise Unfollowable(f"a pointer is kept in __{place.pointer.space} memory")
        watched = self.program.nan and place.pointer.space != "private"
        return place.direct and not place.subscripts and not watched

    def load(self, steps: Steps, place: Place) -> ir.Expression:
        """Returns a place that holds the value."""
        if self.is_plain(place):
            return place.real
        of = place.real.type.plain
        if place.lanes:
            lanes = tuple(read(self.load(steps, lane)) for lane in place.lanes)
            return self.kept(steps, ir.VectorLiteral(of, lanes))
        # A struct may be copied with members or padding that were never written.
        needed = -1 if of.record else of.lanes * of.element.size
        test = self.allows(steps, place, of.size, needed, False)
        return self.loaded(steps, test, read(place.real), place.pointer.space)

    def loaded(
        self, steps: Steps, test: ir.Expression, value: ir.Expression, space: str
    ) -> ir.Expression:
        """Returns a place that holds a value from memory, or zero if the test fails."""
        held = self.kept(steps, ir.Conditional(value.type, test, value, literal(value.type)))
        if space != "private":
            self.note_nan(steps, held)
        return held

    def store(self, steps: Steps, place: Place, held: ir.Expression) -> None:
        """Writes the value that another place holds."""
        for pick, lane in enumerate(place.lanes):
            self.store(steps, lane, ir.Swizzle(held.type.element, held, (pick,)))
        if not place.lanes:
            test = self.allows(steps, place, held.type.size, 0, True, held)
            steps.append(only_if(test, assign(place.real, read(held))))

    def allows(
        self,
        steps: Steps,
        place: Place,
        nbytes: int,
        needed: int,
        writes: bool,
        stored: ir.Expression | None = None,
    ) -> ir.Expression:
        """Returns the test of an access, which reports a fault and is false if there is one.

        `needed` is as `dg_watched` takes it, and `stored` is the place of the value to be written.
        """
        where, tests = place.pointer, []
        for index, length, path in place.subscripts:
            site = self.site(Site(place.at, writes, length, path))
            report = self.fault(site, Fault.INDEX, cast(index, LONG), where.region)
            tests.append(joined("||", [binary(cast(index, ULONG), "<", length), report]))
        site = self.site(Site(place.at, writes, nbytes))
        if not place.direct:
            where = where._replace(at=self.settled(steps, where.at))
            tests.append(self._reaches(site, where, nbytes, needed, writes))
        if stored and where.space != "private" and (is_nan := self._is_nan(stored, False)):
            report = self.fault(site, Fault.NAN, where.at, where.region)
            fine = ir.Unary(INT, "!", is_nan)
            tests.append(joined("||", [read(self.state.met_nan), fine, report]))
        return joined("&&", tests)

    def _reaches(
        self, site: int, where: Pointer, nbytes: int, needed: int, writes: bool
    ) -> ir.Expression:
        last = binary(where.high, "-", nbytes)
        inside = joined("&&", [binary(where.at, ">=", where.low), binary(where.at, "<=", last)])
        if known(where.watch) == 0:
            return joined("||", [inside, self.fault(site, Fault.OUTSIDE, where.at, where.region)])
        unwatched = binary(where.watch, "<=", 0 if writes else READ_ONLY)
        how = (whole(each, INT) for each in (nbytes, needed, writes))
        slow = self._call("dg_watched", site, where.at, where.region, inside, where.watch, *how)
        if known(where.low) != 0:
            return joined("||", [joined("&&", [inside, unwatched]), slow])
        # One comparison does, with a limit that the accesses to one argument have in common.
        starts = ir.Builtin(
            LONG, "max", (binary(last, "+", 1), whole(0)), self.program.sites[site].at
        )
        limit = cast(ir.Conditional(LONG, unwatched, starts, whole(0)), ULONG)
        return joined("||", [binary(cast(where.at, ULONG), "<", limit), slow])

    def site(self, site: Site) -> int:
        self.program.sites.append(site)
        return len(self.program.sites) - 1

    def fault(
        self, site: int, fault: Fault, at: ir.Expression, region: ir.Expression
    ) -> ir.Expression:
        return self._call("dg_fault", site, whole(fault, INT), at, cast(region, LONG))

    def _call(self, name: str, site: int, *args: ir.Expression) -> ir.Expression:
        state = self.state
        who = state.ledger, state.row, read(state.phase), whole(site, INT)
        return ir.Call(INT, name, (*who, *args), self.program.sites[site].at)

    def note_nan(self, steps: Steps, held: ir.Expression) -> None:
        """Notes that the work-item has been handed the value in a place."""
        if is_nan := self._is_nan(held, True):
            steps.append(assign(self.state.met_nan, is_nan, "|"))

    def _is_nan(self, held: ir.Expression, in_unions: bool) -> ir.Expression | None:
        """It tests the bits, since with fast math a compiler may take `isnan` to be false."""
        if not self.program.nan:
            return None
        at, tests = Location("", 0), []
        for real in _reals(held, in_unions, at):
            of = real.type.unsigned
            bits = ir.Builtin(of, f"as_{of}", (read(real),), at)
            mask, infinity = (
                ir.Constant(of, (each,) * of.lanes)
                for each in ((1 << of.bits - 1) - 1, _INFINITY_BITS[of.bits])
            )
            test: ir.Expression = binary(ir.Binary(of, "&", bits, mask), ">", infinity)
            if of.is_vector:
                test = ir.Builtin(INT, "any", (replace(test, type=of.signed),), at)
            tests.append(test)
            if len(tests) > _MAX_NUMBERS:
                raise Unfollowable("a struct has too many numbers to test for NaN")
        return joined("||", tests) if tests else None


def _reals(place: ir.Expression, in_unions: bool, at: Location) -> Iterator[ir.Expression]:
    """Yields the floating-point scalars and vectors in a place."""
    of: Type = place.type
    if of.is_real:
        yield place
    elif of.record and (in_unions or not of.record.union):
        for name, member in of.record.fields.items():
            yield from _reals(ir.Member(member.type, place, name), in_unions, at)
    elif of.kind == "array" and (of.leaf.is_real or of.leaf.record):
        for index in range(of.length or 0):
            yield from _reals(element(address(place), index, at), in_unions, at)
