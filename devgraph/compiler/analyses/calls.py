"""Which functions call which, and which code can reach a barrier."""

from __future__ import annotations

from collections.abc import Iterator
from graphlib import TopologicalSorter

from devgraph.compiler import ir
from devgraph.compiler.ir.builtins import ATOMIC, BARRIERS, COLLECTIVES, SUB_GROUP

_WAITS = BARRIERS | COLLECTIVES


class CallGraph:
    """To *wait* is to reach a barrier or a collective, perhaps in a function that is called.

    Attributes:
        builtins: For each function, the built-ins that it or its callees call. Whatever
            concerns sub-groups counts as a call of `get_local_id` too.
        waiting: The names of the functions that can wait.
    """

    def __init__(self, unit: ir.Unit) -> None:
        self._unit = unit
        self._callees: dict[str, set[str]] = {}
        self.builtins: dict[str, set[str]] = {}
        self._polling = False
        for name, function in unit.functions.items():
            nodes = list(ir.walk(function))
            self._callees[name] = {node.name for node in nodes if isinstance(node, ir.Call)}
            self.builtins[name] = {node.name for node in nodes if isinstance(node, ir.Builtin)}
            if self.builtins[name] & SUB_GROUP:
                self.builtins[name].add("get_local_id")
            self._polling = self._polling or any(map(_polls, nodes))
        for name in TopologicalSorter(self._callees).static_order():
            self.builtins[name].update(*(self.builtins[callee] for callee in self._callees[name]))
        self.waiting = {name for name, called in self.builtins.items() if called & _WAITS}
        self._waits: dict[ir.Node, bool] = {}

    def reached(self, function: ir.FunctionDef) -> list[ir.FunctionDef]:
        """Returns a function of the unit, and then all that it calls, directly or not."""
        names, pending = {function.name: None}, [function.name]
        while pending:
            new = sorted(self._callees[pending.pop()] - names.keys())
            names.update(dict.fromkeys(new))
            pending += new
        return [self._unit.functions[name] for name in names]

    def waits(self, root: ir.Node) -> bool:
        """Whether running a statement or an expression can wait. It may be newly made."""
        if not self.waiting:
            return False
        return self._waits[root] if root in self._waits else ir.bottom_up(root, self._note)

    def spins(self, root: ir.Node) -> bool:
        """Whether this may wait for another work-item with no barrier, as one does for a lock.

        That takes a loop with an atomic function or a read of volatile memory.
        """
        if not self._polling:
            return False
        loops = (node for node in self._with_callees(root) if isinstance(node, ir.Loop))
        return any(_polls(node) for loop in loops for node in self._with_callees(loop))

    def _with_callees(self, root: ir.Node) -> Iterator[ir.Node]:
        names = {node.name for node in ir.walk(root) if isinstance(node, ir.Call)}
        callees = {each for name in names for each in self.reached(self._unit.functions[name])}
        return ir.walk(root, *callees)

    def _note(self, node: ir.Node, below: list[bool]) -> bool:
        waits = self._waits[node] = (
            any(below)
            or (isinstance(node, ir.Builtin) and node.name in _WAITS)
            or (isinstance(node, ir.Call) and node.name in self.waiting)
        )
        return waits


def _polls(node: ir.Node) -> bool:
    if isinstance(node, ir.Load):
        return node.place.type.volatile and node.place.type.space != "private"
    return isinstance(node, ir.Builtin) and bool(ATOMIC.fullmatch(node.name))


def is_barrier(statement: ir.Statement) -> bool:
    """Whether a statement is a barrier and does nothing else."""
    call = statement.value if isinstance(statement, ir.Evaluate) else None
    if not isinstance(call, ir.Builtin) or call.name not in BARRIERS:
        return False
    return call.name == "wait_group_events" or isinstance(call.args[0], ir.Constant)
