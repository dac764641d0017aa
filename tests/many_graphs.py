"""Holds a great many random graphs to the law, and counts them.

The graphs and the checks are those of the conformance suite. A graph counts if it was built,
replayed and compared with the model, and if no earlier one had the same steps. Hypothesis shrinks
and prints a graph that fails. On `cpu`, a hundred thousand take about half an hour.
"""

import argparse
import random
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from hypothesis import Phase, given, settings
from hypothesis.database import InMemoryExampleDatabase
from hypothesis.strategies import SearchStrategy

import devgraph as dg
from devgraph.testing.conformance import support
from devgraph.testing.conformance.law import checks
from devgraph.testing.conformance.law.plans import HOST_STEPS, Action, Control, all_steps
from devgraph.testing.conformance.law.strategies import (
    CONTROL,
    GROUPS,
    HOSTS,
    PLAIN,
    cases,
    mergeable,
)
from devgraph.testing.conformance.test_law import ANY_EDGES, BODIES, NESTED, WITH_CONTEXTS
from devgraph.testing.conformance.test_python_kernels import PythonCalls

# Enough random bytes for the largest case. Hypothesis's own search costs more than a check does,
# and often repeats a graph.
CHOICES = 4096
EVERYTHING = PLAIN * 2 + CONTROL + GROUPS + HOSTS


class Sort(NamedTuple):
    """`weight` is its share of the graphs.

    `check` takes a case, and returns whether its graph was built and replayed.
    """

    weight: int
    cases: SearchStrategy
    check: Callable


def built(dev, calls, case, **options):
    replays = []

    def launch(graph, **values):
        replays.append(graph.replay(**values))

    checks.check_builder(dev, calls, case, launch=launch, **options)
    return bool(replays)


def sorts_for(dev):
    program = support.compile_kernels(dev)
    calls = support.Calls(program)
    builder = partial(built, dev, calls)

    def listed(case):
        checks.check_node_list(dev, program["fold"], case)
        return True

    def cached(case):
        checks.check_cached(dev, calls, case)
        return True

    def merged(form, case):
        with support.merging_for(dev, form):
            return builder(case, merge=True)

    def mixed(*levels, length=(3, 6)):
        return cases(*levels, edges=ANY_EDGES, length=length)

    to_merge = mergeable(EVERYTHING, PLAIN * 2 + CONTROL, PLAIN, length=(3, 7))
    scratch = cases(["scratch"], CONTROL, PLAIN + GROUPS, PLAIN, edges=WITH_CONTEXTS, length=(2, 2))
    return {
        "inferred edges": Sort(17, cases(PLAIN), builder),
        "few steps": Sort(30, cases(PLAIN * 3 + EVERYTHING, PLAIN, length=(2, 4)), builder),
        "listed edges": Sort(10, cases(PLAIN, edges=ANY_EDGES), builder),
        "node lists": Sort(
            10,
            cases(PLAIN + CONTROL + HOSTS, PLAIN + CONTROL, PLAIN + HOSTS, length=(3, 7)),
            listed,
        ),
        "groups": Sort(14, mixed(NESTED, NESTED, PLAIN), builder),
        "kept scratch": Sort(4, mixed(NESTED, NESTED, PLAIN), partial(builder, keep_scratch=True)),
        "bodies": Sort(12, cases(BODIES, BODIES, PLAIN + CONTROL, PLAIN, length=(2, 3)), builder),
        "host steps": Sort(12, mixed(HOSTS * 2 + BODIES, HOSTS + PLAIN), builder),
        "scratch in bodies": Sort(5, scratch, builder),
        "bodies in children": Sort(
            5, mixed(["child", "region"], CONTROL, NESTED, HOSTS + PLAIN, length=(1, 2)), builder
        ),
        "Python kernels": Sort(
            5, cases(EVERYTHING, PLAIN, length=(3, 7)), partial(built, dev, PythonCalls())
        ),
        "cached, in threads": Sort(1, cases(EVERYTHING, EVERYTHING, PLAIN, length=(2, 4)), cached),
        "merged for a CPU": Sort(3, to_merge, partial(merged, "cpu")),
        "merged for a GPU": Sort(2, to_merge, partial(merged, "gpu")),
    }


def kind_of(step):
    if isinstance(step, Action | Control):
        return "host" if step.kind in HOST_STEPS else step.kind
    return type(step).__name__.lower()


class Tally:
    """The graphs that count, by their sort and by the kinds of step that they hold."""

    def __init__(self):
        self.drawn, self.seen, self.sorts, self.kinds = 0, set(), Counter(), Counter()

    def tester(self, name, sort, patches):
        """Returns a function that makes one case out of some bytes, and checks it."""

        @settings(
            database=InMemoryExampleDatabase(),
            phases=[Phase.reuse, Phase.shrink],
            deadline=None,
            report_multiple_bugs=False,
        )
        @given(sort.cases)
        def keeps_the_law(case):
            case = case._replace(patches=case.patches[:patches])
            if (key := hash(case.steps)) not in self.seen and sort.check(case):
                self.seen.add(key)
                self.sorts[name] += 1
                self.kinds.update({kind_of(step) for step in all_steps(case.steps)})

        def test(choices):
            self.drawn += 1
            try:
                keeps_the_law.hypothesis.fuzz_one_input(choices)
            except Exception:
                # An ordinary run finds the failure in the database, and shrinks it.
                keeps_the_law()
                raise

        return test

    def show(self):
        for title, counts in [
            (
                f"{len(self.seen):,} distinct graphs kept the law, of {self.drawn:,} drawn",
                self.sorts,
            ),
            ("Graphs that hold a step of each kind", self.kinds),
        ]:
            print(title, *(f"{n:9,}  {name}" for name, n in counts.most_common()), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", nargs="?", default="cpu")
    parser.add_argument("--graphs", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--patches", type=int, help="the most for a graph; fewer take less time")
    parser.add_argument("--sorts", nargs="+", metavar="NAME", help="default: all")
    options = parser.parse_args()
    sorts, tally = sorts_for(dg.device(options.device)), Tally()
    if unknown := set(options.sorts or ()) - set(sorts):
        parser.error(f"{min(unknown)!r} is not one of the sorts: {', '.join(sorts)}")
    sorts = {name: sorts[name] for name in options.sorts or sorts}
    tests = {name: tally.tester(name, sort, options.patches) for name, sort in sorts.items()}
    rng = random.Random(options.seed)
    try:
        while len(tally.seen) < options.graphs:
            name = min(sorts, key=lambda each: tally.sorts[each] / sorts[each].weight)
            tests[name](rng.randbytes(CHOICES))
            if tally.drawn % 5000 == 0:
                print(f"{len(tally.seen):,} graphs so far", flush=True)
    finally:
        tally.show()


if __name__ == "__main__":
    main()
