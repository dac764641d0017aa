"""A failure of queued work is raised once, whichever fence sees it first."""

from types import SimpleNamespace

import pytest

import devgraph as dg
from devgraph.backend import DeviceError, Fence
from devgraph.runtime.memory import Lease
from devgraph.runtime.queue import Queue


class Mark(Fence):
    pending, failure = False, None

    def done(self):
        if self.failure:
            raise self.failure
        return not self.pending


class Driver:
    """Fails the fences that are queued while a doomed kernel runs, and no later ones."""

    info = SimpleNamespace(synchronous=False, cache_bytes=0)

    def __init__(self):
        self.doomed, self.waiting = False, []

    def fence(self):
        mark = Mark()
        if self.doomed:
            mark.pending = True
            mark.wait = lambda: (self.fail(), mark.done())
            self.waiting.append(mark)
        return mark

    def fail(self):
        for mark in self.waiting:
            mark.failure = DeviceError("the kernel failed")
        self.doomed, self.waiting = False, []


@pytest.mark.parametrize("first", ["the wait", "the clean-up", "the clean-up of earlier work"])
def test_a_failure_is_raised_once(first):
    driver, released = Driver(), []
    queue = Queue("test:0", driver)
    driver.doomed = True
    Lease(queue, lambda: released.append(1))
    if first != "the wait":
        driver.fail()
        queue.reap()
        driver.doomed = first == "the clean-up of earlier work"
    with pytest.raises(DeviceError, match="the kernel failed"):
        queue.synchronize()
    queue.reap()
    queue.synchronize()
    assert released == [1]


def test_a_failed_free_is_not_raised_in_the_code_that_dropped_the_buffer(monkeypatch):
    def free(address):
        raise dg.DeviceError("NO_LUCK")

    dev, reports = dg.device("cpu"), []
    monkeypatch.setattr(dev._core.queue.driver, "free", free)
    buffer = dev.empty(8)
    monkeypatch.setattr("sys.unraisablehook", lambda report: reports.append(report.exc_type))
    del buffer
    for _ in range(3):  # The release waits for a call or the turn of a loop.
        len(reports)
    assert reports == [dg.CleanupWarning]
