"""The conformance suite's random merged graphs, with more cases and with every kind of kernel.

Each new set of kernels in a run costs a compile, so a case draws from only a few of them.
"""

import numpy as np
import pytest
from hypothesis import given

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
from devgraph.testing.conformance.law.twins import KERNELS, Twins
from devgraph.testing.conformance.support import each_form, merging_for
from devgraph.testing.conformance.test_merging import LARGE, SOURCE

pytestmark = pytest.mark.slow

FAMILIES = [
    ("saxpy", "blur"),
    ("root", "wave"),
    ("pairs", "flip", "rows"),
    ("plane", "place"),
    ("sweep", "reduce"),
]
assert {"scale", "add"}.union(*FAMILIES) == set(KERNELS)


@pytest.fixture(scope="module")
def program(devgraph_device):
    return support.compile_kernels(devgraph_device)


@each_form
@pytest.mark.parametrize("family", FAMILIES, ids="-".join)
def test_every_kind_of_kernel_keeps_its_bytes(devgraph_device, form, family):
    program = devgraph_device.compile(SOURCE)
    sizes = [(40, LARGE), (300, 1000), (LARGE, 5 * LARGE)] * 3
    with merging_for(devgraph_device, form):
        joined = [
            Twins(f"{family} {seed}", family, *size).check(program)
            for seed, size in enumerate(sizes)
        ]
    assert np.count_nonzero(joined) >= 3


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
