"""Calls of the plugin contract to interrupt, and the checks that the device works after each.

As in the engine, an exec whose call was interrupted is only closed.
"""

from functools import partial

import numpy as np

from devgraph.backend import Copy, Kernel, Memset, Site, Source
from tests.interrupts import interrupts

ADD = """kernel void add(global int *y, global const int *x, int a) {
    y[get_global_id(0)] = x[get_global_id(0)] + a;
}"""
NUMBERS = np.arange(12, dtype=np.int32)
IN_BACKENDS = ("/backends/", "/devgraph/backend/", "contextlib")


def packed(*numbers):
    return np.int32(numbers).tobytes()


class Bench:
    """A driver with a few buffers and one kernel."""

    def __init__(self, driver):
        self.driver = driver
        self.module = driver.compile(Source(ADD))
        self.x, self.y, self.z = (driver.allocate(NUMBERS.nbytes) for _ in range(3))
        self.pinned = driver.allocate_pinned(NUMBERS.nbytes)
        driver.upload(self.x, NUMBERS)

    def add(self, dest, step, deps=()):
        handle = self.module.kernels["add"].handle
        return Kernel(handle, (3, 1, 1), (4, 1, 1), (dest, self.x), (packed(step),), deps)

    def build(self, step):
        """Returns a graph with two branches, which leaves `NUMBERS + step` in `y` and `z`."""
        nodes = [
            Memset(self.z, packed(7), 12),
            self.add(self.y, step),
            self.add(self.z, step, (0,)),
        ]
        return self.driver.graphs.build([*nodes, Copy(self.z, self.y, 4, (1, 2))])

    def read(self, address):
        self.driver.download(host := np.empty_like(NUMBERS), address)
        return host.tolist()

    def check(self, step):
        """Two new graphs, which must share no state, and then an eager launch give right bytes."""
        graphs = {each: self.build(each) for each in (step, step + 1)}
        for each, graph in graphs.items():
            graph.launch(each == step)
            assert self.read(self.y) == self.read(self.z) == list(NUMBERS + each)
            graph.close()
        self.driver.launch(self.add(self.y, -step))
        assert self.read(self.y) == list(NUMBERS - step)

    def close(self):
        self.driver.fence().wait()
        self.module.close()
        for address in (self.x, self.y, self.z, self.pinned):
            self.driver.free(address)


def patch(bench, graph):
    graph.set_buf(1, 0, bench.z)
    graph.set_val(1, 0, packed(5))
    graph.set_launch_dims(2, (1, 1, 1), (4, 1, 1))
    graph.set_params(1)
    graph.set_params(2)
    graph.bind([Site(1, "buf", 0)])(bench.y)
    graph.commit()
    graph.launch(False)


EAGER = {
    "launch": lambda b: b.driver.launch(b.add(b.y, 1)),
    "copy": lambda b: (b.driver.copy(b.pinned, b.x, 48), b.driver.copy(b.y, b.pinned, 48)),
    "fill": lambda b: b.driver.fill(b.y, packed(1), 12),
    "fill with a kernel": lambda b: b.driver.fill(b.y, packed(1, 2, 3), 4),
    "transfer": lambda b: (b.driver.upload(b.y, NUMBERS), b.read(b.y)),
    "wait": lambda b: b.driver.fence().wait(),
    "allocate": lambda b: (
        b.driver.free(b.driver.allocate(8)),
        b.driver.free(b.driver.allocate_pinned(8)),
    ),
    "build": lambda b: b.build(0),
}
ON_A_GRAPH = {
    "launch": lambda b, graph: graph.launch(False),
    "launch and wait": lambda b, graph: graph.launch(True),
    "patch": patch,
    "close": lambda b, graph: graph.close(),
}


def check_eager(bench, action, check_thread):
    action(bench)  # Compiles what it needs, so that the compiler's lines are not among the places.
    for run, interrupt in enumerate(interrupts(within=IN_BACKENDS)):
        interrupt(partial(action, bench))
        check_thread()
        bench.check(run)


def check_on_a_graph(bench, action, check_thread):
    bench.check(0)
    other = bench.build(-1)
    for run, interrupt in enumerate(interrupts(within=IN_BACKENDS)):
        graph = bench.build(0)
        interrupt(partial(action, bench, graph))
        check_thread()
        bench.driver.fence().wait()
        graph.close()
        bench.check(run)
        other.launch(False)
        assert bench.read(bench.z) == list(NUMBERS - 1)
    other.close()
