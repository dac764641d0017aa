"""Interrupts in each way to replay, in a kernel's first launch, and inside a tape."""

import ctypes
from functools import partial

import pytest

from devgraph.backend import _calls_ctypes, native
from tests.backend.interrupted import IN_BACKENDS, ON_A_GRAPH, Bench, check_on_a_graph
from tests.interrupts import interrupts


@pytest.fixture
def bench(rig):
    bench = Bench(rig.device)
    yield bench
    bench.close()


@pytest.mark.slow
@pytest.mark.parametrize("action", ON_A_GRAPH)
def test_a_call_of_a_graph(bench, action):
    check_on_a_graph(bench, ON_A_GRAPH[action], lambda: None)


def test_a_launch_without_the_c_extension(bench, monkeypatch):
    """A tape is then Python code, and can stop at any row."""
    monkeypatch.setattr(native, "run", _calls_ctypes.run)
    bench.check(0)
    for run, interrupt in enumerate(interrupts(within=("_calls_ctypes",), repeats=20)):
        graph = bench.build(0)
        interrupt(partial(graph.launch, False))
        bench.driver.fence().wait()
        graph.close()
        bench.check(run)


def test_a_first_launch_leaves_no_pointer_to_its_event(open_rig):
    """The driver would write the event of each later launch there, into memory that is freed."""
    bench = Bench(open_rig("loop").device)
    function = bench.module.kernels["add"].handle
    argument = ctypes.c_uint64.from_address(function._event_argument)
    for run, interrupt in enumerate(interrupts(within=IN_BACKENDS)):
        function.has_run = False
        interrupt(partial(bench.driver.launch, bench.add(bench.y, 1)))
        assert argument.value == 0
        bench.check(run)
    bench.close()
