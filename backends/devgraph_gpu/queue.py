"""A device's in-order queue: its own stream, the foreign ones that threads borrow, and events."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from operator import attrgetter
from threading import get_ident

from devgraph.backend import ArgumentError, DeviceError, Fence, StateError
from devgraph_gpu.context import GpuContext
from devgraph_gpu.driver import CAPTURE_IMPLICIT, NOT_READY, Call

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


class GpuQueue:
    """All work is ordered by `stream`: work on a foreign stream waits for it, and it for that work.

    A stream that is capturing another library's graph can neither follow `stream` nor be followed
    by it: either wait would ruin the capture. So the driver is asked before each.

    Attributes:
        borrowed: The foreign stream of each thread that is inside `on_stream`.
    """

    def __init__(self, context: GpuContext) -> None:
        self.context = context
        self._calls = context.driver.calls
        self.stream = int(context.call(self._calls.create_stream))
        self.borrowed: dict[int, int] = {}
        self._spares: list[int] = []
        self._inlets: deque[int] = deque()

    def current(self) -> int:
        """Returns the stream that this thread's work goes to."""
        return self.borrowed.get(get_ident(), self.stream)

    def begin(self) -> int:
        """Returns the stream for the next piece of work. `end` follows that work."""
        stream = self.current()
        self.order(self.stream, stream)
        return stream

    def end(self, stream: int) -> None:
        self.order(stream, self.stream)

    def submit(self, call: Call, *args: object) -> None:
        """Queues a call whose last argument is the stream."""
        stream = self.begin()
        self.context.call(call, *args, stream)
        self.end(stream)

    def order(self, first: int, then: int) -> None:
        """Makes later work on one stream follow the work so far on another."""
        if first != then:
            self.context.attempt(self._order, first, then)

    def is_capturing(self, stream: int) -> bool:
        """Whether a stream is capturing, or is the null stream while a blocking one is."""
        return bool(self.context.attempt(self._is_capturing, stream))

    def wait(self, stream: int, fence: EventFence) -> None:
        """Makes later work on a stream follow a fence, which may be dropped at once."""
        self.context.call(self._calls.wait_event, stream, fence.event)

    def record(self, stream: int) -> EventFence:
        fence = EventFence(self.context, self._take_event(), self._spares)
        self.context.call(self._calls.record_event, fence.event, stream)
        return fence

    def fence(self) -> EventFence:
        self.end(self.current())
        return self.record(self.stream)

    @contextmanager
    def on_stream(self, stream: int) -> Iterator[None]:
        self._check_foreign(stream)
        thread, borrowed = get_ident(), self.borrowed
        restore: Callable[[], object] = partial(borrowed.pop, thread, None)
        if thread in borrowed:
            restore = partial(borrowed.update, {thread: borrowed[thread]})
        self.end(self.current())
        self.order(self.stream, stream)
        try:
            borrowed[thread] = stream
            yield
        finally:
            restore()  # A built-in call, so that no interrupt can come before it has finished.
            if not self.context.lost:
                self.end(stream)

    @contextmanager
    def take_over(self) -> Iterator[int]:
        """Gives an inlet: an idle stream for a DLPack producer to order after its own stream.

        DLPack does not say which stream that is. If it is capturing, it draws the inlet into the
        capture. That does no harm, because the inlet adds no work, whereas `stream` would.
        """
        inlet = self._take_inlet()
        try:
            yield inlet
            if self.is_capturing(inlet):
                raise StateError(
                    "from_dlpack: the tensor's library is capturing a graph on its stream, so the "
                    "tensor's values may not be there yet; import it before the capture begins"
                )
            self.end(inlet)
        finally:
            self._inlets.append(inlet)

    def _take_inlet(self) -> int:
        with suppress(IndexError):
            inlet = self._inlets.popleft()
            if not self.is_capturing(inlet):
                return inlet
            self._inlets.append(inlet)  # It is free again when that capture ends.
        return int(self.context.call(self._calls.create_stream))

    def _order(self, first: int, then: int) -> None:
        """One of the streams is foreign. The context is current."""
        foreign = then if first == self.stream else first
        if self._is_capturing(foreign):
            raise StateError(
                f"the stream {foreign:#x} of on_stream is capturing a graph, which devgraph's work "
                "cannot join; keep the capture and the on_stream block apart"
            )
        fence = EventFence(self.context, self._take_event(), self._spares)
        for call, args in (
            (self._calls.record_event, (fence.event, first)),
            (self._calls.wait_event, (then, fence.event)),
        ):
            (status,) = call(*args)
            if status:
                raise self.context.error(int(status), call.__name__)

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
        return int(self.context.call(self._calls.create_event))
