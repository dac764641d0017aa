"""Rewrites statements, functions and the whole unit."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from devgraph.compiler import ir
from devgraph.compiler.analyses.calls import CallGraph
from devgraph.compiler.analyses.interfaces import parameters
from devgraph.compiler.analyses.usage import Usage
from devgraph.compiler.ir.builtins import BARRIERS, LOCAL_FENCE, NEVER_INLINED
from devgraph.compiler.ir.types import INT, LONG, UINT, ULONG, VOID, Type, pointer
from devgraph.compiler.rewrites.checking import loops
from devgraph.compiler.rewrites.checking.accesses import LEDGER, Program, State, Steps
from devgraph.compiler.rewrites.checking.builtins import with_plain_copies
from devgraph.compiler.rewrites.checking.expressions import Expressions, effects, ordinary
from devgraph.compiler.rewrites.checking.ledger import Region, Site
from devgraph.compiler.rewrites.checking.pointers import Pointer, Types, Unfollowable, holds_pointer
from devgraph.compiler.rewrites.making import (
    NOTHING,
    after,
    assign,
    binary,
    cast,
    element,
    joined,
    named,
    read,
    whole,
)

_SLOW = ("dg_fault", "dg_watched")
_LAST_PHASE = UINT.qualified(volatile=True, space="local")


class CheckedUnit(NamedTuple):
    """A rewritten kernel, with what the numbers in its reports stand for.

    Attributes:
        skips: Whether it does nothing after another launch's fault. One with a barrier must not
            be launched then, since drivers often go wrong on a `return` that comes before one.
    """

    unit: ir.Unit
    sites: list[Site]
    regions: list[Region]
    skips: bool


def with_checks(unit: ir.Unit, name: str, support: ir.Unit, nan: bool) -> CheckedUnit:
    """Rewrites a unit that has one kernel, or raises `Unfollowable`.

    `support` is `ledger.SUPPORT`, read. The kernel takes any `extern __shared__` memory as a
    `__local` pointer, and then the ledger and its row.
    """
    unit = with_plain_copies(unit)
    calls, kernel = CallGraph(unit), unit.functions[name]
    waiting = {each for each, called in calls.builtins.items() if called & BARRIERS}
    votes = any(loops.repeats_barrier(unit.functions[each], calls) for each in waiting)
    program = Program(Types(kernel.at), calls, waiting, votes, nan)
    functions = {
        each: _Function(program, function).kernel()
        if function is kernel
        else _Function(program, function).helper()
        for each, function in unit.functions.items()
    }
    used = {node.name for node in ir.walk(*functions.values()) if isinstance(node, ir.Call)}
    needed = {k: v for k, v in support.functions.items() if k in used or k == "dg_fault"}
    records = (*unit.records, *program.types.records)
    checked = replace(unit, records=records, functions=_kept_apart(needed | functions))
    return CheckedUnit(checked, program.sites, [*program.regions.values()], name not in waiting)


def _kept_apart(functions: dict[str, ir.FunctionDef]) -> dict[str, ir.FunctionDef]:
    """Asks that no helper with checks be inlined. The copies could take minutes to compile."""
    names = {
        name: NEVER_INLINED + name
        for name, function in functions.items()
        if not function.kernel
        and (
            name in _SLOW or any(type(n) is ir.Call and n.name in _SLOW for n in ir.walk(function))
        )
    }

    def renamed(node: ir.Node) -> ir.Node:
        if isinstance(node, (ir.Call, ir.FunctionDef)) and node.name in names:
            return replace(node, name=names[node.name])
        return node

    return {names.get(name, name): ir.rewrite(each, renamed) for name, each in functions.items()}


class _Function(Expressions):
    def __init__(self, program: Program, function: ir.FunctionDef) -> None:
        self._function, self.at = function, function.at
        self._hidden: list[ir.Variable] = []
        self._start: list[ir.Statement] = []
        self.variables, self.constant = {}, {}
        waits = function.name in program.waiting
        ledger, row = (read(self._takes(*each)) for each in (("ledger", LEDGER), ("row", UINT)))
        phase = (
            self._shares("phase", UINT) if waits or function.kernel else self._takes("phase", UINT)
        )
        last_phase = self._shares("last_phase", _LAST_PHASE) if waits and program.votes else NOTHING
        met_nan = self._shares("met_nan", INT) if program.nan else NOTHING
        super().__init__(program, State(ledger, row, phase, last_phase, met_nan))
        self._jumps = loops.backward_jumps(function)

    def _takes(self, name: str, of: Type) -> ir.Expression:
        self._hidden.append(ir.Variable(f"dg_{name}", of))
        return named(self._hidden[-1])

    def _shares(self, name: str, of: Type) -> ir.Expression:
        """Returns a place that the kernel declares, and to which helpers get a pointer."""
        if not self._function.kernel:
            return element(read(self._takes(name, pointer(of))), 0, self.at)
        variable = ir.Variable(name, of)
        self._start.append(ir.Declare(self.at, variable, None if variable.shared else whole(0, of)))
        return named(variable)

    def helper(self) -> ir.FunctionDef:
        function = self._function
        result = self.program.types.lowered(function.result)
        return replace(self._finished(*map(self.variable, function.params)), result=result)

    def kernel(self) -> ir.FunctionDef:
        kernel, state, at = self._function, self.state, self.at
        if kernel.name not in self.program.waiting:
            failed = self._declared("failed", read(element(state.ledger, 0, at)))
            earlier = joined("&&", [binary(failed, "!=", 0), binary(failed, "!=", state.row)])
            self._start.append(ir.If(at, earlier, ir.Compound(at, (ir.Return(at),))))
        elif self.program.votes:
            ids = [ir.Builtin(ULONG, "get_local_id", (whole(k, UINT),), at) for k in range(3)]
            never = ir.Evaluate(at, assign(state.last_phase, whole(2**32 - 1, UINT)))
            first = joined("&&", [binary(each, "==", 0) for each in ids])
            barrier = ir.Builtin(VOID, "barrier", (whole(LOCAL_FENCE, UINT),), at)
            self._start += ir.If(at, first, ir.Compound(at, (never,))), ir.Evaluate(at, barrier)
        self._take_arguments()
        return replace(self._finished(*kernel.params), takes_shared=False)

    def _take_arguments(self) -> None:
        kernel, state, at = self._function, self.state, self.at
        longs = cast(state.ledger, pointer(LONG.qualified(const=True, space="global")))
        row, usage, column = ir.Binary(longs.type, "+", longs, state.row), Usage(kernel), 0
        for position, (param, info) in enumerate(
            zip(kernel.params, parameters(kernel), strict=True)
        ):
            if info.kind == "value":
                if holds_pointer(param.type):
                    raise Unfollowable("a struct brings a pointer in")
                self.note_nan(steps := Steps(), named(param))
                self._start += self._statements(steps)
                continue
            size = self._declared("size", read(element(row, column, at)))
            watch: ir.Expression = whole(0)
            if info.kind == "buffer":
                watch = self._declared("watch", read(element(row, column + 1, at)))
            region = Region(
                param.name, param.type.target.leaf.space, info.size or 1, None, position
            )
            given = Pointer.into(
                ir.value_of(param), size, self.program.region(param, region), watch
            )
            if usage.may_change(param):
                self._start.append(ir.Declare(at, self.variable(param), self.storable(given)))
            else:
                self.constant[param] = given
            column += 2

    def _declared(self, name: str, value: ir.Expression) -> ir.Expression:
        variable = ir.Variable(name, value.type)
        self._start.append(ir.Declare(self.at, variable, value))
        return ir.value_of(variable)

    def _finished(self, *params: ir.Variable) -> ir.FunctionDef:
        function = self._function
        body = self._compound(function.body)
        body = ir.Compound(body.at, (*self._start, *body.body))
        return replace(function, params=(*params, *self._hidden), body=body)

    def _statements(self, steps: Steps) -> list[ir.Statement]:
        """Returns the declarations of the temporaries so far, and then the steps."""
        declared = [ir.Declare(self.at, variable) for variable in self.temporaries]
        self.temporaries = []
        return [*declared, *(ir.Evaluate(self.at, step) for step in steps)]

    def _compound(self, compound: ir.Compound) -> ir.Compound:
        body = []
        for statement in compound.body:
            body += self._statement(statement)
        return ir.Compound(compound.at, tuple(body))

    def _statement(self, statement: ir.Statement) -> list[ir.Statement]:
        self.at = statement.at
        match statement:
            case ir.Compound():
                return [self._compound(statement)]
            case ir.Evaluate():
                return self._statements(effects(self.rewritten(statement.value)))
            case ir.Declare(variable=variable, value=None):
                new = self.variable(variable)
                # A pointer that was never set is null, and so cannot pass a test by chance.
                start = None if new is variable else ir.Aggregate(new.type, (), ())
                return [ir.Declare(self.at, new, start)]
            case ir.Declare(value=ir.Expression() as value):
                steps, result, _ = self.rewritten(value)
                declared = ir.Declare(
                    self.at, self.variable(statement.variable), self.storable(result)
                )
                return [*self._statements(steps), declared]
            case ir.Return(value=ir.Expression() as value):
                steps, result, _ = self.rewritten(value)
                return [*self._statements(steps), ir.Return(self.at, self.storable(result))]
            case ir.If(at=at, then=then, otherwise=otherwise):
                steps, test, _ = self.rewritten(statement.test)
                before = self._statements(steps)
                then, otherwise = self._compound(then), otherwise and self._compound(otherwise)
                return [*before, ir.If(at, ordinary(test), then, otherwise)]
            case ir.Switch(at=at):
                steps, test, _ = self.rewritten(statement.value)
                before = self._statements(steps)
                return [*before, ir.Switch(at, ordinary(test), self._compound(statement.body))]
            case ir.Loop():
                return self._loop(statement)
            case ir.Goto(at=at) if statement in self._jumps:
                counters, steps, test = loops.brake(
                    self._function.body, self.state, self.program.calls
                )
                self._start += counters
                return [*self._statements(steps), ir.If(at, test, ir.Compound(at, (statement,)))]
        return [statement]

    def _loop(self, loop: ir.Loop) -> list[ir.Statement]:
        """It gains no exit, since PoCL copies the rest of a kernel for each exit past a barrier."""
        counters, braking, test = loops.brake(loop, self.state, self.program.calls)
        if loop.test:
            steps, own, _ = self.rewritten(loop.test)
            holds = ir.Unary(INT, "!", ir.Unary(INT, "!", ordinary(own)))
            test = after(steps, binary(holds, "&", test))
        *steps, last = (effects(self.rewritten(loop.step)) if loop.step else []) + braking
        before, step, body = self._statements([]), after(steps, last), self._compound(loop.body)
        if loop.tests_first:
            return [*before, *counters, ir.Loop(loop.at, test, step, body)]
        return [*before, *counters, ir.Loop(loop.at, after([step], test), None, body, False)]
