"""Replay on OpenCL beside a hand-written C loop and PyOpenCL, on the same driver.

Usage: python tests/benchmarks/opencl.py [DEVICE]
"""

import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pyopencl as cl

import devgraph as dg

NODES = SIZE = 256
SOURCE = """
__kernel void saxpy(__global float *y, __global const float *x, float a, int n) {
    int i = get_global_id(0);
    if (i < n) y[i] = a * x[i] + y[i];
}
__kernel void spin(__global uint *y, int rounds) {
    uint value = *y;
    for (int i = 0; i < rounds; i++) value = value * value + 1;
    *y = value;
}
"""
C_LOOP = """
#include <stddef.h>
int loop(int (*enqueue)(void *, void *, unsigned, size_t *, size_t *, size_t *, unsigned, void *,
                        void *),
         int (*finish)(void *), void *queue, void *kernel, int count, size_t size) {
    for (int i = 0; i < count; i++) {
        int status = enqueue(queue, kernel, 1, 0, &size, &size, 0, 0, 0);
        if (status) return status;
    }
    return finish(queue);
}
"""


def native_loop():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "loop.so")
        command = [os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC", "-xc", "-", "-o", path]
        subprocess.run(command, input=C_LOOP.encode(), check=True)
        loop = ctypes.CDLL(str(path)).loop
    loop.argtypes = [ctypes.c_void_p] * 4 + [ctypes.c_int, ctypes.c_size_t]
    return loop


def context_on(dev):
    """Returns a PyOpenCL context on the same driver as a devgraph device."""
    device = next(
        device
        for platform in cl.get_platforms()
        for device in platform.get_devices()
        if dev.description.startswith(f"{device.name.strip()} (")
        and dev.description.split()[-1].rstrip(")") in device.driver_version
    )
    return cl.Context([device])


def peers(dev):
    """Yields a name, a function that runs the chain and waits, and one that reads its result."""
    context = context_on(dev)
    queue, program = cl.CommandQueue(context), cl.Program(context, SOURCE).build()
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    size, loader, loop = (SIZE,), ctypes.CDLL(cl._cl.__file__), native_loop()

    def prepare(count):
        y, x = (cl.Buffer(context, flags, hostbuf=np.full(SIZE, v, np.float32)) for v in (0, 1))
        buffers = y, x  # A kernel object does not keep its arguments alive.
        kernels = [cl.Kernel(program, "saxpy") for _ in range(count)]
        for kernel in kernels:
            kernel.set_args(y, x, np.float32(1), np.int32(SIZE))

        def read():
            cl.enqueue_copy(queue, result := np.empty(SIZE, np.float32), buffers[0])
            return result

        return buffers, kernels, read

    _, (c_kernel,), read = prepare(1)

    def c_loop():
        calls = loader.clEnqueueNDRangeKernel, loader.clFinish
        assert loop(*calls, queue.int_ptr, c_kernel.int_ptr, NODES, SIZE) == 0

    yield "C loop", c_loop, read
    _, bound, read = prepare(NODES)

    def pre_bound():
        for kernel in bound:
            cl.enqueue_nd_range_kernel(queue, kernel, size, size)
        queue.finish()

    yield "PyOpenCL, pre-bound", pre_bound, read
    (y, x), (saxpy,), read = prepare(1)

    def plain():
        for _ in range(NODES):
            saxpy(queue, size, size, y, x, np.float32(1), np.int32(SIZE))
        queue.finish()

    yield "PyOpenCL, plain", plain, read


def record_chain(dev, saxpy, y, x, count=NODES):
    builder = dg.GraphBuilder(dev)
    a = builder.param("a", 1.0)
    for _ in range(count):
        builder.add_kernel(saxpy, y, x, a, SIZE, grid=1, block=SIZE)
    return builder.build()


def ours(dev, saxpy):
    x = dev.asarray(np.ones(SIZE, np.float32))
    replayed, patched, eager = (dev.zeros(SIZE, np.float32) for _ in range(3))
    graph, patched_graph = (record_chain(dev, saxpy, y, x) for y in (replayed, patched))
    yield "replay", lambda: graph.replay(wait=True), replayed.numpy
    values = [0.0, 2.0]

    def patch_and_replay():
        values.reverse()
        patched_graph.replay(a=values[0], wait=True)

    yield "patch and replay", patch_and_replay, patched.numpy

    def launches():
        for _ in range(NODES):
            dev.launch(saxpy, eager, x, 1.0, SIZE, grid=1, block=SIZE)
        dev.synchronize()

    yield "eager launches", launches, eager.numpy


def measure(runs, rounds, burst):
    """Returns each run's seconds. They take turns, so that drift in the machine hits all alike."""
    seconds = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            for _ in range(burst):
                start = time.perf_counter()
                run()
                seconds[name].append(time.perf_counter() - start)
    return seconds


def report(seconds, nodes):
    medians = {}
    for name, times in seconds.items():
        low, medians[name], high = (part / nodes * 1e6 for part in statistics.quantiles(times))
        print(f"  {name:24} {medians[name]:8.2f} us a node  (quartiles {low:.2f} to {high:.2f})")
    return medians


def figure(what, ratio, note=""):
    print(f"  {what:44} {ratio:6.2f}{note}")


def verdict(what, ratio, limit, at_most):
    holds = ratio <= limit if at_most else ratio >= limit
    target = f"at {'most' if at_most else 'least'} {limit}"
    figure(what, ratio, f"  ({target}: {'holds' if holds else 'MISSED'})")


def chain(dev, saxpy):
    print(f"A chain of {NODES} kernels over {SIZE} floats, from the call to the finished result")
    entries = [*peers(dev), *ours(dev, saxpy)]
    runs = {name: run for name, run, _ in entries}
    warm_up, rounds, burst = 24, 30, 5
    measure(runs, 1, warm_up)
    times = report(measure(runs, rounds, burst), NODES)
    for name, _, read in entries:
        np.testing.assert_array_equal(read(), NODES * (warm_up + rounds * burst), name)

    x, y = dev.zeros(SIZE, np.float32), dev.zeros(SIZE, np.float32)
    build = {"record and build": lambda: record_chain(dev, saxpy, y, x)}
    times |= report(measure(build, 1, 30), NODES)
    replay, plain = times["replay"], times["PyOpenCL, plain"]
    verdict("replay / C loop", replay / times["C loop"], 1.15, True)
    verdict("plain PyOpenCL / replay", plain / replay, 6, False)
    # This has no target, since both are close to the driver's own cost for a command.
    for name in ("replay", "C loop"):
        figure(f"pre-bound PyOpenCL / {name}", times["PyOpenCL, pre-bound"] / times[name])
    verdict("patch and replay / replay", times["patch and replay"] / replay, 1.25, True)
    verdict("record and build / plain PyOpenCL launch", times["record and build"] / plain, 2, True)


def branches(dev, spin):
    print("16 kernels of one work-item each: independent, and chained")
    outputs = {name: dev.zeros(16, np.uint32) for name in ("independent", "chained")}
    runs = {}
    for name, y in outputs.items():
        builder, deps = dg.GraphBuilder(dev), []
        for at in range(16):
            node = builder.add_kernel(spin, y[at : at + 1], 100_000, grid=1, block=1, deps=deps)
            deps = [node] if name == "chained" else []
        runs[name] = partial(builder.build().replay, wait=True)
    measure(runs, 1, 30)
    times = report(measure(runs, 10, 3), 16)
    np.testing.assert_array_equal(*(y.numpy() for y in outputs.values()))
    figure("chained / independent", times["chained"] / times["independent"])


def growth(dev, saxpy):
    print("Recording and building a chain")
    x, y = dev.asarray(np.ones(SIZE, np.float32)), dev.zeros(SIZE, np.float32)
    seconds = {}
    for count in (10_000, 100_000):
        start = time.perf_counter()
        with record_chain(dev, saxpy, y, x, count) as graph:
            seconds[count] = time.perf_counter() - start
            graph.replay(wait=True)
        print(f"  {count:7,} nodes {seconds[count] / count * 1e6:19.2f} us a node")
    np.testing.assert_array_equal(y.numpy(), 110_000)
    verdict("100,000 nodes / 10,000 nodes", seconds[100_000] / seconds[10_000], 13, True)
    tracemalloc.start()
    with record_chain(dev, saxpy, y, x, 5000):
        peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    verdict("peak KiB a node, outside the driver", peak / 5000 / 1024, 2, True)


def main():
    dev = dg.device(sys.argv[1] if len(sys.argv) > 1 else "opencl")
    print(f"{dev.name}: {dev.description}")
    program = dev.compile(SOURCE)
    chain(dev, program["saxpy"])
    branches(dev, program["spin"])
    growth(dev, program["saxpy"])


if __name__ == "__main__":
    main()
