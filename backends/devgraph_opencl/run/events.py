"""The driver's events: fences, their times, and failures."""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from time import perf_counter
from typing import NamedTuple, Protocol, TypeVar

import pyopencl as cl

from devgraph.backend import Fence, Tape, scatterer
from devgraph.backend.locks import ReentrantLock
from devgraph_opencl import api
from devgraph_opencl.run.waits import Pacer, interruptibly, poll_rows

_STATE = cl.event_info.COMMAND_EXECUTION_STATUS
END_TIME = cl.profiling_info.END


def seconds_between(start: int, end: int) -> float | None:
    """Markers may have timestamps of zero (on Apple's driver) or out of order (on Intel GPUs)."""
    return (end - start) / 1e9 if 0 < start < end else None


class OpenCLEvent:
    """Owns a `cl_event`."""

    def __init__(self, event: int) -> None:
        self._event = event
        self._release = partial(api.release_event, event)

    # This finaliser runs no Python code, in which an interrupt could be raised and discarded.
    __del__ = property(attrgetter("_release"))

    def state(self) -> int:
        """Returns 0 when complete, more while pending, and less after a failure."""
        state = ctypes.c_int32()
        api.event_info(self._event, _STATE, 4, ctypes.byref(state), None)
        return state.value


class Marker(OpenCLEvent, Fence):
    """The event of a marker command. `on_done` may raise for earlier work."""

    def __init__(self, event: int, on_done: Callable[[], None], pacer: Pacer, timed: bool) -> None:
        super().__init__(event)
        self._on_done = on_done
        self._pacer = pacer
        self._timed = timed

    def done(self) -> bool:
        state = self.state()
        if state <= 0:
            self._on_done()
        if state < 0:
            raise api.command_failure(state, "queued work")
        return state == 0

    def wait(self) -> None:
        if self._pacer.sleeps > 0:
            self._pacer.sleeps -= 1
            return self.sleep()
        tape, state = Tape(2), ctypes.c_int32()
        for at, row in enumerate(poll_rows(self._event, state)):
            tape.set(at, *row)
        began = perf_counter()
        if tape.runner()():
            return self.sleep()
        self._pacer.spun(perf_counter() - began)
        return self._on_done()

    def sleep(self) -> None:
        """Waits without spinning."""
        while not self.done():
            if (status := interruptibly(self._block)) and not self.done():
                raise api.failure(status, "clWaitForEvents")

    def _block(self) -> int:
        return api.wait_for_events(1, ctypes.byref(ctypes.c_uint64(self._event)))

    def seconds_since(self, earlier: Fence) -> float | None:
        if not self._timed or not isinstance(earlier, Marker):
            return None
        return seconds_between(earlier.end_time(), self.end_time())

    def end_time(self) -> int:
        """Returns 0 if the driver has no time to give."""
        nanoseconds = ctypes.c_uint64()
        refused = api.event_time(self._event, END_TIME, 8, ctypes.byref(nanoseconds), None)
        return 0 if refused else nanoseconds.value


class Launchable(Protocol):
    name: str
    has_run: bool


_Launchable = TypeVar("_Launchable", bound=Launchable)
_Result = TypeVar("_Result")


class _Launch(NamedTuple):
    function: Launchable
    event: OpenCLEvent


class FirstLaunches:
    """Keeps the event of each launch of a kernel that has never run, to learn whether it fails.

    Checking a later marker is not enough: on PoCL 7 it succeeds after a kernel has failed to link.
    """

    def __init__(self) -> None:
        self._launches: deque[_Launch] = deque()
        self._lock = ReentrantLock()

    def watch(
        self, event_arguments: Mapping[_Launchable, int], run: Callable[[], _Result]
    ) -> _Result:
        """Runs prepared launches and takes their events, given where each has its event argument.

        Those arguments must not outlast `events`. So one native call clears them, which an
        interrupt can neither skip, as it could an `__exit__`, nor cut short.
        """
        events = (ctypes.c_uint64 * len(event_arguments))()
        set_arguments = scatterer(event_arguments.values())
        try:
            for at, argument in enumerate(event_arguments.values()):
                ctypes.c_uint64.from_address(argument).value = ctypes.addressof(events) + 8 * at
            return run()
        finally:
            set_arguments(0)
            for function, event in zip(event_arguments, events, strict=True):
                if event:
                    self._launches.append(_Launch(function, OpenCLEvent(event)))

    def check(self) -> None:
        """Raises for the first finished launch that failed, and forgets all finished ones."""
        if not self._launches:
            return
        failure = None
        with self._lock:
            while self._launches and (state := self._launches[0].event.state()) <= 0:
                function = self._launches.popleft().function
                function.has_run = state == 0
                if state and not failure:
                    failure = api.command_failure(state, f"the kernel {function.name}")
        if failure:
            raise failure
