from pathlib import Path

import numpy as np
import pytest

import devgraph as dg


@pytest.fixture(scope="module")
def program(device):
    return device.compile(Path(__file__).with_name("programs.cl"))


@pytest.fixture
def random():
    return np.random.default_rng(3)


def test_tiled_matrix_product(device, program, random):
    a, b = random.integers(-9, 9, (2, 21, 21)).astype(np.float32)
    c = device.zeros((21, 21), np.float32)
    args = c, device.asarray(a), device.asarray(b), 21
    device.launch(program["matmul"], *args, grid=(3, 3), block=(8, 8))
    np.testing.assert_array_equal(c.numpy(), a @ b)


def test_scan(device, program, random):
    data = random.integers(0, 2**32, (3, 64), np.uint32)
    out = device.zeros(data.shape, np.uint32)
    device.launch(program["scan"], out, device.asarray(data), dg.Local(256), grid=3, block=32)
    np.testing.assert_array_equal(out.numpy(), data.cumsum(axis=1, dtype=np.uint32) - data)


def test_histogram(device, program, random):
    pixels = random.integers(0, 256, 20_000, np.uint8)
    total = device.zeros(256, np.uint32)
    device.launch(program["histogram"], total, device.asarray(pixels), 5000, grid=8, block=32)
    np.testing.assert_array_equal(total.numpy(), np.bincount(pixels, minlength=256))


def test_stencil_called_from_another_kernel(device, program, random):
    image = random.integers(0, 256, (13, 22)).astype(np.float32)
    out = device.zeros(image.shape, np.float32)
    args = out, device.asarray(image), 22, 13
    device.launch(program["stencil_again"], *args, grid=(3, 2), block=(8, 8))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1, "edge"), (3, 3))
    expected = (windows * np.outer([1, 2, 1], [1, 2, 1])).sum(axis=(2, 3)) / 16
    np.testing.assert_array_equal(out.numpy(), expected)


def test_breadth_first_search(device, program, random):
    edges = random.integers(0, 100, (100, 2), np.int32)
    vertices = np.array([(2 * v, 2) for v in range(100)], np.int32)
    expected = np.array([0] + [-1] * 99, np.int32)
    depth = device.asarray(expected)
    graph = device.asarray(vertices), device.asarray(edges)
    for level in range(20):
        device.launch(program["expand"], depth, *graph, level, 100, grid=4, block=32)
        reached = edges[expected == level].ravel()
        expected[reached[expected[reached] < 0]] = level + 1
    assert expected.max() > 4
    np.testing.assert_array_equal(depth.numpy(), expected)


def test_group_copies(device, program):
    data = np.arange(96, dtype=np.float32)
    out = device.zeros((3, 16), np.float32)
    args = out, device.asarray(data), dg.Local(64), dg.Local(64)
    device.launch(program["stage"], *args, grid=3, block=16)
    np.testing.assert_array_equal(out.numpy(), data[::2].reshape(3, 16)[:, ::-1])
