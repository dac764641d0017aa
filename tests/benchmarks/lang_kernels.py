"""Five kernels in Python and in OpenCL C, with their data and the results that NumPy gives."""

import math
from typing import NamedTuple

import numpy as np

from devgraph import lang
from tests.benchmarks.shapes import floats

BLOCK, GROUPS, TILE = 256, 64, 16
SOFTENING = 0.01


@lang.kernel
def saxpy(y, x, a):
    i = lang.global_id(0)
    y[i] += a * x[i]


@lang.kernel
def stencil(out, u, weight):
    i, j = lang.global_id(0) + 1, lang.global_id(1) + 1
    out[i, j] = weight * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@lang.kernel
def reduction(result, x):
    part = lang.local_array(BLOCK, x.dtype)
    item, total = lang.local_id(0), 0.0
    for i in range(lang.global_id(0), len(x), lang.global_size(0)):
        total += x[i]
    part[item] = total
    step = BLOCK // 2
    while step > 0:
        lang.barrier()
        if item < step:
            part[item] += part[item + step]
        step //= 2
    if item == 0:
        lang.atomic_add(result, 0, part[0])


@lang.kernel
def product(c, a, b):
    left = lang.local_array((TILE, TILE), a.dtype)
    right = lang.local_array((TILE, TILE), b.dtype)
    x, y = lang.local_id(0), lang.local_id(1)
    column, row = lang.global_id(0), lang.global_id(1)
    total = 0.0
    for start in range(0, len(b), TILE):
        left[y, x] = a[row, start + x]
        right[y, x] = b[start + y, column]
        lang.barrier()
        for k in range(TILE):
            total += left[y, k] * right[k, x]
        lang.barrier()
    c[row, column] = total


@lang.kernel
def bodies(velocity, place, mass, dt):
    i = lang.global_id(0)
    x, y, z = place[i, 0], place[i, 1], place[i, 2]
    ax = ay = az = 0.0
    for j in range(len(place)):
        dx, dy, dz = place[j, 0] - x, place[j, 1] - y, place[j, 2] - z
        square = dx * dx + dy * dy + dz * dz + SOFTENING
        pull = mass[j] / (square * math.sqrt(square))
        ax += pull * dx
        ay += pull * dy
        az += pull * dz
    velocity[i, 0] += dt * ax
    velocity[i, 1] += dt * ay
    velocity[i, 2] += dt * az


DEFINES = {"BLOCK": BLOCK, "TILE": TILE, "SOFTENING": f"{SOFTENING}f"}
# Python kernels never fuse a product into a sum, so these may not either.
SOURCE = """
#pragma OPENCL FP_CONTRACT OFF

kernel void saxpy(global float *y, global const float *x, float a) {
    int i = get_global_id(0);
    y[i] += a * x[i];
}

kernel void stencil(global float *out, global const float *u, float weight, int width) {
    int i = (get_global_id(1) + 1) * width + get_global_id(0) + 1;
    out[i] = weight * (u[i - width] + u[i + width] + u[i - 1] + u[i + 1]);
}

kernel void reduction(global float *result, global const float *x, int n) {
    local float part[BLOCK];
    int item = get_local_id(0);
    float total = 0;
    for (int i = get_global_id(0); i < n; i += get_global_size(0)) total += x[i];
    part[item] = total;
    for (int step = BLOCK / 2; step > 0; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < step) part[item] += part[item + step];
    }
    if (item == 0) {
        volatile global int *bits = (volatile global int *)result;
        int old;
        do old = *bits;
        while (atomic_cmpxchg(bits, old, as_int(as_float(old) + part[0])) != old);
    }
}

kernel void product(global float *c, global const float *a, global const float *b, int n) {
    local float left[TILE][TILE], right[TILE][TILE];
    int x = get_local_id(0), y = get_local_id(1);
    int column = get_global_id(0), row = get_global_id(1);
    float total = 0;
    for (int start = 0; start < n; start += TILE) {
        left[y][x] = a[row * n + start + x];
        right[y][x] = b[(start + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++) total += left[y][k] * right[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * n + column] = total;
}

kernel void bodies(global float *velocity, global const float *place, global const float *mass,
                   float dt, int n) {
    int i = get_global_id(0);
    float x = place[3 * i], y = place[3 * i + 1], z = place[3 * i + 2];
    float ax = 0, ay = 0, az = 0;
    for (int j = 0; j < n; j++) {
        float dx = place[3 * j] - x, dy = place[3 * j + 1] - y, dz = place[3 * j + 2] - z;
        float square = dx * dx + dy * dy + dz * dz + SOFTENING;
        float pull = mass[j] / (square * sqrt(square));
        ax += pull * dx;
        ay += pull * dy;
        az += pull * dz;
    }
    velocity[3 * i] += dt * ax;
    velocity[3 * i + 1] += dt * ay;
    velocity[3 * i + 2] += dt * az;
}
"""


class Case(NamedTuple):
    """A zeroed buffer like `expected` precedes `args`. C also takes `lengths`, after them."""

    kernel: object
    expected: np.ndarray
    args: tuple
    lengths: tuple
    size: tuple
    block: tuple | None = None


def saxpy_case(n=1 << 20):
    x = floats(n)
    return Case(saxpy, x / 2, (x, 0.5), (), (n,))


def stencil_case(n=1024):
    u = floats(n + 2, n + 2)
    expected = np.pad((u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4, 1)
    return Case(stencil, expected, (u, 0.25), (n + 2,), (n, n))


def reduction_case(n=1 << 20):
    # Small whole numbers, so that every order of adding gives the same sum.
    x = np.floor(8 * floats(n))
    return Case(reduction, x.sum(keepdims=True), (x,), (n,), (GROUPS * BLOCK,), (BLOCK,))


def product_case(n=512):
    a, b = floats(2, n, n)
    return Case(product, a @ b, (a, b), (n,), (n, n), (TILE, TILE))


def bodies_case(n=2048):
    place, mass = floats(n, 3), floats(n)
    steps = place - place[:, None]
    pull = mass * ((steps * steps).sum(axis=2) + SOFTENING) ** -1.5
    return Case(bodies, np.einsum("ijk,ij->ik", steps, pull) / 8, (place, mass, 1 / 8), (n,), (n,))


CASES = {
    "saxpy": saxpy_case,
    "stencil": stencil_case,
    "reduction": reduction_case,
    "product": product_case,
    "bodies": bodies_case,
}
