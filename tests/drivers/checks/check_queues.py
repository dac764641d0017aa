"""Memory, contexts, streams, events and the controls."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.drivers import control
from tests.drivers.checks.bindings import Refused
from tests.drivers.checks.fixtures import driver, on_cuda, on_hip, refused


def peek(address):
    return ctypes.c_int32.from_address(int(address)).value


def finished(gpu, event):
    try:
        gpu.EventQuery(event)
    except Refused as error:
        assert error.status == control.NOT_READY
        return False
    return True


def test_work_is_deferred_and_polling_moves_it(gpu):
    x, event = gpu.upload([0]), gpu.event()
    with driver.setting(held=1):
        gpu.fill(x, 7, 1)
        gpu.EventRecord(event, 0)
        assert not any(finished(gpu, event) for _ in range(100))
        assert peek(x) == 0
    while not finished(gpu, event):
        pass
    assert peek(x) == 7


@pytest.mark.parametrize("joined", [False, True])
def test_streams_are_ordered_only_by_events(gpu, joined):
    x, y = gpu.upload([1]), gpu.upload([0])
    first, second, event = gpu.stream(), gpu.stream(), gpu.event()
    with driver.setting(held=1):
        gpu.fill(x, 2, 1, first)
        gpu.EventRecord(event, first)
        gpu.fill(x, 3, 1, first)
        if joined:
            gpu.StreamWaitEvent(second, event, 0)
        gpu.copy(y, x, 4, second)
        gpu.StreamSynchronize(second)
        assert peek(y) == (2 if joined else 1)


def test_a_queue_is_bounded(gpu):
    x = gpu.upload([0])
    with driver.setting(held=1):
        for value in range(3000):
            gpu.fill(x, value, 1)
        assert 3000 - 1100 < peek(x) < 2999


def test_timing_needs_two_finished_timed_events(gpu):
    start, end, untimed = gpu.event(), gpu.event(), gpu.event(2)
    with refused("never recorded"):
        gpu.EventElapsedTime(start, end)
    with driver.setting(held=1):
        for event in (start, end, untimed):
            gpu.EventRecord(event, 0)
        with refused("not finished", control.NOT_READY):
            gpu.EventElapsedTime(start, end)
    gpu.synchronize()
    assert gpu.EventElapsedTime(start, end) > 0
    with refused("without timing"):
        gpu.EventElapsedTime(start, untimed)


def test_copies_and_fills_stay_inside_live_allocations(gpu):
    x, y = gpu.allocate(100), gpu.pinned(104)
    for call in (
        lambda: gpu.copy(x, y, 101),
        lambda: gpu.copy(y, x, 101),
        lambda: gpu.fill(x, 0, 26),
    ):
        with refused("past the end", control.INVALID_VALUE):
            call()
    with refused("misaligned"):
        gpu.fill(x + np.uint64(2), 0, 1)
    with refused("not the start"):
        gpu.free(x + np.uint64(4))
    gpu.free(x)
    with refused("no live allocation"):
        gpu.copy(y, x, 4)
    gpu.copy(y, y + np.uint64(4), 8)
    assert driver.violations() == ["a copy's ranges overlap, which is undefined"]


def test_memory_runs_out(gpu):
    with driver.setting(memory=1 << 20):
        x = gpu.allocate(600_000)
        with refused("full", control.OUT_OF_MEMORY):
            gpu.allocate(600_000)
        gpu.free(x)
        gpu.free(gpu.allocate(600_000))


@on_cuda
def test_a_new_thread_has_no_context(gpu):
    with ThreadPoolExecutor(1) as pool, refused("no current context", control.INVALID_CONTEXT):
        pool.submit(gpu.allocate, 4).result()


@on_hip
def test_a_new_thread_starts_on_the_first_device(gpu):
    gpu.select(1)
    with ThreadPoolExecutor(1) as pool:
        assert (pool.submit(gpu.GetDevice).result(), gpu.GetDevice()) == (0, 1)


def test_objects_belong_to_their_device(gpu, kernel):
    x, stream, event, put = gpu.allocate(4), gpu.stream(), gpu.event(), kernel("put")
    gpu.select(1)
    with refused("kernel belongs to another"):
        gpu.launch(put, x, 0, 0)
    with refused("stream belongs to another"):
        gpu.fill(x, 0, 1, stream)
    with refused("event belongs to another"):
        gpu.EventRecord(event, 0)


def test_peer_access_goes_one_way(gpu, program):
    x = gpu.upload([0])
    gpu.select(1)
    with driver.setting(peers=0), refused("not peers"):
        gpu.enable_peer(0)
    gpu.enable_peer(0)
    with refused("already enabled", 704):
        gpu.enable_peer(0)
    gpu.launch(gpu.function(gpu.ModuleLoadData(program.image), "put"), x, 0, 5)
    assert gpu.read(x, 1) == [5]
    y = gpu.allocate(4)
    gpu.select(0)
    with refused("another device"):
        gpu.fill(y, 0, 1)


def test_calls_and_handles_are_counted(gpu):
    before = driver.handles()
    with driver.counting() as calls:
        events = [gpu.event() for _ in range(3)]
        gpu.EventDestroy(events[0])
    assert driver.handles() - before == {"event": 2}
    assert (calls[gpu.prefix + "EventDestroy"], calls.total()) == (1, 4)
    with refused("not a live handle", control.INVALID_HANDLE):
        gpu.EventDestroy(events[0])


def outcomes(call, count):
    statuses = []
    for _ in range(count):
        try:
            call()
            statuses.append(0)
        except Refused as error:
            statuses.append(error.status)
    return statuses


def test_errors_are_injected_by_count_or_by_seed(gpu):
    name = gpu.prefix + "GraphCreate"
    with driver.failing(name, control.UNKNOWN, nth=2, times=2):
        assert outcomes(lambda: gpu.GraphCreate(0), 5) == [0, 999, 999, 0, 0]
    runs = []
    for seed in (1, 1, 2):
        with driver.setting(seed=seed), driver.failing_randomly([name], 0.25):
            runs.append(outcomes(lambda: gpu.GraphCreate(0), 200))
    assert runs[0] == runs[1] != runs[2]
    assert 30 < runs[0].count(control.OUT_OF_MEMORY) < 70
    with driver.failing(name, control.LAUNCH_FAILED, sticky=True), refused("injected"):
        gpu.GraphCreate(0)
    with refused("earlier fault", control.LAUNCH_FAILED):
        gpu.synchronize()
    with pytest.raises(ValueError, match="no function"), driver.failing(name + "s"):
        pass


def test_idle_mode_counts_launches_and_runs_none(gpu, kernel):
    x, put = gpu.upload([1]), kernel("put")
    with driver.setting(idle=1), driver.counting() as calls:
        gpu.launch(put, x, 0, 2)
    assert calls == {gpu.launch_name: 1}
    assert gpu.read(x, 1) == [1]


@on_cuda
def test_entry_points_follow_the_version(gpu):
    def address(name, version):
        return int(gpu.GetProcAddress(name, version, 0)[0])

    assert address(b"cuEventElapsedTime", 12000) != address(b"cuEventElapsedTime", 12080)
    with driver.setting(version=12020):
        assert address(b"cuFuncGetParamInfo", 12040) == 0
    version = ctypes.c_int()
    call = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(address(b"cuDriverGetVersion", 12000))
    assert call(ctypes.byref(version)) == 0
    assert version.value == gpu.DriverGetVersion() >= 12090
