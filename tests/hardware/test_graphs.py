"""Other libraries' graphs inside ours, and our work inside theirs."""

import gc

import pytest

import devgraph as dg
from tests.hardware.conftest import N
from tests.hardware.raw import STEP

FOUR = {"grid": 1, "block": 4}


def captured(torch, work, keep_graph=True, generator=None):
    work()
    graph = torch.cuda.CUDAGraph(keep_graph=keep_graph)
    if generator:
        graph.register_generator_state(generator)
    with torch.cuda.graph(graph):
        work()
    return graph


def around(gpu, step, theirs, x, y, passes):
    """A graph that adds 1 to x, has `theirs` make y from x, and copies y to x."""

    def body(b):
        b.add_kernel(step, x, 1.0, 4, **FOUR)
        b.add_foreign(theirs, reads=[x], writes=[y])
        b.add_copy(x, y)

    b = dg.GraphBuilder(gpu)
    b.add_repeat(passes, body) if passes > 1 else body(b)
    return b.build()


@pytest.mark.parametrize("passes", [1, 3])
@pytest.mark.parametrize("keep_graph", [True, False])
def test_a_pytorch_graph_runs_between_our_kernels(torch, gpu, step, keep_graph, passes):
    x, y = torch.zeros(2, 2, 2, device="cuda")
    theirs = captured(torch, lambda: y.copy_(torch.mm(x, x)), keep_graph)
    graph = around(gpu, step, theirs, x, y, passes)
    del theirs
    gc.collect()
    torch.cuda.empty_cache()
    for debug in (False, False, True):
        x.zero_()
        graph.debug = debug
        graph.replay()
        assert x.tolist() == [[722 if passes > 1 else 2] * 2] * 2
    assert (graph.stats.mode == "native") == keep_graph
    assert keep_graph or "keep_graph=True" in graph.stats.reason


def test_recording_runs_nothing_and_leaves_the_pytorch_graph_whole(torch, gpu):
    x = torch.zeros(4, device="cuda")
    theirs = captured(torch, lambda: x.add_(1))
    dg.GraphBuilder(gpu).add_foreign(theirs, writes=[x])
    assert x.tolist() == [1] * 4
    theirs.replay()
    assert x.tolist() == [2] * 4


@pytest.mark.parametrize("own_generator", [False, True])
def test_pytorchs_random_numbers_advance_as_in_its_own_replays(torch, gpu, own_generator):
    own = torch.Generator("cuda") if own_generator else None
    generator, x = own or torch.cuda.default_generators[0], torch.zeros(64, device="cuda")
    theirs = captured(torch, lambda: x.uniform_(generator=own), generator=own)

    def draws(make):
        generator.manual_seed(5)
        graph = make()
        return graph, [(graph.replay(), x.tolist())[1] for _ in range(3)]

    _, expected = draws(lambda: theirs)
    graph, found = draws(lambda: dg.build(gpu, [dg.Foreign(theirs, writes=[x])]))
    assert found == expected and found[0] != found[1]
    assert "draws PyTorch's random numbers" in graph.stats.reason


def test_a_pytorch_graph_with_no_capture_is_refused(torch, gpu):
    with pytest.raises(dg.ArgumentError, match="capture"):
        dg.GraphBuilder(gpu).add_foreign(torch.cuda.CUDAGraph(keep_graph=True))


@pytest.mark.parametrize("passes", [1, 3])
def test_a_cupy_graph_is_a_child(cupy, gpu, step, passes):
    x, y = cupy.zeros((2, 4), cupy.float32)
    cupy.multiply(x, 2, out=y)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        cupy.multiply(x, 2, out=y)
        graph = around(gpu, step, stream.end_capture(), x, y, passes)
    graph.replay()
    assert (x.tolist(), graph.stats.mode) == ([14 if passes > 1 else 2] * 4, "native")


def counting(gpu, step, x):
    """A graph that adds `a` to x `passes` times, by way of scratch and of a loop."""
    b = dg.GraphBuilder(gpu)
    x, a, work = b.param("x", x), b.param("a", 1.0), b.scratch(N)
    b.add_copy(work, x)
    b.add_repeat(b.param("passes", 1), lambda b: b.add_kernel(step, work, a, 4, **FOUR))
    b.add_copy(x, work)
    return b.build()


def test_work_on_tensors_joins_pytorchs_capture(torch, gpu, step):
    x = torch.zeros(N, device="cuda").mul_(2)
    ours, theirs = counting(gpu, step, gpu.zeros(N)), torch.cuda.CUDAGraph()
    with torch.cuda.graph(theirs):
        y = x + 1
        ours.replay(x=y, a=2.0, passes=3)
        y *= 2
        ours.replay(a=10.0, passes=1)
        gpu.launch(step, y, 100.0, 4, **FOUR)
        gpu.copy(x, y)
    ours.replay(x=gpu.zeros(N), a=-1.0)
    assert x[0].item() == 0
    theirs.replay()
    theirs.replay()
    assert x[:5].tolist() == [372] * 4 + [6]


def test_work_on_buffers_joins_pytorchs_capture_and_the_rest_raises(torch, gpu, step):
    x, total = gpu.zeros(N), torch.zeros(N, device="cuda").add_(0.0)
    ours, stepping = counting(gpu, step, x), dg.build(gpu, [dg.Host(print)])
    theirs = torch.cuda.CUDAGraph()
    with torch.cuda.graph(theirs), gpu.on_stream(torch.cuda.current_stream().cuda_stream):
        gpu.memset(x, 5.0)
        ours.replay(passes=2)
        for refused in (x.numpy, gpu.synchronize, stepping.replay, lambda: ours.replay(wait=True)):
            with pytest.raises(dg.StateError, match="capturing"):
                refused()
        gpu.compile(STEP + "// new", language="cuda")
        gpu.empty(12345).close()
        total.add_(torch.from_dlpack(x))
    theirs.replay()
    theirs.replay()
    assert total[:5].tolist() == [14] * 4 + [10]


def test_work_joins_cupys_capture(cupy, gpu, step):
    x = cupy.zeros(N, cupy.float32)
    x *= 2
    ours = counting(gpu, step, x)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        ours.replay(passes=3)
        x *= 2
        theirs = stream.end_capture()
        theirs.launch()
        theirs.launch()
        assert x[:5].tolist() == [18] * 4 + [0]
