"""Running a case on a device and on the model, and comparing the two."""

from __future__ import annotations

import itertools

import numpy as np
from hypothesis import assume

import devgraph as dg
from devgraph.testing.conformance.law.model import (
    Model,
    Survey,
    children_build,
    contents,
    cut,
    flag_in,
    resolve,
    scope,
)
from devgraph.testing.conformance.law.plans import (
    BUFFER_PARAMS,
    HOST_STEPS,
    POOLS,
    SCALARS,
    Action,
    Control,
    Frozen,
    Patch,
    Piece,
)
from devgraph.testing.conformance.law.recorders import (
    Lister,
    Recorder,
    allocate,
    declare,
    this_thread,
)
from devgraph.testing.conformance.support import in_threads

UNCHANGED = Patch({})

# The position of each field among its node's bufs or vals.
_BUFS = {"dest": 0, "src": 1, "flag": 0}
_SALTS = {"fold": 2, **dict.fromkeys(HOST_STEPS, 1)}


def _undriven(step, fixed):
    """Yields the fields of a step that no parameter drives, and that are worth an edit."""

    def is_fixed(view):
        return view and view.base in fixed and not any(isinstance(n, str) for n in view[1:])

    if isinstance(step, Control):
        # With another flag, a loop that has no limit would seldom end.
        if step.flag and is_fixed(step.flag.words) and (step.kind == "if" or step.number):
            yield "flag"
        if not isinstance(step.number, str) and not (step.kind == "if" and step.flag):
            yield "number"
        return
    yield from (field for field in ("dest", "src") if is_fixed(getattr(step, field)))
    if step.kind != "copy" and not isinstance(step.salt, str):
        yield "salt"
    if step.kind == "fold" and step.grid != "size":
        yield "grid"


class Trial:
    """One case on one device, with the model's memory kept beside the device's.

    `fixed` names the memory that the graph does not take as a parameter. `launch` makes one replay.
    """

    def __init__(self, dev, case, seed=0, fixed=(*POOLS, "tmp"), launch=dg.Graph.replay):
        self._launch = launch
        self.steps, self.bindings, self.fixed = case.steps, case.bindings, fixed
        self.expected, self.pools = contents(seed), allocate(dev, seed)
        self.explicit = {}

    def attempt(self, action, survey):
        """Runs `action`. Returns False if it was refused, which `survey` must justify."""
        try:
            action()
        except dg.RaceError:
            needs = survey.predecessors()
            if not any(needs[index] - deps for index, deps in self.explicit.items()):
                raise
        except dg.ArgumentError:
            if not survey.invalid:
                raise
        else:
            assert not survey.invalid, "a negative count or an overlapping copy was accepted"
            return True
        return False

    def replay(self, graph, patch):
        """Returns the model's run, or None if the patch was refused or its loops would not end."""
        for edit in patch.edits:
            self._edit(graph, edit)
        bindings = self.bindings | patch.bindings
        survey = Survey(self.steps, bindings)
        model = None if survey.invalid else Model(self.steps, self.expected, bindings)
        if model and not model.ends:
            return None
        values, graph.debug = resolve(self.pools, patch.bindings), patch.debug
        this_thread.calls = []
        run = graph.check if patch.check else lambda: self._launch(graph, **values)
        if not self.attempt(run, survey):
            assert not this_thread.calls, "a host step ran in a replay that was refused"
            return None
        self.accept(model, bindings)
        return model

    def _edit(self, graph, edit):
        """Changes one of the nodes before the first scratch, region or child.

        Up to there, a step's index gives its node's.
        """
        plain = itertools.takewhile(lambda step: isinstance(step, Action | Control), self.steps)
        sites = [(i, field) for i, op in enumerate(plain) for field in _undriven(op, self.fixed)]
        if not sites:
            return
        index, field = sites[edit.choice % len(sites)]
        op, value, (pool, offset, _) = self.steps[index], edit.number, edit.place
        if field == "flag":
            size = op.flag.words.size
            value = op.flag._replace(words=Piece(pool, offset - offset % size, size))
        elif field in _BUFS:
            value = Piece(pool, offset, getattr(op, field).size)
        steps = (*self.steps[:index], op._replace(**{field: value}), *self.steps[index + 1 :])
        if Survey(steps, self.bindings).invalid:
            return
        self.steps = steps
        node = index + sum(step.edges == "join" for step in steps[: index + 1])
        if field == "grid":
            graph.set_launch_dims(node, grid=value, block=1)
        elif field in _BUFS:
            buffer = (flag_in if field == "flag" else cut)(self.pools, value)
            if op.kind in HOST_STEPS and not HOST_STEPS[op.kind][_BUFS[field]]:
                buffer = dg.read_only(buffer)
            graph.set_buf(node, _BUFS[field], buffer)
        else:
            graph.set_val(node, _SALTS.get(op.kind, 0), value)
        if edit.choice % 2:
            graph.set_params(node)

    def accept(self, model, bindings):
        """Notes a replay that has been made, and checks the host steps that it called."""
        assert this_thread.calls == model.host_calls, "the host steps were not called as recorded"
        self.expected, self.bindings = model.arrays, bindings

    def compare(self):
        for name, buffer in self.pools.items():
            np.testing.assert_array_equal(buffer.numpy(), self.expected[name], f"in {name}")


def check_builder(dev, calls, case, *, keep_scratch=False, launch=dg.Graph.replay, merge=False):
    """Records a case and replays it under each patch in turn, with no wait in between."""
    assume(children_build(case.steps))
    trial, b, built = Trial(dev, case, launch=launch), dg.GraphBuilder(dev), []
    survey = Survey(case.steps, case.bindings)
    recorder = Recorder(calls, b, trial.pools, survey.predecessors(), keep=keep_scratch)
    trial.explicit = recorder.explicit

    def build():
        recorder.walk(
            case.steps, scope(trial.pools, declare(b, resolve(trial.pools, case.bindings)))
        )
        built.append(b.build(merge=merge))

    if not trial.attempt(build, survey):
        return
    with built[0] as graph:
        models = [trial.replay(graph, patch) for patch in [UNCHANGED, *case.patches, UNCHANGED]]
        trial.compare()
        if keep_scratch and models[-1]:
            for output, expected in zip(graph.outputs, models[-1].temporaries, strict=True):
                np.testing.assert_array_equal(output.numpy(), expected)


def without_edits(case):
    """For graphs in which other kinds of node stand in for some of the kernels."""
    return case._replace(patches=[patch._replace(edits=()) for patch in case.patches])


def _restate(graph, index, node):
    if isinstance(node, dg.Kernel):
        bufs, vals = node.bufs, node.vals
        graph.set_launch_dims(index, grid=node.grid, block=node.block)
    elif isinstance(node, dg.Memset):
        bufs, vals = (node.dest,), (node.value,)
    elif isinstance(node, dg.Copy):
        bufs, vals = (node.dest, node.src), (node.nbytes,)
    elif isinstance(node, dg.Host):
        bufs, vals = node.args[1:3], node.args[::3]
    elif isinstance(node, dg.While):
        bufs, vals = (node.flag,), (node.max_iterations,)
    elif isinstance(node, dg.Repeat):
        bufs, vals = (), (node.count,)
    else:
        bufs, vals = ((node.flag,), ()) if isinstance(node.flag, dg.Buffer) else ((), (node.flag,))
    for position, buffer in enumerate(bufs):
        graph.set_buf(index, position, buffer)
    for position, value in enumerate(vals):
        graph.set_val(index, position, value)


def check_node_list(dev, kernel, case, *, merge=False):
    """Builds a case with `dg.build` and makes each valid patch through `set_*`."""
    assume(not Survey(case.steps, case.bindings).invalid)
    trial = Trial(dev, case)
    steps = [
        step._replace(bodies=[[Frozen(body, case.bindings)] for body in step.bodies])
        if isinstance(step, Control)
        else step
        for step in case.steps
    ]

    def records(bindings):
        return Lister(kernel, steps, scope(trial.pools, resolve(trial.pools, bindings))).nodes

    with dg.build(dev, records(case.bindings), merge=merge) as graph:
        for patch in [UNCHANGED, *case.patches]:
            bindings = trial.bindings | patch.bindings
            if Survey(steps, bindings).invalid:
                continue
            if not (model := Model(steps, trial.expected, bindings)).ends:
                continue
            for index, node in enumerate(records(bindings) if patch.bindings else ()):
                _restate(graph, index, node)
                if index % 2:
                    graph.set_params(index)
            graph.debug, this_thread.calls = patch.debug, []
            graph.check() if patch.check else graph.launch()
            trial.accept(model, bindings)
        trial.compare()


def check_cached(dev, calls, case, threads=3, *, merge=False):
    """Has each thread take the case from one cache, with its own memory and order of patches."""
    assume(children_build(case.steps))
    assume(not Survey(case.steps, case.bindings).invalid)
    cache, steps = dg.GraphCache(), case.steps
    scalars = tuple((name, case.bindings[name]) for name in SCALARS)

    def record(b, m0, m1, m2, host, flags, p0, p1, p2, flag):
        pools = dict(zip(POOLS, (m0, m1, m2, host, flags), strict=True))
        values = dict(zip(BUFFER_PARAMS, (p0, p1, p2, flag), strict=True)) | declare(
            b, dict(scalars)
        )
        Recorder(calls, b, None).walk(steps, scope(pools, values))

    def create(trial):
        windows = resolve(trial.pools, {name: case.bindings[name] for name in BUFFER_PARAMS})
        inputs = *trial.pools.values(), *windows.values()
        return dg.Graph.create(dev, record, *inputs, cache=cache, merge=merge)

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
