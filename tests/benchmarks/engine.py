"""The engine's own costs: growth with size, memory a node, cache hits, patches and start-up."""

import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path
from timeit import timeit

import numpy as np

import devgraph as dg

SOURCE = """
__kernel void saxpy(__global float *y, __global const float *x, float a, int n) {
    int i = get_global_id(0);
    if (i < n) y[i] += a * x[i];
}
"""
WIDTH = 256


class Recorder:
    """Each method records `count` nodes, and returns the graph and a test of its result."""

    def __init__(self, dev):
        self.dev = dev
        self.saxpy = dev.compile(SOURCE)["saxpy"]
        self.ones = dev.asarray(np.ones(WIDTH, np.float32))

    def add(self, b, y, x, a=1.0, n=WIDTH, deps=None):
        return b.add_kernel(self.saxpy, y, x, a, n, grid=1, block=WIDTH, deps=deps)

    def chain(self, count, explicit):
        b, y = dg.GraphBuilder(self.dev), self.dev.zeros(WIDTH, np.float32)
        a, last = b.param("a", 1.0), []
        for _ in range(count):
            last = [self.add(b, y, self.ones, a, deps=last if explicit else None)]
        return b.build(), lambda: (y.numpy() == count).all()

    def diamonds(self, count, explicit):
        b, last = dg.GraphBuilder(self.dev), []
        top, left, right = (self.dev.zeros(WIDTH, np.float32) for _ in range(3))
        for _ in range(count // 4):
            fork = [self.add(b, top, self.ones, deps=last if explicit else None)]
            sides = [
                b.add_copy(side, top, deps=fork if explicit else None) for side in (left, right)
            ]
            last = [b.add_empty(deps=sides)]
        return b.build(), lambda: (right.numpy() == count // 4).all()

    def writers_then_readers(self, count, explicit):
        b, half = dg.GraphBuilder(self.dev), count // 2
        whole, out = self.dev.zeros(half, np.float32), self.dev.zeros(half, np.float32)
        roots = [] if explicit else None
        writers = [self.add(b, whole[i : i + 1], self.ones, 2, 1, roots) for i in range(half)]
        join = [b.add_empty(deps=writers)] if explicit else None
        for i in range(half):
            self.add(b, out[i : i + 1], whole, 3, 1, join)
        return b.build(), lambda: (out.numpy() == 6).all()


def seconds(work):
    gc.collect()
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def engine_bytes(work):
    """What a built graph keeps of the memory that the core's own files allocated."""
    gc.collect()
    tracemalloc.start()
    kept = work()
    gc.collect()
    snapshot, peak = tracemalloc.take_snapshot(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    del kept
    sizes = {each.traceback[0].filename: each.size for each in snapshot.statistics("filename")}
    sizes.pop(dg.backend.native.__file__, None)  # Tapes belong to the backend.
    core = f"{Path(dg.__file__).parent}{os.sep}", "<string>"
    return sum(size for name, size in sizes.items() if name.startswith(core)), peak


def growth(recorder, small=10_000, large=100_000):
    print(f"Building {large:,} nodes against {small:,} (targets: 13 times, 2,048 bytes a node)")
    for shape in (recorder.chain, recorder.diamonds, recorder.writers_then_readers):
        for explicit in (False, True):
            times = {small: [], large: []}
            for count in (small, large, small) * 2:
                taken, (graph, is_right) = seconds(partial(shape, count, explicit))
                times[count].append(taken)
                if len(times[count]) == 1:
                    graph.replay(wait=True)
                    assert is_right()
                del graph
            little, big = (statistics.median(times[count]) for count in (small, large))
            print(
                f"  {shape.__name__:<21}{'explicit' if explicit else 'inferred':<9}"
                f"time {big / little:5.1f}x ({big / large * 1e6:.0f} us a node)"
            )
        (_, low), (kept, high) = (engine_bytes(partial(shape, n, False)) for n in (small, large))
        print(f"  {'':<21}inferred peak memory {high / low:.1f}x, {kept / large:.0f} bytes a node")


def cache_hits(recorder):
    def record(b, y, p, q, r, count):
        for node in range(count):
            recorder.add(b, y, (p, q, r)[node % 3])

    dev, cache = recorder.dev, dg.GraphCache()
    inputs = [dev.asarray(np.ones(WIDTH, np.float32)) for _ in range(4)]

    def create(count, cache, repeats):
        start = time.perf_counter()
        for _ in range(repeats):
            dg.Graph.create(dev, record, *inputs, count, cache=cache)
        return (time.perf_counter() - start) / repeats

    for count in (100, 10_000):
        create(count, cache, 1)
    rounds = [
        (create(100, None, 3), create(100, cache, 200), create(10_000, cache, 200))
        for _ in range(15)
    ]
    miss, hit, large_hit = (statistics.median(column) for column in zip(*rounds, strict=True))
    dg.Graph.create(dev, record, *inputs, 100, cache=cache).replay()
    assert (inputs[0].numpy() == 101).all()
    assert cache.stats.misses == 2
    print(
        f"A cache hit: {hit * 1e6:.1f} us, 1/{miss / hit:.0f} of building 100 nodes (target: 1/20);"
        f" {large_hit / hit:.2f} times that at 10,000 nodes (target: about 1)"
    )


def one_of_many(dev, few=100, many=10_000):
    """Times a patch of one buffer parameter, without the launch, whose nodes grow with them."""

    def patcher(count, views, rotate):
        whole = dev.zeros(2 * count, np.float32)
        buffers = [whole[i : i + 1] if views else dev.zeros(1) for i in range(2 * count)]
        b = dg.GraphBuilder(dev)
        for i in range(count):
            b.add_memset(b.param(f"p{i}", buffers[i]), i + 1)
        graph = b.build()
        chosen = range(few) if rotate else [0] * few
        patches = [{f"p{i}": buffers[i + side]} for side in (0, count) for i in chosen]
        patches = patches if rotate else patches[::few] * few
        loaded = graph._core.instance.loaded
        launch, loaded.launch = loaded.launch, lambda wait: None

        def patch():
            for each in patches:
                graph.replay(**each)

        def is_right():
            launch(True)
            return graph.stats.instantiations == 1 and buffers[count].numpy()[0] == 1

        return patch, is_right

    print(f"Patching one buffer parameter among {many:,} against {few} (target: 3 times)")
    for views in (False, True):
        for rotate in (False, True):
            sides = [patcher(count, views, rotate) for count in (few, many)]
            rounds = [
                [timeit(patch, number=1) / (2 * few) for patch, _ in sides] for _ in range(15)
            ]
            small, large = map(statistics.median, zip(*rounds, strict=True))
            assert all(is_right() for _, is_right in sides)
            print(
                f"  {'views of one buffer' if views else 'separate buffers':<21}"
                f"{'100 in turn' if rotate else 'the same one':<14}"
                f"{large / small:.2f}x ({large * 1e6:.1f} us)"
            )


def start_up():
    def run(code):
        timed = f"import time; t = time.perf_counter(); {code}; print(time.perf_counter() - t)"
        return float(subprocess.check_output([sys.executable, "-c", timed], env=env))

    ours = "import devgraph; devgraph.device('cpu')"
    # Both sides get compiled bytecode, as they have once installed. The first round writes it.
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        rounds = [(run("import numpy"), run(ours)) for _ in range(12)][1:]
    numpy, opened = (statistics.median(column) for column in zip(*rounds, strict=True))
    print(
        f"Importing devgraph and opening cpu: {opened * 1e3:.0f} ms, "
        f"{opened / numpy:.2f} times importing NumPy (target: 2)"
    )


if __name__ == "__main__":
    recorder = Recorder(dg.device(sys.argv[1] if sys.argv[1:] else "cpu"))
    print(recorder.dev)
    start_up()
    cache_hits(recorder)
    one_of_many(recorder.dev)
    growth(recorder)
