"""Events, timing, and work shared with other devices and libraries."""

import gc
import time
import weakref

import numpy as np
import pytest

import devgraph as dg
from devgraph.testing.conformance.support import (
    SLOW,
    assert_holds,
    floats,
    fold,
    skip_without,
    words,
)


def poll(dev):
    event = dev.event()
    while not event.done:
        time.sleep(1e-4)


@pytest.mark.quick
@pytest.mark.parametrize(
    "wait",
    [
        pytest.param(lambda dev: dev.event().wait(), id="wait"),
        pytest.param(poll, id="poll"),
        pytest.param(lambda dev: dev.synchronize(), id="synchronize"),
    ],
)
def test_all_earlier_work_is_done_after_a_wait(dev, calls, wait):
    x, host = dev.asarray(words(4)), dev.pinned(4, np.uint32)
    live = np.asarray(host)
    live[:] = 0
    calls.fold(dev.launch, x, x, rounds=SLOW)
    dev.copy(host, x)
    wait(dev)
    np.testing.assert_array_equal(live.copy(), fold(words(4), words(4), rounds=SLOW))


def test_an_event_stays_done(dev):
    event = dev.event()
    event.wait()
    dev.memset(dev.empty(4, np.uint8), 0)
    event.wait()
    assert event.done


def test_two_pinned_buffers_stream_batches(dev, b, calls):
    staging, out = dev.empty(8, np.uint32), dev.zeros((16, 1), np.uint32)
    hosts, events = [dev.pinned(8, np.uint32) for _ in range(2)], [dev.event(), dev.event()]
    views = [np.asarray(host) for host in hosts]
    b.add_copy(staging, b.param("host", hosts[0]))
    calls.fold(b.add_kernel, out[b.param("row", 0)], staging, rounds=SLOW // 10)
    graph = b.build()
    expected = np.zeros((16, 1), np.uint32)
    for batch in range(16):
        events[batch % 2].wait()
        views[batch % 2][:] = words(8, batch)
        graph.replay(host=hosts[batch % 2], row=batch)
        events[batch % 2] = dev.event()
    for batch in range(16):
        fold(expected[batch], words(8, batch), rounds=SLOW // 10)
    assert_holds(out, expected)


def test_device_time_lies_within_the_call(dev, b, calls):
    x = dev.asarray(words(1))
    calls.fold(b.add_kernel, x, x, rounds=5 * SLOW)
    graph = b.build()
    graph.replay(wait=True)
    start = time.perf_counter()
    seconds = graph.replay(wait=True)
    elapsed = time.perf_counter() - start
    if seconds is None:
        skip_without("a timer")
    # No processor does a round in a tenth of a nanosecond. The margin is for coarse clocks.
    assert 5 * SLOW * 1e-10 < seconds < elapsed + 0.02


def test_a_copy_between_devices_follows_the_work_of_both(dev, peer, calls):
    x, back, away = dev.asarray(words(8)), dev.zeros(8, np.uint32), peer.zeros(9, np.uint32)
    calls.fold(dev.launch, x, x, rounds=SLOW)
    peer.copy(away[1:], x)
    dev.memset(x, 0)
    peer.memset(away[8:], 77)
    dev.copy(back, away[1:])
    assert_holds(back, [*fold(words(8), words(8), rounds=SLOW)[:7], 77])


def test_a_device_waits_for_another_devices_event(dev, peer, calls):
    x, host = dev.asarray(words(4)), dev.pinned(4, np.uint32)
    live = np.asarray(host)
    live[:] = 0
    calls.fold(dev.launch, x, x, rounds=SLOW)
    dev.copy(host, x)
    peer.wait(dev.event())
    peer.synchronize()
    np.testing.assert_array_equal(live.copy(), fold(words(4), words(4), rounds=SLOW))


@pytest.fixture
def dlpack_type(dev):
    x = dev.empty(1, np.float32)
    try:
        x.__dlpack__()
    except dg.UnsupportedError:
        skip_without("DLPack")
    return x.__dlpack_device__()[0]


@pytest.mark.usefixtures("dlpack_type")
def test_dlpack_shares_a_view_and_keeps_its_memory(dev, calls):
    x = dev.asarray(floats(9))
    shared = dev.from_dlpack(x[1:])
    calls.affine(dev.launch, shared, shared, 2, 0)
    assert_holds(x, 2 * floats(9))
    del x
    dev.memset(dev.empty(9, np.float32), -1)
    assert_holds(shared, 2 * floats(8, 1))


def test_dlpack_shares_host_memory_with_numpy(dev, calls, dlpack_type):
    if dlpack_type != np.zeros(1).__dlpack_device__()[0]:
        skip_without("DLPack in host memory")
    array = floats(8)
    owner, x = weakref.ref(array), dev.from_dlpack(array)
    with pytest.raises(dg.ArgumentError, match="contiguous"):
        dev.from_dlpack(array[::2])
    del array
    gc.collect()
    calls.affine(dev.launch, x, x, 2, 1)
    np.testing.assert_array_equal(np.from_dlpack(x), 2 * floats(8) + 1)
    np.testing.assert_array_equal(owner(), 2 * floats(8) + 1)
