"""Launches by `size` beside the same kernels with their own guards.

Run `python -m tests.benchmarks.sizes [BACKEND]`. Every result is checked.
"""

import os
import sys
import time

import numpy as np

import devgraph as dg

SOURCE = """
kernel void saxpy(global float *y, global const float *x, int n) {
    int i = get_global_id(0);
    GUARD(i < n) y[i] += 0.5f * x[i];
}

kernel void smooth(global float *y, global const float *x, int n) {
    int c = get_global_id(0), r = get_global_id(1), w = n + 2, i = (r + 1) * w + c + 1;
    GUARD(c < n && r < n) y[i] = 0.25f * (x[i - 1] + x[i + 1] + x[i - w] + x[i + w]);
}
"""
# The kernel, its n, the block, and how many launches the graph holds.
CASES = [
    ("saxpy", 250, (256,), 256),
    ("saxpy", 1_000_003, (256,), 8),
    ("smooth", 1001, (64, 4), 8),
]


def chain(dev, name, n, block, count, by_size):
    guard = {"GUARD(test)": "" if by_size else "if (test)"}
    kernel, length = dev.compile(SOURCE, defines=guard)[name], (n + 2) ** len(block)
    x, y = dev.asarray(np.random.default_rng(0).random(length, np.float32)), dev.zeros(length)
    b = dg.GraphBuilder(dev)
    extent = {"size": [n] * len(block)} if by_size else {"grid": [-(-n // k) for k in block]}
    for _ in range(count):
        b.add_kernel(kernel, y, x, n, block=block, **extent)
    return b.build(), y


def main():
    os.environ |= {"DEVGRAPH_CPU_THREADS": "1", "POCL_MAX_PTHREAD_COUNT": "1"}
    print("The target for a launch by size is the time of the same kernel with its own guard.")
    for dev in dg.devices(*sys.argv[1:]):
        for name, n, block, count in CASES:
            pairs = [chain(dev, name, n, block, count, by_size) for by_size in (True, False)]
            best = [np.inf, np.inf]
            for _ in range(40):
                for side, (graph, _) in enumerate(pairs):
                    start = time.perf_counter()
                    graph.replay(wait=True)
                    best[side] = min(best[side], time.perf_counter() - start)
            np.testing.assert_array_equal(*(y.numpy() for _, y in pairs))
            print(f"{dev.name}, {name} of {n}: {best[0] / best[1]:.2f} of its guarded twin's time")


if __name__ == "__main__":
    main()
