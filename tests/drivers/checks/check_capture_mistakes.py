"""The three capture modes, and the mistakes that ruin a capture."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.drivers.checks.bindings import words
from tests.drivers.checks.fixtures import driver, real, refused

GLOBAL, THREAD_LOCAL, RELAXED = range(3)

# No mode allows these. Each is keyed by the words of its refusal, and comes with its status.
MISTAKES = {
    "edge of a capture": (905, lambda gpu, at: gpu.StreamWaitEvent(at.stream, at.before, 0)),
    "legacy stream would wait": (906, lambda gpu, at: gpu.EventRecord(at.before, 0)),
    "event is part of a capture": (907, lambda gpu, at: gpu.EventQuery(at.inside)),
    "Query: the stream is capturing": (900, lambda gpu, at: gpu.StreamQuery(at.stream)),
    "Synchronize: the stream is capturing": (900, lambda gpu, at: gpu.synchronize()),
    "Launch: the stream is capturing": (900, lambda gpu, at: gpu.GraphLaunch(at.exec_, at.stream)),
    "another stream began": (903, lambda gpu, at: gpu.StreamEndCapture(at.joined)),
}


def assert_ruined(gpu, stream):
    assert gpu.capture_info(stream)[0] == 2
    with refused("was ruined", 901):
        gpu.StreamEndCapture(stream)
    assert gpu.capture_info(stream)[0] == 0


def assert_reported():
    assert real or len(driver.violations()) == 1


def on_another_thread(gpu, function):
    with ThreadPoolExecutor(1, initializer=gpu.select, initargs=(0,)) as pool:
        pool.submit(function).result()


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_ruins_even_a_relaxed_capture(gpu, stream, mistake):
    x, graph = gpu.allocate(4), gpu.GraphCreate(0)
    gpu.add_fill(graph, x, 1, 1)
    at = SimpleNamespace(stream=stream, joined=gpu.stream(), exec_=gpu.instantiate(graph))
    at.before, at.inside = gpu.event(), gpu.event()
    gpu.EventRecord(at.before, stream)
    gpu.begin_capture(stream, RELAXED)
    gpu.EventRecord(at.inside, stream)
    gpu.StreamWaitEvent(at.joined, at.inside, 0)
    status, make = MISTAKES[mistake]
    with refused(mistake, status):
        make(gpu, at)
    with refused("was ruined", 901):
        gpu.fill(x, 2, 1, stream)
    assert_ruined(gpu, stream)
    assert_reported()


@pytest.mark.parametrize("capture_mode", [GLOBAL, THREAD_LOCAL, RELAXED])
@pytest.mark.parametrize("thread_mode", [GLOBAL, THREAD_LOCAL, RELAXED])
@pytest.mark.parametrize("same_thread", [True, False])
def test_the_modes_decide_who_may_allocate(gpu, stream, capture_mode, thread_mode, same_thread):
    modes = {capture_mode, thread_mode}
    forbidden = RELAXED not in modes if same_thread else modes == {GLOBAL}

    def allocate():
        mode = words([thread_mode])
        gpu.raw("ThreadExchangeStreamCaptureMode", mode)
        try:
            gpu.allocate(4)
        finally:
            gpu.raw("ThreadExchangeStreamCaptureMode", mode)

    gpu.begin_capture(stream, capture_mode)
    with refused("outside the relaxed mode", 900) if forbidden else contextlib.nullcontext():
        allocate() if same_thread else on_another_thread(gpu, allocate)
    if forbidden:
        assert_ruined(gpu, stream)
        assert_reported()
    else:
        gpu.StreamEndCapture(stream)


def test_only_a_relaxed_capture_ends_on_another_thread(gpu, stream):
    gpu.begin_capture(stream, RELAXED)
    on_another_thread(gpu, lambda: gpu.StreamEndCapture(stream))
    gpu.begin_capture(stream, THREAD_LOCAL)
    with refused("another thread began", 908):
        on_another_thread(gpu, lambda: gpu.StreamEndCapture(stream))
    with refused("was ruined"):
        gpu.StreamEndCapture(stream)
    assert_reported()


def test_a_wait_cannot_merge_two_captures(gpu, stream):
    other, event = gpu.stream(), gpu.event()
    gpu.begin_capture(stream)
    gpu.begin_capture(other)
    gpu.EventRecord(event, other)
    with refused("merge", 902):
        gpu.StreamWaitEvent(stream, event, 0)
    assert_ruined(gpu, stream)
    assert_ruined(gpu, other)
    assert_reported()
