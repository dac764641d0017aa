"""The cpu backend beside Warp's captured CPU graph, NumPy and PoCL. Every result is checked.

Run `python tests/benchmarks/cpu.py [chain] [small] [barriers]`. A missing peer is left out.
"""

import statistics
import sys
import time

import numpy as np

import devgraph as dg

NODES = 256
ROUNDS = 15
ROUND_SECONDS = 0.02

SOURCE = """
kernel void saxpy(global float *y, global const float *x, float a, int n) {
    int i = get_global_id(0);
    if (i < n) y[i] += a * x[i];
}

// Not element-wise, so a chain of these cannot run tile by tile.
kernel void shifted(global float *y, global const float *x, float a, int n) {
    int i = get_global_id(0);
    if (i < n) y[i] += a * x[i + 16];
}

kernel void reduce(global float *sums, global const float *x, local float *part, int n) {
    int i = get_global_id(0), me = get_local_id(0);
    part[me] = i < n ? x[i] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int half_size = get_local_size(0) / 2; half_size > 0; half_size >>= 1) {
        if (me < half_size) part[me] += part[me + half_size];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (me == 0) sums[get_group_id(0)] = part[0];
}

#define TILE 16
kernel void product(global float *c, global const float *a, global const float *b, int n) {
    local float left[TILE][TILE], right[TILE][TILE];
    int x = get_local_id(0), y = get_local_id(1);
    int column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int start = 0; start < n; start += TILE) {
        left[y][x] = a[row * n + start + x];
        right[y][x] = b[(start + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++) sum += left[y][k] * right[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * n + column] = sum;
}
"""


def race(**ways):
    """Times each way in turn, round by round. Returns the seconds of one call in each round."""
    repeats = {}
    for name, way in ways.items():
        way()
        start, repeats[name] = time.perf_counter(), 0
        while time.perf_counter() - start < ROUND_SECONDS:
            way()
            repeats[name] += 1
    times = {name: [] for name in ways}
    for _ in range(ROUNDS):
        for name, way in ways.items():
            start = time.perf_counter()
            for _ in range(repeats[name]):
                way()
            times[name].append((time.perf_counter() - start) / repeats[name])
    return times


def report(title, times, per=1):
    print(title)
    for name, rounds in times.items():
        low, median, high = (1e6 * q / per for q in statistics.quantiles(rounds, n=4))
        print(f"  {name:<10}{median:10.3f} us  (quartiles {low:.3f} to {high:.3f})")


def ratio(times, top, bottom, target=""):
    if top in times and bottom in times:
        value = statistics.median(a / b for a, b in zip(times[top], times[bottom], strict=True))
        print(f"  {top} / {bottom}: {value:.2f}" + (f"  (target: {target})" if target else ""))


def our_chain(device, n, nodes, name="saxpy"):
    kernel = device.compile(SOURCE)[name]
    x, y = device.asarray(np.ones(n + 16, np.float32)), device.zeros(n, np.float32)
    builder = dg.GraphBuilder(device)
    a = builder.param("a", 2.0)
    for _ in range(nodes):
        builder.add_kernel(kernel, y, x, a, n, grid=n // 256, block=256)
    graph = builder.build()
    graph.replay(a=3.0)
    np.testing.assert_array_equal(y.numpy(), 3 * nodes)
    return graph


def warp_chain(n):
    try:
        import warp as wp
    except ImportError:
        return None
    wp.config.log_level = wp.LOG_WARNING

    @wp.kernel(enable_backward=False)
    def saxpy(y: wp.array(dtype=float), x: wp.array(dtype=float), a: float):
        i = wp.tid()
        y[i] = a * x[i] + y[i]

    x, y = wp.ones(n, dtype=float, device="cpu"), wp.zeros(n, dtype=float, device="cpu")
    wp.launch(saxpy, n, [y, x, 0.0], device="cpu")
    with wp.ScopedCapture(device="cpu") as capture:
        for _ in range(NODES):
            wp.launch(saxpy, n, [y, x, 3.0], device="cpu")
    wp.capture_launch(capture.graph)
    np.testing.assert_array_equal(y.numpy(), 3 * NODES)
    return lambda alive=(x, y): wp.capture_launch(capture.graph)


def chain(device):
    for n, target in ((256, "at least 4"), (65536, "at least 1.3")):
        ways = {
            "cpu": our_chain(device, n, NODES).replay,
            "shifted": our_chain(device, n, NODES, "shifted").replay,
        }
        if warp := warp_chain(n):
            ways["warp"] = warp
        times = race(**ways)
        report(f"A node of a chain of {NODES} kernels on {n} floats", times, NODES)
        ratio(times, "warp", "cpu", target)
        ratio(times, "warp", "shifted")


def small(device):
    graph = our_chain(device, 256, 1)
    x, y = np.ones(256, np.float32), np.zeros(256, np.float32)
    times = race(replay=lambda: graph.replay(), numpy=lambda: np.add(x, y, y))
    report("One kernel on 256 floats, and numpy.add in place", times)
    ratio(times, "replay", "numpy", "at most 3")

    long = our_chain(device, 256, NODES)

    def plain():
        long.replay()
        long.replay()

    def patched():
        long.replay(a=1.0)
        long.replay(a=-1.0)

    times = race(plain=plain, patched=patched)
    report(f"A chain of {NODES}, and with a new value of the scalar that all use", times, 2)
    ratio(times, "patched", "plain", "at most 1.3")


def reduction(device):
    n, block = 1 << 20, 256
    values = np.random.default_rng(0).integers(0, 100, n).astype(np.float32)
    sums = device.zeros(n // block, np.float32)
    args = (sums, device.asarray(values), dg.Local(4 * block), n)
    graph = one_kernel(device, "reduce", args, n // block, block)
    np.testing.assert_array_equal(sums.numpy(), values.reshape(-1, block).sum(axis=1))
    return graph


def product(device):
    n = 256
    a, b = np.random.default_rng(0).integers(0, 10, (2, n, n)).astype(np.float32)
    c = device.zeros((n, n), np.float32)
    args = (c, device.asarray(a), device.asarray(b), n)
    graph = one_kernel(device, "product", args, (n // 16, n // 16), (16, 16))
    np.testing.assert_array_equal(c.numpy(), np.einsum("ik,kj", a, b))
    return graph


def one_kernel(device, name, args, grid, block):
    builder = dg.GraphBuilder(device)
    builder.add_kernel(device.compile(SOURCE)[name], *args, grid=grid, block=block)
    graph = builder.build()
    graph.replay()
    return lambda: graph.replay(wait=True)


def barriers(device):
    devices = {"cpu": device}
    if dg.backends()["opencl"].available:
        devices["opencl"] = dg.device("opencl")
        print(f"opencl is {devices['opencl']}")
    for title, make in (
        ("A tree reduction of 2^20 floats in groups of 256", reduction),
        ("A tiled product of two 256 x 256 matrices", product),
    ):
        times = race(**{name: make(on) for name, on in devices.items()})
        report(title, times)
        ratio(times, "opencl", "cpu")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (chain, small, barriers)}
    print(dg.device("cpu"))
    for name in sys.argv[1:] or parts:
        parts[name](dg.device("cpu"))
