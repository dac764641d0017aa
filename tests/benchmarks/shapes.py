"""The kernels of shapes.cl on cpu beside PoCL, on one thread, and how compile time grows.

Run `python -m tests.benchmarks.shapes [speed] [growth] [KERNEL...]`. Every result is checked. Times
are the least processor time of several rounds. `OCL_ICD_VENDORS` chooses the release of PoCL. It
runs by its own default method, which is faster than the safe one that `opencl` gives PoCL 7.
"""

import os
import resource
import statistics
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import devgraph as dg

SOURCE = Path(__file__).with_suffix(".cl")
ROUNDS = 15
SIDE = 1024
N = SIDE * SIDE


class Launch(NamedTuple):
    """A zeroed buffer like `expected` precedes `args`. `wrong` is the share that may differ."""

    expected: np.ndarray
    args: tuple
    size: tuple
    block: tuple
    wrong: float = 0


def floats(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def integers(limit, *shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(0, limit, shape).astype(dtype)


def sparse(rows, longest, items_a_row):
    starts = np.concatenate([[0], (1 + integers(longest, rows)).cumsum()]).astype(np.int32)
    values, columns, x = floats(starts[-1]), integers(rows, starts[-1]), floats(rows)
    expected = np.add.reduceat(values * x[columns], starts[:-1])
    return Launch(expected, (values, columns, starts, x, rows), (rows * items_a_row,), (128,))


def taps(image, weights):
    """Returns the weighted sums at the places where all the weights lie on the image."""
    windows = np.lib.stride_tricks.sliding_window_view(image.astype(np.float32), np.shape(weights))
    return np.einsum("yxrc,rc->yx", windows, np.float32(weights))


def nine_taps():
    image = floats(SIDE, SIDE)
    expected = np.pad(taps(image, [[0.2, 0.5, -0.8], [-0.3, 0.6, -0.9], [0.4, 0.7, 0.1]]), 1)
    return Launch(expected, (image, SIDE, SIDE), (SIDE, SIDE), (32, 8))


def half_stencil():
    image = (integers(64, SIDE, SIDE) / 16).astype(np.float16)
    expected = np.pad(taps(image, np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 8), 1)
    return Launch(expected.astype(np.float16), (image, SIDE, SIDE), (SIDE, SIDE), (32, 8))


def product(lanes, block, *scale):
    a, b = floats(2, 256, 256)
    return Launch(a @ b, (a, b, *scale, 256), (256 // lanes, 256), block)


def block_norm():
    x = floats(N // 256, 256)
    expected = x / np.sqrt((x * x).mean(axis=1, keepdims=True) + np.float32(1e-5))
    return Launch(expected, (x, dg.Local(1024), N), (N,), (256,))


def reduction():
    x = floats(N // (64 * 512), 64, 512)
    return Launch(x.sum(axis=(0, 2)), (x, dg.Local(1024), N), (64 * 256,), (256,))


def scan():
    x = integers(100, N // 256, 256, dtype=np.uint32)
    return Launch(x.cumsum(axis=1, dtype=np.uint32), (x, dg.Local(2048)), (N,), (256,))


def transpose():
    x = floats(SIDE, SIDE)
    return Launch(x.T, (x, SIDE, SIDE), (SIDE, SIDE), (16, 16))


def histogram():
    x = integers(256, N, dtype=np.uint8)
    return Launch(np.bincount(x).astype(np.uint32), (x, N), (64 * 256,), (256,))


def bodies():
    places = floats(SIDE, 4)
    steps = places[None, :, :3] - places[:, None, :3]
    scale = places[:, 3] * ((steps * steps).sum(axis=2) + np.float32(0.01)) ** -1.5
    expected = np.pad(np.einsum("ijk,ij->ik", steps, scale), ((0, 0), (0, 1)))
    return Launch(expected, (places, SIDE, 0.01), (SIDE,), (128,))


def convolution():
    image, weights = floats(516, 516), floats(5, 5)
    return Launch(taps(image, weights), (image, weights, 512, 5), (512, 512), (16, 16))


def grid_stride():
    x, y = floats(2, N)
    return Launch(2 * x + y, (x, y, 2.0, N), (64 * 256,), (256,))


def nearest_centre():
    points = 20000
    features = integers(16, 32, points, dtype=np.float32)
    centres = integers(16, 5, 32, dtype=np.float32)
    expected = ((features - centres[:, :, None]) ** 2).sum(axis=1).argmin(axis=0).astype(np.int32)
    return Launch(expected, (features, centres, points, 5, 32), (79 * 256,), (256,))


def cheapest_path():
    wall = integers(10, 20, 200, 256)
    cost = wall[0]
    for row in wall[1:]:
        wide = np.pad(cost, ((0, 0), (1, 1)), "edge")
        cost = np.minimum.reduce([wide[:, :-2], cost, wide[:, 2:]]) + row
    args = (wall, dg.Local(1024), dg.Local(1024), cost.size, len(wall))
    return Launch(cost, args, (cost.size,), (256,))


def escape_time():
    steps = np.arange(256, dtype=np.float32) * np.float32(0.01)
    c = (steps - 2) + 1j * (steps[:, None] - 1.25)
    z, counts = np.zeros_like(c), np.zeros(c.shape, np.int32)
    for _ in range(64):
        inside = abs(z) <= 2
        z, counts = np.where(inside, z * z + c, z), counts + inside
    return Launch(counts, (256, 0.01, 64), (256, 256), (16, 16), wrong=0.002)


LAUNCHES = {
    "sparse_rows": lambda: sparse(8192, 128, 32),
    "sparse_gather": lambda: sparse(65536, 24, 1),
    "nine_taps": nine_taps,
    "half_stencil": half_stencil,
    "float4_product": lambda: product(4, (8, 32)),
    "block_norm": block_norm,
    "tiled_product": lambda: product(1, (16, 16)),
    "plain_product": lambda: product(1, (32, 8), 1.0),
    "reduction": reduction,
    "scan": scan,
    "transpose": transpose,
    "histogram": histogram,
    "bodies": bodies,
    "convolution": convolution,
    "grid_stride": grid_stride,
    "nearest_centre": nearest_centre,
    "cheapest_path": cheapest_path,
    "escape_time": escape_time,
}


def checked_graph(device, kernel, launch):
    out = device.zeros(launch.expected.shape, launch.expected.dtype)
    args = [device.asarray(arg) if isinstance(arg, np.ndarray) else arg for arg in launch.args]
    grid = tuple(size // block for size, block in zip(launch.size, launch.block, strict=True))
    builder = dg.GraphBuilder(device)
    builder.add_kernel(kernel, out, *args, grid=grid, block=launch.block)
    graph = builder.build()
    graph.replay(wait=True)
    slack = 1e-5 * abs(launch.expected).max() * (launch.expected.dtype.kind == "f")
    wrong = 1 - np.isclose(out.numpy(), launch.expected, rtol=0, atol=slack).mean()
    assert wrong <= launch.wrong, f"{kernel.name} on {device}: {wrong:.2%} of the results are wrong"
    return graph


def speed(names):
    devices = [dg.device("cpu")]
    if dg.backends()["opencl"].available:
        devices.append(dg.device("opencl"))
    print("Milliseconds on one thread of", " and of ".join(map(str, devices)))
    programs, ratios = [device.compile(SOURCE, kernels=names) for device in devices], []
    for name in names:
        launch = LAUNCHES[name]()
        graphs = [checked_graph(d, p[name], launch) for d, p in zip(devices, programs, strict=True)]
        rounds = [[replay_seconds(graph) for graph in graphs] for _ in range(ROUNDS)]
        ours, *theirs = np.min(rounds, axis=0)
        ratios += [ours / seconds for seconds in theirs]
        beside = "".join(f"{1e3 * seconds:9.3f}   ratio {ours / seconds:.2f}" for seconds in theirs)
        print(f"  {name:<16}{1e3 * ours:9.3f}{beside}")
    if ratios:
        print(f"  largest ratio: {max(ratios):.2f}  (target against PoCL 7.1: at most 1.25)")
        print(f"  geometric mean: {statistics.geometric_mean(ratios):.2f}  (target: at most 0.7)")


def replay_seconds(graph):
    start = time.process_time()
    graph.replay(wait=True)
    return time.process_time() - start


# For each kind of long kernel: its shorter length, its k-th step, and that step in NumPy.
LONG = {
    "calls of exp": (25, "v += exp(x[i + {k}] - v);", lambda v, x, k: v + np.exp(x - v)),
    "loads in a sum": (100, "+ x[i + {k}]", lambda v, x, k: v + x),
    "statements": (100, "v = v * 0.5f + x[i] * {k};", None),
    "stores": (30, "y[i + 64 * {k}] = v += x[i + {k}];", lambda v, x, k: v + x),
    "branches": (30, "if (x[i + {k}] > 0.5f) v += {k};", lambda v, x, k: v + k * (x > 0.5)),
    "loops": (10, "for (int j = 0; j < n; j++) v += x[i + {k}];", lambda v, x, k: v + x + x),
    "helper calls": (25, "v = mean(v, x[i + {k}]);", lambda v, x, k: (v + x) / 2),
    "barriers": (
        10,
        "t[i] = v + x[i + {k}]; barrier(CLK_LOCAL_MEM_FENCE);"
        "v = t[63 - i]; barrier(CLK_LOCAL_MEM_FENCE);",
        lambda v, x, k: (v + x)[::-1],
    ),
}


def compile_seconds(kind, length):
    """Returns the processor time of Python and of the C++ compiler together."""
    _, step, model = LONG[kind]
    steps = "\n".join(step.format(k=k) for k in range(length))
    source = f"""float mean(float a, float b) {{ return (a + b) / 2; }}
    kernel void k(global float *y, global const float *x, int n) {{
        {"local float t[64];" * ("barrier" in step)}
        int i = get_global_id(0); float v = 0;
        {f"v = v {steps};" if step[0] == "+" else steps}
        y[i] = v;
        // This keeps the disk cache from answering: {time.time_ns()}
    }}"""

    def used():
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    device, start = dg.device("cpu"), used()
    kernel = device.compile(source)["k"]
    seconds = used() - start
    x, y, v = floats(64 + length), device.zeros(64 * length), np.zeros(64, np.float32)
    device.launch(kernel, y, device.asarray(x), 2, grid=1, block=64)
    for k in range(length):
        v = model(v, x[k : k + 64], k) if model else v / 2 + x[:64] * k
    np.testing.assert_allclose(y.numpy()[:64], v, rtol=1e-4)
    return seconds


def growth(kinds):
    print("Seconds to compile a kernel, and one ten times as long  (target: at most 15 times)")
    for kind in kinds:
        length = LONG[kind][0]
        short = min(compile_seconds(kind, length) for _ in range(2))
        long = compile_seconds(kind, 10 * length)
        if long > 15 * short:  # Only a miss is worth the time of a second try.
            long = min(long, compile_seconds(kind, 10 * length))
        print(f"  {length:4} {kind:<16}{short:7.2f}{long:7.2f}   ratio {long / short:.1f}")


if __name__ == "__main__":
    for variable in ("DEVGRAPH_CPU_THREADS", "POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"):
        os.environ[variable] = "1"
    os.environ.setdefault("POCL_WORK_GROUP_METHOD", "loopvec")
    chosen = sys.argv[1:] or ["speed", "growth"]
    for part, names in ((speed, LAUNCHES), (growth, LONG)):
        if some := [name for name in names if name in chosen or part.__name__ in chosen]:
            part(some)
