"""What each thread of soak.py does: random graphs and actions, each held to a NumPy model."""

import random
from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np

import devgraph as dg

SOURCE = """
__kernel void stir(__global uint *dest, __global const uint *src, uint salt, int n) {
    int i = get_global_id(0);
    if (i < n) dest[i] = dest[i] * 3 + src[i] + salt;
}"""
SIZE, BLOCK = 96, 32
NAMES = ("x", "y", "z")


class Step(NamedTuple):
    """`control` is the loop or branch that holds the step, if there is one."""

    kind: str
    dest: str
    src: str
    control: str | None = None


KINDS = {"stir": 6, "copy": 1, "fill": 1, "staged": 2, "host": 1}
# How often each control runs its step, given `n`.
PASSES = {
    None: lambda n: 1,
    "repeat": lambda n: n % 3,
    "if": lambda n: int(n > 40),
    "while": lambda n: min(n, 2),
}


def random_steps(rng, plain=False):
    """A plain graph has no loop, branch or host step."""
    kinds = {kind: weight for kind, weight in KINDS.items() if not (plain and kind == "host")}
    controls = [None] if plain else [None, None, *PASSES]
    return tuple(
        Step(kind, rng.choice(NAMES), rng.choice(NAMES), rng.choice(controls))
        for kind in rng.choices(list(kinds), list(kinds.values()), k=rng.randint(1, 10))
    )


def stir_on_host(dest, src, salt):
    dest[:] = dest * 3 + src + np.uint32(salt)


def record(b, x, y, z, stir, steps):
    buffers = {"x": x, "y": y, "z": z}
    salt, n = b.param("salt", 0), b.param("n", SIZE)

    def work(step, flag, b):
        dest, src = buffers[step.dest], buffers[step.src]
        if step.kind == "staged":
            scratch = b.scratch(SIZE, np.uint32)
            b.add_copy(scratch, src)
            src = scratch
        if step.kind == "copy":
            b.add_copy(dest[:n], src[:n])
        elif step.kind == "fill":
            b.add_memset(dest[: n // 4], salt)
        elif step.kind == "host":
            b.add_host(stir_on_host, dest[:n], dg.read_only(src[:n]), salt)
        else:
            b.add_kernel(stir, dest, src, salt, n, grid=(n + BLOCK - 1) // BLOCK, block=BLOCK)
        if flag is not None:
            # This multiplies the flag by 4, which clears it in two passes.
            b.add_kernel(stir, flag, flag, 0, 1, grid=1, block=BLOCK)

    for step in steps:
        flag = b.scratch(1, np.uint32) if step.control == "while" else None
        body = partial(work, step, flag)
        if step.control == "while":
            b.add_memset(flag, 2**28)
            b.add_while(flag, body, max_iterations=n)
        elif step.control == "repeat":
            b.add_repeat(n % 3, body)
        elif step.control == "if":
            b.add_if(n > 40, body)
        else:
            body(b)


def build(device, buffers, stir, steps):
    b = dg.GraphBuilder(device)
    record(b, *map(b.param, NAMES, buffers), stir, steps)
    return b.build()


def modelled(rows, steps, values):
    """Returns the rows before a replay and after each step that runs.

    `values` gives the buffers as row numbers.
    """
    states, salt, n = [rows], values["salt"], values["n"]
    for step in steps:
        for _ in range(PASSES[step.control](n)):
            states.append(rows := rows.copy())
            dest, src = rows[values[step.dest]], rows[values[step.src]]
            if step.kind == "copy":
                dest[:n] = src[:n]
            elif step.kind == "fill":
                dest[: n // 4] = salt
            else:
                stir_on_host(dest[:n], src[:n], salt)
    return states


class Held(NamedTuple):
    """A graph, and those of its values that are known."""

    graph: dg.Graph
    steps: tuple[Step, ...]
    values: dict[str, int]


class Common:
    """What the threads of one device share. The graph lasts through the whole run."""

    def __init__(self, device, rng):
        self.device = device
        self.program = device.compile(SOURCE)
        self.stir = self.program["stir"]
        self.cache = dg.GraphCache(max_entries=6)
        self.cached_steps = [random_steps(rng, plain) for plain in (True, False, False)]
        # Threads must take turns at an instance that is in the middle of a host step.
        self.cached_steps[-1] += (Step("host", "x", "y", "while"),)
        self.steps = tuple(Step("stir", *rng.sample(NAMES, 2)) for _ in range(8))
        self.parked = [device.zeros(SIZE, np.uint32) for _ in NAMES]
        self.graph = build(device, self.parked, self.stir, self.steps)

    def settle(self):
        """Lets go of all that the threads left behind."""
        self.cache.clear()
        self.graph.replay(wait=True, n=SIZE, **dict(zip(NAMES, self.parked, strict=True)))
        self.device.synchronize()
        # The pool's level follows the last round's work, and would pass for a leak or hide one.
        self.device._core.queue.give_back()


class Worker:
    """One thread's rows of device memory, their model, and its graphs."""

    def __init__(self, common, devices, seed, expected):
        self.common, self.devices, self.expected = common, devices, expected
        self.device, self.rng = common.device, random.Random(seed)
        self.counts, self.held = Counter(), []
        self.model = np.arange(5 * SIZE, dtype=np.uint32).reshape(5, SIZE)
        self.memory = self.insist(lambda: self.device.asarray(self.model))

    def run(self, stop):
        weights = {
            self.replay: 50,
            self.replay_shared: 12,
            self.replay_cached: 8,
            self.build: 8,
            self.drop: 4,
            self.check: 8,
            self.launch: 4,
            self.move: 1,
            self.export: 2,
        }
        while not stop.is_set():
            (action,) = self.rng.choices(list(weights), list(weights.values()))
            try:
                action()
                self.counts[action.__name__] += 1
            except self.expected:
                self.counts["errors"] += 1
        self.check()

    def insist(self, call):
        for _ in range(100):
            try:
                return call()
            except self.expected:
                self.counts["errors"] += 1
        raise AssertionError(f"{self.device.name} does not recover from injected errors")

    def check(self):
        np.testing.assert_array_equal(self.insist(self.memory.numpy), self.model, self.device.name)

    def apply(self, steps, values, call):
        """A call that fails must have done all of its work or none.

        The engine may run a graph with a loop, a branch or a host step in parts, and that can
        fail after any step.
        """
        states = modelled(self.model, steps, values)
        try:
            call()
        except self.expected:
            in_parts = any(step.control or step.kind == "host" for step in steps)
            found = self.insist(self.memory.numpy)
            if any(np.array_equal(found, each) for each in (states if in_parts else states[-1:])):
                self.model = found
            self.check()
            raise
        self.model = states[-1]

    def random_values(self):
        rng = self.rng
        values = {name: rng.randrange(len(self.model)) for name in NAMES}
        return values | {"salt": rng.getrandbits(32), "n": rng.choice([0, 1, 33, 64, SIZE, SIZE])}

    def bound(self, values):
        return {key: self.memory[value] if key in NAMES else value for key, value in values.items()}

    def build(self):
        # Some graphs hold the only reference to their program.
        own = self.rng.random() < 0.05
        stir = self.device.load(self.common.program.binary)["stir"] if own else self.common.stir
        steps = random_steps(self.rng, plain=self.rng.random() < 0.5)
        graph = build(self.device, [self.memory[row] for row in range(3)], stir, steps)
        self.held.append(Held(graph, steps, {"x": 0, "y": 1, "z": 2, "salt": 0, "n": SIZE}))
        del self.held[:-4]

    def drop(self):
        if self.held:
            graph = self.held.pop(self.rng.randrange(len(self.held))).graph
            if self.rng.random() < 0.5:
                graph.close()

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

    def replay_shared(self):
        values, common = self.random_values(), self.common
        self.apply(common.steps, values, lambda: common.graph.replay(**self.bound(values)))

    def replay_cached(self):
        values, common = self.random_values(), self.common
        steps, bound = self.rng.choice(common.cached_steps), self.bound(values)
        inputs = [bound.pop(name) for name in NAMES]
        graph = dg.Graph.create(
            self.device, record, *inputs, common.stir, steps, cache=common.cache
        )
        self.apply(steps, values, lambda: graph.replay(**bound))

    def launch(self):
        values = self.random_values()
        x, y, _, salt, n = self.bound(values).values()
        stir, sizes = self.common.stir, {"grid": SIZE // BLOCK, "block": BLOCK}
        steps = [Step("stir", "x", "y")]
        self.apply(steps, values, lambda: self.device.launch(stir, x, y, salt, n, **sizes))

    def move(self):
        """Leaves the old memory to the graphs and launches that still use it."""
        memory = self.device.empty(self.model.shape, np.uint32)
        self.device.copy(memory, self.memory)
        self.memory = memory
        self.held.clear()

    def export(self):
        other = self.rng.choice(self.devices)
        copy, host = (make(self.model.shape, np.uint32) for make in (other.empty, other.pinned))
        other.copy(copy, self.memory)
        other.copy(host, copy)
        other.event().wait()
        np.testing.assert_array_equal(np.asarray(host), self.model, f"a copy to {other.name}")
