"""Graphs that run their nodes in any order that the edges allow, so a missing edge shows."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter
from typing import Any

from devgraph.backend import Device, Dims, Exec, Field, Graphs, Kernel, Memset, Node, patched


class NumpyExec(Exec):
    def __init__(self, device: Device, nodes: Sequence[Node]) -> None:
        self.device = device
        self.nodes = list(nodes)
        self._staged = list(nodes)
        self._random = random.Random(0)
        self._launches = 0

    def stage(self, node: int, field: Field, position: int, value: Any) -> None:
        self._staged[node] = patched(self._staged[node], field, position, value)

    def set_buf(self, node: int, position: int, address: int) -> None:
        self.stage(node, "buf", position, address)

    def set_val(self, node: int, position: int, value: bytes | int) -> None:
        self.stage(node, "val", position, value)

    def set_launch_dims(self, node: int, grid: Dims, block: Dims) -> None:
        self.stage(node, "dims", 0, (grid, block))

    def set_params(self, node: int) -> None:
        self.nodes[node] = self._staged[node]

    def launch(self, wait: bool) -> float | None:
        start = time.perf_counter()
        for node in self.schedule():
            self.run(node)
        return time.perf_counter() - start if wait else None

    def schedule(self) -> Iterator[Node]:
        """Of the nodes that are ready, takes the newest in one launch and any in the next."""
        self._launches += 1
        sorter = TopologicalSorter({index: node.deps for index, node in enumerate(self.nodes)})
        sorter.prepare()
        ready: list[int] = []
        while ready := [*ready, *sorter.get_ready()]:
            index = ready.pop(-1 if self._launches % 2 else self._random.randrange(len(ready)))
            yield self.nodes[index]
            sorter.done(index)

    def run(self, node: Node) -> None:
        if isinstance(node, Kernel):
            self.device.launch(node)
        elif isinstance(node, Memset):
            self.device.fill(node.dest, node.pattern, node.repeats)

    def close(self) -> None:
        self.nodes.clear()


class NumpyGraphs(Graphs):
    supports_copy = False

    def __init__(self, device: Device) -> None:
        self.device = device

    def build(self, nodes: Sequence[Node]) -> Exec:
        return NumpyExec(self.device, nodes)
