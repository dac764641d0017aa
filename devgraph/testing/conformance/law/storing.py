"""Saving a case halfway through its patches, and going on with the loaded graph."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from hypothesis import assume

import devgraph as dg
from devgraph.testing.conformance.law.checks import UNCHANGED, Trial
from devgraph.testing.conformance.law.model import Survey, children_build, resolve, scope
from devgraph.testing.conformance.law.plans import BUFFER_PARAMS, POOLS, SCALARS, Case
from devgraph.testing.conformance.law.recorders import Recorder, declare


class Saved(NamedTuple):
    """Plain data, which another process can take. `rest` has the patches that are left."""

    path: str
    rest: Case
    expected: dict
    explicit: dict


def save_case(dev, calls, case, path, *, merge=False):
    """The graph's first outputs are the pools, and the others are its scratch if it is merged."""
    survey = Survey(case.steps, case.bindings)
    assume(children_build(case.steps) and not survey.invalid)
    trial, b, half = Trial(dev, case), dg.GraphBuilder(dev), len(case.patches) // 2
    for name in POOLS:
        b.add_output(trial.pools[name])
    recorder = Recorder(calls, b, trial.pools, survey.predecessors(), keep=merge)
    trial.explicit = recorder.explicit
    recorder.walk(case.steps, scope(trial.pools, declare(b, resolve(trial.pools, case.bindings))))
    built = []
    assume(trial.attempt(lambda: built.append(b.build(merge=merge)), survey))
    with built[0] as graph:
        for patch in case.patches[:half]:
            trial.replay(graph, patch)
        # An edit can leave a race, which a save reports as a replay does.
        assume(trial.attempt(lambda: graph.save(path), Survey(trial.steps, trial.bindings)))
    rest = Case(trial.steps, trial.bindings, case.patches[half:])
    return Saved(str(path), rest, trial.expected, trial.explicit)


def check_loaded(dev, saved):
    trial = Trial(dev, saved.rest)
    trial.expected, trial.explicit = saved.expected, saved.explicit
    with dg.load(saved.path, dev) as graph:
        trial.pools = dict(zip(POOLS, graph.outputs, strict=False))
        trial.compare()
        given = resolve(trial.pools, trial.bindings)
        assert [graph.params[name] for name in SCALARS] == [given[name] for name in SCALARS]
        for name in BUFFER_PARAMS:
            np.testing.assert_array_equal(graph.params[name].numpy(), given[name].numpy())
        for patch in [UNCHANGED, *saved.rest.patches, UNCHANGED]:
            trial.replay(graph, patch)
        trial.compare()
