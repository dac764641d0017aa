import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("pyopencl")

from devgraph.backend import Copy, DeviceError, Memset
from devgraph_opencl import api
from devgraph_opencl.run.waits import Pacer
from tests.opencl.rig import RUNS_LONG, Rig, index_of


@pytest.fixture(params=["replay", "fence"])
def run_and_wait(request):
    def by_fence(rig, graph):
        graph.launch(wait=False)
        rig.device.fence().wait()

    return by_fence if request.param == "fence" else lambda rig, graph: graph.launch(wait=True)


@pytest.fixture
def slow_graph(open_rig):
    """A rig, a graph that outlasts any spin, and a view that the graph ends by setting to 7."""
    rig = open_rig("loop")
    y, (host, view) = rig.zeros(8), rig.pinned(1)
    graph = rig.build([rig.spin(y, 30_000_000), Memset(y, b"\7", 1, (0,)), Copy(host, y, 1, (1,))])
    graph.launch(wait=True)
    view[:] = 0
    return rig, graph, view


@RUNS_LONG
@pytest.mark.parametrize("caller", ["main thread", "other thread", "no new threads"])
def test_a_long_wait_sleeps_and_does_not_poll(slow_graph, run_and_wait, caller, monkeypatch):
    rig, graph, view = slow_graph
    polls, event_info = [], api.event_info
    monkeypatch.setattr(api, "event_info", lambda *args: (polls.append(1), event_info(*args)))
    if caller == "no new threads":

        def refuse(thread):
            raise RuntimeError("can't create new thread at interpreter shutdown")

        monkeypatch.setattr("devgraph_opencl.run.waits._free_threads", [])
        monkeypatch.setattr(threading.Thread, "start", refuse)
    if caller == "other thread":
        with ThreadPoolExecutor(1) as pool:
            pool.submit(run_and_wait, rig, graph).result()
    else:
        run_and_wait(rig, graph)
    assert view[0] == 7
    assert len(polls) <= 2


@RUNS_LONG
def test_a_wait_that_the_driver_refuses_raises(slow_graph, run_and_wait, monkeypatch):
    rig, graph, _ = slow_graph
    with monkeypatch.context() as patch:
        patch.setattr(api, "wait_for_events", lambda *_: -5)
        patch.setattr("devgraph_opencl.run.events.OpenCLEvent.state", lambda _: 1)
        rig.device._parts.queue.pacer.sleeps = 1
        with pytest.raises(DeviceError, match="clWaitForEvents failed with CL_OUT_OF_RESOURCES"):
            run_and_wait(rig, graph)


def test_waits_stop_spinning_on_a_busy_machine(dev, run_and_wait, monkeypatch):
    # Every spin now lasts until its work ends, and seems to have lost its core for a minute.
    monkeypatch.setattr("devgraph_opencl.run.waits.SPIN_SECONDS", 30)
    rig, clock = Rig(index_of(dev), "loop"), itertools.count(step=60)
    y = rig.zeros(4)
    graph = rig.build([rig.mix_in(y, 0, 0, 1)])
    graph.launch(wait=True)
    for module in ("events", "submitters"):
        monkeypatch.setattr(f"devgraph_opencl.run.{module}.perf_counter", clock.__next__)
    for _ in range(60):
        run_and_wait(rig, graph)
    spins = next(clock) // 120
    assert spins == 3
    assert rig.read(y, 1)[0] == 7 * (3**61 - 1) // 2 % 256
    rig.release()


def test_one_late_spin_is_soon_forgotten():
    pacer = Pacer()
    for _ in range(3):
        pacer.spun(0.004)
        assert pacer.sleeps == 4
        pacer.sleeps = 0
        for _ in range(4):
            pacer.spun(0.0001)
        assert pacer.sleeps == 0
