"""An instantiated native graph: patched in place from native code, launched with one call."""

from __future__ import annotations

import ctypes
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from devgraph.backend import (
    SKIP,
    Copy,
    Dims,
    Error,
    Exec,
    Field,
    Node,
    Setter,
    Site,
    UpdateRefused,
    scatterer,
)
from devgraph_gpu.context import ContextTape
from devgraph_gpu.queue import GpuQueue
from devgraph_gpu.steps import Encoder, Step, Write

_FIRST = ContextTape.FIRST


class GpuExec(Exec):
    """Each step has an update call on a tape, and after those a call that enables or disables it.

    A patch stores into the memory that those calls read, and marks them. A disabled step still
    takes the stores, but the driver does not see them until it has a size again.

    Attributes:
        cleanup: Releases the driver's objects. They include the graph that was instantiated,
            because an update names one of its nodes.
    """

    def __init__(
        self,
        queue: GpuQueue,
        handle: int,
        node_handles: Sequence[int],
        steps: Sequence[Step],
        places: Sequence[int],
        on_refusal: Callable[[Step], None],
    ) -> None:
        context, driver = queue.context, queue.context.driver
        self.cleanup = ExitStack()
        self._queue = queue
        self._context = context
        self._borrowed = queue.borrowed
        self._handle = handle
        self._node_handles = node_handles
        self._steps = steps
        self._places = places
        self._on_refusal = on_refusal
        self._disabled: set[int] = set()

        self._launch = ContextTape(context, 1)
        self._launch.set(_FIRST, driver.entries.launch_graph, handle, queue.stream)
        self._run_launch = self._launch.runner()

        self._updates = ContextTape(context, len(steps) * (2 if driver.entries.set_enabled else 1))
        for index, step in enumerate(steps):
            row = _FIRST + index
            self._updates.set(row, step.update, handle, node_handles[index], *step.arguments)
        self._run_updates = self._updates.runner(marked=True)
        marks = (ctypes.c_uint8 * len(steps)).from_address(self._updates.mark_address(_FIRST))
        self._marks = np.ctypeslib.as_array(marks)
        # Where updates leak memory, a graph is instantiated again after a number of them. That is
        # at least four for each node, so that a huge graph gets a few patches. A graph of the
        # largest size is one part of a split graph, and gets no more: the parts' leaks add up.
        floor, full = 4 * len(steps), len(places) == driver.max_nodes
        self._updates_left = driver.max_updates and max(floor, 0 if full else driver.max_updates)

    def start_disabled(self, index: int, node: Node) -> None:
        """Disables a step that was added with the least size, and stores its true addresses."""
        if isinstance(node, Copy):
            self._store(index, "buf", 0, node.dest)
            self._store(index, "buf", 1, node.src)
        self._switch([index], enabled=False)
        for offset in (index, len(self._steps) + index):
            if error := self._run_row(offset):
                raise error

    def set_buf(self, node: int, position: int, address: int) -> None:
        self._stage(node, "buf", position, address)

    def set_val(self, node: int, position: int, value: bytes | int) -> None:
        self._stage(node, "val", position, value)

    def set_launch_dims(self, node: int, grid: Dims, block: Dims) -> None:
        self._stage(node, "dims", 0, (grid, block))

    def set_params(self, node: int) -> None:
        index = self._places[node]
        if self._updates_left is not None:
            self._spend(1)
        self._updates.mark(_FIRST + index)
        for offset in range(index, len(self._updates) - _FIRST - 1, len(self._steps)):
            if error := self._run_row(offset):
                raise self._refusal(offset, error)

    def bind(self, sites: Sequence[Site]) -> Setter | None:
        targets: dict[Encoder | None, list[int]] = defaultdict(list)
        marks = self._updates.frame_marks()
        sized = set()
        for node, field, position in sites:
            index = self._places[node]
            writes = self._writes(index, field, position)
            if writes is None:
                return None
            for encoder, address in writes:
                targets[encoder].append(address)
            marks.append(self._updates.mark_address(_FIRST + index))
            if self._steps[index].size_site == (field, position):
                sized.add(index)
        store = scatterer(targets.pop(None, ()), marks)
        if not targets and not sized:
            return store
        encoded = [(encode, scatterer(places)) for encode, places in targets.items() if encode]

        def setter(value: Any) -> None:
            for encode, scatter in encoded:
                scatter(encode(value))
            store(0 if isinstance(value, tuple) else value)
            if sized:
                self._resize(sized, value)

        return setter

    def commit(self) -> None:
        if self._updates_left is not None:
            self._spend(int(np.count_nonzero(self._marks)))
        if failure := self._run_updates():
            error = self._updates.error(failure, "updating a graph node")
            row, _ = failure
            raise self._refusal(row - _FIRST, error)

    def launch(self, wait: bool) -> float | None:
        if wait or self._borrowed or self._context.lost:
            return self._launch_ordered(wait)
        if failure := self._run_launch():
            raise self._launch.error(failure, "launching a graph")
        return None

    def close(self) -> None:
        self.cleanup.close()

    def _launch_ordered(self, wait: bool) -> float | None:
        queue = self._queue
        stream = queue.begin()
        start = queue.record(stream) if wait else None
        queue.launch(self._handle, stream)
        queue.follow(stream)
        if start is None:
            return None
        end = queue.record(stream)
        end.wait()
        return end.seconds_since(start)

    def _writes(self, index: int, field: Field, position: int) -> Sequence[Write] | None:
        row_arguments = self._updates.argument_address(_FIRST + index, 2)
        return self._steps[index].writes(field, position, row_arguments)

    def _stage(self, node: int, field: Field, position: int, value: Any) -> None:
        index = self._places[node]
        self._store(index, field, position, value)
        if self._steps[index].size_site == (field, position):
            self._resize({index}, value)

    def _store(self, index: int, field: Field, position: int, value: Any) -> None:
        writes = self._writes(index, field, position)
        if writes is None:
            self._steps[index].resize_local(position, value)
            return
        for encode, address in writes:
            data = encode(value) if encode else value
            if isinstance(data, int):
                data = data.to_bytes(8, "little")
            ctypes.memmove(address, data, len(data))

    def _resize(self, indices: set[int], size: int | tuple[Dims, Dims]) -> None:
        if isinstance(size, tuple):
            grid, _ = size
            size = 0 not in grid
        if not size:
            self._switch(indices - self._disabled, enabled=False)
        elif self._disabled:
            self._switch(indices & self._disabled, enabled=True)

    def _switch(self, indices: Iterable[int], *, enabled: bool) -> None:
        tape, set_enabled = self._updates, self._context.driver.entries.set_enabled
        for index in indices:
            step, node, row = self._steps[index], self._node_handles[index], _FIRST + index
            if idle := step.idle_arguments():
                tape.set(row, step.update, self._handle, node, *step.arguments if enabled else idle)
                tape.mark(row)
            else:
                tape.set(row, step.update if enabled else SKIP, self._handle, node, *step.arguments)
                tape.set(row + len(self._steps), set_enabled, self._handle, node, enabled)
                tape.mark(row + len(self._steps))
            (self._disabled.discard if enabled else self._disabled.add)(index)

    def _run_row(self, offset: int) -> Error | None:
        run = self._updates.runner(_FIRST + offset, _FIRST + offset + 1, marked=True)
        _, status = self._context.attempt(run) or (0, 0)
        return self._context.error(status, "updating a graph node") if status else None

    def _spend(self, updates: int) -> None:
        assert self._updates_left is not None
        self._updates_left -= updates
        if self._updates_left < 0:
            raise UpdateRefused("updates hold device memory until the graph is instantiated again")

    def _refusal(self, offset: int, error: Error) -> Error:
        """Reports a failed update as refused, since no status says so. A real fault recurs."""
        if self._context.lost:
            return error
        if 0 <= offset < len(self._steps):
            self._on_refusal(self._steps[offset])
        return UpdateRefused(str(error))
