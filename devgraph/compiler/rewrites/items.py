"""Turns a kernel into plain functions, which a merged kernel calls with the ids of its choice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from devgraph.compiler import ir
from devgraph.compiler.analyses.calls import CallGraph
from devgraph.compiler.analyses.ids import Along, Row, only_stores_last
from devgraph.compiler.analyses.usage import Usage
from devgraph.compiler.ir.builtins import QUERIES, UNORDERED
from devgraph.compiler.ir.types import INT
from devgraph.compiler.rewrites.formulas import with_formulas_inlined
from devgraph.compiler.rewrites.guards import INSIDE, Cut, lift_guards
from devgraph.compiler.rewrites.indices import WideIndices, without_overflow
from devgraph.compiler.rewrites.making import whole
from devgraph.compiler.rewrites.queries import Answers, with_answers
from devgraph.compiler.rewrites.statements import flat, with_ids_declared


class Limit(NamedTuple):
    """A `Cut` whose two values are given by functions.

    Attributes:
        clips: Whether the work-items beyond it do nothing. Otherwise they run `main`.
        wraps: Whether `rising` may wrap around along a row.
    """

    rising: ir.FunctionDef | None
    op: str
    bound: ir.FunctionDef
    clips: bool
    wraps: bool


@dataclass(slots=True)
class Functions:
    """A kernel as functions. Each takes `main`'s parameters, and then three ints for each query.

    Attributes:
        main: Runs one work-item, or with `by_groups` one work-group.
        fast: Runs a work-item that is within all the `limits`, without testing them. It is there
            if a loop over a row of work-items can be made as fast as in a launch.
        starts: Pairs that give an index, which must not wrap around along a row, and its distance
            from the id. `fast` takes the distances after `main`'s parameters.
    """

    unit: ir.Unit
    main: ir.FunctionDef
    answers: Answers
    by_groups: bool = False
    fast: ir.FunctionDef | None = None
    limits: list[Limit] = field(default_factory=list)
    starts: list[tuple[ir.FunctionDef, ir.FunctionDef]] = field(default_factory=list)

    def finished(self) -> ir.Unit:
        """Returns a unit with no kernel, which has these functions and those that they call."""
        probes = [each for limit in self.limits for each in (limit.rising, limit.bound)]
        probes += [each for pair in self.starts for each in pair]
        roots = {each.name: each for each in (self.main, self.fast, *probes) if each}
        calls = CallGraph(replace(self.unit, functions={**self.unit.functions, **roots}))
        reached = {each.name: each for each in calls.reached(self.main)[::-1]} | roots
        takers = {name for name in reached if calls.builtins[name] & self.answers.keys()}
        functions = {
            name: with_answers(each, self.answers, takers) if name in {*takers, *roots} else each
            for name, each in reached.items()
        }
        return replace(self.unit, functions=functions)


def new_answers(called: set[str]) -> Answers:
    """Returns variables for the queries among some built-ins. The global offset is 0 anyway."""
    return {
        name: [ir.Variable(f"{name.removeprefix('get_')}_{axis}", INT) for axis in "xyz"]
        for name in sorted(called & QUERIES - {"get_global_offset"})
    }


def helper_of(kernel: ir.FunctionDef, name: str, body: Sequence[ir.Statement]) -> ir.FunctionDef:
    """Its name ends in a space, so that none of the program's own helpers has it."""
    at = kernel.at
    return ir.FunctionDef(at, f"{name} ", kernel.result, kernel.params, ir.Compound(at, (*body,)))


def item_functions(unit: ir.Unit, kernel: ir.FunctionDef, name: str, in_rows: bool) -> Functions:
    """Takes a kernel with no barrier and no `__local` memory.

    With `in_rows` its guards become limits, so that a loop over a row can be vectorised.
    """
    if in_rows:
        unit = with_formulas_inlined(
            replace(unit, functions={**unit.functions, kernel.name: kernel})
        )
        kernel = unit.functions[kernel.name]
    called = CallGraph(unit).builtins[kernel.name]
    functions = Functions(unit, helper_of(kernel, name, kernel.body.body), new_answers(called))
    # A row here runs through many groups, so their ids are neither fixed nor rising along it.
    jumps = any(isinstance(part, ir.Label) for part in ir.statements_of(kernel.body))
    if in_rows and not jumps and called.isdisjoint(("get_local_id", "get_group_id")):
        _lift(functions)
    return functions


def _lift(functions: Functions) -> None:
    main = with_ids_declared(functions.main, Usage(functions.main))
    usage, statements = Usage(main), flat(main.body.body)
    row = Row(statements, usage, {p for p in main.params if not usage.may_change(p)})
    lifted = lift_guards(statements, row, ())
    cuts, wide = lifted.clips + lifted.span, WideIndices(row, main.at)
    widened = [wide.statement(statement) for statement in lifted.statements]
    values = [*(value for cut in cuts for value in (cut.rising, cut.bound) if value), *wide.indices]
    # `row` takes `id / 32` to be fixed. And the values are also computed for work-items that would
    # never get so far, so none may divide by zero.
    parts = ir.walk(*values, *row.declarations(values))
    if row.divisions(*statements) or any(map(_may_trap, parts)):
        return

    def probe(value: ir.Expression, name: str) -> ir.FunctionDef:
        body = (*row.declarations([value]), ir.Return(main.at, value))
        function = ir.rewrite(helper_of(main, name, body), lambda n: without_overflow(_settled(n)))
        return replace(function, result=value.type)

    def limit(index: int, cut: Cut) -> Limit:
        rising = probe(cut.rising, f"dg_rising{index}") if cut.rising else None
        wraps = bool(cut.rising and row.along(cut.rising) is not Along.ID)
        bound = probe(cut.bound, f"dg_bound{index}")
        return Limit(rising, cut.op, bound, index < len(lifted.clips), wraps)

    functions.limits = [limit(index, cut) for index, cut in enumerate(cuts)]
    for index, (value, start) in enumerate(zip(wide.indices, wide.starts, strict=True)):
        assert start.value
        functions.starts.append(
            (probe(value, f"dg_at{index}"), probe(start.value, f"dg_by{index}"))
        )
    unordered = only_stores_last(lifted.statements, row, functions.unit.functions)
    name = f"{UNORDERED * unordered}dg_fast"
    fast = ir.rewrite(helper_of(main, name, widened), _settled)
    functions.fast = replace(fast, params=(*fast.params, *(each.variable for each in wide.starts)))
    functions.answers = new_answers({*functions.answers, "get_global_id"})


def _may_trap(node: ir.Node) -> bool:
    if not (isinstance(node, ir.Binary) and node.op in ("/", "%") and node.type.is_integer):
        return False
    return not (isinstance(node.right, ir.Constant) and min(node.right.lanes) > 0)


def _settled(node: ir.Node) -> ir.Node:
    """A work-item of `fast` is within the span, and its row starts at the global id 0."""
    match node:
        case ir.Load(place=ir.Reference(variable=variable)) if variable is INSIDE:
            return whole(1, INT)
        case ir.Builtin(name="get_local_id"):
            return replace(node, name="get_global_id")
    return node
