"""The backend's graph for a recording, and writing changed values into it."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from devgraph.backend import Setter, Site, UpdateRefused
from devgraph.engine.ir.blocks import walk
from devgraph.engine.ir.cells import Values
from devgraph.engine.ir.ops.base import AnyOp, Edit, Memo, is_zero
from devgraph.engine.ir.recording import Recording
from devgraph.engine.passes.edges import Schedule
from devgraph.engine.passes.history import History
from devgraph.engine.passes.lowering import lower
from devgraph.engine.replay.fallbacks import close_all, instantiate, stage, steps_of
from devgraph.engine.replay.merged import MergedExec
from devgraph.engine.replay.slots import Slots
from devgraph.runtime.memory import Lease

if TYPE_CHECKING:
    from devgraph.engine.passes.merging import Plan

Change = tuple[int, object]
"""The cell of a slot that must be written, and the value that it had before."""


def crosses_zero(old: object, new: object) -> bool:
    """Whether a size changes between some work and none."""
    return is_zero(old) != is_zero(new)


class Loaded:
    """One instantiation. Whoever gets an exception from a change must drop it.

    Attributes:
        plan: How its nodes are merged, if they are.
        spared: How many recorded kernels, copies and fills need no dispatch of their own.
        steps: Takes the place of `launch` if there are host steps.
        memo: What those steps keep between their calls.
        switches: The slots for which `crosses_zero` needs a new instantiation.
        setters: For each slot that the backend can write at one go, the function that does it.
    """

    def __init__(
        self,
        recording: Recording,
        slots: Slots,
        schedule: Schedule,
        values: Values,
        history: History | None,
    ) -> None:
        queue = recording.device._core.queue
        graphs = queue.driver.graphs
        self._slots = slots.slots
        self._takes_zero = graphs is None or graphs.supports_zero_size
        self.switches = set() if self._takes_zero else slots.sizes
        nodes, self._site_map = lower(recording.block, schedule, values, self._takes_zero)
        ops = walk(recording.block)
        needed = {op.needs_open() for op in ops}
        self.plan: Plan | None = None
        self.spared = 0
        for number in self._site_map.dropped:
            self.spared += ops[number].is_dispatch
        # A table could not be uploaded while the stream is capturing.
        if history and queue.capture() is None:
            from devgraph.engine.passes.merging import merge  # It loads the compiler.

            self.plan = merge(recording, nodes, self._site_map, values, set(slots.moving), history)
            nodes, self.plan.nodes = self.plan.nodes, []
            needed.update(self.plan.needed)
            self.spared += self.plan.saved
        self._exec, parts, self.mode, reasons = instantiate(queue.driver, graphs, nodes)
        self._lease = Lease(queue, partial(close_all, parts, needed))
        self.reason = "; ".join(dict.fromkeys(reasons)) or None
        del nodes  # Making the setters is when memory peaks.
        self.launch, self.steps = self._exec.launch, steps_of(self._exec)
        if self.plan:
            self._exec = MergedExec(self._exec, self.plan)
        self.commit = self._exec.commit
        self.memo: Memo = {}
        self.setters: dict[int, Setter] = {}
        for cell in slots.moving:
            if (sites := self.sites(cell)) and (setter := self._exec.bind(sites)):
                self.setters[cell] = setter

    def sites(self, cell: int) -> list[Site]:
        """Returns the sites that take a cell's value, among the backend's nodes."""
        return self._site_map.lowered(self._slots[cell]) if cell in self._slots else []

    def write(self, changes: list[Change], values: Values) -> None:
        """Writes and commits the slots that have changed."""
        for cell, old in changes if self.switches else ():
            if cell in self.switches and crosses_zero(old, values[cell]):
                raise UpdateRefused("a size changed to or from zero")
        looped: dict[int, None] = {}
        for cell, _ in changes:
            if (setter := self.setters.get(cell)) is not None:
                setter(values[cell])
                continue
            for node, field, position in self.sites(cell):
                stage(self._exec, node, field, position, values[cell])
                looped[node] = None
        for node in looped:
            self._exec.set_params(node)
        if self.setters:
            self._exec.commit()

    def replace(self, index: int, op: AnyOp, sites: list[Edit], values: Values) -> None:
        """Writes and commits the changed sites of one node, which is now `op`."""
        self.memo.clear()
        if not self._takes_zero:
            zero = op.has_no_work(values)
            if zero != (index in self._site_map.dropped):
                raise UpdateRefused("a size changed to or from zero")
            if zero:
                return
        place = self._site_map.places[index]
        for field, position, value in sites:
            stage(self._exec, place, field, position, value)
        self._exec.set_params(place)
