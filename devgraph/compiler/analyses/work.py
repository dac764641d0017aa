"""Estimates what a work-item costs, in units of one plain operation. No result depends on that."""

from __future__ import annotations

import re

from devgraph.compiler import ir
from devgraph.compiler.analyses.footprints.forms import Interval, Limits
from devgraph.compiler.analyses.footprints.touches import Footprints, Nest
from devgraph.compiler.analyses.usage import clauses
from devgraph.compiler.ir.builtins import ATOMIC, QUERIES

_CHEAP = re.compile(
    r"(as|convert)_.*|v(load|store)\d+|f?(abs|min|max)|clamp|select|fma|mad|mix|dot|floor|ceil"
    r"|trunc|rint|copysign|is[a-z]+|barrier"
)
_DIVISION, _ATOMIC, _FUNCTION = 16, 256, 512
# What a loop is taken to make that halves or doubles its counter, as a tree reduction does.
_HALVINGS = 8


class Work:
    """The cost of one kernel.

    Attributes:
        has_loops: Whether the kernel or its helpers have any.
        counted_by: The names of the symbols that decide how long they run.
    """

    def __init__(self, unit: ir.Unit, kernel: ir.FunctionDef, footprints: Footprints) -> None:
        self._unit = unit
        self._functions: dict[str, int] = {}
        self._straight = self._weight(kernel)
        nests = [nest for nest in footprints.nests or () if not _runs_once(nest.loop)]
        jumps = any(isinstance(node, ir.Goto) for node in ir.walk(*unit.functions.values()))
        self._is_known = footprints.nests is not None and not jumps and all(map(_is_bounded, nests))
        self._nests = [(nest, self._weight(nest.loop)) for nest in nests]
        self.has_loops = bool(nests) or not self._is_known
        self.counted_by = {s.name for n in nests for p in n.passes for s in p.count.symbols()}

    def under(self, limits: Limits) -> int | None:
        """Returns the most for any work-item within `limits`, or None if its loops do not tell."""
        total = self._straight
        for nest, weight in self._nests:
            known, weight = dict(limits), weight * (1 if nest.is_counted else _HALVINGS)
            for passes in nest.passes:
                count = max(passes.count.bounds(known).high, 1)
                known[passes.counter.name] = Interval(0, count - 1)
                weight *= count
            total += weight
        return total if self._is_known else None

    def _weight(self, root: ir.Node) -> int:
        return sum(map(self._own_weight, ir.walk(root)))

    def _own_weight(self, node: ir.Node) -> int:
        match node:
            case ir.Call(name=name):
                if name not in self._functions:
                    self._functions[name] = self._weight(self._unit.functions[name])
                return self._functions[name]
            case ir.Builtin(name=name) if name not in QUERIES and not _CHEAP.fullmatch(name):
                slow = _FUNCTION if node.type.is_real and "sqrt" not in name else _DIVISION
                return _ATOMIC if ATOMIC.fullmatch(name) else slow * node.type.lanes
            case ir.Binary(op="/" | "%") if not isinstance(node.right, ir.Constant):
                return _DIVISION * node.type.lanes
            case ir.Builtin() | ir.Binary() | ir.Assign() | ir.Increment() | ir.Element():
                return node.type.lanes
        return 0


def _runs_once(loop: ir.Loop) -> bool:
    return isinstance(loop.test, ir.Constant) and not any(loop.test.lanes)


def _is_bounded(nest: Nest) -> bool:
    steps = (step for step in clauses(nest.loop.step) if isinstance(step, ir.Assign))
    return nest.is_counted or any(
        step.op in ("*", "/", "<<", ">>") and step.type.is_integer for step in steps
    )
