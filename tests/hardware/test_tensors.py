"""PyTorch's and CuPy's tensors in place of buffers. Slow work exposes any missing order."""

import contextlib
import gc

import numpy as np
import pytest

import devgraph as dg
from tests.hardware.conftest import N

SIZE = {"grid": N // 256, "block": 256}
SLOW = 20_000_000


@pytest.fixture(params=["default stream", "side stream"])
def stream(torch, request):
    side = request.param == "side stream"
    with torch.cuda.stream(torch.cuda.Stream()) if side else contextlib.nullcontext():
        yield


class Interface:
    """Offers a tensor through the CUDA array interface alone."""

    def __init__(self, tensor, **changes):
        self.tensor = tensor
        self.__cuda_array_interface__ = tensor.__cuda_array_interface__ | changes


def test_replays_take_their_place_on_pytorchs_stream(torch, add_500, stream):
    tensor = torch.zeros(N, device="cuda")
    for turn in range(3):
        torch.cuda._sleep(SLOW)
        tensor += 1
        add_500.replay(**({} if turn else {"x": tensor}))
        tensor *= 2
    assert set(tensor.cpu().numpy()) == {7014}


def test_eager_calls_take_their_place_on_pytorchs_stream(torch, gpu, step, stream):
    x, y = torch.zeros(2, N, device="cuda")
    torch.cuda._sleep(SLOW)
    x += 1
    gpu.memset(x[: N // 2], 5.0)
    gpu.launch(step, x, 2.0, N, **SIZE)
    gpu.copy(y, x)
    assert (y * 2).sum().item() == 10 * N


def test_recorded_and_edited_tensors_are_in_order(torch, gpu, step, stream):
    x, y = torch.zeros(2, N, device="cuda")
    b = dg.GraphBuilder(gpu)
    b.add_repeat(200, lambda b: b.add_kernel(step, x, 1.0, N, **SIZE))
    recorded = b.build()
    edited = dg.build(gpu, [dg.Copy(gpu.empty(N), gpu.empty(N))])
    edited.set_buf(0, 0, y)
    edited.set_buf(0, 1, x)
    torch.cuda._sleep(SLOW)
    x += 1
    recorded.replay()
    edited.replay()
    assert set(y.cpu().numpy()) == {201}


def test_replays_take_their_place_on_cupys_stream(cupy, add_500):
    for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)):
        with stream:
            array = cupy.ones(N, cupy.float32)
            for _ in range(3):
                add_500.replay(x=array)
                array *= 2
            assert set(array.get()) == {7008}
    updates = add_500.stats.node_updates
    add_500.replay(x=array)
    assert add_500.stats.node_updates == updates


def test_the_cuda_array_interface_is_enough(torch, gpu, add_500):
    with torch.cuda.stream(side := torch.cuda.Stream()):
        tensor = torch.zeros(N, device="cuda")
        torch.cuda._sleep(SLOW)
        tensor += 1
    add_500.replay(x=Interface(tensor, stream=side.cuda_stream), wait=True)
    assert set(tensor.cpu().numpy()) == {501}
    host = np.zeros(N, np.float32)
    with pytest.raises(dg.ArgumentError, match="does not lie on cuda:0"):
        add_500.replay(x=Interface(tensor, data=(host.ctypes.data, False)))


def test_bad_tensors_are_refused(torch, gpu, add_500):
    for tensor, cure in [
        (torch.zeros(N), r"tensor\.to"),
        (torch.zeros(N, 2, device="cuda")[:, 0], r"contiguous\(\)"),
        (torch.zeros(N, device="cuda", requires_grad=True), "detach"),
    ]:
        with pytest.raises(dg.ArgumentError, match=f"parameter 'x'.*{cure}"):
            add_500.replay(x=tensor)


def test_an_external_step_runs_torch_mm_between_kernels_in_a_loop(torch, gpu, step):
    def square(stream, y, x):
        with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
            torch.cuda._sleep(SLOW // 10)
            torch.mm(torch.from_dlpack(x), torch.from_dlpack(x), out=torch.from_dlpack(y))

    def body(b):
        y = b.scratch((2, 2))
        b.add_kernel(step, x, 1.0, 4, grid=1, block=4)
        b.add_external(square, y, dg.read_only(x))
        b.add_copy(x, y)

    x, b = torch.zeros(2, 2, device="cuda"), dg.GraphBuilder(gpu)
    b.add_repeat(3, body)
    graph = b.build()
    for borrowed in (contextlib.nullcontext(), gpu.on_stream(torch.cuda.Stream().cuda_stream)):
        x.zero_()
        with borrowed:
            graph.replay()
        assert x.tolist() == [[722, 722]] * 2


def test_memory_that_pytorch_still_uses_is_not_handed_out_again(torch, gpu):
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.from_dlpack(gpu.zeros(N, np.float32))
        torch.cuda._sleep(SLOW)
        copy = tensor.clone()
        del tensor
        gc.collect()
        gpu.memset(gpu.empty(N, np.float32), 9.0)
        assert not copy.any().item()
