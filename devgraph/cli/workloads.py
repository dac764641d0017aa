"""The graphs that `devgraph bench` times, with the results that they must give."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from devgraph.builder import Graph, GraphBuilder
from devgraph.cli.portable import fit_block
from devgraph.runtime import Device

WIDTH = 256
SOURCE = """
__kernel void blend(__global uint *y, __global const uint *x, __global const uint *z,
                    uint a, int n) {
    int i = get_global_id(0);
    if (i < n) y[i] += a * x[i] + z[i];
}
"""

Rows = tuple[int, int, int]
"""A node's buffers, by number: the one that it updates, and the two that it reads."""


def _chain(count: int) -> Iterator[Rows]:
    return ((1, 0, 0) for _ in range(count))


def _fan(count: int) -> Iterator[Rows]:
    """One producer, and consumers that are independent of each other."""
    return ((1, 0, 0) if node == 0 else (node + 1, 1, 0) for node in range(count))


def _diamonds(count: int) -> Iterator[Rows]:
    """Two branches from one node, joined by the next."""
    return (((1, 2, 3), (2, 1, 0), (3, 1, 0))[node % 3] for node in range(count))


SHAPES: dict[str, Callable[[int], Iterator[Rows]]] = {
    "chain": _chain,
    "fan": _fan,
    "diamonds": _diamonds,
}


class Workload:
    """`count` kernels over 256 integers each, whose sums wrap and so stay exact."""

    def __init__(self, device: Device, shape: str, count: int) -> None:
        self._device = device
        self._kernel = device.compile(SOURCE)["blend"]
        (self._block,) = fit_block(self._kernel, WIDTH)
        self._nodes = list(SHAPES[shape](count))
        rows = max(map(max, self._nodes)) + 1
        self._start = np.random.default_rng(0).integers(1, 1000, (rows, WIDTH), np.uint32)
        self._buffers = [device.asarray(row) for row in self._start]

    def launch(self, a: int) -> None:
        self._issue(self._device.launch, a)

    def build(self, a: int, merge: bool = False) -> Graph:
        builder = GraphBuilder(self._device)
        self._issue(builder.add_kernel, builder.param("a", a))
        return builder.build(merge=merge)

    def _issue(self, add: Callable[..., object], a: object) -> None:
        kernel, rows, block = self._kernel, self._buffers, self._block
        grid = WIDTH // block
        for y, x, z in self._nodes:
            add(kernel, rows[y], rows[x], rows[z], a, WIDTH, grid=grid, block=block)

    def is_right(self, graph: Graph) -> bool:
        """Whether an eager run, a patched replay and a plain one give what NumPy gives."""
        expected = self._start.copy()
        for buffer, row in zip(self._buffers, expected, strict=True):
            buffer.write(row)
        self.launch(3)
        graph.replay(a=5)
        graph.replay()
        for a in np.array([3, 5, 5], np.uint32):
            for y, x, z in self._nodes:
                expected[y] += a * expected[x] + expected[z]
        return np.array_equal([buffer.numpy() for buffer in self._buffers], expected)
