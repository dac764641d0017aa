"""What each thread of soak.py does: random actions, each held to a NumPy model."""

import gc
import random
import tempfile
import threading
from collections import Counter
from functools import partial
from operator import call
from pathlib import Path
from typing import NamedTuple

import numpy as np

import devgraph as dg
from tests.soak_arrays import Arrays, Functions
from tests.soak_graphs import (
    BLOCK,
    CALLS,
    EACH_KERNEL,
    NAMES,
    SIZE,
    SOURCE,
    Step,
    StepError,
    build,
    has_calls,
    modelled,
    random_steps,
    record,
)
from tests.soak_interrupts import Interrupt


class Held(NamedTuple):
    """A graph, and those of its values that are known."""

    graph: dg.Graph
    steps: tuple[Step, ...]
    values: dict[str, int]


class Common:
    """What the threads of one device share. The graphs last through the whole run."""

    def __init__(self, device, rng):
        self.device = device
        self.program = device.compile(SOURCE)
        self.stir = self.program["stir"]
        self.cache = dg.GraphCache(max_entries=6)
        self.cached_steps = [random_steps(rng, plain) for plain in (True, False, False)]
        # Threads must take turns at an instance that is in the middle of a host step.
        self.cached_steps[-1] += (Step("host", "x", "y", "while"),)
        self.cached_steps = [EACH_KERNEL + steps for steps in self.cached_steps]
        self.steps = EACH_KERNEL + tuple(Step("stir", *rng.sample(NAMES, 2)) for _ in range(8))
        self.parked = [device.zeros(SIZE, np.uint32) for _ in NAMES]
        self.graphs = [
            build(device, self.parked, self.stir, self.steps, merge) for merge in (False, True)
        ]
        self.functions = Functions()
        self.folder = tempfile.TemporaryDirectory(prefix="devgraph-soak-")

    def settle(self):
        """Lets go of all that the threads left behind."""
        self.cache.clear()
        for path in Path(self.folder.name).glob("thread-*.dgraph"):
            path.unlink()
        for graph in self.graphs:
            graph.replay(wait=True, n=SIZE, **dict(zip(NAMES, self.parked, strict=True)))
        self.device.synchronize()
        # The pool's level follows the last round's work, and would pass for a leak or hide one.
        self.device._core.queue.give_back()


class Worker:
    """One thread's rows of device memory, their model, its graphs and its lazy arrays.

    `expected` are the errors that are injected. `risk` makes a call, and may interrupt it.
    """

    def __init__(self, common, devices, seed, expected=(), risk=call):
        self.common, self.devices, self.risk = common, devices, risk
        self.expected = (*expected, Interrupt)
        self.device, self.rng = common.device, random.Random(seed)
        self.counts, self.held = Counter(), []
        self.model = np.arange(5 * SIZE, dtype=np.uint32).reshape(5, SIZE)
        self.memory = self.insist(lambda: self.device.asarray(self.model))
        self.arrays = Arrays(self.device, common.functions, self.rng, risk)
        self.weights = {
            self.replay: 50,
            self.replay_shared: 12,
            self.replay_cached: 8,
            self.build: 8,
            self.drop: 4,
            self.read: 8,
            self.launch: 4,
            self.move: 1,
            self.export: 2,
            self.save_and_load: 1,
            self.collect: 2,
            **self.arrays.weights,
        }

    def act(self):
        (action,) = self.rng.choices(list(self.weights), list(self.weights.values()))
        try:
            action()
            self.counts[action.__name__] += 1
        except self.expected:
            pass

    def insist(self, call):
        for _ in range(100):
            try:
                return call()
            except self.expected:
                pass
        raise AssertionError(f"{self.device.name} does not recover from injected errors")

    def check(self):
        np.testing.assert_array_equal(self.insist(self.memory.numpy), self.model, self.device.name)

    def apply(self, steps, values, call):
        """A call that fails must have done all of its work or none.

        The engine may run a graph with a loop, a branch or a host step in parts, and that can
        fail after any step. So can any graph that is interrupted.
        """
        states, raises = modelled(self.model, steps, values)
        try:
            self.risk(call)
            assert not raises, "a step's exception was lost"
        except StepError:
            assert raises, "a step ran that should not have"
            self.counts["steps that raised"] += 1
        except self.expected as error:
            in_parts = has_calls(steps) or any(step.control for step in steps)
            in_parts |= isinstance(error, Interrupt)
            found = self.insist(self.memory.numpy)
            if any(np.array_equal(found, each) for each in (states if in_parts else states[-1:])):
                self.model = found
            self.check()
            raise
        self.model = states[-1]
        self.counts.update({"with loops or branches" for step in steps if step.control})
        self.counts.update({f"with {step.kind} steps" for step in steps if step.kind in CALLS})

    def random_values(self):
        rng = self.rng
        values = {name: rng.randrange(len(self.model)) for name in NAMES}
        return values | {"salt": rng.getrandbits(32), "n": rng.choice([0, 1, 33, 64, SIZE, SIZE])}

    def bound(self, values):
        return {key: self.memory[value] if key in NAMES else value for key, value in values.items()}

    def build(self):
        # Some graphs hold the only reference to their program.
        own = self.rng.random() < 0.05
        load = partial(self.device.load, self.common.program.binary)
        stir = self.risk(load)["stir"] if own else self.common.stir
        steps = random_steps(self.rng, plain=self.rng.random() < 0.5)
        if merge := not own and self.rng.random() < 0.15:
            steps = EACH_KERNEL + steps
        rows = [self.memory[row] for row in range(3)]
        graph = self.risk(partial(build, self.device, rows, stir, steps, merge))
        self.counts["merged builds"] += merge and graph.why_not_merged(1) is None
        self.held.append(Held(graph, steps, {"x": 0, "y": 1, "z": 2, "salt": 0, "n": SIZE}))
        del self.held[:-4]

    def drop(self):
        if self.held:
            graph = self.held.pop(self.rng.randrange(len(self.held))).graph
            if self.rng.random() < 0.5:
                self.risk(graph.close)
            elif self.rng.random() < 0.5:
                self.arrays.tie(graph)

    def replay(self):
        if not self.held:
            return self.build()
        graph, steps, known = self.rng.choice(self.held)
        patch = {k: v for k, v in self.random_values().items() if self.rng.random() < 0.3}
        values, wait = known | patch, self.rng.random() < 0.1

        def replay():
            self.apply(steps, values, lambda: graph.replay(wait=wait, **self.bound(patch)))

        # The same patch again: a graph must not take a value that failed for one that arrived.
        self.insist(replay)
        known.update(patch)

    def save_and_load(self):
        """The loaded graph is replayed on its own memory, and then takes the saved one's place."""
        while not (storable := [each for each in self.held if not has_calls(each.steps)]):
            self.build()
        graph, steps, known = held = self.rng.choice(storable)
        path = Path(self.common.folder.name, f"thread-{threading.get_ident()}.dgraph")
        self.risk(partial(graph.save, path))
        loaded = self.risk(partial(dg.load, path, self.device))
        self.risk(loaded.replay)
        rows = modelled(self.model, steps, known)[0][-1]
        for name in NAMES:
            np.testing.assert_array_equal(loaded.params[name].numpy(), rows[known[name]], name)
        self.apply(steps, known, lambda: loaded.replay(**self.bound(known)))
        self.held[self.held.index(held)] = held._replace(graph=loaded)

    def replay_shared(self):
        values, common = self.random_values(), self.common
        graph = self.rng.choice(common.graphs)
        self.apply(common.steps, values, lambda: graph.replay(**self.bound(values)))

    def replay_cached(self):
        values, common = self.random_values(), self.common
        steps, bound = self.rng.choice(common.cached_steps), self.bound(values)
        inputs = [bound.pop(name) for name in NAMES]
        create = partial(dg.Graph.create, cache=common.cache, merge=self.rng.random() < 0.5)
        graph = self.risk(partial(create, self.device, record, *inputs, common.stir, steps))
        self.apply(steps, values, lambda: graph.replay(**bound))

    def read(self):
        np.testing.assert_array_equal(self.risk(self.memory.numpy), self.model, self.device.name)

    def collect(self):
        self.risk(partial(gc.collect, self.rng.choices([0, 1, 2], [100, 100, 1])[0]))

    def launch(self):
        values = self.random_values()
        x, y, _, salt, n = self.bound(values).values()
        stir, sizes = self.common.stir, {"grid": SIZE // BLOCK, "block": BLOCK}
        steps = [Step("stir", "x", "y")]
        self.apply(steps, values, lambda: self.device.launch(stir, x, y, salt, n, **sizes))

    def move(self):
        """Leaves the old memory to the graphs and launches that still use it."""
        memory = self.risk(partial(self.device.empty, self.model.shape, np.uint32))
        self.risk(partial(self.device.copy, memory, self.memory))
        self.memory = memory
        self.held.clear()

    def export(self):
        other = self.rng.choice(self.devices)
        copy, host = (make(self.model.shape, np.uint32) for make in (other.empty, other.pinned))
        self.risk(partial(other.copy, copy, self.memory))
        self.risk(partial(other.copy, host, copy))
        self.risk(lambda: other.event().wait())
        np.testing.assert_array_equal(np.asarray(host), self.model, f"a copy to {other.name}")
