"""Replays that join a graph which another library is capturing."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import ExitStack

from devgraph.backend import StateError
from devgraph.engine.ir.blocks import walk
from devgraph.engine.passes.edges import Schedule
from devgraph.engine.passes.lowering import lower
from devgraph.engine.passes.scratch import Scratch, place_scratch
from devgraph.engine.replay import edits
from devgraph.engine.replay.bindings import Bindings
from devgraph.engine.replay.fallbacks import lacking
from devgraph.runtime.memory import Block, Lease
from devgraph.runtime.queue import Queue


class Captured:
    """All that one graph's captured replays use. The queue holds it until the graph is closed.

    The other library runs that work when it likes, even beside our own replays. So it has scratch
    of its own, which only the replays that follow each other on one stream share.
    """

    def __init__(self, queue: Queue) -> None:
        self._held: dict[int, object] = {}
        self._cleanup = ExitStack()
        self._lease = Lease(queue, self._cleanup.close)
        self._last: tuple[Hashable, Schedule, Scratch] | None = None

    def join(
        self, bindings: Bindings, given: dict[str, object], wait: bool, capture: Hashable
    ) -> None:
        """Patches the graph, and adds its nodes with their present values to this thread's capture.

        The caller holds the device's lock. A refusal leaves the capture as it was.
        """
        queue, instance = bindings.queue, bindings.instance
        if wait:
            raise StateError("the stream is capturing a graph, so there is nothing to wait for")
        _check_native(bindings)
        edits.commit_all(bindings)
        bindings.apply(given)
        _check_native(bindings)
        recording, schedule, last = instance.recording, instance.schedule, self._last
        if last is None or last[0] != capture or last[1] is not schedule:
            last = self._last = capture, schedule, place_scratch(recording, schedule)
        _, _, scratch = last
        nodes, _ = lower(recording.block, schedule, instance.values_with(scratch), False)
        # A merged graph may be native only because its loops have become kernels.
        graphs = queue.driver.graphs
        if recording.merge and graphs and (reasons := lacking(graphs, nodes)[1]):
            raise _not_native("; ".join(reasons))
        needed = [op.needs_open() for op in walk(recording.block)]
        leases = bindings.leases() + [each._core.memory.lease for each in scratch.buffers.values()]
        for lease in leases:
            if type(lease) is Block:  # The pool relies on an order that this work is outside of.
                lease.bypass_pool(queue)
        self._held |= {id(each): each for each in (*needed, *leases)}
        queue.captured.add(self)
        if nodes:
            assert queue.driver.interop is not None
            self._cleanup.callback(queue.driver.interop.add_to_capture(nodes))


def _check_native(bindings: Bindings) -> None:
    if bindings.instance.mode != "native":
        raise _not_native(bindings.instance.reason)


def _not_native(reason: str | None) -> StateError:
    return StateError(
        "the stream is capturing a graph, which only a native graph can join, and in this one "
        f"{reason}; replay it before or after the capture"
    )
