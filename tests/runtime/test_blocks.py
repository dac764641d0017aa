"""Leaving out the block of a launch."""

import numpy as np
import pytest

import devgraph as dg

SOURCE = """
__kernel __attribute__((reqd_work_group_size(4, 2, 1))) void fixed(__global int *out) {
    out[get_global_id(0) * 2 + get_global_id(1)] += 1;
}
__kernel void any_block(__global int *out) { out[get_global_id(0)] = 1; }
"""


@pytest.fixture(scope="module")
def program():
    return dg.device("cpu").compile(SOURCE)


def test_a_kernel_that_fixes_its_block_needs_none(program):
    dev, fixed = program.device, program["fixed"]
    out = dev.zeros(24, np.int32)
    dev.launch(fixed, out, grid=1)
    dg.build(dev, [dg.Kernel(fixed, 2, bufs=[out])]).replay()
    b = dg.GraphBuilder(dev)
    b.add_kernel(fixed, out, grid=b.param("groups", 1))
    graph = b.build()
    graph.replay(groups=3)
    assert graph.nodes[0].block == (4, 2, 1)
    assert list(out.numpy()) == [3] * 8 + [2] * 8 + [1] * 8


def test_any_other_kernel_needs_one(program):
    dev, kernel = program.device, program["any_block"]
    out = dev.zeros(8, np.int32)
    for launch in (dev.launch, dg.GraphBuilder(dev).add_kernel):
        with pytest.raises(dg.ArgumentError, match=r"any_block.*needs block="):
            launch(kernel, out, grid=1)
        with pytest.raises(dg.ArgumentError, match="block"):
            launch(program["fixed"], out, grid=1, block=(None, 2))
    with pytest.raises(dg.ArgumentError, match="needs block="):
        dg.build(dev, [dg.Kernel(kernel, 1, bufs=[out])])
