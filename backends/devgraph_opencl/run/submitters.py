"""Submitters: the ways to queue a graph's commands. They differ in speed, never in results."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter

from devgraph.backend import KEEP, MOVE, RUN, DeviceError, Error, Tape, address_of
from devgraph_opencl import api
from devgraph_opencl.run.commands import Commands
from devgraph_opencl.run.events import END_TIME, seconds_between
from devgraph_opencl.run.queues import OpenCLQueue
from devgraph_opencl.run.waits import poll_rows


class TapeBuilder:
    """Rows for a tape whose length is not known beforehand."""

    def __init__(self, *rows: tuple[int, ...]) -> None:
        self.rows = list(rows)
        self._loads: dict[int, int] = {}

    def add(self, *row: int) -> None:
        self.rows.append(row)

    def add_on(self, address: int, *row: int) -> None:
        """Adds a call whose first argument is the word at `address` when the call is made."""
        self._loads[len(self.rows)] = address
        self.rows += [(), row]

    def release_events(self, address: int, count: int) -> None:
        """Adds rows that set `count` events to zero and release them.

        In memory, the events are followed by as many zeros, and then by room for a copy of them.
        They are cleared first, so that none is released again if the rows stop halfway.
        """
        nbytes = 8 * count
        zeros, copy = address + nbytes, address + 2 * nbytes
        self.add(MOVE, copy, address, nbytes)
        self.add(MOVE, address, zeros, nbytes)
        for event in range(copy, copy + nbytes, 8):
            self.add_on(event, api.RELEASE_EVENT, 0)

    def tape(self) -> Tape:
        tape = Tape(len(self.rows))
        for at, row in enumerate(self.rows):
            tape.set(at, *(row or (MOVE, tape.argument_address(at + 1, 0), self._loads[at], 8)))
        return tape


class LoopSubmitter:
    """Puts every command on the device's queue, in order.

    A subclass gives `_install` other rows. Whatever is put on the device's queue after those rows
    must run after all the commands.
    """

    def __init__(self, queue: OpenCLQueue, commands: Commands) -> None:
        self._queue = queue
        self._commands = commands
        self._culprit = ctypes.c_uint64()
        self._state = ctypes.c_int32()
        self._times = memoryview(bytearray(16)).cast("Q")
        # The two markers' events, and two zeros to clear them with.
        self._events = (ctypes.c_uint64 * 4)()
        self._install(TapeBuilder(self._rows(0, len(commands))))

    def enter(self) -> None:
        """Prepares to take over from another submitter."""

    def leave(self) -> None:
        """Undoes `enter`."""

    def refresh(self) -> None:
        """Takes in a patch of the commands."""

    def close(self) -> None:
        """Releases the driver's objects."""

    def run(self) -> None:
        if failed := self._guarded(self._run):
            raise self._failure(failed)

    def run_timed(self) -> float | None:
        """Runs and waits, in one native call if the wait spins and is short. Returns the time."""
        pacer = self._queue.pacer
        if pacer.sleeps > 0:
            pacer.sleeps -= 1
            return self._sleep(self._guarded(self._run_marked))
        began = perf_counter()
        if failed := self._guarded(self._run_and_spin):
            return self._sleep(failed)
        seconds = seconds_between(*self._times) if self._queue.timed else None
        pacer.spun(perf_counter() - began - (seconds or 0.0))
        return seconds

    def _sleep(self, failed: tuple[int, int] | None) -> float | None:
        """Waits for the markers of a tape that has stopped before it could release them."""
        markers = [self._queue.adopt(event) for event in self._events if event]
        if failed:
            row, _ = failed
            if row < self._poll_row:
                raise self._failure(failed)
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

    def _install(self, body: TapeBuilder) -> None:
        """Puts the rows between two markers, since a command buffer's own event has no times."""
        queue = self._queue.handle
        events, times = ctypes.addressof(self._events), address_of(self._times)
        body.add(api.FLUSH, queue)
        self._body = body.tape()
        self._run = self._body.runner()
        builder = TapeBuilder()
        builder.add(MOVE, events, events + 16, 16)
        builder.add(api.MARKER, queue, 0, 0, events)
        builder.add(RUN, self._body.function_address(0), len(self._body) - 1, 0)
        builder.add(api.MARKER, queue, 0, 0, events + 8)
        builder.add(api.FLUSH, queue)
        marked = len(builder.rows)
        ask, poll = poll_rows(0, self._state)
        builder.add_on(events + 8, *ask)
        self._poll_row = len(builder.rows)
        builder.add(*poll)
        builder.add_on(events, api.EVENT_TIME, 0, END_TIME, 8, times, 0)
        builder.add_on(events + 8, api.EVENT_TIME, 0, END_TIME, 8, times + 8, 0)
        builder.add_on(events, api.RELEASE_EVENT, 0)
        builder.add_on(events + 8, api.RELEASE_EVENT, 0)
        tape = builder.tape()
        self._run_marked, self._run_and_spin = tape.runner(0, marked), tape.runner()

    def _recover(self) -> None:
        """Leaves the queues in order if the rows have stopped halfway."""

    def _failure(self, failed: tuple[int, int]) -> Error:
        culprit, self._culprit.value = self._culprit.value, 0
        return api.tape_failure(failed, self._commands.describe(culprit) if culprit else "a replay")


class HeldSubmitter(LoopSubmitter):
    """Holds the commands behind a user event until all are queued. Users select it as "gated".

    PoCL's threads otherwise catch up with the caller, sleep, and must be woken for each command.
    """

    def __init__(self, queue: OpenCLQueue, commands: Commands) -> None:
        super().__init__(queue, commands)
        self._hold = (ctypes.c_uint64 * 3)()
        hold = ctypes.addressof(self._hold)
        builder = TapeBuilder()
        builder.add(KEEP, hold, api.CREATE_USER_EVENT, queue.context, 0)
        builder.add(api.BARRIER, queue.handle, 1, hold, 0)
        builder.add(*self._rows(0, len(commands)))
        builder.add_on(hold, api.SET_USER_EVENT, 0, 0)
        builder.release_events(hold, 1)
        self._install(builder)

    def _recover(self) -> None:
        hold, self._hold[0] = self._hold[0], 0
        if hold:
            with suppress(DeviceError):  # The rows may have stopped just after setting it.
                api.set_user_event(hold, 0)
            api.release_event(hold)
