"""A device's in-order queue: its own stream, the foreign ones that threads borrow, and events."""

from __future__ import annotations

import ctypes
import time
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from operator import attrgetter
from threading import get_ident
from typing import NamedTuple

from devgraph.backend import ArgumentError, DeviceError, Fence, StateError, address_of
from devgraph_gpu.context import ContextTape, GpuContext
from devgraph_gpu.driver import CAPTURE_IMPLICIT, NOT_READY, Call

_ACTIVE = 1  # The status of a stream whose capture is sound.
_UNTIMED = 2  # The flag for an event that only orders work, and is quicker to record.
_SPARE_EVENTS = 64
_SPIN_SECONDS = 0.005
_LONGEST_SLEEP = 0.005


class EventFence(Fence):
    """An event recorded on a stream."""

    def __init__(self, context: GpuContext, event: int, spares: list[int]) -> None:
        self.context = context
        self.event = event
        self._done = False
        self._recycle = partial(spares.append, event)

    # This finaliser calls no driver, as it may run in a forked child or while the interpreter
    # exits. It runs no Python code either, in which an interrupt could be raised and discarded.
    __del__ = property(attrgetter("_recycle"))

    def done(self) -> bool:
        if not self._done and not self.context.attempt(self._query):
            self.context.driver.forget_error()
        return self._done

    def wait(self) -> None:
        """Polls, as the driver's own wait ignores Ctrl-C. Sleeping adds about 1% to a wait."""
        self.context.attempt(self._poll)

    def seconds_since(self, earlier: Fence) -> float | None:
        context = self.context
        if not isinstance(earlier, EventFence) or earlier.context is not context:
            return None
        call = context.driver.calls.milliseconds
        return float(context.call(call, earlier.event, self.event)) / 1000

    def _poll(self) -> None:
        start = time.perf_counter()
        while not self._done and not self._query():
            waited = time.perf_counter() - start
            if waited > _SPIN_SECONDS:
                time.sleep(min(waited / 100, _LONGEST_SLEEP))

    def _query(self) -> bool:
        context = self.context
        status, *_ = context.driver.calls.query_event(self.event)
        if status == NOT_READY:
            return False
        if context.holds_output:
            # This returns at once, and lets out what `printf` and failed assertions wrote.
            context.driver.calls.synchronize_event(self.event)
        if status:
            raise context.error(int(status), "a wait")
        self._done = True
        return True


class Capture(NamedTuple):
    """Where a capturing stream's next work goes: into `graph`, after the nodes `deps`."""

    id: int
    graph: int
    deps: array[int]


class GpuQueue:
    """All work is ordered by `stream`: work on a foreign stream waits for it, and it for that work.

    A stream that is capturing another library's graph can neither follow `stream` nor be followed
    by it: either wait would ruin the capture. So the driver is asked before each. Work that joins a
    capture follows `stream` by a wait on the host, and nothing follows it, since it does not run.

    Attributes:
        borrowed: The foreign stream of each thread that is inside `on_stream`.
    """

    def __init__(self, context: GpuContext) -> None:
        self.context = context
        self._calls = context.driver.calls
        self.stream = int(context.call(self._calls.create_stream))
        self.borrowed: dict[int, int] = {}
        self._spares: list[int] = []
        self._untimed: list[int] = []
        self._inlets: deque[int] = deque()
        self._launch = ContextTape(context, 1)
        self._run_launch = self._launch.runner()

    def current(self) -> int:
        """Returns the stream that this thread's work goes to."""
        return self.borrowed.get(get_ident(), self.stream)

    def begin(self) -> int:
        """Returns the stream for the next piece of work. `follow` it after that work."""
        stream = self.current()
        self._enter(stream)
        return stream

    def _enter(self, stream: int) -> None:
        if not self.lead(stream):
            self.capture(stream)  # This raises if there is no capture that work could join.
            self.drain()

    def submit(self, call: Call, *args: object) -> None:
        """Queues a call whose last argument is the stream."""
        stream = self.begin()
        self.context.call(call, *args, stream)
        self.follow(stream)

    def launch(self, executable: int, stream: int) -> None:
        """Launches a graph on a stream that is not capturing. The device's lock is held."""
        context = self.context
        if context.lost:
            raise DeviceError(context.lost)
        self._launch.set(ContextTape.FIRST, context.driver.entries.launch_graph, executable, stream)
        if failure := self._run_launch():
            raise self._launch.error(failure, "launching a graph")

    def follow(self, stream: int) -> bool:
        """Makes `stream` precede the queue's later work, or returns False if it is capturing."""
        return stream == self.stream or self.context.attempt(self._order, stream, self.stream)

    def lead(self, stream: int) -> bool:
        """Makes `stream` follow the queue's work so far, or returns False if it is capturing."""
        return stream == self.stream or self.context.attempt(self._order, self.stream, stream)

    def drain(self) -> None:
        """Waits on the host for all the work so far that is not captured."""
        self.record(self.stream).wait()

    def is_capturing(self, stream: int) -> bool:
        """Whether a stream is capturing, or is the null stream while a blocking one is."""
        return stream != self.stream and self.context.attempt(self._is_capturing, stream)

    def capture(self, stream: int) -> Capture:
        """Describes the capture of a stream that `is_capturing`."""
        context, out = self.context, array("Q", bytes(40))
        places = range(address_of(out), address_of(out) + 40, 8)
        if context.attempt(self._calls.is_capturing, stream)[0] != CAPTURE_IMPLICIT:
            context.call_entry("StreamGetCaptureInfo", stream, *places)
        context.driver.forget_error()
        status, capture, graph, deps, count = out
        if status != _ACTIVE:
            raise StateError(
                f"stream {stream:#x} can take no work: the graph that it is capturing has been "
                "ruined, or it is the null stream and another is capturing"
            )
        return Capture(capture, graph, array("Q", ctypes.string_at(deps, 8 * count)))

    def refuse_in_capture(self, what: str) -> None:
        if self.is_capturing(self.current()):
            raise self._cannot_capture(what)

    def _cannot_capture(self, what: str) -> StateError:
        return StateError(
            f"stream {self.current():#x} is capturing a graph, and {what} cannot be captured; "
            "do it before or after the capture"
        )

    def wait(self, stream: int, fence: EventFence) -> None:
        """Makes later work on a stream follow a fence, which may be dropped at once."""
        self.context.call(self._calls.wait_event, stream, fence.event)

    def record(self, stream: int) -> EventFence:
        fence = EventFence(self.context, self._take_event(), self._spares)
        self.context.call(self._calls.record_event, fence.event, stream)
        return fence

    def fence(self) -> EventFence:
        if not self.follow(self.current()):
            raise self._cannot_capture("a wait or a transfer to or from the host")
        return self.record(self.stream)

    @contextmanager
    def on_stream(self, stream: int) -> Iterator[None]:
        self._check_foreign(stream)
        thread, borrowed = get_ident(), self.borrowed
        restore: Callable[[], object] = partial(borrowed.pop, thread, None)
        if thread in borrowed:
            restore = partial(borrowed.update, {thread: borrowed[thread]})
        self.follow(self.current())
        self._enter(stream)
        try:
            borrowed[thread] = stream
            yield
        finally:
            restore()  # A built-in call, so that no interrupt can come before it has finished.
            if not self.context.lost:
                self.follow(stream)

    @contextmanager
    def take_over(self) -> Iterator[int]:
        """Gives an inlet: an idle stream for a DLPack producer to order after its own stream.

        DLPack does not say which stream that is. If it is capturing, it draws the inlet into the
        capture. That does no harm, because the inlet adds no work, whereas `stream` would.
        """
        inlet = self._take_inlet()
        try:
            yield inlet
            if not self.follow(inlet):
                self._follow_captured(inlet)
        finally:
            self._inlets.append(inlet)

    def _follow_captured(self, inlet: int) -> None:
        stream = self.current()
        if not self.is_capturing(stream) or self.capture(stream).id != self.capture(inlet).id:
            raise StateError(
                "from_dlpack: the tensor's library is capturing a graph on its stream, so the "
                "tensor's values may not be there yet; import it before the capture begins, or "
                "join the capture with on_stream"
            )
        self.context.attempt(self._connect, inlet, stream)

    def _take_inlet(self) -> int:
        with suppress(IndexError):
            inlet = self._inlets.popleft()
            if not self.is_capturing(inlet):
                return inlet
            self._inlets.append(inlet)  # It is free again when that capture ends.
        return int(self.context.call(self._calls.create_stream))

    def _order(self, first: int, then: int) -> bool:
        """One of the streams is foreign. The context is current."""
        if self._is_capturing(then if first == self.stream else first):
            return False
        self._connect(first, then)
        return True

    def _connect(self, first: int, then: int) -> None:
        calls = self._calls
        try:
            event = self._untimed.pop()
        except IndexError:
            event = int(self.context.call(calls.create_event, _UNTIMED))
        for call, args in ((calls.record_event, (event, first)), (calls.wait_event, (then, event))):
            (status,) = call(*args)
            if status:
                raise self.context.error(int(status), call.__name__)
        self._untimed.append(event)

    def _is_capturing(self, stream: int) -> bool:
        status, capturing = self._calls.is_capturing(stream)
        if status == CAPTURE_IMPLICIT:
            self.context.driver.forget_error()
            return True
        if status:
            raise self.context.error(int(status), self._calls.is_capturing.__name__)
        return bool(capturing)

    def _check_foreign(self, stream: int) -> None:
        """An event can be recorded only on a stream of its own context."""
        try:
            if not self.is_capturing(stream):
                self.record(stream)
        except DeviceError as error:
            if self.context.lost:
                raise
            raise ArgumentError(
                f"on_stream: {stream:#x} is not a stream of {self.context.name} ({error})"
                + self.context.driver.stream_advice()
            ) from None

    def _take_event(self) -> int:
        with suppress(IndexError):  # Another thread may take the last one first.
            while len(self._spares) > _SPARE_EVENTS:
                self.context.release(self._calls.destroy_event, self._spares.pop())
            return self._spares.pop()
        return int(self.context.call(self._calls.create_event, 0))
