import numpy as np
import pytest

import devgraph as dg


def pattern(length, seed):
    """A value of `length` bytes whose type has no alignment."""
    dtype = np.dtype([("bytes", np.uint8, (length,))])
    data = np.random.default_rng(seed).integers(128, 256, length, np.uint8)
    return data.view(dtype)[0]


def window(raw, offset, value, count):
    return raw[offset : offset + value.nbytes * count].view(value.dtype)


def expected(size, offset, value, count):
    data = np.zeros(size, np.uint8)
    window(data, offset, value, count)[:] = value
    return data


LENGTHS = [1, 2, 3, 4, 8, 12, 16, 64, 65, 5000]


@pytest.mark.parametrize("length", LENGTHS)
def test_any_pattern_fills_at_any_address(gpu, length):
    value = pattern(length, 0)
    for offset, count in [(0, 1), (1, 3), (4, 17), (15, 9000 // length + 1), (16, 64)]:
        size = offset + length * count + 19
        raw = gpu.zeros(size, np.uint8)
        gpu.memset(window(raw, offset, value, count), value)
        np.testing.assert_array_equal(raw.numpy(), expected(size, offset, value, count))


@pytest.mark.parametrize("length", LENGTHS)
def test_a_fill_node_takes_a_new_pattern_and_address(gpu, length):
    size = 16 + length * 21
    raw, value = gpu.zeros(size, np.uint8), pattern(length, 0)
    graph = dg.build(gpu, [dg.Memset(dest=window(raw, 0, value, 21), value=value)])
    for offset in (0, 8, 3, 4):
        value = pattern(length, offset)
        gpu.memset(raw, 0)
        graph.set_buf(0, 0, window(raw, offset, value, 21))
        graph.set_val(0, 0, value)
        graph.launch()
        np.testing.assert_array_equal(raw.numpy(), expected(size, offset, value, 21))


def test_a_wide_fill_grows_in_place_past_its_largest_grid(gpu):
    data = gpu.zeros(600_001, np.float64)
    b = dg.GraphBuilder(gpu)
    b.add_memset(data[: b.param("n", 1)], b.param("value", 0.1))
    graph = b.build()
    graph.replay()
    graph.replay(n=600_000, value=-np.pi)
    result = data.numpy()
    assert (result[:-1] == -np.pi).all() and result[-1] == 0
    assert graph.stats.instantiations == 1


@pytest.mark.parametrize("value", [0, -1, 0x0102_0304_0102_0304, 1])
def test_a_wide_pattern_that_repeats_needs_no_kernel(gpu, standin, host, value):
    data = gpu.asarray(np.full(5, 9, np.int64))
    with standin.counting() as calls:
        gpu.memset(data[1:4], value)
    assert calls[f"{host.prefix}MemsetD32Async"] == (value != 1)
    assert data.numpy().tolist() == [9, value, value, value, 9]
