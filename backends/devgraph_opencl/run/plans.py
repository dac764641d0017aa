"""Ways to submit a graph's commands. All leave the same bytes; they differ in speed."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from time import perf_counter

from devgraph.backend import KEEP, MOVE, RUN, Error, Tape, address_of
from devgraph_opencl import api
from devgraph_opencl.run.commands import Commands
from devgraph_opencl.run.events import END_TIME, seconds_between
from devgraph_opencl.run.queues import Queue
from devgraph_opencl.run.waits import poll_rows


class Script:
    """Rows for a tape whose length is not known beforehand."""

    def __init__(self, *rows: tuple[int, ...]) -> None:
        self.rows = list(rows)
        self._loads: dict[int, int] = {}

    def add(self, *row: int) -> None:
        self.rows.append(row)

    def add_on(self, cell: int, *row: int) -> None:
        """Adds a call whose first argument is what `cell` holds by then."""
        self._loads[len(self.rows)] = cell
        self.rows += [(), row]

    def tape(self) -> Tape:
        tape = Tape(len(self.rows))
        for at, row in enumerate(self.rows):
            tape.set(at, *(row or (MOVE, tape.argument_address(at + 1, 0), self._loads[at], 8)))
        return tape


class Plan:
    """The call loop: every command goes to the device's queue in order.

    A subclass passes `_install` other rows, which leave that queue following all that they queue.
    """

    def __init__(self, queue: Queue, commands: Commands) -> None:
        self._queue = queue
        self._commands = commands
        self._culprit = ctypes.c_uint64()
        self._state = ctypes.c_int32()
        self._times = memoryview(bytearray(16)).cast("Q")
        # The two markers' events, and two zeros to clear them with.
        self._events = (ctypes.c_uint64 * 4)()
        self._install(Script(self._rows(0, len(commands))))

    def enter(self) -> None:
        """Prepares to take over from another plan."""

    def leave(self) -> None:
        """Undoes `enter`."""

    def refresh(self) -> None:
        """Takes in a patch of the commands."""

    def close(self) -> None:
        """Releases the driver's objects."""

    def run(self) -> None:
        if failed := self._guarded(self._run):
            raise self._failure(failed[1])

    def run_timed(self) -> float | None:
        """Runs and waits, in one native call if the wait spins and is short. Returns the time."""
        pacer = self._queue.pacer
        if pacer.sleeps > 0:
            pacer.sleeps -= 1
            return self._sleep(self._guarded(self._run_marked))
        began = perf_counter()
        if failed := self._guarded(self._run_and_spin):
            return self._sleep(failed)
        seconds = seconds_between(self._times[0], self._times[1]) if self._queue.timed else None
        pacer.spun(perf_counter() - began - (seconds or 0.0))
        return seconds

    def _sleep(self, failed: tuple[int, int] | None) -> float | None:
        """Takes over the wait from the rows, which have stopped before releasing their markers."""
        markers = [self._queue.adopt(event) for event in self._events if event]
        if failed and failed[0] < self._poll_row:
            raise self._failure(failed[1])
        start, end = markers
        end.sleep()
        return end.seconds_since(start)

    def _guarded(self, run: Callable[[], tuple[int, int] | None]) -> tuple[int, int] | None:
        try:
            if failed := run():
                self._recover()
            return failed
        except BaseException:
            # Without the C extension, Ctrl-C can stop a tape halfway.
            self._recover()
            raise

    def _rows(self, start: int, stop: int) -> tuple[int, ...]:
        first = self._commands.tape.function_address(start)
        return RUN, first, stop - start, ctypes.addressof(self._culprit)

    def _install(self, body: Script) -> None:
        """Puts the rows between two markers, since a command buffer's own event has no times."""
        queue = self._queue.handle
        events, times = ctypes.addressof(self._events), address_of(self._times)
        body.add(api.FLUSH, queue)
        self._body = body.tape()
        self._run = self._body.runner()
        script = Script()
        script.add(MOVE, events, events + 16, 16)
        script.add(api.MARKER, queue, 0, 0, events)
        script.add(RUN, self._body.function_address(0), len(self._body) - 1, 0)
        script.add(api.MARKER, queue, 0, 0, events + 8)
        script.add(api.FLUSH, queue)
        marked = len(script.rows)
        ask, poll = poll_rows(0, self._state)
        script.add_on(events + 8, *ask)
        self._poll_row = len(script.rows)
        script.add(*poll)
        script.add_on(events, api.EVENT_TIME, 0, END_TIME, 8, times, 0)
        script.add_on(events + 8, api.EVENT_TIME, 0, END_TIME, 8, times + 8, 0)
        script.add_on(events, api.RELEASE_EVENT, 0)
        script.add_on(events + 8, api.RELEASE_EVENT, 0)
        tape = script.tape()
        self._run_marked, self._run_and_spin = tape.runner(0, marked), tape.runner()

    def _recover(self) -> None:
        """Leaves the queues in order if the rows have stopped halfway."""

    def _failure(self, status: int) -> Error:
        culprit, self._culprit.value = self._culprit.value, 0
        return api.failure(status, self._commands.describe(culprit) if culprit else "a replay")


class GatedPlan(Plan):
    """Holds the commands behind a user event until all are queued.

    PoCL's threads otherwise catch up with the caller, sleep, and must be woken for each command.
    """

    def __init__(self, queue: Queue, commands: Commands) -> None:
        super().__init__(queue, commands)
        self._gate = (ctypes.c_uint64 * 2)()
        gate = ctypes.addressof(self._gate)
        script = Script()
        script.add(KEEP, gate, api.CREATE_USER_EVENT, queue.context, 0)
        script.add(api.BARRIER, queue.handle, 1, gate, 0)
        script.add(*self._rows(0, len(commands)))
        script.add_on(gate, api.SET_USER_EVENT, 0, 0)
        script.add_on(gate, api.RELEASE_EVENT, 0)
        script.add(MOVE, gate, gate + 8, 8)
        self._install(script)

    def _recover(self) -> None:
        gate, self._gate[0] = self._gate[0], 0
        if gate:
            api.set_user_event(gate, 0)
            api.release_event(gate)
