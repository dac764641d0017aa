"""Running a case on a device and on the model, and comparing the two."""

from __future__ import annotations

import itertools

import numpy as np
from hypothesis import assume

import devgraph as dg
from devgraph.testing.conformance.law.model import (
    Model,
    children_build,
    contents,
    cut,
    resolve,
    scope,
)
from devgraph.testing.conformance.law.plans import (
    POOLS,
    SCALARS,
    WINDOWS,
    Action,
    Patch,
    Piece,
)
from devgraph.testing.conformance.law.recorders import Lister, Recorder, allocate, declare
from devgraph.testing.conformance.support import in_threads

UNCHANGED = Patch({})


def _undriven(op, fixed):
    for field, view in (("dest", op.dest), ("src", op.src)):
        if view and view.base in fixed and not isinstance(view.start, str) and view.size != "size":
            yield field
    if op.kind != "copy" and op.salt != "salt":
        yield "salt"
    if op.kind == "fold" and op.grid != "size":
        yield "grid"


class Trial:
    """One case on one device, with the model's memory kept beside the device's.

    `fixed` names the memory that the graph does not take as a parameter.
    """

    def __init__(self, dev, case, seed=0, fixed=(*POOLS, "tmp")):
        self.steps, self.bindings, self.fixed = case.steps, case.bindings, fixed
        self.expected, self.pools = contents(seed), allocate(dev, seed)
        self.model = Model(self.steps, self.expected, self.bindings)
        self.explicit = {}

    def attempt(self, action, patch=None):
        """Runs `action`. Returns the model's run under `patch`, or None if rightly refused."""
        model = Model(self.steps, self.expected, self.bindings | (patch or {}))
        try:
            action()
        except dg.RaceError:
            needs = model.predecessors()
            if not any(needs[index] - deps for index, deps in self.explicit.items()):
                raise
        except dg.ArgumentError:
            if not model.bad_copy:
                raise
        else:
            assert not model.bad_copy, "a copy whose ranges overlap in part was accepted"
            return model
        return None

    def replay(self, graph, patch):
        for edit in patch.edits:
            self._edit(graph, edit)
        values = resolve(self.pools, patch.bindings)
        if model := self.attempt(lambda: graph.replay(**values), patch.bindings):
            self.accept(model, patch.bindings)
        return model

    def _edit(self, graph, edit):
        """Changes one of the nodes before the first nested step, whose indices are plain."""
        ops = itertools.takewhile(lambda step: isinstance(step, Action), self.steps)
        sites = [(i, field) for i, op in enumerate(ops) for field in _undriven(op, self.fixed)]
        if not sites:
            return
        index, field = sites[edit.choice % len(sites)]
        op, value = self.steps[index], edit.number
        if field in ("dest", "src"):
            value = Piece(*edit.place, getattr(op, field).size)
        steps = (*self.steps[:index], op._replace(**{field: value}), *self.steps[index + 1 :])
        if Model(steps, self.expected, self.bindings).bad_copy:
            return
        self.steps = steps
        node = index + sum(step.edges == "join" for step in steps[: index + 1])
        if field == "grid":
            graph.set_launch_dims(node, grid=value, block=1)
        elif field == "salt":
            graph.set_val(node, 2 if op.kind == "fold" else 0, value)
        else:
            graph.set_buf(node, ("dest", "src").index(field), cut(self.pools, value))
        if edit.choice % 2:
            graph.set_params(node)

    def accept(self, model, patch):
        self.expected, self.bindings = model.arrays, self.bindings | patch

    def compare(self):
        for name, buffer in self.pools.items():
            np.testing.assert_array_equal(buffer.numpy(), self.expected[name], f"in {name}")


def check_builder(dev, calls, case, *, keep_scratch=False):
    """Records a case and replays it under each patch in turn, with no wait in between."""
    assume(children_build(case.steps))
    trial, b, built = Trial(dev, case), dg.GraphBuilder(dev), []
    recorder = Recorder(calls, b, trial.pools, trial.model.predecessors(), keep=keep_scratch)
    trial.explicit = recorder.explicit

    def build():
        recorder.walk(
            case.steps, scope(trial.pools, declare(b, resolve(trial.pools, case.bindings)))
        )
        built.append(b.build())

    if not trial.attempt(build):
        return
    with built[0] as graph:
        models = [trial.replay(graph, patch) for patch in [UNCHANGED, *case.patches, UNCHANGED]]
        trial.compare()
        if keep_scratch and models[-1]:
            for output, expected in zip(graph.outputs, models[-1].temporaries, strict=True):
                np.testing.assert_array_equal(output.numpy(), expected)


def _restate(graph, index, node):
    if isinstance(node, dg.Kernel):
        bufs, vals = node.bufs, node.vals
        graph.set_launch_dims(index, grid=node.grid, block=node.block)
    elif isinstance(node, dg.Memset):
        bufs, vals = (node.dest,), (node.value,)
    else:
        bufs, vals = (node.dest, node.src), (node.nbytes,)
    for position, buffer in enumerate(bufs):
        graph.set_buf(index, position, buffer)
    for position, value in enumerate(vals):
        graph.set_val(index, position, value)


def check_node_list(dev, kernel, case):
    """Builds a case with `dg.build` and makes each valid patch through `set_*`."""
    trial = Trial(dev, case)
    assume(not trial.model.bad_copy)
    with dg.build(dev, Lister(kernel, case.steps, trial.pools, case.bindings).nodes) as graph:
        for patch, _ in [UNCHANGED, *case.patches]:
            model = Model(case.steps, trial.expected, trial.bindings | patch)
            if model.bad_copy:
                continue
            trial.accept(model, patch)
            nodes = Lister(kernel, case.steps, trial.pools, trial.bindings).nodes
            for index, node in enumerate(nodes if patch else ()):
                _restate(graph, index, node)
                if index % 2:
                    graph.set_params(index)
            graph.launch()
        trial.compare()


def check_cached(dev, calls, case, threads=3):
    """Has each thread take the case from one cache, with its own memory and order of patches."""
    assume(children_build(case.steps))
    assume(not Model(case.steps, contents(), case.bindings).bad_copy)
    cache, steps = dg.GraphCache(), case.steps
    scalars = tuple((name, case.bindings[name]) for name in SCALARS)

    def record(b, m0, m1, m2, host, p0, p1, p2):
        pools = dict(zip(POOLS, (m0, m1, m2, host), strict=True))
        values = dict(zip(WINDOWS, (p0, p1, p2), strict=True)) | declare(b, dict(scalars))
        Recorder(calls, b, None).walk(steps, scope(pools, values))

    def create(trial):
        windows = resolve(trial.pools, {name: case.bindings[name] for name in WINDOWS})
        return dg.Graph.create(dev, record, *trial.pools.values(), *windows.values(), cache=cache)

    def work(index):
        trial = Trial(dev, case, seed=index, fixed=())
        graph = create(trial)
        for patch in [*case.patches[index:], UNCHANGED, *case.patches[:index]]:
            trial.replay(graph, patch)
        # A new result starts as it was recorded, whatever the others were patched to.
        trial.steps, trial.bindings = case.steps, case.bindings
        trial.replay(create(trial), UNCHANGED)
        trial.compare()

    in_threads(work, threads)
    assert len(cache) == 1
    assert cache.stats.hits >= threads
