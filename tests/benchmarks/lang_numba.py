"""The work of lang_kernels.py as Numba's parallel loops, in float32 throughout."""

import math

import numpy as np
from numba import njit, prange

from tests.benchmarks import lang_kernels

ZERO, SOFTENING = np.float32(0), np.float32(lang_kernels.SOFTENING)
BLOCK, GROUPS = lang_kernels.BLOCK, lang_kernels.GROUPS


def saxpy(y, x, a):
    for i in prange(len(y)):
        y[i] += a * x[i]


def stencil(out, u, weight):
    for i in prange(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            out[i, j] = weight * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


def reduction(result, x):
    total = ZERO
    for i in prange(len(x)):
        total += x[i]
    result[0] += total


def product(c, a, b):
    """A parallel loop has no local memory or barriers. In this order, its loops vectorise."""
    for i in prange(len(a)):
        c[i] = 0
        for k in range(len(b)):
            factor = a[i, k]
            for j in range(b.shape[1]):
                c[i, j] += factor * b[k, j]


def bodies(velocity, place, mass, dt):
    for i in prange(len(place)):
        x, y, z = place[i, 0], place[i, 1], place[i, 2]
        ax = ay = az = ZERO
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


def reduction_in_blocks(result, x):
    total = ZERO
    for group in prange(GROUPS):
        part = np.zeros(BLOCK, np.float32)
        for start in range(group * BLOCK, len(x), GROUPS * BLOCK):
            some = x[start : start + BLOCK]
            for item in range(BLOCK):
                part[item] += some[item]
        step = BLOCK // 2
        while step > 0:
            upper = part[step:]
            for item in range(step):
                part[item] += upper[item]
            step //= 2
        total += part[0]
    result[0] += total


def bodies_in_blocks(velocity, place, mass, dt):
    for group in prange(len(place) // BLOCK):
        own = place[group * BLOCK : (group + 1) * BLOCK]
        x, y, z = own[:, 0].copy(), own[:, 1].copy(), own[:, 2].copy()
        ax, ay, az = np.zeros_like(x), np.zeros_like(x), np.zeros_like(x)
        for j in range(len(place)):
            px, py, pz, weight = place[j, 0], place[j, 1], place[j, 2], mass[j]
            for i in range(BLOCK):
                dx, dy, dz = px - x[i], py - y[i], pz - z[i]
                square = dx * dx + dy * dy + dz * dz + SOFTENING
                pull = weight / (square * math.sqrt(square))
                ax[i] += pull * dx
                ay[i] += pull * dy
                az[i] += pull * dz
        for i in range(BLOCK):
            velocity[group * BLOCK + i, 0] += dt * ax[i]
            velocity[group * BLOCK + i, 1] += dt * ay[i]
            velocity[group * BLOCK + i, 2] += dt * az[i]


# The loops over a group's work-items are innermost in these, as they are on cpu.
IN_BLOCKS = {"reduction": reduction_in_blocks, "bodies": bodies_in_blocks}


def prepare(name, args, size, fastmath=False, in_blocks=False):
    """Returns a function that runs a loop on `args`, or None if there is no such loop."""
    if not (function := IN_BLOCKS.get(name) if in_blocks else globals()[name]):
        return None
    loop = njit(parallel=True, fastmath=fastmath, error_model="numpy")(function)
    args = [np.float32(arg) if isinstance(arg, float) else arg for arg in args]
    return lambda: loop(*args)
