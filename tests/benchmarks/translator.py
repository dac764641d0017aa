"""Time from new source to a first result on `cpu` and on PoCL, and the translation's part in it."""

import os
import statistics
import tempfile
import time

import numpy as np

import devgraph as dg
from devgraph.backend import Source
from devgraph.compiler.read.parser import read_unit
from devgraph.compiler.write.cxx.target import Target
from devgraph.compiler.write.cxx.writer import CxxWriter

REPEATS = 5
KERNEL = """
__kernel void saxpy(__global float *y, __global const float *x, int n) {
    int i = get_global_id(0);
    if (i < n) y[i] += %d.0f * x[i];
}
"""


def first_result(device, factor):
    x, y = device.asarray(np.ones(256, np.float32)), device.zeros(256, np.float32)
    start = time.perf_counter()
    device.launch(device.compile(KERNEL % factor)["saxpy"], y, x, 256, grid=4, block=64)
    result = y.numpy()
    seconds = time.perf_counter() - start
    assert (result == factor).all()
    return seconds


def translation(factor):
    start = time.perf_counter()
    text = CxxWriter(read_unit(Source(KERNEL % factor)), Target.CPU).program()
    seconds = time.perf_counter() - start
    assert "saxpy" in text
    return seconds


def main():
    cpu, pocl = dg.device("cpu"), dg.device("opencl")
    ways = {
        "translation alone": translation,
        "cpu": lambda factor: first_result(cpu, factor),
        "PoCL": lambda factor: first_result(pocl, factor),
    }
    # The first round loads the compilers.
    rounds = [[way(factor) for way in ways.values()] for factor in range(2, REPEATS + 3)][1:]
    times = dict(zip(ways, zip(*rounds, strict=True), strict=True))
    for name, seconds in times.items():
        median = statistics.median(seconds)
        print(
            f"{name:18} {median * 1e3:7.1f} ms ({min(seconds) * 1e3:.1f} to "
            f"{max(seconds) * 1e3:.1f}), {median / statistics.median(times['PoCL']):.3f} of PoCL"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DEVGRAPH_CACHE_DIR"] = os.path.join(folder, "devgraph")
        os.environ["POCL_CACHE_DIR"] = os.path.join(folder, "pocl")
        main()
