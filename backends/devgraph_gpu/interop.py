"""What the core asks of a CUDA or HIP device to work beside other libraries."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from devgraph.backend import ForeignGraph, Interop, Node
from devgraph_gpu.children import GpuForeignGraph
from devgraph_gpu.context import GpuContext
from devgraph_gpu.graphs import GpuGraphBuilder
from devgraph_gpu.queue import GpuQueue


class _Session(Protocol):
    context: GpuContext
    queue: GpuQueue
    builder: GpuGraphBuilder


class GpuInterop(Interop):
    def __init__(self, session: Callable[[], _Session]) -> None:
        self._session = session

    def holds(self, address: int) -> bool:
        context = self._session().context
        return context.attempt(context.driver.device_of, address) == context.ordinal

    def follow(self, stream: int) -> bool:
        queue = self._session().queue
        return queue.follow(queue.context.driver.stream_handle(stream))

    @contextmanager
    def lend(self) -> Iterator[int]:
        queue = self._session().queue
        stream = queue.begin()
        try:
            yield stream
        finally:
            queue.follow(stream)

    def shielded(self, release: Callable[[], object]) -> None:
        context = self._session().context
        release() if context.lost else context.attempt(release)

    def capture(self) -> Hashable | None:
        queue = self._session().queue
        stream = queue.current()
        return (stream, queue.capture(stream).id) if queue.is_capturing(stream) else None

    def add_to_capture(self, nodes: Sequence[Node]) -> Callable[[], object]:
        return self._session().builder.add_to_capture(nodes)

    def adopt(self, graph: int, executable: int) -> ForeignGraph:
        return GpuForeignGraph(self._session().queue, graph, executable)
