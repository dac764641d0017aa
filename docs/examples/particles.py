"""Two galaxies pass each other and draw out tails of stars. The kernels are written in Python.

Each galaxy is a heavy core in a disc of weightless stars, so only the cores attract. The cores are
particles 0 and 1. One graph scatters the stars and then runs all the steps as a loop, and its
parameters are the seed and the number of steps. $DEVGRAPH_DEVICE picks the device.
"""

import math

import numpy as np

import devgraph as dg
from devgraph import lang

PARTICLES, STEPS, DT = 4000, 160, 0.1
# The x, y, vx and vy of the first core. The second has their negatives, and each has a mass of 1.
CORE = (-4.0, -3.0, 0.44, 0.03)
# This is added to each squared distance, so that the pull stays finite at a core.
SOFTENING = 0.2


def pull(dx, dy):
    """Returns the acceleration toward a core. Kernels and NumPy both call this function."""
    square = dx * dx + dy * dy + SOFTENING
    strength = 1 / (square * square**0.5)
    return strength * dx, strength * dy


def first_state(i, seed):
    """Returns x, y, vx and vy, for a circular orbit. Odd particles belong to the second galaxy."""
    x = y = 0.0
    if i >= 2:
        x, y = 0.9 * lang.normal(seed, 2 * i), 0.9 * lang.normal(seed, 2 * i + 1)
    spin = math.pow(x * x + y * y + SOFTENING, -0.75)
    side = 1 - 2 * (i % 2)
    return (
        x + side * CORE[0],
        y + side * CORE[1],
        side * CORE[2] - spin * y,
        side * CORE[3] + spin * x,
    )


@lang.kernel
def scatter(place, velocity, seed):
    i = lang.global_id(0)
    place[i, 0], place[i, 1], velocity[i, 0], velocity[i, 1] = first_state(i, seed)


@lang.kernel
def advance(place, velocity, cores):
    i = lang.global_id(0)
    for k in range(2):
        ax, ay = pull(cores[k, 0] - place[i, 0], cores[k, 1] - place[i, 1])
        velocity[i, 0] += DT * ax
        velocity[i, 1] += DT * ay
    place[i, 0] += DT * velocity[i, 0]
    place[i, 1] += DT * velocity[i, 1]


def record(b, place, velocity):
    """Adds the simulation's nodes to the graph builder `b`."""

    def step(b):
        # `advance` moves the cores too, so it reads their places from a copy.
        cores = b.scratch((2, 2), np.float32)
        b.add_copy(cores, place[:2])
        b.add_kernel(advance, place, velocity, cores, size=len(place))

    # Both parameters start as 0, and `replay` gives them other values.
    b.add_kernel(scatter, place, velocity, b.param("seed", 0), size=len(place))
    b.add_repeat(b.param("steps", 0), step)


def reference(particles, seed, steps):
    """Returns the places of these particles, which must begin with the cores."""
    x, y, vx, vy = np.array([first_state(i, seed) for i in particles], np.float64).T
    for _ in range(steps):
        for k in range(2):
            ax, ay = pull(x[k] - x, y[k] - y)
            vx, vy = vx + DT * ax, vy + DT * ay
        x, y = x + DT * vx, y + DT * vy
    return np.column_stack([x, y])


def picture(place):
    counts, _, _ = np.histogram2d(-place[:, 1], place[:, 0], (24, 78), [(-8, 8), (-13, 13)])
    shades = np.array(list(" .:+*#@"))[np.digitize(counts, [1, 3, 6, 12, 24, 48])]
    return "\n".join("".join(row).rstrip() for row in shades).strip("\n")


def main():
    dev = dg.device()
    place, velocity = dev.zeros((PARTICLES, 2)), dev.zeros((PARTICLES, 2))
    b = dg.GraphBuilder(dev)
    record(b, place, velocity)
    graph = b.build()

    sample = [0, 1, *range(2, PARTICLES, 37)]
    for steps in (0, STEPS):
        graph.replay(seed=7, steps=steps)
        print(f"After {steps} steps:\n{picture(place.numpy())}\n")
        np.testing.assert_allclose(place.numpy()[sample], reference(sample, 7, steps), atol=0.01)
    print(f"{PARTICLES} particles took {STEPS} steps on {dev.name}; the results match NumPy")


if __name__ == "__main__":
    main()
