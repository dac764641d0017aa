"""The pool of dropped device memory."""

import gc

import numpy as np
import pytest

import devgraph as dg
from devgraph.runtime.pool import block_size
from tests.gpu.vendors import address

MIB = 1 << 20


@pytest.fixture
def pool(gpu):
    gpu._core.queue.give_back()
    return gpu._core.queue.pool


def test_blocks_waste_little():
    for nbytes in (*range(1, 9000, 37), 5 * MIB + 1, 1 << 30):
        assert nbytes <= block_size(nbytes) < nbytes + max(512, nbytes / 8)
        assert block_size(block_size(nbytes)) == block_size(nbytes)


def test_steady_allocation_calls_no_driver(gpu, pool, standin):
    def turn():
        return len([gpu.empty(size, np.uint8) for size in (1, 1000, 1000, 3 * MIB)])

    turn()
    with standin.counting() as calls:
        assert [turn() for _ in range(20)] == [4] * 20
    assert not calls


def test_a_block_is_used_again_behind_the_work_on_it(gpu, host, kernels, pool):
    out = gpu.zeros(20, np.int32)
    with host.stream() as stream:
        for turn, place in enumerate(out):
            temporary = gpu.empty(1, np.int32)
            gpu.memset(temporary, turn)
            with gpu.on_stream(stream):
                gpu.launch(kernels["add"], place, temporary, 1, 1, grid=1, block=1)
            del temporary
    assert (out.numpy().tolist(), pool.nbytes) == (list(range(1, 21)), 512)


def test_the_cap_is_kept_at_the_cost_of_the_stalest_size(gpu, host, pool, standin, monkeypatch):
    assert pool.limit == min(1 << 30, gpu._core.info.max_alloc_bytes // 8)
    monkeypatch.setattr(pool, "limit", 4 * MIB)
    with standin.counting() as calls:
        gpu.empty(2 * MIB, np.uint8)
        gpu.empty(5 * MIB, np.uint8)
        assert pool.nbytes == 2 * MIB
        len([gpu.empty(MIB, np.uint8) for _ in range(3)])
        gpu.synchronize()
    assert (pool.nbytes, calls[host.free]) == (3 * MIB, 2)


@pytest.mark.parametrize("leave", [dg.Buffer.close, address], ids=["closed", "exported"])
def test_closed_and_exported_memory_goes_back_to_the_driver(gpu, host, pool, standin, leave):
    with standin.counting() as calls:
        leave(gpu.empty(100))
        gc.collect()
        gpu.synchronize()
    assert (calls[host.free], pool.nbytes) == (1, 0)


def test_an_export_in_an_external_step_leaves_memory_to_the_pool(gpu, pool):
    dg.build(gpu, [dg.External(lambda stream, x: address(x, stream), (gpu.empty(1),))]).replay()
    assert pool.nbytes == 512


@pytest.mark.parametrize("deed", ["allocate", "instantiate"])
def test_the_pool_is_emptied_when_the_driver_has_no_memory(gpu, host, pool, standin, deed):
    x = first = gpu.zeros(1)
    gpu.empty(MIB)
    gpu.synchronize()
    if deed == "allocate":
        with standin.failing(host.allocate):
            x = gpu.zeros(1)
    else:
        with standin.failing(host.prefix + "GraphUpload"):
            dg.build(gpu, [dg.Memset(x, 0.0)]).replay()
    assert (pool.nbytes, x.numpy()[0], first.numpy()[0]) == (0, 0, 0)
