"""The workloads that merging.py times, most of them borrowed from examples and other benchmarks.

A case is a function of a device. It builds its graph with a `GraphBuilder`, and returns that graph
or a function that runs it. The results are in the buffers that it made with `zeros` and `asarray`,
or in the array that the function returns.
"""

import itertools
import math
import runpy
from functools import partial
from pathlib import Path

import numpy as np

import devgraph as dg
from devgraph import lazy
from devgraph.cli import demo, workloads
from tests.benchmarks import check, cpu, engine, shapes, sizes

NODES = 256
SOURCE = """
kernel void saxpy(global float *y, global const float *x, float a, int n) {
    int i = get_global_id(0);
    if (i < n) y[i] += a * x[i];
}

kernel void stencil(global float *y, global const float *x, int n) {
    int i = get_global_id(0);
    if (i > 0 && i < n - 1) y[i] = 0.3f * x[i - 1] + 0.4f * x[i] + 0.3f * x[i + 1];
}

kernel void count_down(global int *left) { --*left; }
"""


def example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / f"docs/examples/{name}.py"))


def floats(dev, n, seed=0):
    return dev.asarray(np.random.default_rng(seed).random(n, np.float32))


def saxpys(dev, n=256, nodes=NODES, outputs=1, alike=True):
    """A chain, or as many independent chains as there are `outputs`.

    Nodes that are all `alike` share one row of a merged kernel's table.
    """
    saxpy, b = dev.compile(SOURCE)["saxpy"], dg.GraphBuilder(dev)
    x, a = b.param("x", floats(dev, n)), b.param("a", 0.3)
    ys = [floats(dev, n, 1 + at) for at in range(outputs)] * (nodes // outputs)
    for at, y in enumerate(ys):
        b.add_kernel(saxpy, y, x, a if alike else 1 / (1 + at), n, grid=n // 256, block=256)
    return b.build()


def stencils(dev, n=1024, nodes=NODES):
    stencil, b = dev.compile(SOURCE)["stencil"], dg.GraphBuilder(dev)
    fields = floats(dev, n), floats(dev, n, 1)
    for at in range(nodes):
        b.add_kernel(stencil, fields[at % 2], fields[1 - at % 2], n, grid=n // 256, block=256)
    return b.build()


def countdown(dev, passes=500, kind="while"):
    """Each pass is a saxpy on 256 floats, and takes 1 from a counter."""
    program, b = dev.compile(SOURCE), dg.GraphBuilder(dev)
    x, y, left = floats(dev, 256), floats(dev, 256, 1), dev.zeros(1, np.int32)

    def one_pass(b):
        b.add_kernel(program["saxpy"], y, x, 0.3, 256, grid=1, block=256)
        b.add_kernel(program["count_down"], left, grid=1, block=1)

    b.add_memset(left, passes)
    if kind == "while":
        b.add_while(left, one_pass)
    elif kind == "repeat":
        b.add_repeat(passes, one_pass)
    else:
        for _ in range(passes):
            one_pass(b)
            if kind == "host steps":
                b.add_host(lambda y: None, y)
    return b.build()


def wave(dev):
    (graph, fields), frames = check.wave(dev), itertools.count()

    def run():
        frame = next(frames)
        start = frame * demo.STEPS * demo.DT
        graph.replay(before=fields[frame % 2], now=fields[1 - frame % 2], time=start)

    return run


def flow(dev, n):
    """The first steps from rest, since later ones take fewer cycles."""
    fluid = example("flow")["Flow"](dev, n)

    def run():
        for field in (fluid.u, fluid.v, fluid.p):
            dev.memset(field, 0.0)
        for _ in range(4):
            fluid.graph.replay()

    return run


def conjugate_gradient(dev):
    names = example("conjugate_gradient")
    rhs = np.random.default_rng(0).normal(size=names["N"]).astype(np.float32)
    start = [0 * rhs, rhs, rhs, np.zeros(1, np.int32)]
    buffers = [dev.asarray(array) for array in start]
    graph = dg.Graph.create(dev, names["record"], dev.compile(names["SOURCE"]), *buffers)

    def run():
        for buffer, array in zip(buffers, start, strict=True):
            buffer.write(array)
        graph.replay(tolerance=1e-5 * float(np.linalg.norm(rhs)))

    return run


def decode_loop(dev):
    names = example("decode_loop")
    defines = {name: names[name] for name in ("WIDTH", "VOCABULARY", "STOP")}
    shape, limit = (2, names["VOCABULARY"], names["WIDTH"]), names["CAPACITY"]
    model = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    buffers = *map(dev.asarray, model), dev.zeros(limit + 1, np.int32), dev.zeros(1, np.int32)
    program = dev.compile(names["SOURCE"], defines=defines)
    graph = dg.Graph.create(dev, names["record"], program, *buffers)
    return partial(graph.replay, first=1, limit=limit)


def double_buffering(dev):
    """The example's graph and its two pairs of pinned buffers, which take turns."""
    names = example("double_buffering")
    slots = [[dev.pinned(names["SIZE"], np.float32) for _ in range(2)] for _ in range(2)]
    for seed, (incoming, _) in enumerate(slots):
        incoming.write(np.random.default_rng(seed).random(names["SIZE"], np.float32))
    graph = dg.Graph.create(dev, names["record"], dev.compile(names["SOURCE"])["smooth"], *slots[0])

    def run():
        for incoming, outgoing in slots * (names["BATCHES"] // 2):
            graph.replay(incoming=incoming, outgoing=outgoing)
        dev.synchronize()
        return np.array([outgoing.numpy() for _, outgoing in slots])

    return run


def compiled(dev, function, args):
    """`args` are NumPy arrays, and dicts of them."""

    def placed(arg):
        if isinstance(arg, dict):
            return {name: placed(array) for name, array in arg.items()}
        return lazy.asarray(arg, device=dev)

    call, args = lazy.compile(function), [placed(arg) for arg in args]
    call.lower(*args)
    return partial(call, *args)


def transformer(dev):
    names, rng = example("transformer"), np.random.default_rng(0)
    x = rng.normal(size=(names["TOKENS"], names["WIDTH"])).astype(np.float32)
    args = x, names["make_weights"](rng, names["WIDTH"])
    return compiled(dev, partial(names["block"], heads=names["HEADS"]), args)


def patched(dev):
    graph, values = saxpys(dev), itertools.cycle((0.3, -0.7))
    return lambda: graph.replay(a=next(values))


def spinning(dev, chained):
    """The OpenCL benchmark's 16 long kernels of one work-item, which threads can share."""
    source = """kernel void spin(global uint *y, int rounds) {
        uint value = *y;
        for (int i = 0; i < rounds; i++) value = value * value + 1;
        *y = value;
    }"""
    spin, y, b, deps = (
        dev.compile(source)["spin"],
        dev.zeros(16, np.uint32),
        dg.GraphBuilder(dev),
        [],
    )
    for at in range(16):
        node = b.add_kernel(spin, y[at : at + 1], 100_000, grid=1, block=1, deps=deps)
        deps = [node] if chained else []
    return b.build()


def kernel_chain(dev, name, size):
    """A kernel of shapes.cl, over 2 of its groups, the square root of their number, or all."""
    launch, b = shapes.LAUNCHES[name](), dg.GraphBuilder(dev)
    whole = [items // block for items, block in zip(launch.size, launch.block, strict=True)]
    total = math.prod(whole)
    groups = {"small": 2, "medium": math.ceil(total**0.5), "large": total}[size]
    grid = (min(groups, whole[0]), max(1, groups // whole[0]))[: len(whole)]
    args = [dev.asarray(arg) if isinstance(arg, np.ndarray) else arg for arg in launch.args]
    if name in ("reduction", "histogram", "grid_stride"):  # These cover n with any grid.
        args[-1] = args[-1] * groups // total
    kernel = dev.compile(shapes.SOURCE, kernels=[name])[name]
    out = dev.zeros(launch.expected.shape, launch.expected.dtype)
    for _ in range(4 if size == "large" else 16):
        b.add_kernel(kernel, out, *args, grid=grid, block=launch.block)
    return b.build()


def examples():
    for case in (conjugate_gradient, decode_loop, double_buffering, transformer):
        yield case.__name__, case
    yield "flow, 16 x 16", partial(flow, n=16)


def bench():
    for shape, n in itertools.product(workloads.SHAPES, (1, 10, 100, 10_000)):
        yield f"{shape} of {n}", lambda dev, s=shape, n=n: workloads.Workload(dev, s, n).build(3)


def benchmarks():
    yield "a patched chain", patched
    for n in (256, 65536):
        yield f"shifted, {n} floats", partial(cpu.our_chain, n=n, nodes=NODES, name="shifted")
    for kind in ("repeat", "unrolled", "host steps"):
        yield f"countdown, {kind}", partial(countdown, passes=100, kind=kind)
    for chained in (False, True):
        yield f"spin, {'chained' if chained else 'independent'}", partial(spinning, chained=chained)
    for record in (engine.Recorder.diamonds, engine.Recorder.writers_then_readers):
        yield record.__name__, lambda dev, r=record: r(engine.Recorder(dev), 1000, False)[0]
    for case in sizes.CASES:
        yield f"size=, {case[0]} of {case[1]}", lambda dev, c=case: sizes.chain(dev, *c, True)[0]


def arrays():
    try:
        from tests.benchmarks.lazy import CASES
    except ImportError as error:
        print(f"  left out: {error.name} is missing")
        return
    for title, (function, make_args) in CASES.items():
        yield title, partial(compiled, function=partial(function, lazy), args=make_args())


def kernels(size):
    return ((name, partial(kernel_chain, name=name, size=size)) for name in shapes.LAUNCHES)
