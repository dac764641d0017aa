"""`add_foreign` with PyTorch's and CuPy's graphs, on a stand-in that can run neither library.

Their graph classes are imitated here around the driver's graphs. The rest of PyTorch is real.
"""

import contextlib
import types

import numpy as np
import pytest

import devgraph as dg

pytestmark = pytest.mark.slow


@pytest.fixture
def bumping(gpu, standin, host, kernels):
    """Gives a counter, and the definition and the executable of a graph that adds 1 to it."""
    counter = gpu.zeros(1, np.int32)
    with host.stream() as stream, contextlib.ExitStack() as graphs:
        with host.recording(stream, graphs) as theirs, gpu.on_stream(stream):
            gpu.launch(kernels["bump"], counter, 1, grid=1, block=1)
        yield counter, int(theirs.handle), int(host.call(host.instantiate, theirs.handle, 0))


@pytest.fixture
def torch_graph(monkeypatch, host, bumping):
    torch, streams = pytest.importorskip("torch"), [0]
    _, definition, executable = bumping

    class CUDAGraph:
        __module__ = "torch.cuda.graphs"

        def __init__(self, keep_graph, random):
            self.keep_graph, self.random, self.offset = keep_graph, random, torch.zeros(1)

        def pool(self):
            return 0, 1

        def raw_cuda_graph(self):
            if not self.keep_graph:
                raise RuntimeError("You cannot access the raw graph unless keep_graph=True")
            return definition

        def raw_cuda_graph_exec(self):
            return executable

        def replay(self):
            if self.random:
                self.offset.fill_(self.offset.tolist()[0] + 1)
            host.call("GraphLaunch", executable, streams[-1])

    @contextlib.contextmanager
    def on(stream):
        streams.append(stream)
        yield
        streams.pop()

    monkeypatch.setattr(torch.cuda, "CUDAGraph", CUDAGraph)
    monkeypatch.setattr(torch.cuda, "ExternalStream", lambda stream, index: stream)
    monkeypatch.setattr(torch.cuda, "stream", on)
    return CUDAGraph


@pytest.mark.parametrize(
    ("keep_graph", "random", "reason"),
    [(True, False, None), (True, True, "random numbers"), (False, True, "keep_graph=True")],
)
def test_a_pytorch_graph_is_a_child_unless_it_must_replay_itself(
    gpu, bumping, torch_graph, keep_graph, random, reason
):
    (counter, _, _), theirs = bumping, torch_graph(keep_graph, random)
    graph = dg.build(gpu, [dg.Foreign(theirs, writes=[counter])])
    graph.replay()
    graph.replay()
    assert (counter.numpy()[0], theirs.offset.item()) == (2, 2 * random)
    if gpu.name.startswith("hip") and not reason:
        reason = "may draw"
    assert reason in graph.stats.reason if reason else graph.stats.mode == "native"
    with pytest.raises(dg.ArgumentError, match="CUDAGraph"):
        dg.GraphBuilder(gpu).add_foreign(pytest.importorskip("torch").ones(1))


def test_a_cupy_graph_is_a_child(gpu, bumping):
    counter, definition, executable = bumping
    kind = type("Graph", (types.SimpleNamespace,), {"__module__": "cupy.cuda.graph"})
    graph = dg.build(gpu, [dg.Foreign(kind(graph=definition, graphExec=executable), [], [counter])])
    graph.replay()
    assert (counter.numpy()[0], graph.stats.mode) == (1, "native")
