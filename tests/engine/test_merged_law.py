"""The conformance suite's random merged graphs, with more cases and with every kind of kernel."""

from math import prod

import numpy as np
import pytest
from hypothesis import given

import devgraph as dg
from devgraph.engine.passes.merging import plans, runs
from devgraph.testing.conformance import support
from devgraph.testing.conformance.law import checks
from devgraph.testing.conformance.law.strategies import (
    CONTROL,
    GROUPS,
    HOSTS,
    PLAIN,
    mergeable,
    seeded,
)
from devgraph.testing.conformance.law.twins import KERNELS, SOURCE, Twins
from devgraph.testing.conformance.support import each_form, merging_for

pytestmark = pytest.mark.slow

# Estimates decide only what pays. With these, launches of a few work-items take every path.
ESTIMATES = {"strands": {"spread_ns": 1}, "tiles": {"tile": 48, "tile_work": 10**6}}


@pytest.fixture(scope="module")
def program(devgraph_device):
    return support.compile_kernels(devgraph_device)


@pytest.fixture(params=ESTIMATES)
def twins(request, devgraph_device, form, monkeypatch):
    """Returns a function that checks some random cases."""
    program = devgraph_device.compile(SOURCE)

    def check(kernels, sizes, patches):
        cases = (Twins(f"{request.param} {n}", kernels, *size) for n, size in enumerate(sizes))
        joined = [case.check(program, patches) for case in cases]
        assert np.count_nonzero(joined) >= len(sizes) // 2

    with merging_for(devgraph_device, form):
        changed = plans.form_for(devgraph_device._core.info)._replace(**ESTIMATES[request.param])
        monkeypatch.setattr(plans, "form_for", lambda info: changed)
        if request.param == "tiles":
            monkeypatch.setattr(runs.Chooser, "is_small", lambda _, s: prod(s.shape.size) <= 64)
        yield check


@each_form
def test_every_kind_of_kernel_keeps_its_bytes(twins):
    twins(KERNELS, [(150, 700), (100, 3000), (2100, 2500)] * 4, 8)


@each_form
def test_launches_that_suit_a_simulator_keep_their_bytes(twins):
    """`.ci/run` has Oclgrind look for races in these."""
    twins(KERNELS, [(100, 270)] * 5, 2)


@each_form
@seeded(20)
@given(mergeable(PLAIN * 2 + CONTROL + HOSTS, PLAIN + CONTROL, PLAIN, length=(3, 7)))
def test_a_merged_node_list_keeps_the_law(program, form, case):
    with merging_for(program.device, form):
        checks.check_node_list(program.device, program["fold"], case, merge=True)


@each_form
@seeded(6)
@given(mergeable(PLAIN * 2 + CONTROL + GROUPS, PLAIN + GROUPS, PLAIN, length=(3, 6)))
def test_cached_merged_graphs_keep_the_law_under_threads(program, form, case):
    with merging_for(program.device, form):
        checks.check_cached(program.device, support.Calls(program), case, merge=True)


def test_a_loop_that_a_patch_lengthens_may_reach_the_next_tile(devgraph_device):
    dev, size = devgraph_device, 2**16
    program = dev.compile("""
        kernel void total(global int *sums, global const int *x, int count) {
            int i = get_global_id(0), sum = 0;
            for (int k = 0; k < count; k++) sum += x[64 * i + k];
            sums[i] = sum;
        }
        kernel void rows(global int *x) {
            for (int k = 0; k < 64; k++) x[64 * get_global_id(0) + k] = 1;
        }""")
    b, x, sums = dg.GraphBuilder(dev), dev.zeros(64 * size + 1, np.int32), dev.empty(size, np.int32)
    b.add_kernel(program["rows"], x, grid=size // 8, block=8)
    b.add_kernel(program["total"], sums, x, b.param("count", 2), grid=size // 8, block=8)
    with merging_for(dev, "gpu"):
        graph = b.build(merge=True)
        assert graph.stats.dispatches == 1
        graph.replay(count=65)
    assert sums.numpy().tolist() == [65] * (size - 1) + [64]
