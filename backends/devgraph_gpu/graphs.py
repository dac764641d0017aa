"""Builds the driver's own graphs from lowered nodes."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property

from devgraph.backend import (
    Child,
    Copy,
    Empty,
    Kernel,
    Memset,
    Node,
    Tape,
    address_of,
    is_zero_sized,
)
from devgraph.backend.locks import ReentrantLock
from devgraph_gpu import patterns
from devgraph_gpu.compiler import GpuCompiler
from devgraph_gpu.context import GpuContext
from devgraph_gpu.executable import GpuExec
from devgraph_gpu.fills import GpuFills
from devgraph_gpu.queue import GpuQueue
from devgraph_gpu.steps import FillStep, KernelStep, MemsetStep, Step

# HIP before 7.14 drops nodes when two threads build graphs at once, even on different devices.
_BUILDING = ReentrantLock()
_REPLACE = 1  # The flag that sets a capturing stream's dependencies, and does not add to them.


@dataclass(slots=True)
class Draft:
    """What has been added so far to a graph and its bodies.

    Attributes:
        cleanup: Releases the driver's objects, if the build fails or when the graph is closed.
        pinned: The pinned memory that the steps own.
        nodes: A node for each of `steps`. `handles` are the driver's names for them.
        flags: The flags to instantiate with.
        before: The nodes that were in the graph already, and that all new ones follow.
        outermost: How many of `nodes` lie outside all bodies. They come first.
    """

    cleanup: ExitStack
    pinned: list[int] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    handles: array[int] = field(default_factory=lambda: array("Q"))
    flags: int = 0
    before: array[int] = field(default_factory=lambda: array("Q"))
    outermost: int = 0


class GpuGraphBuilder:
    """Builds one device's graphs. A vendor's subclass may take loops and branches too."""

    supports_control = False

    def __init__(self, queue: GpuQueue, compiler: GpuCompiler) -> None:
        self._queue = queue
        self._context = queue.context
        self.fills = GpuFills(queue.context, compiler)
        self._native_memsets = queue.context.driver.memset_nodes

    def build(self, nodes: Sequence[Node]) -> GpuExec:
        context, calls = self._context, self._context.driver.calls
        with ExitStack() as cleanup:
            draft = Draft(cleanup)
            cleanup.callback(_free_pinned, context, draft.pinned)
            with _BUILDING:
                graph = int(context.call(calls.create_graph))
                cleanup.callback(context.release, calls.destroy_graph, graph)
                places = context.attempt(self._populate, draft, graph, nodes)
                handle = int(context.call(calls.instantiate, graph, draft.flags))
                cleanup.callback(context.release, calls.destroy_executable, handle)
            steps = draft.steps
            executable = GpuExec(self._queue, handle, draft.handles, steps, places, self._refused)
            for index, node in enumerate(draft.nodes):
                if steps[index].size_site and is_zero_sized(node):
                    executable.start_disabled(index, node)
            context.call(calls.upload_graph, handle, self._queue.stream)
            executable.cleanup = cleanup.pop_all()
        return executable

    def add_to_capture(self, nodes: Sequence[Node]) -> Callable[[], object]:
        """Adds the nodes to the capture's own graph, since a child could hold no loop or branch."""
        context, stream = self._context, self._queue.begin()
        capture = self._queue.capture(stream)
        draft = Draft(ExitStack(), before=capture.deps)
        draft.cleanup.callback(_free_pinned, context, draft.pinned)
        try:
            with _BUILDING:
                context.attempt(self._populate, draft, capture.graph, nodes)
            last = array("Q", [draft.handles[i] for i in sinks(draft.nodes[: draft.outermost])])
            deps = address_of(last), len(last)
            context.call_entry("StreamUpdateCaptureDependencies", stream, *deps, _REPLACE)
        except BaseException:
            # Half of a replay must never run, and waiting for a capturing stream ruins its capture.
            context.attempt(context.driver.calls.synchronize, stream)
            context.driver.forget_error()
            draft.cleanup.close()
            raise
        return draft.cleanup.close

    def _populate(self, draft: Draft, graph: int, nodes: Sequence[Node]) -> Sequence[int]:
        """Adds lowered nodes to an empty graph. Returns the index of the step that patches each."""
        nodes, places = with_transfers(nodes)
        self._add(draft, graph, nodes, [self._step(node, draft.pinned) for node in nodes])
        return places

    def _step(self, node: Node, pinned: list[int]) -> Step:
        """Drivers refuse nodes of size zero, so one gets the least size and is then disabled."""
        context = self._context
        if isinstance(node, Kernel):
            if is_zero_sized(node):
                node = node._replace(grid=context.smallest_grid(node))
            return KernelStep(context.driver, node)
        if isinstance(node, Copy):
            if is_zero_sized(node):
                node = Copy(self._spare, self._spare + 128, 1)
            return context.copy_step(node)
        if isinstance(node, Memset):
            if self._native_memsets and node.repeats and patterns.is_native(node):
                return MemsetStep(context.driver, node, context.memset_extras())
            return FillStep(context.driver, self.fills.kernel(node, pinned), len(node.pattern))
        if isinstance(node, Child):
            return Step(context.entry("GraphAddChildGraphNode"), arguments=(node.graph.handle,))
        return Step(context.driver.entries.add_empty)

    def _add(self, draft: Draft, graph: int, nodes: Sequence[Node], steps: Sequence[Step]) -> None:
        """Adds all of one graph's steps, with the edges and options of their nodes."""
        context = self._context
        handles = array("Q", bytes(8 * len(nodes)))
        first_handle = address_of(handles)
        tape = Tape(1)
        run = tape.runner()
        before = array("Q") if draft.nodes else draft.before
        draft.outermost = draft.outermost or len(nodes)
        for index, (node, step) in enumerate(zip(nodes, steps, strict=True)):
            deps = array("Q", [handles[dep] for dep in node.deps]) or before
            edges = address_of(deps) if deps else 0, len(deps)
            tape.set(0, step.add, first_handle + 8 * index, graph, *edges, *step.arguments)
            if failure := run():
                _, status = failure
                raise context.error(status, f"adding a {type(node).__name__} node to a graph")
            if isinstance(node, Kernel) and (node.options.cluster or node.options.attributes):
                draft.flags |= context.configure(handles[index], node.options)
        draft.nodes += nodes
        draft.steps += steps
        draft.handles += handles

    def _refused(self, step: Step) -> None:
        # A driver that refuses to resize one memset node would refuse at every replay.
        if isinstance(step, MemsetStep):
            self._native_memsets = False

    @cached_property
    def _spare(self) -> int:
        return int(self._context.call(self._context.driver.calls.allocate, 256))


def _free_pinned(context: GpuContext, addresses: Sequence[int]) -> None:
    for address in addresses:
        context.release(context.driver.calls.free_pinned, address)


def with_transfers(nodes: Sequence[Node]) -> tuple[Sequence[Node], Sequence[int]]:
    """Adds each kernel's `before` and `after` copies. Also returns where each given node went.

    The copies go side by side, so that the graph's depth does not grow with their number.
    """
    if not any(isinstance(node, Kernel) and node.handle.before for node in nodes):
        return nodes, range(len(nodes))
    expanded: list[Node] = []
    places: list[int] = []
    ends: list[int] = []
    for node in nodes:
        before, after = (), ()
        if isinstance(node, Kernel):
            before, after = node.handle.before, node.handle.after
        places.append(len(expanded) + len(before))
        deps = tuple(ends[dep] for dep in node.deps)
        join = (Empty(),) if len(after) > 1 else ()
        for stage in filter(None, (before, (node,), after, join)):
            first = len(expanded)
            expanded.extend(part._replace(deps=deps) for part in stage)
            deps = tuple(range(first, len(expanded)))
        ends.append(len(expanded) - 1)
    return expanded, places


def sinks(nodes: Sequence[Node]) -> tuple[int, ...]:
    """Returns the nodes that no other depends on."""
    inner = {dep for node in nodes for dep in node.deps}
    return tuple(index for index in range(len(nodes)) if index not in inner)
