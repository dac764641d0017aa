"""Memory and streams shared with PyTorch and CuPy. Their slow work exposes any missing order."""

import gc

import numpy as np
import pytest

import devgraph as dg
from tests.hardware.conftest import N


def test_the_graph_of_these_tests_adds_500(gpu, add_500):
    x = gpu.zeros(N, np.float32)
    add_500.replay(x=x)
    assert set(x.numpy()) == {500}


def test_a_torch_tensor_comes_in_after_its_work_and_is_kept_alive(torch, gpu, add_500):
    tensor = torch.zeros(N, device="cuda")
    torch.cuda._sleep(50_000_000)
    tensor += 1
    x = gpu.from_dlpack(tensor)
    del tensor
    gc.collect()
    others = [torch.full((N,), -1.0, device="cuda") for _ in range(4)]
    add_500.replay(x=x)
    assert set(x.numpy()) == {501}
    assert all(other.max().item() == -1 for other in others)


def test_a_buffer_goes_out_to_torch_after_its_work(torch, gpu, add_500):
    for take in (torch.from_dlpack, lambda x: torch.as_tensor(x, device="cuda")):
        x = gpu.zeros(N, np.float32)
        add_500.replay(x=x)
        tensor = take(x)
        assert (tensor == 500).all().item()
        tensor.fill_(3)
        torch.cuda.synchronize()
        assert set(x.numpy()) == {3}


def test_torch_types_and_layouts(torch, gpu):
    halves = gpu.from_dlpack(torch.ones(4, dtype=torch.bfloat16, device="cuda"))
    assert (halves.dtype, halves.numpy()[0]) == (np.uint16, 0x3F80)
    with pytest.raises(dg.ArgumentError, match="contiguous"):
        gpu.from_dlpack(torch.ones(4, 4, device="cuda").T)


@pytest.mark.parametrize("default", [False, True], ids=["side stream", "default stream"])
def test_replays_interleave_with_torch_on_its_stream(torch, gpu, add_500, default):
    stream = torch.cuda.default_stream() if default else torch.cuda.Stream()
    with torch.cuda.stream(stream), gpu.on_stream(stream.cuda_stream):
        tensor = torch.zeros(N, device="cuda")
        x = gpu.from_dlpack(tensor)
        for _ in range(3):
            add_500.replay(x=x)
            torch.cuda._sleep(5_000_000)
            tensor *= 2
    assert set(x.numpy()) == {7000}


def test_dropping_buffers_and_graphs_leaves_a_torch_capture_alone(torch, gpu):
    b = dg.GraphBuilder(gpu)
    b.add_copy(gpu.pinned(64, np.float32), gpu.zeros(64, np.float32))
    ours = b.build()
    ours.replay(wait=True)
    tensor, theirs = torch.zeros(1, device="cuda").add_(0.0), torch.cuda.CUDAGraph()
    with torch.cuda.graph(theirs):
        tensor.add_(1.0)
        del b, ours
        gc.collect()
        gpu.synchronize()
        tensor.add_(2.0)
    theirs.replay()
    assert tensor.item() == 3


def test_sharing_leaves_a_torch_capture_alone(torch, gpu, add_500):
    x, theirs = gpu.zeros(N, np.float32), torch.cuda.CUDAGraph()
    tensor = torch.zeros(N, device="cuda")
    with torch.cuda.graph(theirs):
        tensor.add_(1.0)
        add_500.replay(x=x)
        tensor.add_(torch.from_dlpack(x))
        tensor.add_(torch.as_tensor(x, device="cuda"))
        with pytest.raises(dg.StateError, match="capturing"):
            gpu.from_dlpack(tensor)
        assert set(x.numpy()) == {500}
    theirs.replay()
    assert set(gpu.from_dlpack(tensor).numpy()) == {1001}


def test_sharing_leaves_a_cupy_capture_alone(cupy, gpu, add_500):
    x, array = gpu.zeros(N, np.float32), cupy.zeros(N, cupy.float32)
    array += array  # This compiles the kernel before the capture.
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        add_500.replay(x=x)
        array += cupy.from_dlpack(x)
        with pytest.raises(dg.StateError, match="capturing"):
            gpu.from_dlpack(array)
        stream.end_capture().launch()
        assert set(gpu.from_dlpack(array).numpy()) == {500}


def test_copies_and_fills_rebind_among_all_kinds_of_memory(torch, cupy, gpu):
    buffers = [
        gpu.zeros(64, np.float32),
        gpu.from_dlpack(torch.zeros(64, device="cuda")),
        gpu.from_dlpack(cupy.zeros(64, cupy.float32)),
    ]
    out = gpu.pinned(64, np.float32)
    b = dg.GraphBuilder(gpu)
    x = b.param("x", buffers[0])
    b.add_memset(x, b.param("value", 0.0))
    b.add_copy(out, x)
    graph = b.build()
    for turn, buffer in enumerate(buffers * 2):
        graph.replay(x=buffer, value=turn + 0.5, wait=True)
        assert set(np.asarray(out)) == set(buffer.numpy()) == {turn + 0.5}


def test_a_cupy_array_goes_both_ways(cupy, gpu, add_500):
    array = cupy.ones(N, cupy.float32)
    x = gpu.from_dlpack(array)
    for turn, take in enumerate((cupy.from_dlpack, cupy.asarray), 1):
        add_500.replay(x=x)
        back = take(x)
        assert back.data.ptr == array.data.ptr
        assert bool((back == 1 + 500 * turn).all())


def test_replays_interleave_with_cupy_on_its_stream(cupy, gpu, add_500):
    with cupy.cuda.Stream(non_blocking=True) as stream, gpu.on_stream(stream.ptr):
        array = cupy.zeros(N, cupy.float32)
        x = gpu.from_dlpack(array)
        for _ in range(3):
            add_500.replay(x=x)
            array *= 2
    assert set(x.numpy()) == {7000}
