"""Random graphs, views, patches and aliasing rebinds, against a NumPy model."""

from hypothesis import given

from devgraph.testing.conformance.law import checks
from devgraph.testing.conformance.law.strategies import CONTROL, GROUPS, HOSTS, PLAIN, cases, seeded

# An omitted edge usually gets the whole graph refused, so it is rare.
ANY_EDGES = ("inferred",) * 6 + ("listed",) * 6 + ("join",) * 3 + ("omitted",)
WITH_CONTEXTS = ("context", "inferred", "listed")
NESTED = PLAIN + GROUPS * 2
BODIES = (*CONTROL, "fold", "copy", "memset")


@seeded(25)
@given(cases(PLAIN))
def test_inferred_edges_keep_the_law(dev, calls, case):
    checks.check_builder(dev, calls, case)


@seeded(25)
@given(cases(PLAIN, edges=ANY_EDGES))
def test_explicit_edges_keep_the_law_or_raise(dev, calls, case):
    checks.check_builder(dev, calls, case)


@seeded(20)
@given(cases(PLAIN + CONTROL + HOSTS, PLAIN + CONTROL, PLAIN + HOSTS, length=(3, 7)))
def test_a_patched_node_list_keeps_the_law(dev, program, case):
    checks.check_node_list(dev, program["fold"], case)


@seeded(12)
@given(cases(NESTED, NESTED, PLAIN, length=(3, 6)))
def test_scratch_keeps_the_law_with_reuse_and_without(dev, calls, case):
    checks.check_builder(dev, calls, case)
    checks.check_builder(dev, calls, case, keep_scratch=True)


@seeded(16)
@given(cases(NESTED, NESTED, PLAIN, edges=ANY_EDGES, length=(3, 6)))
def test_regions_and_child_graphs_keep_the_law(dev, calls, case):
    checks.check_builder(dev, calls, case)


@seeded(16)
@given(cases(BODIES, BODIES, PLAIN + CONTROL, PLAIN, length=(2, 3)))
def test_loops_and_branches_keep_the_law(dev, calls, case):
    checks.check_builder(dev, calls, case)


@seeded(15)
@given(cases(HOSTS * 2 + BODIES, HOSTS + PLAIN, edges=ANY_EDGES, length=(3, 6)))
def test_host_steps_keep_the_law(dev, calls, case):
    checks.check_builder(dev, calls, case)


@seeded(15)
@given(cases(["scratch"], CONTROL, PLAIN + GROUPS, PLAIN, edges=WITH_CONTEXTS, length=(2, 2)))
def test_scratch_keeps_the_law_outside_bodies_and_inside(dev, calls, case):
    checks.check_builder(dev, calls, case)


@seeded(12)
@given(cases(["child", "region"], CONTROL, NESTED, HOSTS + PLAIN, edges=ANY_EDGES, length=(1, 2)))
def test_child_graphs_with_bodies_keep_the_law(dev, calls, case):
    checks.check_builder(dev, calls, case)


@seeded(6)
@given(cases(BODIES + GROUPS + HOSTS, BODIES + GROUPS, PLAIN + HOSTS, length=(2, 4)))
def test_cached_graphs_keep_the_law_under_threads(dev, calls, case):
    checks.check_cached(dev, calls, case)
