"""Each primitive's derivatives against finite differences, and its batches against a loop."""

import itertools

import numpy as np
import pytest

from devgraph import lazy
from devgraph.lazy import graph
from devgraph.runtime import trees
from tests.lazy.checks import assert_same
from tests.lazy.rule_cases import FAMILIES, is_real

STEP, BATCH = 1e-6, 3
QUICK = ("elementwise", "views", "control")


def leaves(tree):
    return trees.flatten(tree)[0]


def on_host(trees_by_name):
    return {name: [*map(np.asarray, leaves(tree))] for name, tree in trees_by_name.items()}


def of_reals(case, inputs):
    """The case's function of its real inputs alone, and those."""

    def function(*reals):
        supply = iter(reals)
        return leaves(case.function(*(next(supply) if is_real(a) else a for a in inputs)))

    return function, [*filter(is_real, inputs)]


def masks_of(case, every):
    """Which inputs have a batch axis: all of them, and with `every` also each one alone."""
    count = len(case.inputs)
    places = [place for place in range(count) if every or place == case.alone]
    alone = [tuple(at == place for at in range(count)) for place in places]
    return sorted({(True,) * count, *alone})


def dot(one, other):
    return sum(np.sum(a * b) for a, b in zip(one, other, strict=True) if is_real(a))


class Family:
    """Compiles all that is needed of some cases as one program, since compiling is what costs."""

    def __init__(self, dev, cases, every):
        if not dev._core.info.float64:
            pytest.skip("the device has no double")
        self.dev, self.cases, self.rng = dev, cases, np.random.default_rng(0)
        self.masks = {name: masks_of(case, every) for name, case in cases.items()}
        self.program = lazy.compile(self._everything)

    def _everything(self, batches, tangents, cotangents):
        found = {}
        for name, case in self.cases.items():
            first = [batch[0] for batch in batches[name]]
            function, reals = of_reals(case, first)
            found[name, "value"], found[name, "jvp"] = lazy.jvp(function, reals, tangents[name])
            if case.reverse:
                found[name, "vjp"] = lazy.vjp(function, *reals)[1](cotangents[name])
            for mask in self.masks[name]:
                given = [b if m else a for a, b, m in zip(first, batches[name], mask, strict=True)]
                found[name, mask] = lazy.vmap(case.function, [0 if m else None for m in mask])(
                    *given
                )
        return found

    def draw(self):
        batches, tangents, cotangents = {}, {}, {}
        for name, case in self.cases.items():
            batches[name] = [each.draw(self.rng, (BATCH,)) for each in case.inputs]
            first = [lazy.asarray(batch[0]) for batch in batches[name]]
            tangents[name] = [self.noise(a) for a in first if is_real(a)]
            cotangents[name] = [*map(self.noise, leaves(case.function(*first)))]
        return batches, tangents, cotangents

    def noise(self, like):
        return np.asarray(self.rng.normal(size=like.shape))

    def run(self, *args):
        flat, structure = trees.flatten(args)
        placed = (lazy.asarray(each, device=self.dev) for each in flat)
        return on_host(self.program(*trees.unflatten(structure, placed)))

    def check_derivatives(self, batches, tangents, cotangents):
        def moved(step):
            shifted = {}
            for name in self.cases:
                supply = iter(tangents[name])
                shifted[name] = [
                    b + step * next(supply) if is_real(b) else b for b in batches[name]
                ]
            return self.run(shifted, tangents, cotangents)

        here, above, below = map(moved, (0, STEP, -STEP))
        for name, case in self.cases.items():
            pairs = zip(above[name, "value"], below[name, "value"], strict=True)
            slopes = [(a - b) / (2 * STEP) if is_real(a) else np.zeros_like(a) for a, b in pairs]
            for actual, expected in zip(here[name, "jvp"], slopes, strict=True):
                assert_same(actual, expected, name, tolerance=1e-6)
            if case.reverse:
                assert [g.shape for g in here[name, "vjp"]] == [t.shape for t in tangents[name]]
                expected = pytest.approx(dot(slopes, cotangents[name]), rel=1e-6, abs=1e-6)
                assert dot(here[name, "vjp"], tangents[name]) == expected, name

    def check_batches(self, batches, *derivatives):
        whole = self.run(batches, *derivatives)
        for turn, member in itertools.product(
            range(max(map(len, self.masks.values()))), range(BATCH)
        ):
            masks = {name: each[turn % len(each)] for name, each in self.masks.items()}
            rolled = {
                name: [np.roll(b, -member * m, 0) for b, m in zip(batches[name], mask, strict=True)]
                for name, mask in masks.items()
            }
            alone = self.run(rolled, *derivatives)
            for name, mask in masks.items():
                for actual, expected in zip(whole[name, mask], alone[name, "value"], strict=True):
                    assert_same(actual[member], expected, (name, mask), tolerance=1e-12)


@pytest.mark.parametrize(
    "family",
    [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in FAMILIES],
)
def test_derivatives_match_finite_differences_and_batches_match_a_loop(dev, family):
    # Which inputs have a batch axis matters only to the host, so one backend tries every choice.
    tried = Family(dev, FAMILIES[family], every=dev.name.startswith("opencl"))
    for _ in range(4):
        given = tried.draw()
        tried.check_derivatives(*given)
    tried.check_batches(*given)


def test_the_rules_need_no_double_for_float32():
    def found_in(case, inputs):
        trace = graph.Trace("dtypes")
        given = [trace.tracer(lazy.asarray(each)) for each in inputs]
        function, reals = of_reals(case, given)

        def derivatives():
            values, tangents = lazy.jvp(function, reals, reals)
            cotangents = lazy.vjp(function, *reals)[1](values) if case.reverse else ()
            return [*tangents, *cotangents, *leaves(lazy.vmap(function)(*(a[None] for a in reals)))]

        return {array.dtype for array in trace.operations(trace.run(derivatives))}

    rng = np.random.default_rng(0)
    for name, case in itertools.chain(*(cases.items() for cases in FAMILIES.values())):
        drawn = [np.asarray(each.draw(rng)) for each in case.inputs]
        inputs = [each.astype("f4" if is_real(each) else "i1") for each in drawn]
        assert (np.dtype("f8") in found_in(case, inputs)) == (name == "astype"), name
