"""Launching by `size`."""

import random

import numpy as np
import pytest

import devgraph as dg
from devgraph.testing.conformance.support import skip_without

SOURCE = """
int place(int axis) { return axis < 0 ? 0 : get_global_id(axis); }
int extent(int axis) { return get_global_size(axis); }

__kernel void visit(__global int *out, int amount) {
    int at = place(0) + extent(0) * (place(1) + get_global_size(1) * place(2));
    out[at] += amount + extent(2);
}

__kernel void turn(__global int *out) {
    __local int tile[8];
    tile[get_local_id(0)] = out[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    out[get_global_id(0)] = tile[7 - get_local_id(0)];
}
"""


@pytest.fixture(scope="session")
def sized(dev):
    if "opencl" not in dev.languages:
        skip_without("OpenCL C")
    return dev.compile(SOURCE)


def visit(model, size, amount):
    x, y, z = (*np.atleast_1d(size), 1, 1)[:3]
    model[: x * y * z] += amount + z


@pytest.mark.quick
def test_exactly_size_work_items_run(dev, sized):
    out, model = dev.zeros(512, np.int32), np.zeros(512, np.int32)
    for size, block in [(300, None), ((5, 3, 7), (4, 2, 2)), (9, (4, 2, 2)), ((3, 0), (4, 2, 2))]:
        dev.launch(sized["visit"], out, 2, size=size, block=block)
        visit(model, size, 2)
        np.testing.assert_array_equal(out.numpy(), model)


def test_a_barrier_needs_whole_groups(dev, sized, b):
    out = dev.asarray(np.arange(16, dtype=np.int32))
    b.add_kernel(sized["turn"], out, size=b.param("n", 8), block=8)
    graph = b.build()
    with pytest.raises(dg.ArgumentError, match=r"'n'.*has a barrier.*must divide size \(12,"):
        graph.replay(n=12)
    graph.replay(n=16)
    assert out.numpy().tolist() == [*range(7, -1, -1), *range(15, 7, -1)]


def test_patches_and_edits_of_sizes_keep_the_law(dev, sized, b):
    rng, kernel, block = random.Random(14), sized["visit"], (4, 2, 2)
    out, model = dev.zeros(512, np.int32), np.zeros(512, np.int32)
    values, edited = {"x": 3, "y": 2}, (5, 1, 1)
    x, y = (b.param(name, value) for name, value in values.items())
    b.add_kernel(kernel, out, 1, size=edited, block=block)
    b.add_kernel(kernel, out, x, size=(x, y, 3), block=block)
    b.add_repeat(2, lambda b: b.add_kernel(kernel, out, 4, size=x * y, block=block))
    graph = b.build()
    for _ in range(30):
        given = {name: rng.randrange(10) for name in values if rng.random() < 0.6}
        values |= given
        dims = tuple(rng.randrange(4) for _ in block)
        if (choice := rng.random()) < 0.4:
            graph.set_launch_dims(0, size=(edited := dims))
        elif choice < 0.6:
            graph.set_launch_dims(0, grid=dims)
            edited = np.multiply(dims, block)
        graph.replay(**given)
        visit(model, edited, 1)
        visit(model, (values["x"], values["y"], 3), values["x"])
        for _ in range(2):
            visit(model, values["x"] * values["y"], 4)
        np.testing.assert_array_equal(out.numpy(), model)
