"""One chain of small kernels through devgraph and every peer, in one run, with a chart.

Run `python -m tests.benchmarks.peers [CHART.svg]`. Every result is checked.
"""

import os
import statistics
import sys

import numpy as np

import devgraph as dg
from tests.benchmarks import cpu, opencl

NODES, SIZE = 256, 256


def tinygrad_chain():
    os.environ["DEV"] = "CPU"
    from tinygrad import Tensor, TinyJit

    x, y = (Tensor(np.full(SIZE, value, np.float32)).realize() for value in (1, 0))

    @TinyJit
    def chain(y, x):
        for _ in range(NODES):
            y.assign(y + 3 * x).realize()

    for _ in range(3):
        chain(y, x)
    np.testing.assert_array_equal(y.numpy(), 9 * NODES)
    return lambda: (chain(y, x), y.numpy())


def jax_chain():
    import jax

    @jax.jit
    def chain(y, x):
        # A loop keeps the steps apart. Unrolled, XLA would fuse them into one kernel.
        return jax.lax.fori_loop(0, NODES, lambda _, y: y + 3 * x, y)

    x, y = jax.numpy.ones(SIZE), jax.numpy.zeros(SIZE)
    np.testing.assert_array_equal(chain(y, x), 3 * NODES)
    return lambda: chain(y, x).block_until_ready()


def ways():
    pocl = dg.device("opencl")
    on_cpu, on_pocl = (cpu.our_chain(dev, SIZE, NODES) for dev in (dg.device("cpu"), pocl))
    yield "devgraph, cpu", on_cpu.replay
    yield "devgraph, OpenCL", lambda: on_pocl.replay(wait=True)
    for name, run, read in opencl.peers(pocl):
        run()
        np.testing.assert_array_equal(read(), NODES)
        # `read` holds the buffers, which the kernel objects do not.
        yield name.replace("C loop", "C loop, OpenCL"), lambda run=run, alive=read: run()
    yield "Warp, captured graph", cpu.warp_chain(SIZE)
    yield "tinygrad, TinyJit", tinygrad_chain()
    yield "JAX, one compiled loop", jax_chain()


def draw(medians, path):
    import matplotlib

    matplotlib.use("agg")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "devgraph"})
    from matplotlib import pyplot

    names = sorted(medians, key=medians.get, reverse=True)
    colours = ["#2563eb" if name.startswith("devgraph") else "#9ca3af" for name in names]
    figure, axes = pyplot.subplots(figsize=(7.5, 3.3), layout="constrained")
    bars = axes.barh(names, [medians[name] for name in names], color=colours, log=True)
    axes.bar_label(bars, fmt="%.3g", padding=3)
    axes.set_xlabel("microseconds a kernel (log scale; shorter is better)")
    axes.set_title(f"A chain of {NODES} kernels on {SIZE} floats, on a CPU", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.1)
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.endswith("svg") else None)


def main(chart=None):
    times = cpu.race(**dict(ways()))
    print(f"Microseconds a kernel; OpenCL is {dg.device('opencl').description}")
    medians = {}
    for name, rounds in times.items():
        low, medians[name], high = (1e6 * q / NODES for q in statistics.quantiles(rounds, n=4))
        print(f"  {name:<26}{medians[name]:9.3f}  (quartiles {low:.3f} to {high:.3f})")
    if chart:
        draw(medians, chart)


if __name__ == "__main__":
    main(*sys.argv[1:])
