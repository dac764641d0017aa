"""What `demo` and `bench` share: running OpenCL C on any device, and saying how it was replayed."""

from __future__ import annotations

import inspect

from devgraph.backend import UnsupportedError, address_of
from devgraph.builder import Graph
from devgraph.runtime import Device, Function, device


def open_device(name: str | None, command: str) -> Device:
    dev = device(name)
    if "opencl" not in dev.languages:
        raise UnsupportedError(
            f"{command} needs OpenCL C, and {dev.name} compiles only {', '.join(dev.languages)}; "
            "name another device from `devgraph info`"
        )
    return dev


def fit_block(kernel: Function, *wanted: int) -> tuple[int, ...]:
    """Halves the sides of a block, which are powers of two, until kernel and device take it."""
    block, room = [], kernel.max_block
    for side, limit in zip(wanted, kernel.device._core.info.max_block, strict=False):
        while side > min(limit, room):
            side //= 2
        block.append(side)
        room //= side
    return tuple(block)


def fallbacks(graph: Graph) -> list[str]:
    """Says what makes this graph's replays slower than they can be, if anything does."""
    found = []
    if graph.debug:
        found.append("$DEVGRAPH_DEBUG is set, so nodes run one at a time")
    elif graph.stats.mode != "native":
        found.append(f"the replay is not one native graph: {graph.stats.reason}")
    if not inspect.isbuiltin(address_of):
        found.append(
            "devgraph's C extension is not built, so ctypes stands in; install a C compiler and "
            "Python's headers (python3-dev on Debian), then install devgraph again"
        )
    return found
