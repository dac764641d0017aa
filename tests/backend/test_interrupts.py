"""After an interrupt at any line of a backend, the device and all its other graphs still work."""

from functools import partial

import pytest

from tests.backend.interrupted import EAGER, ON_A_GRAPH, Bench, check_eager, check_on_a_graph
from tests.interrupts import assert_usable_from_another_thread


def cases(actions):
    """Building and patching run through hundreds of lines."""
    slow = pytest.mark.slow
    return [pytest.param(name, marks=[slow] * (name in ("build", "patch"))) for name in actions]


@pytest.fixture
def bench(devgraph_device):
    bench = Bench(devgraph_device._core.queue.driver)
    yield bench
    bench.close()


@pytest.mark.parametrize("action", cases(EAGER))
def test_an_interrupted_call_of_the_device_spoils_nothing(devgraph_device, bench, action):
    check_eager(bench, EAGER[action], partial(assert_usable_from_another_thread, devgraph_device))


@pytest.mark.parametrize("action", cases(ON_A_GRAPH))
def test_an_interrupted_call_of_a_graph_spoils_nothing_else(devgraph_device, bench, action):
    check_thread = partial(assert_usable_from_another_thread, devgraph_device)
    check_on_a_graph(bench, ON_A_GRAPH[action], check_thread)
