"""A plan as instantiated on the backend, and the writing of changed values into it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from devgraph import backend
from devgraph.backend import Exec, Setter, Site, UpdateRefused
from devgraph.engine.batching import instantiate, stage
from devgraph.engine.edges import Schedule
from devgraph.engine.ops import KernelOp, Op
from devgraph.engine.plan import Plan
from devgraph.engine.slots import Slots
from devgraph.runtime.memory import Lease

Shortcut = Callable[[Any, dict[str, Any]], bool]
"""Takes a graph's `Bindings` and new values, and returns whether it has patched them in."""


def _close(instance: Exec, modules: object) -> None:
    """`modules` is here to stay open until the exec has closed."""
    instance.close()


def is_zero(size: Any) -> bool:
    return 0 in size[0] if isinstance(size, tuple) else not size


class Loaded:
    """One instantiation. Whoever gets an exception from a change must drop it."""

    def __init__(self, plan: Plan, slots: Slots, schedule: Schedule, values: list[Any]) -> None:
        queue = plan.device._queue
        graphs = queue.driver.graphs
        self._slots = slots.slots
        self._places = schedule.places()
        self.takes_zero = graphs is None or graphs.supports_zero_size
        self._left_out: set[int] = set()
        self._exec, self.mode, self.reason = instantiate(
            queue.driver, self._lower(plan.ops, schedule, values)
        )
        modules = {op.function._lease for op in plan.ops if isinstance(op, KernelOp)}
        self._lease = Lease(queue, partial(_close, self._exec, modules))
        self.launch, self.commit = self._exec.launch, self._exec.commit
        self.shortcuts: dict[tuple[str, ...], Shortcut | None] = {}
        self.setters: dict[int, Setter] = {}
        for cell in slots.downstream(param.cell.index for param in plan.params.values()):
            sites = self._sites(cell) if cell in self._slots else None
            if sites and (setter := self._exec.bind(sites)):
                self.setters[cell] = setter

    def _lower(self, ops: list[Op], schedule: Schedule, values: list[Any]) -> list[backend.Node]:
        nodes = []
        for index in schedule.order:
            deps = schedule.deps[index]
            if len(schedule.deps) > len(ops):
                deps = tuple([self._places[dep] for dep in deps])
            node = ops[index].lower(values, deps) if index < len(ops) else backend.Empty(deps)
            if not self.takes_zero and backend.is_zero_sized(node):
                self._left_out.add(index)
                node = backend.Empty(deps)
            nodes.append(node)
        return nodes

    def has_sites(self, cell: int) -> bool:
        """Whether a slot reaches any node that the backend was given."""
        return cell in self.setters or bool(self._sites(cell))

    def _sites(self, cell: int) -> list[Site]:
        sites = self._slots[cell].sites
        if isinstance(self._places, range) and not self._left_out:
            return sites
        return [
            Site(self._places[node], field, position)
            for node, field, position in sites
            if node not in self._left_out
        ]

    def write(self, changes: Iterable[tuple[int, Any]], values: list[Any]) -> None:
        """Writes and commits the slots that changed, each given with its old value."""
        if not self.takes_zero:
            for cell, old in changes:
                if self._slots[cell].sizing and is_zero(old) != is_zero(values[cell]):
                    raise UpdateRefused("a size changed to or from zero")
        looped: dict[int, None] = {}
        for cell, _ in changes:
            if (setter := self.setters.get(cell)) is not None:
                setter(values[cell])
                continue
            for site in self._sites(cell):
                stage(self._exec, site, values[cell])
                looped[site.node] = None
        for node in looped:
            self._exec.set_params(node)
        if self.setters:
            self._exec.commit()

    def replace(self, index: int, op: Op, sites: list[tuple[Site, Any]], values: list[Any]) -> None:
        """Writes and commits the changed sites of one node, which is now `op`."""
        if not self.takes_zero:
            node = op.lower(values, ())
            for site, value in sites:
                node = backend.patched(node, site.field, site.position, value)
            zero = backend.is_zero_sized(node)
            if zero != (index in self._left_out):
                raise UpdateRefused("a size changed to or from zero")
            if zero:
                return
        place = self._places[index]
        for site, value in sites:
            stage(self._exec, Site(place, site.field, site.position), value)
        self._exec.set_params(place)
