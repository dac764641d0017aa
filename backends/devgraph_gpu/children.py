"""Graphs that other libraries have made: as child nodes, or launched on their own."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from devgraph.backend import ForeignGraph, address_of
from devgraph_gpu.queue import GpuQueue

# The vendors agree on these types of node. HIP has no conditional ones.
_KERNEL, _COPY, _MEMSET, _CHILD, _EMPTY = 0, 1, 2, 4, 5
_NOT_IN_A_CHILD = {10: "allocates memory", 11: "frees memory", 13: "has conditional nodes"}


class GpuForeignGraph(ForeignGraph):
    """Either handle may be 0: `handle` is the graph's definition, and the other its executable."""

    def __init__(self, queue: GpuQueue, handle: int, executable: int) -> None:
        self.handle, self._executable = handle, executable
        self._queue, self._context = queue, queue.context
        self._cleanup = ExitStack()
        self.why_not_child = self._obstacle(handle) if handle else "is only an executable"
        if self.why_not_child:
            self._instantiate()  # So that a refusal comes while recording.

    def launch(self) -> None:
        self._instantiate()
        stream = self._queue.begin()
        self._queue.launch(self._executable, stream)
        self._queue.follow(stream)

    @contextmanager
    def muted(self) -> Iterator[bool]:
        context = self._context
        safe = {_KERNEL, _COPY, _MEMSET} if context.driver.entries.set_enabled else set()
        nodes = {node: kind for node, kind in self._nodes(self.handle).items() if kind != _EMPTY}
        if not safe.issuperset(nodes.values()):
            yield False
            return

        def switch(enabled: bool) -> None:
            for node in nodes:
                context.call_entry("GraphNodeSetEnabled", self._executable, node, enabled)

        try:
            switch(False)
            yield True
        finally:
            switch(True)

    def close(self) -> None:
        self._cleanup.close()

    def _instantiate(self) -> None:
        if not self._executable:
            context, calls = self._context, self._context.driver.calls
            self._executable = int(context.call(calls.instantiate, self.handle, 0))
            self._cleanup.callback(context.release, calls.destroy_executable, self._executable)

    def _obstacle(self, graph: int) -> str | None:
        for node, kind in self._nodes(graph).items():
            if kind in _NOT_IN_A_CHILD:
                return _NOT_IN_A_CHILD[kind]
            inner = kind == _CHILD and self._ask("GraphChildGraphNodeGetGraph", node)
            if inner and (found := self._obstacle(inner)):
                return found
        return None

    def _nodes(self, graph: int) -> dict[int, int]:
        """Returns the type of each of a graph's nodes."""
        nodes = array("Q", bytes(8 * self._ask("GraphGetNodes", graph, 0)))
        if nodes:
            self._ask("GraphGetNodes", graph, address_of(nodes), start=len(nodes))
        return {node: self._ask("GraphNodeGetType", node) for node in nodes}

    def _ask(self, name: str, *args: int, start: int = 0) -> int:
        """Returns what a call leaves in its last argument, a number that begins as `start`."""
        answer = array("Q", [start])
        self._context.call_entry(name, *args, address_of(answer))
        return answer[0]
