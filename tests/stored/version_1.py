"""The program that saved the two files of format version 1 beside it. No test runs it.

Every later release must load those files as they are, so never make them again. To keep them
small, their binaries were then taken out, but for that of `shift`.
"""

from pathlib import Path

import numpy as np

import devgraph as dg
from devgraph import lang, lazy

SHIFT = """
#include "step.h"
typedef struct { int a; float b; } pair;
kernel void shift(global int *y, global int *x, int2 by, pair p, local int *room) {
    size_t i = get_global_id(0);
    room[i] = x[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    y[i] = room[(i + 1) % get_local_size(0)] + STEP * by.x + by.y + p.a;
}
"""
COUNT = """
__constant__ int step;
__device__ int total;
template <int N> __global__ void count(int *y) { *y = N * (total += step); }
"""


@lang.kernel
def scale(grid, factor, left):
    i, j = lang.global_id(0), lang.global_id(1)
    assert factor != 13
    grid[i, j] = grid[i, j] * factor + left[0]


@lang.kernel
def count_down(left):
    left[0] -= 1


@lazy.compile
def mix(x, rate):
    chosen = ((rate > 0) & (rate != 7)) ^ ((rate < -5) | (rate > 50))
    return lazy.where(chosen, x * rate, 0), x.astype(lazy.float16) * rate


def record(b, pair):
    dev = b.device
    shift = dev.compile(SHIFT, include_dirs=["."])["shift"]
    memory = dev.asarray(np.arange(12, dtype=np.int32))
    n, factor = b.param("n", 2), b.param("factor", 2)
    p = b.param("p", np.array((100, 0.5), [("a", "i4"), ("b", "f4")])[()])
    for name, value in {"big": 2**70, "endless": np.inf, "z": 1 + 2j, "v": (True, 2.5)}.items():
        b.param(name, value)
    window, left = b.param("window", memory[2:8]), b.param("left", dev.asarray(np.int32([2])))
    kept = b.scratch(4, np.int32)
    b.add_kernel(
        shift,
        kept,
        dg.read_only(memory[n : n + 4]),
        (n, -n),
        p,
        dg.Local(8 * n),
        grid=1,
        block=4,
        name="shift",
    )

    def body(b):
        b.add_kernel(scale, window.reshape(-1, 2), factor, left, size=(window.size // 2, 2))
        b.add_kernel(count_down, left, grid=1, block=1)

    loop = b.add_while(left, body, 10)

    def twice(b):
        row = b.scratch(2, np.int32)
        b.add_copy(row, window[-2:])
        b.add_copy(memory.reshape(6, 2)[n - 2], row)

    b.add_repeat(dg.minimum(n, 1), twice)
    formula = dg.maximum((n + 1) ** 2 % 7, 1) + (n <= 2) + (n >= 3) + (n / 4 < 1) + dg.equal(n, 2)
    b.add_if(
        n > 2, lambda b: b.add_memset(memory[11:], -1), lambda b: b.add_memset(memory[11:], formula)
    )
    b.add_empty(deps=[loop])
    pinned, half = dev.pinned(4, np.int32), b.param("half", dev.zeros(2, np.float16))
    b.add_copy(pinned, kept)
    mix.record(b, pair[1], b.param("rate", 0.5), out=(pair[0], half))
    for each in (memory, kept, pinned, dev.asarray(np.array([1.5], lazy.bfloat16))):
        b.add_output(each)


def main():
    dev = dg.device("cpu")
    Path("step.h").write_text("#define STEP 3\n")
    pair = [dev.zeros(2), dev.asarray(np.float32([2, 6]))]
    dg.Graph.create(dev, record, pair, merge=True).save("version-1.dgraph")
    count, b = dev.compile(COUNT, language="cuda")["count<10>"], dg.GraphBuilder(dev)
    y = b.param("y", dev.zeros(1, np.int32))
    b.add_kernel(count, y, grid=1, block=1, constants={"step": np.int32([2])})
    (graph := b.build()).replay()
    graph.save("version-1-cuda.dgraph")


if __name__ == "__main__":
    main()
