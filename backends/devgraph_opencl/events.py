"""The driver's events: fences, waits that Ctrl-C can end, and failures."""

from __future__ import annotations

import ctypes
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol, TypeVar

import pyopencl as cl

from devgraph.backend import POLL, Fence, Tape
from devgraph_opencl import api

# clFinish holds Ctrl-C back, so waits poll: at first without sleeping, to keep short ones short.
_SPIN_NANOSECONDS = 2_000_000
_STATE = cl.event_info.COMMAND_EXECUTION_STATUS
END_TIME = cl.profiling_info.END


def poll_rows(event: int, state: ctypes.c_int32) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Returns two rows that spin on an event. The second has a positive status if time ran out."""
    cell = ctypes.addressof(state)
    return (api.EVENT_INFO, event, _STATE, 4, cell, 0), (POLL, cell, _SPIN_NANOSECONDS)


class Marker(Fence):
    """A fence that owns a `cl_event`. `on_done` may raise for earlier work."""

    def __init__(self, event: int, on_done: Callable[[], None] = lambda: None) -> None:
        self._event = event
        self._on_done = on_done
        self._release = api.release_event  # Module globals may be gone when this is finalised.

    def __del__(self) -> None:
        self._release(self._event)

    def done(self) -> bool:
        state = self.state()
        if state <= 0:
            self._on_done()
        if state < 0:
            raise api.command_failure(state, "queued work")
        return state == 0

    def state(self) -> int:
        """Returns 0 when complete, more while pending, and less after a failure."""
        state = ctypes.c_int32()
        api.event_info(self._event, _STATE, 4, ctypes.byref(state), None)
        return state.value

    def wait(self) -> None:
        tape, state = Tape(2), ctypes.c_int32()
        for at, row in enumerate(poll_rows(self._event, state)):
            tape.set(at, *row)
        if tape.runner()():
            self.doze()
        else:
            self._on_done()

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


class Launchable(Protocol):
    name: str
    has_run: bool


_Kernel = TypeVar("_Kernel", bound=Launchable)


class Watch:
    """Holds the events of kernels that have yet to run once, since a later marker may succeed.

    That is how PoCL 7 behaves when it cannot link a kernel.
    """

    def __init__(self) -> None:
        self._launches: deque[tuple[Launchable, Marker]] = deque()
        self._lock = threading.RLock()

    @contextmanager
    def launches(self, event_arguments: Mapping[_Kernel, int]) -> Iterator[None]:
        """Takes the events of prepared launches, given where each keeps its event argument."""
        events = (ctypes.c_uint64 * len(event_arguments))()
        arguments = [ctypes.c_uint64.from_address(at) for at in event_arguments.values()]
        try:
            for at, argument in enumerate(arguments):
                argument.value = ctypes.addressof(events) + 8 * at
            yield
        finally:
            for function, argument, event in zip(event_arguments, arguments, events, strict=True):
                argument.value = 0
                if event:
                    self._launches.append((function, Marker(event)))

    def check(self) -> None:
        """Raises for the first finished launch that failed, and forgets all finished ones."""
        if not self._launches:
            return
        failure = None
        with self._lock:
            while self._launches and (state := self._launches[0][1].state()) <= 0:
                function, _ = self._launches.popleft()
                function.has_run = state == 0
                if state and not failure:
                    failure = api.command_failure(state, f"the kernel {function.name}")
        if failure:
            raise failure
