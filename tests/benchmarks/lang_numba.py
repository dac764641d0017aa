"""The work of lang_kernels.py as Numba's parallel loops, in float32 throughout."""

import math

import numpy as np
from numba import njit, prange

from tests.benchmarks import lang_kernels

ZERO, SOFTENING = np.float32(0), np.float32(lang_kernels.SOFTENING)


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


def prepare(name, args, size, fastmath=False):
    """Returns a function that runs a loop on `args`."""
    loop = njit(parallel=True, fastmath=fastmath, error_model="numpy")(globals()[name])
    args = [np.float32(arg) if isinstance(arg, float) else arg for arg in args]
    return lambda: loop(*args)
