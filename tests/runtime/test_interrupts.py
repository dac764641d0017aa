"""An interrupt at any line reaches the program, keeps no lock, and frees nothing twice or early."""

import gc
import signal
import sys
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import devgraph as dg
from devgraph.backend import Fence
from devgraph.runtime.memory import Lease
from devgraph.runtime.queue import Queue
from tests.interrupts import assert_usable_from_another_thread, interrupts

ADD = """kernel void add(global int *y, global const int *x, int a) {
    y[get_global_id(0)] = x[get_global_id(0)] + a;
}"""
NUMBERS = np.arange(8, dtype=np.int32)


@pytest.fixture
def live(devgraph_device, monkeypatch):
    """1 for each address allocated since the test began, less how often it was freed since."""
    devgraph_device.synchronize()
    driver, counts = devgraph_device._core.queue.driver, Counter()

    def take(allocate, nbytes):
        counts[address := allocate(nbytes)] = 1
        return address

    def give(free, address):
        counts[address] -= 1
        free(address)

    for name, spy in ("allocate", take), ("allocate_pinned", take), ("free", give):
        monkeypatch.setattr(driver, name, partial(spy, getattr(driver, name)))
    return counts


ACTIONS = {
    "allocate": lambda s: s.dev.empty(8),
    "allocate pinned": lambda s: s.dev.pinned(8),
    "close": lambda s: s.spare[0].close(),
    "fill": lambda s: s.dev.memset(s.y, 3),
    "copy": lambda s: s.dev.copy(s.y, s.x),
    "write": lambda s: s.y.write(NUMBERS),
    "read": lambda s: s.y.numpy(),
    "launch": lambda s: s.dev.launch(s.add, s.y, s.x, 9, grid=1, block=8),
    "events": lambda s: (s.dev.wait(event := s.dev.event()), event.wait(), event.done),
    "synchronize": lambda s: (s.spare.pop(), s.dev.synchronize()),
}


@pytest.mark.parametrize("action", ACTIONS)
def test_the_device_works_after_an_interrupt(devgraph_device, live, action):
    dev = devgraph_device
    s = SimpleNamespace(dev=dev, add=dev.compile(ADD)["add"])
    s.x, s.y = dev.asarray(NUMBERS), dev.asarray(NUMBERS)
    for run, interrupt in enumerate(interrupts()):
        s.spare = [dev.empty(8), dev.empty(8)]
        before = live.total() - len(s.spare)
        interrupt(partial(ACTIONS[action], s))
        assert_usable_from_another_thread(dev)
        s.spare.clear()
        dev.launch(s.add, s.y, s.x, run, grid=1, block=8)
        assert s.y.numpy().tolist() == list(NUMBERS + run)
        dev.synchronize()
        assert min(live.values()) >= 0
        assert live.total() <= before + 1  # At most the allocation in hand is lost.


def test_a_graph_notices_a_buffer_whose_closing_was_interrupted(devgraph_device):
    dev = devgraph_device
    for interrupt in interrupts():
        x, y, b = dev.asarray(NUMBERS), dev.zeros(8, np.int32), dg.GraphBuilder(dev)
        b.add_copy(y, x)
        graph = b.build()
        graph.replay()
        interrupt(x.close)
        if x.closed:
            with pytest.raises(dg.StateError, match="closed"):
                graph.replay()
        else:
            graph.replay()


def test_a_copy_between_devices_can_be_interrupted(devgraph_device):
    dev, cpu = devgraph_device, dg.device("cpu")
    for interrupt in interrupts(within=("/runtime/",), repeats=1):
        x, y = dev.asarray(NUMBERS), cpu.zeros(8, np.int32)
        interrupt(partial(cpu.copy, y, x))
        assert y.numpy().tolist() in ([0] * 8, list(NUMBERS))
        assert_usable_from_another_thread(dev)
        assert_usable_from_another_thread(cpu)


class Clock:
    """A driver whose work is numbered, and finishes when the test says so or someone waits."""

    info = SimpleNamespace(synchronous=False, cache_bytes=0)
    queued = finished = 0

    def fence(self):
        return Mark(self)


class Mark(Fence):
    def __init__(self, clock):
        self.clock, self.time = clock, clock.queued

    def done(self):
        return self.clock.finished >= self.time

    def wait(self):
        self.clock.finished = max(self.clock.finished, self.time)


@pytest.mark.parametrize("step", ["reap", "synchronize"])
def test_nothing_is_released_while_work_may_use_it(step):
    def use_and_drop():
        clock.queued += 1
        Lease(queue, lambda last=clock.queued: released.append((last, clock.finished >= last)))

    for interrupt in interrupts(repeats=3):
        clock, released = Clock(), []
        queue = Queue("test:0", clock)
        use_and_drop()
        use_and_drop()
        clock.finished = 1
        interrupt(getattr(queue, step))
        for _ in range(3):
            use_and_drop()
            clock.finished += 1
            queue.reap()
        queue.synchronize()
        assert all(idle for _, idle in released)
        assert len(set(released)) == len(released) >= 4


@pytest.mark.parametrize("raised", [KeyboardInterrupt(), SystemExit(3)], ids=repr)
def test_what_a_signal_raises_during_a_release_reaches_the_program(raised):
    def handler(*_):
        raise raised

    def drop():
        leases.clear()
        pytest.fail("the interrupt was lost")

    queue, released = dg.device("cpu")._core.queue, []
    releases = [partial(released.append, 1), partial(signal.raise_signal, signal.SIGINT)]
    leases = [Lease(queue, release) for release in (*releases, releases[0])]
    previous = signal.signal(signal.SIGINT, handler)
    try:
        with pytest.raises(type(raised)) as caught:
            drop()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert caught.value.args == raised.args
    queue.synchronize()
    assert released == [1, 1]


def test_no_finaliser_runs_python_code_in_the_main_thread(devgraph_device):
    dev, calls = devgraph_device, []
    things = [dev.empty(8), dev.event(), dev.compile(ADD)]
    with dev._core.queue.lock:  # Keeps the deferred work short.
        sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
        things.clear()
        sys.setprofile(None)
    assert {code.co_name for code in calls} <= {"__bool__", "reap"}


@pytest.mark.parametrize("thread", ["main", "another"])
def test_an_idle_device_releases_with_no_further_call(thread):
    def drop():
        buffers.clear()
        seen.append(alive())

    array, seen = np.zeros(4), []
    alive, buffers = weakref.ref(array), [dg.device("cpu").from_dlpack(array)]
    del array
    if thread == "main":
        drop()
    else:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(drop).result()
    assert seen == [None]


@pytest.fixture
def without_gc_callbacks():
    """Hypothesis times the collector with a callback, and Python discards what one raises."""
    callbacks, gc.callbacks[:] = gc.callbacks[:], []
    yield
    gc.callbacks[:] = callbacks


def test_real_signals_are_never_lost_and_never_keep_the_lock(without_gc_callbacks):
    dev, handled, caught = dg.device("cpu"), [], 0

    def handler(*_):
        handled.append(1)
        raise KeyboardInterrupt

    def churn(seconds):
        signal.setitimer(signal.ITIMER_REAL, seconds)
        while len(handled) == caught:
            dev.empty(8)

    previous = signal.signal(signal.SIGALRM, handler)
    try:
        for step in range(500):
            with pytest.raises(KeyboardInterrupt):
                churn(1e-6 + step * 2e-7)
            caught += 1
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert_usable_from_another_thread(dev)
