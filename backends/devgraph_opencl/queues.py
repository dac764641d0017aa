"""A device's in-order queue: fences, waits and back-pressure."""

from __future__ import annotations

import ctypes
import time
from typing import Any

import pyopencl as cl

from devgraph.backend import POLL, Fence, Tape
from devgraph_opencl import api

# Drivers queue without limit, and PoCL never returns that memory to the system.
_BACKLOG_COMMANDS = 2048
# clFinish holds Ctrl-C back, so waits poll: at first without sleeping, to keep short ones short.
_SPIN_NANOSECONDS = 2_000_000
_STATE = cl.event_info.COMMAND_EXECUTION_STATUS
END_TIME = cl.profiling_info.END


def poll_rows(event: int, state: ctypes.c_int32) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Returns two rows that spin on an event. The second has a positive status if time ran out."""
    cell = ctypes.addressof(state)
    return (api.EVENT_INFO, event, _STATE, 4, cell, 0), (POLL, cell, _SPIN_NANOSECONDS)


class Marker(Fence):
    """A fence that owns a `cl_event`."""

    def __init__(self, event: int) -> None:
        self._event = event
        self._release = api.release_event  # Module globals may be gone when this is finalised.

    def __del__(self) -> None:
        self._release(self._event)

    def done(self) -> bool:
        state = ctypes.c_int32()
        api.event_info(self._event, _STATE, 4, ctypes.byref(state), None)
        if state.value < 0:
            raise api.failure(state.value, "queued work")
        return state.value == 0

    def wait(self) -> None:
        tape, state = Tape(2), ctypes.c_int32()
        for at, row in enumerate(poll_rows(self._event, state)):
            tape.set(at, *row)
        if tape.runner()():
            self.doze()

    def doze(self) -> None:
        """Waits by sleeping, a thirtieth of the time so far at once."""
        start = time.perf_counter()
        while not self.done():
            time.sleep(min(5e-5 + (time.perf_counter() - start) / 30, 0.005))

    def seconds_since(self, earlier: Fence) -> float | None:
        if not isinstance(earlier, Marker):
            return None
        return max(self._end_time() - earlier._end_time(), 0) / 1e9

    def _end_time(self) -> int:
        nanoseconds = ctypes.c_uint64()
        api.event_time(self._event, END_TIME, 8, ctypes.byref(nanoseconds), None)
        return nanoseconds.value


class Queue:
    """The queue that orders all of a device's work, and its context.

    Attributes:
        device: pyopencl's device.
        context, handle: The `cl_context` and the `cl_command_queue`.
    """

    def __init__(self, device: Any) -> None:
        self.device = device
        self._queues = []
        try:
            self._context = cl.Context([device])
            timed = cl.command_queue_properties.PROFILING_ENABLE
            self._queues.append(cl.CommandQueue(self._context, properties=timed))
        except cl.Error as error:
            raise api.failure(error.code, error.routine) from None
        self.context: int = self._context.int_ptr
        self.handle: int = self._queues[0].int_ptr
        self._backlog = 0
        self._older_work: Marker | None = None

    def lane(self, index: int) -> int:
        """Returns a further in-order queue; lane 0 is this one."""
        while len(self._queues) <= index:
            try:
                self._queues.append(cl.CommandQueue(self._context))
            except cl.Error as error:
                raise api.failure(error.code, error.routine) from None
        return int(self._queues[index].int_ptr)

    def admit(self, commands: int) -> None:
        """Makes room for commands that are about to be queued, by waiting for old ones."""
        if self._backlog >= _BACKLOG_COMMANDS:
            older, self._older_work = self._older_work, self.fence()
            if older:
                older.wait()
            self._backlog = 0
        self._backlog += commands

    def note_idle(self) -> None:
        """Records that the caller has seen all work finish."""
        self._backlog = 0
        self._older_work = None

    def drain(self) -> None:
        """Waits for all work, so that a blocking call after it cannot hold Ctrl-C back for long."""
        if self._backlog or self._older_work:
            self.fence().wait()
            self.note_idle()

    def fence(self) -> Marker:
        event = ctypes.c_uint64()
        api.marker(self.handle, 0, None, ctypes.byref(event))
        marker = Marker(event.value)
        api.flush(self.handle)
        return marker
