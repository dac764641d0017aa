"""The law's random graphs, with foreign graphs inside them and inside foreign captures."""

import contextlib

import pytest
from hypothesis import given

import devgraph as dg
from devgraph.testing.conformance import support
from devgraph.testing.conformance.law import checks
from devgraph.testing.conformance.law.strategies import CONTROL, GROUPS, PLAIN, cases, seeded

CASES = cases(PLAIN * 2 + CONTROL + GROUPS, PLAIN, edges=("inferred", "listed"), length=(3, 8))


@pytest.fixture(scope="module")
def calls(gpu):
    return support.Calls(support.compile_kernels(gpu))


@seeded(12)
@given(CASES)
def test_replays_that_join_a_capture_keep_the_law(gpu, host, calls, case):
    def launch(graph, **values):
        if graph.stats.mode != "native":
            return graph.replay(**values)
        with host.stream() as stream, host.capture(stream), gpu.on_stream(stream):
            graph.replay(**values)

    checks.check_builder(gpu, calls, case, launch=launch)


@seeded(12)
@given(CASES)
def test_foreign_graphs_keep_the_law(gpu, host, calls, case):
    class Foreign:
        """A fold with no parameter in it is captured first."""

        def fold(self, launch, dest, src, salt, grid, **options):
            if [*map(type, (dest, src, salt, grid))] != [dg.Buffer, dg.Buffer, int, int]:
                return calls.fold(launch, dest, src, salt, grid=grid, **options)
            with host.recording(stream, graphs) as theirs, gpu.on_stream(stream):
                calls.fold(gpu.launch, dest, src, salt, grid=grid)
            return launch.__self__.add_foreign(theirs.handle, [src], [dest], owner=self, **options)

    with host.stream() as stream, contextlib.ExitStack() as graphs:
        checks.check_builder(gpu, Foreign(), checks.without_edits(case._replace(steps=fixed(case))))


def fixed(case):
    """Returns the steps with the parameters taken out of every other fold, in bodies too."""

    def settle(view):
        base = {"p0": "m0", "p1": "m1"}.get(view.base, "m2" if view.base[0] != "m" else view.base)
        return type(view)(base, *(case.bindings.get(number, number) for number in view[1:]))

    def walk(steps):
        for at, step in enumerate(steps):
            if hasattr(step, "bodies"):
                step = step._replace(bodies=tuple(tuple(walk(body)) for body in step.bodies))
            elif getattr(step, "kind", None) == "fold" and step.dest != step.src and at % 2 == 0:
                step = step._replace(dest=settle(step.dest), src=settle(step.src), salt=at, grid=1)
            yield step

    return tuple(walk(case.steps))
