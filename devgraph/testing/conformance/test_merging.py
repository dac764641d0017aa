"""Merged graphs. A backend needs nothing for them but to compile OpenCL C."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given

import devgraph as dg
from devgraph.testing.conformance.law import checks
from devgraph.testing.conformance.law.strategies import (
    CONTROL,
    GROUPS,
    HOSTS,
    PLAIN,
    mergeable,
    seeded,
)
from devgraph.testing.conformance.law.twins import SOURCE, Twins
from devgraph.testing.conformance.support import (
    BLOCK,
    assert_holds,
    each_form,
    merging_for,
    skip_without,
)

# Each kernel adds to the time of a compile. devgraph's own tests go on to the others.
USED = ("scale", "add", "blur")
# A launch that is too large to merge but in tiles.
LARGE = 70_001
quick = partial(pytest.param, marks=pytest.mark.quick)


@pytest.fixture(scope="session")
def kernels(dev):
    if "opencl" not in dev.languages:
        skip_without("OpenCL C")
    if "llvmpipe" in dev.description:
        skip_without("loops of more than 65,535 rounds, or nothing is merged")
    return dev.compile(SOURCE, kernels=USED)


def add(b, kernel, y, x, a=1.0):
    b.add_kernel(kernel, y, x, a, y.size, grid=(y.size + BLOCK - 1) // BLOCK, block=BLOCK)


@each_form
@pytest.mark.parametrize("size", [quick(21), LARGE])
@pytest.mark.parametrize("options", [(), ("-cl-mad-enable",)], ids=["exact", "mad"])
def test_a_product_is_not_fused_into_the_next_steps_sum(dev, kernels, b, form, size, options):
    program = dev.compile(SOURCE, kernels=USED, options=options) if options else kernels
    # The square is 1 + 2**-11 + 2**-24, whose last term only a fused sum would keep.
    factor = 1 + 2**-12
    x, y, product = dev.asarray(np.full(size, factor, np.float32)), dev.empty(size), dev.empty(size)
    b.add_memset(y, -1.0)
    add(b, program["scale"], product, x, factor)
    add(b, program["add"], y, product)
    with merging_for(dev, form):
        graph = b.build(merge=True)
    graph.replay()
    assert graph.stats.dispatches == 1
    assert_holds(y, 2**-11)


@each_form
@pytest.mark.parametrize("moved", ["slice", "parameter"])
def test_a_patch_may_make_one_tile_depend_on_another(dev, kernels, b, form, moved):
    shift, total = 3000, dev.empty(LARGE)
    memory, elsewhere = dev.zeros(LARGE + shift), dev.zeros(LARGE + 1)
    if moved == "slice":
        start, values = b.param("moved", 0), [0, shift]
        read = memory[start : start + LARGE]
    else:
        values = [elsewhere[1:], elsewhere[:-1]] * 4 + [memory[shift:]]
        read = b.param("moved", dev.zeros(LARGE))
    # `total` orders all three, so the patch needs no new edge.
    b.add_memset(total, 1.0)
    add(b, kernels["scale"], memory[:LARGE], total, 2.0)
    add(b, kernels["add"], total, read)
    with merging_for(dev, form):
        graph = b.build(merge=True)
        assert graph.stats.dispatches < 3
        for value in values:
            dev.memset(memory, 0)
            graph.replay(moved=value)
    assert_holds(total, [3] * (LARGE - shift) + [1] * shift)


@each_form
@pytest.mark.parametrize("long", [quick(False), True], ids=["short", "long"])
def test_a_merged_loop_makes_exactly_its_passes(dev, kernels, form, long):
    # Each is a prime, and the long ones take several batches.
    most = {"cpu": 300_007, "gpu": 5003}[form] if long else 11
    counts, step = dev.empty(4), dev.asarray(np.float32([0, 0, 0, -1]))
    passes, left = counts[:3], counts[3:]

    def body(b):
        add(b, kernels["add"], left, step[3:])  # It must wait until all have read the flag.
        b.add_memset(step[:3], 0.5)
        add(b, kernels["scale"], step[:3], step[:3], 2.0)
        add(b, kernels["add"], passes, step[:3])

    def build(limit):
        b = dg.GraphBuilder(dev)
        b.add_while(left.view(np.int32), body, limit(b))
        graph = b.build(merge=True)
        assert graph.stats.dispatches == 1
        return graph

    def passes_made(graph, flag, **patch):
        dev.memset(passes, 0)
        dev.memset(left, flag)
        graph.replay(**patch)
        return set(passes.numpy().tolist())

    with merging_for(dev, form):
        assert passes_made(build(lambda b: None), most) == {most}
        for limit in (most, most - most % 8):
            assert passes_made(build(lambda b, limit=limit: limit), most + 9) == {limit}
        graph = build(lambda b: b.param("limit", 2))
        for limit, flag in [(1, 5), (0, 5), (most, most + 9), (most, most * 2 // 3), (7, 0)]:
            assert passes_made(graph, flag, limit=limit) == {min(limit, flag)}


@each_form
@pytest.mark.parametrize(("size", "most", "count"), [quick(100, 530, 6), (LARGE, LARGE + 9, 4)])
def test_merged_graphs_leave_the_bytes_of_unmerged_ones(dev, kernels, form, size, most, count):
    with merging_for(dev, form):
        joined = [Twins(seed, USED, size, most).check(kernels) for seed in range(count)]
    assert np.count_nonzero(joined) >= count // 2


@each_form
@seeded(10)
@given(mergeable(PLAIN * 2 + CONTROL + GROUPS + HOSTS, PLAIN * 2 + CONTROL, PLAIN, length=(3, 7)))
def test_merged_graphs_keep_the_law(dev, calls, form, case):
    with merging_for(dev, form):
        checks.check_builder(dev, calls, case, merge=True)
