"""Execs and memory, through the plugin contract."""

import os
import struct

import numpy as np
import pytest

from devgraph.backend import (
    Copy,
    Empty,
    Kernel,
    Memset,
    OutOfMemoryError,
    Site,
    Source,
    UpdateRefused,
)
from devgraph_cpu import CpuBackend

ONE = (1, 1, 1)


@pytest.fixture(scope="module")
def driver(cpu):
    return CpuBackend().devices()[0]


@pytest.fixture(scope="module")
def add(driver):
    text = """kernel void add(char step, global int *y, double scale, global const int *x) {
        y[get_global_id(0)] = x[get_global_id(0)] + step * scale;
    }"""
    module = driver.compile(Source(text))
    handle = module.kernels["add"].handle

    def record(y, x, groups=1, block=1, deps=()):
        vals = (b"\1", struct.pack("d", 1))
        return Kernel(
            handle, (groups, 1, 1), (block, 1, 1), (y.ctypes.data, x.ctypes.data), vals, deps
        )

    yield record
    module.close()


@pytest.mark.parametrize("pattern", [b"\7", b"\1\1", b"abc", b"12345678", bytes(range(100))])
@pytest.mark.parametrize("repeats", [1, 3, 8192, 30001])
def test_fills_and_copies_touch_exactly_their_bytes(driver, pattern, repeats):
    expected = b"\0" + pattern * repeats + b"\0"
    eager, filled, copied = np.zeros((3, len(expected)), np.uint8)
    driver.fill(eager.ctypes.data + 1, pattern, repeats)
    fill = Memset(filled.ctypes.data + 1, pattern, repeats)
    copy = Copy(copied.ctypes.data + 1, fill.dest, len(pattern) * repeats, (0,))
    driver.graphs.build([fill, copy]).launch(False)
    assert eager.tobytes() == filled.tobytes() == copied.tobytes() == expected


def test_both_ways_of_patching_reach_every_field(driver, add):
    x, y, z = np.zeros((3, 4), np.int32)
    graph = driver.graphs.build([add(y, x, groups=0), Empty((0,)), Copy(0, 0, 0, (1,))])
    assert graph.launch(True) > 0
    graph.bind([Site(0, "dims", 0)])(((2, 1, 1), (2, 1, 1)))
    graph.bind([Site(0, "val", 1)])(struct.pack("d", 3))
    graph.set_val(0, 0, struct.pack("b", -2))
    graph.bind([Site(2, "buf", 0)])(z.ctypes.data)
    graph.set_buf(2, 1, y.ctypes.data)
    graph.set_val(2, 0, 8)
    assert graph.launch(False) is None
    assert (y.tolist(), z.tolist()) == ([-6] * 4, [-6, -6, 0, 0])


def test_a_pattern_of_another_length_is_refused(driver):
    graph = driver.graphs.build([Memset(0, b"ab", 0)])
    with pytest.raises(UpdateRefused):
        graph.set_val(0, 0, bytes(16))
    with pytest.raises(UpdateRefused):
        graph.bind([Site(0, "val", 0)])(bytes(16))


@pytest.mark.parametrize(("chains", "groups"), [(1, 257), (3, 257), (3, 1), (40, 9)])
def test_threads_keep_the_order_of_chains_that_meet(driver, add, chains, groups):
    # Each round, every chain goes on from its neighbour's result.
    data = np.zeros((2, chains, groups * 256), np.int32)
    nodes = [Empty()]
    for turn in range(10):
        join, ends = len(nodes) - 1, []
        for chain in range(chains):
            y, x = data[(turn + 1) % 2, chain], data[turn % 2, (chain + 1) % chains]
            nodes.append(add(y, x, groups, 256, (join,)))
            nodes.append(add(y, y, groups, 256, (len(nodes) - 1,)))
            ends.append(len(nodes) - 1)
        nodes.append(Empty(tuple(ends)))
    graph = driver.graphs.build(nodes)
    for _ in range(30):
        graph.launch(False)
    assert (data[0] == 600).all()


def test_a_graph_of_100000_nodes(driver, add):
    y = np.zeros(1, np.int32)
    node = add(y, y)
    nodes = [node, *(node._replace(deps=(index,)) for index in range(99_999))]
    driver.graphs.build(nodes).launch(False)
    assert y[0] == 100_000


@pytest.mark.skipif("-fsanitize" in os.getenv("CXXFLAGS", ""), reason="a sanitizer places buffers")
def test_large_allocations_start_at_different_places_in_a_page(driver):
    addresses = [driver.allocate(1 << 20) for _ in range(8)]
    assert sorted(address % 4096 for address in addresses) == [*range(0, 4096, 512)]
    for address in addresses:
        driver.free(address)


def test_allocations_are_aligned_and_can_fail(driver):
    addresses = [driver.allocate(nbytes) for nbytes in (1, 100, 5000, 1 << 22)]
    assert [address % 128 for address in addresses] == [0] * 4
    for address in addresses:
        driver.free(address)
    with pytest.raises(OutOfMemoryError, match=str(2**63)):
        driver.allocate(2**63)
