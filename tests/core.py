"""What the tests of the core's own layers share: a device that they can watch and break."""

from collections import Counter

import numpy as np
import pytest

import devgraph as dg
from devgraph.runtime import lookup, plugins
from tests.testing import variants

KERNELS = """
def add(grid, block, dest: "float32*", src: "const float32*", amount: "float32"):
    n = grid[0] * block[0]
    dest[:n] = src[:n] + amount

def copy(grid, block, dest: "float32*", src: "float32*"):
    n = grid[0] * block[0]
    dest[:n] = src[:n]

def store(grid, block, dest: "int32*", value: "int32", room: "local uint8*"):
    dest[0] = value

def broken(grid, block, code: "int32"):
    raise RuntimeError("ILLEGAL_ADDRESS")
"""


class Watched:
    """Counts a driver's calls, and raises from the next one with a name in `failures`."""

    def __init__(self):
        self.calls, self.failures = Counter(), {}

    def note(self, name):
        self.calls[name] += 1
        if name in self.failures:
            raise self.failures.pop(name)


class WatchedExec(variants.LateExec):
    def __init__(self, device, nodes):
        device.note("build")
        super().__init__(device, nodes)

    def set_params(self, node):
        self.device.note("set_params")
        super().set_params(node)

    def close(self):
        self.device.note("close")
        super().close()


class WatchedDevice(Watched, variants.LateDevice):
    def __init__(self):
        Watched.__init__(self)
        variants.LateDevice.__init__(self)

    def allocate(self, nbytes):
        self.note("allocate")
        return super().allocate(nbytes)

    def free(self, address):
        self.note("free")
        super().free(address)


@pytest.fixture
def registry(monkeypatch):
    """A registry with no plugins at all."""
    fresh = plugins.Registry()
    fresh._discovered = True
    monkeypatch.setattr(lookup, "_registry", fresh)


@pytest.fixture
def dev(registry):
    """A device that runs Python kernels, as late as it may."""
    make = variants.variant(WatchedExec, WatchedDevice, supports_zero_size=True)
    dg.register(variants.Variants({"watched": make}))
    return dg.device("watched")


@pytest.fixture
def driver(dev):
    return dev._core.queue.driver


@pytest.fixture
def program(dev):
    return dev.compile(KERNELS)


@pytest.fixture
def add(program):
    return program["add"]


@pytest.fixture
def floats(dev):
    return lambda value, size=8: dev.asarray(np.full(size, value, np.float32))


def ancestors(graph, index):
    nodes, found, todo = graph.nodes, set(), [index]
    while todo:
        new = set(nodes[todo.pop()].deps) - found
        found |= new
        todo += new
    return found
