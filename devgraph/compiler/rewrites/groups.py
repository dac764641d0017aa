"""Turns a kernel with barriers or `__local` memory into a function that runs one work-group.

The kernel is split at its barriers, and the `width` work-items of a merged kernel share each
region. So its group may have another size than theirs, and one work-item can run it alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.analyses.calls import CallGraph
from devgraph.compiler.analyses.interfaces import shared_variables
from devgraph.compiler.ir.builtins import BOTH_FENCES
from devgraph.compiler.ir.types import INT, UINT, VOID, Refusal, Type, pointer
from devgraph.compiler.rewrites.inlining import with_barriers_inlined
from devgraph.compiler.rewrites.items import Functions, helper_of, new_answers
from devgraph.compiler.rewrites.making import address, assign, binary, element, named, whole
from devgraph.compiler.rewrites.queries import Answers
from devgraph.compiler.rewrites.splitting import (
    Control,
    Region,
    SplitKernel,
    Step,
    split_at_barriers,
)
from devgraph.compiler.rewrites.storage import CarriedVariables

MAX_GROUP = 256
"""The most work-items in such a kernel's group. `width` is either this or 1."""
_MAX_KEPT_BYTES = 128
_IDS = ("get_global_id", "get_group_id", "get_local_id", "get_local_size")


def group_function(unit: ir.Unit, kernel: ir.FunctionDef, name: str, width: int) -> Functions:
    """Raises `Refusal` unless all work-items plainly meet the same barriers.

    The function takes a pointer for each of the `shared_variables` after the kernel's parameters.
    The first local id that it is given is that of the merged kernel's work-item.
    """
    calls = CallGraph(unit)
    split = split_at_barriers(with_barriers_inlined(kernel, unit, calls), calls, lockstep=False)
    if split is None or split.leaves:
        raise Refusal("its work-items may not all meet the same barriers")
    if any(shared_variables(each) for each in calls.reached(kernel)[1:]):
        raise Refusal("a function that it calls declares local memory")
    answers = new_answers(calls.builtins[kernel.name].union(_IDS))
    pointers = {v: ir.Variable(v.name, pointer(v.type)) for v in shared_variables(kernel)}
    body = _Group(split, answers, pointers, width).body()
    main = helper_of(split.function, name, body)
    main = replace(main, params=(*main.params, *pointers.values()))
    return Functions(unit, main, answers, by_groups=True)


class _Group:
    """Writes the steps of a split kernel. Each kept variable becomes an array."""

    def __init__(
        self,
        split: SplitKernel,
        answers: Answers,
        pointers: dict[ir.Variable, ir.Variable],
        width: int,
    ) -> None:
        self._split, self._answers, self._width = split, answers, width
        self._at = at = split.function.at
        self._storage = CarriedVariables(split)
        if sum(variable.type.size for variable in self._storage.kept) > _MAX_KEPT_BYTES:
            raise Refusal("its work-items keep too much across barriers")
        self._item = ir.Variable("item", INT)
        self._arrays = [
            ir.Variable(v.name, Type("array", inner=v.type.plain, length=MAX_GROUP // width))
            for v in self._storage.kept
        ]
        slot = ir.value_of(self._item) if width == 1 else 0
        self._places = {v: element(ir.value_of(each), 0, at) for v, each in pointers.items()}
        for variable, array in zip(self._storage.kept, self._arrays, strict=True):
            self._places[variable] = element(address(named(array)), slot, at)
        wait = ir.Builtin(VOID, "barrier", (whole(BOTH_FENCES, UINT),), at)
        self._wait = [ir.Evaluate(at, wait)] * (width > 1)
        self._regions = 0

    def body(self) -> list[ir.Statement]:
        at, lane = self._at, ir.value_of(self._answers["get_local_id"][0])
        start = [ir.Declare(at, self._item, lane), *(ir.Declare(at, each) for each in self._arrays)]
        return [*start, ir.rewrite(self._steps(self._split.steps), self._placed)]

    def _placed(self, node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Reference):
            return self._places.get(node.variable, node)
        if not (isinstance(node, ir.Declare) and node.variable in self._places):
            return node
        if isinstance(node.value, ir.Aggregate) or (node.value and node.variable.type.holds_array):
            raise Refusal("it keeps a variable with a list of initialisers across a barrier")
        first = node.value and assign(self._places[node.variable], node.value)
        return ir.Evaluate(node.at, first) if first else ir.Compound(node.at, ())

    def _steps(self, steps: Sequence[Step]) -> ir.Compound:
        body: list[ir.Statement] = []
        for step in steps:
            if isinstance(step, Region):
                # The group's own statements may read what the regions around them write.
                body += [] if body[-1:] == self._wait else self._wait
                body += self._region(step), *self._wait
            else:
                body.append(self._control(step) if isinstance(step, Control) else step)
        return ir.Compound(self._at, tuple(body))

    def _control(self, control: Control) -> ir.Statement:
        statement, body = control.statement, self._steps(control.body)
        if isinstance(statement, ir.If):
            return replace(statement, then=body, otherwise=self._steps(control.other))
        if not all(isinstance(step, ir.Evaluate) for step in control.other):
            raise Refusal("a loop with a barrier has a step that differs between work-items")
        return replace(statement, body=body)

    def _region(self, region: Region) -> ir.Statement:
        at, label = self._at, f"next {self._regions}"
        self._regions += 1
        own, groups, ids, sizes = (self._answers[name] for name in _IDS)
        first = [
            binary(ir.value_of(g), "*", ir.value_of(n)) for g, n in zip(groups, sizes, strict=True)
        ]
        body: list[ir.Statement] = [
            ir.Evaluate(at, assign(named(each), binary(start, "+", ir.value_of(local))))
            for each, start, local in zip(own, first, ids, strict=True)
        ]

        def leaving(node: ir.Node) -> ir.Node:
            if not isinstance(node, ir.Return):
                return node
            effects = [ir.Evaluate(node.at, node.value)] if node.value else []
            return ir.Compound(node.at, (*effects, ir.Goto(node.at, label)))

        work = ir.Compound(at, (*body, *self._storage.recomputed_in(region), *region.statements))
        if (changed := ir.rewrite(work, leaving)) is not work:
            work = ir.Compound(at, (changed, ir.Label(at, label)))
        return self._each_item(work) if self._width == 1 else self._own_item(work)

    def _each_item(self, work: ir.Compound) -> ir.Statement:
        at, zero, one = self._at, whole(0, INT), whole(1, INT)
        work = ir.Compound(at, (work, ir.Evaluate(at, assign(named(self._item), one, "+"))))
        axes = zip(self._answers["get_local_id"], self._answers["get_local_size"], strict=True)
        for local, size in axes:
            test = binary(ir.value_of(local), "<", ir.value_of(size))
            loop = ir.Loop(at, test, assign(named(local), one, "+"), work)
            work = ir.Compound(at, (ir.Evaluate(at, assign(named(local), zero)), loop))
        return ir.Compound(at, (ir.Evaluate(at, assign(named(self._item), zero)), work))

    def _own_item(self, work: ir.Compound) -> ir.Statement:
        """This is no loop, or a compiler could take a product out of it and away from its sum."""
        at, item = self._at, ir.value_of(self._item)
        x, y, z = map(ir.value_of, self._answers["get_local_size"])
        row, plane = binary(item, "/", x), binary(x, "*", y)
        places = binary(item, "%", x), binary(row, "%", y), binary(item, "/", plane)
        ids = map(assign, map(named, self._answers["get_local_id"]), places)
        work = ir.Compound(at, (*(ir.Evaluate(at, each) for each in ids), work))
        return ir.If(at, binary(item, "<", binary(plane, "*", z)), work)
