"""Tensors in place of buffers on a GPU: whose work comes first, and the CUDA array interface."""

import sys
import types

import numpy as np
import pytest

import devgraph as dg
from devgraph.runtime.sharing import homes
from tests.gpu.test_captures import Tensor
from tests.gpu.vendors import address


class Interface:
    def __init__(self, buffer, **changes):
        self.buffer = buffer
        self.__cuda_array_interface__ = buffer.__cuda_array_interface__ | changes


@pytest.fixture
def stream(host):
    with host.stream() as stream:
        yield stream


@pytest.fixture
def bumping(gpu, kernels):
    b = dg.GraphBuilder(gpu)
    b.add_kernel(kernels["bump"], b.param("x", gpu.zeros(1, np.int32)), 1, grid=1, block=1)
    return b.build()


@pytest.fixture
def ndarray(host, stream, monkeypatch):
    """The array class of a stand-in for CuPy, whose current stream is `stream`."""

    class ndarray(Tensor):
        def __dlpack__(self, stream):
            assert stream == -1
            return self.buffer.__dlpack__(stream=-1)

    current = types.SimpleNamespace(ptr=stream)
    cuda = types.SimpleNamespace(get_current_stream=lambda index: current)
    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(ndarray=ndarray, cuda=cuda))
    homes._current_stream.cache_clear()
    yield lambda buffer: ndarray(host, buffer, stream)
    homes._current_stream.cache_clear()


def test_each_pass_of_a_tensor_follows_its_producer(gpu, host, stream, bumping):
    memory = gpu.asarray(np.int32([0]))
    tensor = Tensor(host, memory, stream)
    for value in (10, 20):
        host.fill(address(memory), value, 1, stream)
        bumping.replay(x=tensor)
        assert memory.numpy()[0] == value + 1
    assert bumping.stats.node_updates == 1


@pytest.mark.parametrize("way", ["parameter", "recorded", "edited", "eager"])
def test_work_takes_its_place_on_the_librarys_stream(
    gpu, host, kernels, stream, bumping, ndarray, way
):
    memory, result = gpu.asarray(np.int32([0])), np.zeros(1, np.int32)
    array, pointer = ndarray(memory), address(memory)
    first = array if way == "recorded" else gpu.zeros(1, np.int32)
    graph = dg.build(gpu, [dg.Kernel(kernels["bump"], 1, 1, (first,), (1,))])
    if way == "edited":
        graph.set_buf(0, 0, array)
    for turn, value in enumerate((10, 20, 30)):
        host.fill(pointer, value, 1, stream)
        if way == "parameter":
            bumping.replay(**({} if turn else {"x": array}))
        elif way == "eager":
            gpu.launch(kernels["bump"], array, 1, grid=1, block=1)
        else:
            graph.replay()
        host.read(result, pointer, stream)
        assert result[0] == value + 1


def test_work_joins_the_librarys_capture_until_the_tensor_is_gone(
    gpu, host, kernels, stream, bumping, ndarray
):
    memory, plain = gpu.asarray(np.int32([0])), gpu.zeros(1, np.int32)
    with host.capture(stream):
        host.fill(address(memory), 5, 1, stream)
        bumping.replay(x=ndarray(memory))
        gpu.launch(kernels["bump"], ndarray(memory), 10, grid=1, block=1)
        bumping.replay(x=plain)
        assert (memory.numpy()[0], plain.numpy()[0]) == (0, 1)
    assert (memory.numpy()[0], plain.numpy()[0]) == (16, 1)


def test_an_external_step_gets_the_borrowed_stream_in_order(gpu, host, stream, kernels):
    x, seen = gpu.zeros(1, np.int32), []

    def fill(given, x):
        seen.append(given)
        host.fill(address(x, given), 7 * len(seen), 1, given)

    graph = dg.build(gpu, [dg.Memset(x, 1), dg.External(fill, (x,))])
    with gpu.on_stream(stream):
        graph.replay()
    assert (x.numpy()[0], seen) == (7, [stream])
    graph.replay()
    assert x.numpy()[0] == 14 and seen[1] != stream


def test_the_cuda_array_interface_is_enough(cuda, host, stream, bumping):
    memory = cuda.zeros(1, np.int32)
    array = Interface(memory, stream=stream, strides=(4,))
    host.fill(address(memory), 5, 1, stream)
    bumping.replay(x=array)
    assert memory.numpy()[0] == 6


def test_a_bad_cuda_array_is_refused_with_the_cure(cuda, second_gpu):
    memory, elsewhere = cuda.zeros(4, np.int32), np.zeros(4, np.int32)
    for array, words in [
        (Interface(memory, shape=(2,), strides=(8,)), "contiguous"),
        (Interface(memory, data=(address(memory), True)), "read-only"),
        (Interface(memory, data=(elsewhere.ctypes.data, False)), "does not lie on cuda:0"),
        (Interface(second_gpu.zeros(4, np.int32)), "does not lie on cuda:0"),
        (Interface(memory, typestr=">i4"), "wrong order"),
        (Interface(memory, mask=memory), "mask"),
        (Interface(memory, data=None), "unpack"),
    ]:
        with pytest.raises(dg.ArgumentError, match=f"memset: dest: .*{words}"):
            cuda.memset(array, 1)
    with pytest.raises(dg.ArgumentError, match="does not lie on cpu"):
        dg.device("cpu").memset(Interface(memory), 1)
