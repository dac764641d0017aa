"""Checked launches that follow each other with no wait in between."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from functools import partial

from devgraph.backend import Exec, Setter, Site, UpdateRefused
from devgraph.engine.ir.cells import Cell, Values
from devgraph.engine.ir.ops.kernel import KernelOp
from devgraph.engine.replay.fallbacks import close_all, instantiate, stage
from devgraph.runtime.checking import Launch
from devgraph.runtime.memory import Lease
from devgraph.runtime.queue import Queue

_MIN_GRAPH_NODES = 8


class Chain:
    """It follows a patch in place, as a replay does. Its sizes never change.

    Attributes:
        launches: To be filled before the first `update`.
        exec: What makes them. It is None until an `update` has succeeded.
    """

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self.launches: list[tuple[KernelOp, Launch]] = []
        self.exec: Exec | None = None
        self._slots: list[tuple[int, list[Site], Setter | None]] = []

    def update(self, values: Values) -> None:
        target, self.exec = self.exec, None
        if target:
            with suppress(UpdateRefused):
                self._write(target, values)
                self.exec = target
                return
        self.exec = self._queue.with_room(self._load, values)

    def _load(self, values: Values) -> Exec:
        nodes, sites, driver = [], defaultdict(list), self._queue.driver
        for k, (op, launch) in enumerate(self.launches):
            nodes.append(launch.node(op.lower(values, (k - 1,) if k else ())))
            for field, position, value in op.sites():
                if type(value) is Cell and field != "dims":
                    sites[value.index].append(Site(k, field, position))
        graphs = driver.graphs if len(nodes) >= _MIN_GRAPH_NODES else None
        target, parts, _, _ = instantiate(driver, graphs, nodes)
        if parts:
            kernels = {launch.checked.function.lease for _, launch in self.launches}
            self._lease = Lease(self._queue, partial(close_all, parts, kernels))
        self._slots = [(cell, each, target.bind(each)) for cell, each in sites.items()]
        return target

    def _write(self, target: Exec, values: Values) -> None:
        looped = set()
        for cell, sites, setter in self._slots:
            if setter:
                setter(values[cell])
                continue
            for node, field, position in sites:
                stage(target, node, field, position, values[cell])
                looped.add(node)
        for node in looped:
            target.set_params(node)
        target.commit()
