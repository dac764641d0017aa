"""Events: marks in a device's queue."""

from __future__ import annotations

from devgraph.runtime.memory import hide_from_collector
from devgraph.runtime.queue import Queue


class Mark:
    """The work that a queue has been given so far."""

    __slots__ = ("fence", "queue")

    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self.fence = queue.fence()
        hide_from_collector(self)  # A fence releases itself in a finaliser.

    def wait(self) -> None:
        self.queue.check()
        self.fence.wait()
        self.queue.reap()

    def precede(self, queue: Queue) -> None:
        """Makes the later work of `queue` follow the marked work."""
        self.queue.check()
        with queue.lock:
            queue.check()
            ordered = queue is self.queue or queue.driver.wait_for(self.fence)
        if not ordered:
            self.wait()


class Event:
    """The work that a device had been given when `Device.event` was called."""

    def __init__(self, queue: Queue) -> None:
        self._core = Mark(queue)

    @property
    def done(self) -> bool:
        """Whether that work has finished."""
        self._core.queue.check()
        return self._core.fence.done()

    def wait(self) -> None:
        """Returns when that work has finished."""
        self._core.wait()
