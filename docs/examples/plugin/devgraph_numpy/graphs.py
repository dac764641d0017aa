"""Graphs of kernels and memsets. The engine runs copies between them."""

import time
from collections.abc import Sequence

from devgraph.backend import Device, Dims, Exec, Graphs, Kernel, Memset, Node, patched


class NumpyExec(Exec):
    def __init__(self, device: Device, nodes: Sequence[Node]) -> None:
        self.device, self.nodes = device, list(nodes)

    def set_buf(self, node: int, position: int, address: int) -> None:
        self.nodes[node] = patched(self.nodes[node], "buf", position, address)

    def set_val(self, node: int, position: int, value: bytes | int) -> None:
        self.nodes[node] = patched(self.nodes[node], "val", position, value)

    def set_launch_dims(self, node: int, grid: Dims, block: Dims) -> None:
        self.nodes[node] = patched(self.nodes[node], "dims", 0, (grid, block))

    def set_params(self, node: int) -> None:
        """No launch is ever in flight, so staging has done the work."""

    def launch(self, wait: bool) -> float | None:
        start = time.perf_counter()
        for node in self.nodes:  # The list's order satisfies every node's `deps`.
            if isinstance(node, Kernel):
                self.device.launch(node)
            elif isinstance(node, Memset):
                self.device.fill(node.dest, node.pattern, node.repeats)
        return time.perf_counter() - start if wait else None

    def close(self) -> None:
        self.nodes.clear()


class NumpyGraphs(Graphs):
    supports_copy = False

    def __init__(self, device: Device) -> None:
        self.device = device

    def build(self, nodes: Sequence[Node]) -> Exec:
        return NumpyExec(self.device, nodes)
