"""Sharing memory and streams with a library that is capturing a graph of its own."""

import contextlib
import gc
import weakref

import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from tests.gpu.vendors import address, check


class Tensor:
    """Another library's tensor, which that library is working on in `stream`."""

    def __init__(self, host, buffer, stream):
        self.host, self.buffer, self.stream = host, buffer, stream

    def __dlpack_device__(self):
        return self.buffer.__dlpack_device__()

    def __dlpack__(self, stream):
        if stream != self.stream:
            self.host.order(self.stream, stream)
        return self.buffer.__dlpack__(stream=-1)


@pytest.fixture(params=[False, True], ids=["non-blocking", "blocking"])
def stream(host, request):
    with host.stream(blocking=request.param) as stream:
        yield stream


@pytest.fixture
def capture(gpu, host, stream):
    """Gives a block that is captured, and checks afterwards that the captured graph runs."""
    theirs = gpu.asarray(np.int32([0, 0]))

    @contextlib.contextmanager
    def capturing():
        with host.capture(stream):
            host.fill(address(theirs), 7, 2, stream)
            yield
            host.fill(address(theirs), 8, 1, stream)
        assert theirs.numpy().tolist() == [8, 7]

    return capturing


@pytest.mark.parametrize("consumer", ["capturing", "default"])
def test_an_export_waits_on_the_host(gpu, host, stream, capture, consumer):
    ours, result = gpu.zeros(1, np.int32), np.zeros(1, np.int32)
    with capture():
        gpu.memset(ours, 3)
        pointer = address(ours, stream if consumer == "capturing" else None)
    host.read(result, pointer, stream if consumer == "capturing" else 0)
    assert result[0] == 3


def test_the_cuda_array_interface_can_be_read(cuda, host, stream, capture):
    ours, result = cuda.zeros(1, np.int32), np.zeros(1, np.int32)
    with capture():
        cuda.memset(ours, 3)
        pointer, _ = ours.__cuda_array_interface__["data"]
    host.read(result, pointer, stream)
    assert result[0] == 3


def test_an_import_from_the_capturing_stream_is_refused(gpu, host, stream, capture):
    memory, ours = gpu.asarray(np.int32([0])), gpu.zeros(1, np.int32)
    tensor = Tensor(host, memory, stream)
    with host.stream() as elsewhere, capture():
        for _ in range(2):
            with pytest.raises(dg.StateError, match=r"from_dlpack.*capturing.*before"):
                gpu.from_dlpack(tensor)
        host.fill(address(memory), 4, 1, elsewhere)
        gpu.copy(ours, gpu.from_dlpack(Tensor(host, memory, elsewhere)))
        assert ours.numpy()[0] == 4
    host.fill(address(memory), 5, 1, stream)
    assert gpu.from_dlpack(tensor).numpy()[0] == 5


def test_an_import_does_not_draw_a_borrowed_stream_into_the_capture(gpu, host, stream, capture):
    ours = gpu.asarray(np.int32([0]))
    with host.stream() as borrowed, gpu.on_stream(borrowed), capture():
        with pytest.raises(dg.StateError, match="capturing"):
            gpu.from_dlpack(Tensor(host, ours, stream))
        gpu.memset(ours, 3)
        assert ours.numpy()[0] == 3


@pytest.fixture
def joined(gpu, host, stream):
    """Gives a block whose work joins a capture. The block's value then replays that capture."""
    with contextlib.ExitStack() as graphs:

        @contextlib.contextmanager
        def joining():
            with host.recording(stream, graphs) as theirs, gpu.on_stream(stream):
                yield lambda: host.replay(theirs.handle, stream)

        yield joining


def bump(kernels, counter, step):
    return dg.Kernel(kernels["bump"], 1, 1, (counter,), (step,))


def test_eager_work_joins_in_order_and_runs_only_when_replayed(gpu, host, kernels, stream, joined):
    x, y = gpu.zeros(1, np.int32), gpu.zeros(3, np.complex128)
    total, out = gpu.zeros(1, np.int32), gpu.zeros(1, np.int32)
    gpu.memset(total, 100)
    with joined() as replay:
        host.fill(address(x, stream), 5, 1, stream)
        gpu.launch(kernels["bump"], x, 2, grid=1, block=1)
        gpu.copy(out, x)
        gpu.memset(y, 1 + 2j)
        gpu.launch(kernels["bump"], total, 1, grid=1, block=1)
    replay()
    replay()
    assert (out.numpy()[0], total.numpy()[0], y.numpy()[2]) == (7, 102, 1 + 2j)


def test_a_replay_keeps_the_values_and_the_memory_that_it_joined_with(gpu, kernels, joined):
    out, b = gpu.zeros(2, np.int32), dg.GraphBuilder(gpu)
    src, work = b.param("src", gpu.zeros(1, np.int32)), b.scratch(1, np.int32)
    b.add_kernel(kernels["add"], work, src, b.param("step", 1), 1, grid=b.param("n", 1), block=1)
    b.add_copy(out[b.param("at", 0)].reshape(1), work)
    b.add_kernel(kernels["bump"], out, 1000, grid=b.param("idle", 0), block=1)
    graph, sources = b.build(), [gpu.asarray(np.int32([10 * i])) for i in (1, 2)]
    with joined() as replay:
        graph.replay(src=sources[0], step=3)
        graph.replay(src=sources[1], at=1)
    assert out.numpy().tolist() == [0, 0]
    graph.replay(src=gpu.zeros(1, np.int32), step=9)
    assert out.numpy().tolist() == [0, 9]
    sources[0].close()
    del graph, sources
    gc.collect()
    others = [gpu.asarray(np.int32([-1])) for _ in range(8)]
    replay()
    assert out.numpy().tolist() == [13, 23]
    assert all(other.numpy()[0] == -1 for other in others)


def test_closing_lets_go_of_what_joined_a_capture(gpu, host, kernels, joined, standin):
    recorded, eager = gpu.empty(1, np.int32), gpu.empty(1, np.int32)
    graph = dg.build(gpu, [bump(kernels, recorded, 1)])
    with joined():
        graph.replay()
        gpu.memset(eager, 1)
    gpu.synchronize()
    for owner in (recorded, graph, eager):
        with standin.counting() as calls:
            owner.close()
            gpu.synchronize()
        assert calls[host.free] == (owner is not recorded)


def test_independent_nodes_join_between_the_captures_own_work(gpu, host, kernels, stream, joined):
    x, out = gpu.zeros(4, np.int32), gpu.zeros(4, np.int32)
    graph = dg.build(gpu, [bump(kernels, each, 1 + at) for at, each in enumerate(x)])
    with joined() as replay:
        host.fill(address(x, stream), 10, 4, stream)
        graph.replay()
        dg.build(gpu, []).replay()
        gpu.copy(out, x)
    replay()
    assert out.numpy().tolist() == [11, 12, 13, 14]


def test_native_loops_join(native, kernels, joined):
    left, total = native.zeros(1, np.int32), native.zeros(1, np.int32)
    body = [bump(kernels, left, -1), dg.If(left, [bump(kernels, total, 10)])]
    graph = dg.build(native, [dg.Memset(left, 3), dg.While(left, body)])
    with joined() as replay:
        graph.replay()
        native.launch(kernels["bump"], total, 1, grid=1, block=1)
        graph.replay()
    replay()
    replay()
    assert total.numpy()[0] == 82


def test_a_loop_that_only_merging_made_native_cannot_join(hip, kernels, joined):
    total = hip.zeros(1, np.int32)
    graph = dg.build(hip, [dg.Repeat(3, [bump(kernels, total, 1)])], merge=True)
    assert graph.stats.mode == "native"
    with joined() as replay:
        with pytest.raises(dg.StateError, match="only a native graph can join"):
            graph.replay()
        hip.launch(kernels["bump"], total, 10, grid=1, block=1)
    replay()
    graph.replay()
    assert total.numpy()[0] == 13


def test_a_tensor_of_the_capturing_library_joins(gpu, host, kernels, stream, joined):
    memory = gpu.zeros(1, np.int32)
    with joined() as replay:
        host.fill(address(memory), 4, 1, stream)
        gpu.launch(kernels["bump"], Tensor(host, memory, stream), 1, grid=1, block=1)
    replay()
    assert memory.numpy()[0] == 5


def test_what_cannot_be_captured_raises_and_adds_nothing(gpu, kernels, joined):
    counter, dropped, calls = gpu.zeros(1, np.int32), gpu.zeros(1, np.int32), []
    one, elsewhere = bump(kernels, counter, 1), dg.device("cpu").zeros(1, np.int32)
    graph, pending = dg.build(gpu, [one]), lazy.asarray(counter) + 2
    wide = np.array((np.arange(999),), [("items", np.int32, 999)])[()]
    attempts = (
        dg.build(gpu, [one, dg.Host(calls.append, (1,))]).replay,
        dg.build(gpu, [one, dg.External(calls.append)]).replay,
        lambda: graph.replay(wait=True),
        graph.profile,
        lambda: gpu.copy(counter, elsewhere),
        lambda: gpu.memset(gpu.empty(2, wide.dtype), wide),
        lambda: counter.write([5]),
        counter.numpy,
        counter.__dlpack__,
        gpu.event,
        gpu.synchronize,
        pending.numpy,
    )
    with joined() as replay:
        for attempt in attempts:
            with pytest.raises(dg.StateError, match="capturing"):
                attempt()
        del dropped
        gc.collect()
        gpu.empty(77777).close()
        graph.replay()
    replay()
    assert (counter.numpy()[0], pending.numpy()[0], calls) == (1, 3, [])


def test_a_capture_may_begin_inside_the_block_and_outlast_it(gpu, host, kernels, stream):
    counter = gpu.zeros(1, np.int32)
    graph = dg.build(gpu, [bump(kernels, counter, 1)])
    with contextlib.ExitStack() as outlives:
        with gpu.on_stream(stream):
            graph.replay()
            outlives.enter_context(host.capture(stream))
            graph.replay()
        assert counter.numpy()[0] == 1
    assert counter.numpy()[0] == 2


def test_the_null_stream_cannot_join_the_capture_of_another(gpu, host):
    with host.stream(blocking=True) as stream, host.capture(stream):
        host.fill(address(kept := gpu.empty(1)), 7, 1, stream)
        with pytest.raises(dg.StateError, match="null stream"), gpu.on_stream(0):
            pytest.fail("the block ran")
    assert kept.view(np.int32).numpy()[0] == 7


def test_memory_that_joined_a_capture_never_goes_to_the_pool(gpu, joined):
    b, queue = dg.GraphBuilder(gpu), gpu._core.queue
    b.add_memset(work := b.scratch(1), 7.0)
    b.add_copy(gpu.empty(1), work)
    graph = b.build()
    queue.give_back()
    with joined():
        graph.replay()
    graph.close()
    gpu.synchronize()
    assert queue.pool.nbytes == 0


def test_a_tensors_destructor_that_runs_late_does_a_capture_no_harm(gpu, host, stream, capture):
    freed = []

    class Owning(Tensor):
        """Like some libraries' tensors, it frees its memory with the capsule."""

        def __dlpack__(self, stream):
            array = np.zeros(1)
            weakref.finalize(array, lambda: freed.append(getattr(host.api, host.free)(pointer)[0]))
            return array.__dlpack__()

    pointer, memory = int(check(getattr(host.api, host.allocate)(8))), gpu.zeros(1)
    shared = gpu.from_dlpack(Owning(host, memory, stream))
    with capture():
        del shared
        gpu.synchronize()
    assert freed == [0]


def test_half_a_replay_can_never_run(gpu, host, kernels, stream, standin):
    graph = dg.build(gpu, [bump(kernels, gpu.zeros(1, np.int32), 1)] * 2)
    with (
        pytest.raises(AssertionError, match=r"(?i)invalidated"),
        host.capture(stream),
        gpu.on_stream(stream),
        standin.failing(host.prefix + "GraphAddKernelNode", nth=2),
        pytest.raises(dg.OutOfMemoryError),
    ):
        graph.replay()
    assert "ruined" in standin.violations()[0]
