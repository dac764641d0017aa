"""Memory stays right and is given back, however the cycle collector finds what held it."""

import gc
import random
import weakref
from collections import Counter

import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy

SIZE = 64
ADD = """kernel void add(global int *y, global const int *x, int a) {
    y[get_global_id(0)] = x[get_global_id(0)] + a;
}"""


@pytest.fixture(autouse=True)
def _collect_only_when_told():
    gc.collect()
    gc.freeze()
    gc.disable()
    yield
    gc.enable()
    gc.unfreeze()


class Knot:
    """Holds things in a cycle. With `rescued`, its finaliser keeps them, as a user's pool would."""

    def __init__(self, things, rescued=None):
        self.things, self.rescued, self.itself = things, rescued, self

    def __del__(self):
        if self.rescued is not None:
            self.rescued += self.things


class World:
    """Live things, each as a function that reads it and the value that it must give."""

    def __init__(self, dev, seed):
        self.dev, self.rng = dev, random.Random(seed)
        self.add = dev.compile(ADD)["add"]
        self.twice = lazy.compile(lambda x: 2 * x)
        self.live, self.rescued = [], []

    def numbers(self):
        return np.arange(SIZE, dtype=np.int32) + self.rng.randrange(10, 1000)

    def keep(self, thing, read, model):
        self.live.append((thing, read, model))

    def some_array(self):
        """A live lazy array if there is one, so that results feed each other."""
        arrays = [(x, model) for x, _, model in self.live if isinstance(x, lazy.Array)]
        if arrays and self.rng.random() < 0.7:
            return self.rng.choice(arrays)
        model = self.numbers()
        return lazy.asarray(model, device=self.dev), model

    def buffer(self):
        model = self.numbers()
        self.keep(self.dev.asarray(model)[:], dg.Buffer.numpy, model)

    def pinned_view(self):
        view = np.asarray(self.dev.pinned(SIZE, np.int32))
        view[:] = model = self.numbers()
        self.keep(view, np.copy, model)

    def graph(self):
        def replayed(graph):
            graph.replay()
            return graph.outputs[0].numpy()

        model, b = self.numbers(), dg.GraphBuilder(self.dev)
        middle, out = b.scratch(SIZE, np.int32), b.scratch(SIZE, np.int32)
        b.add_kernel(self.add, middle, b.param("x", self.dev.asarray(model)), 1, grid=2, block=32)
        b.add_kernel(self.add, out, middle, 2, grid=2, block=32)
        b.add_output(out)
        self.keep(b.build(), replayed, model + 3)

    def event(self):
        self.keep(self.dev.event(), lambda event: event.wait() or event.done, True)

    def evaluated(self):
        (x, model), step = self.some_array(), self.rng.randrange(3, 100)
        lazy.eval(result := x + step)
        self.keep(result, lazy.Array.numpy, model + step)

    def compiled(self):
        x, model = self.some_array()
        self.keep(self.twice(x), lazy.Array.numpy, 2 * model)

    def export(self):
        x, model = self.some_array()
        if self.dev.name != "cpu:0":
            self.keep(x.buffer, dg.Buffer.numpy, model)
        elif self.rng.random() < 0.5:
            self.keep(np.from_dlpack(x), np.copy, model)
        else:
            self.keep(self.dev.from_dlpack(x), dg.Buffer.numpy, model)

    def drop(self):
        self.rng.shuffle(self.live)
        dropped = [self.live.pop() for _ in self.live[: self.rng.randrange(4)]]
        fate = self.rng.random()
        if fate < 0.8:
            Knot(dropped, self.rescued if fate < 0.25 else None)

    def collect(self):
        gc.collect(self.rng.choice([0, 1, 2]))
        self.live += self.rescued
        self.rescued.clear()

    def check(self):
        for thing, read, model in (entry for entry in self.live if self.rng.random() < 0.3):
            np.testing.assert_array_equal(read(thing), model)

    def run(self, steps):
        makers = [self.buffer, self.pinned_view, self.graph, self.event, self.export]
        moves = [*makers, *[self.evaluated, self.compiled] * 2, *[self.drop] * 8]
        for _ in range(steps):
            self.rng.choice([*moves, self.collect, self.collect, self.check])()
        for thing, read, model in self.live:
            np.testing.assert_array_equal(read(thing), model)


@pytest.mark.parametrize("seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in (1, 2))])
def test_every_live_value_is_right_whenever_cycles_are_collected(devgraph_device, seed):
    World(devgraph_device, seed).run(600)


def test_all_that_the_cycles_held_is_freed_exactly_once(monkeypatch):
    dev, held = dg.device("cpu"), Counter()
    driver = dev._core.queue.driver
    World(dev, 0).run(200)  # Fills the caches, which stay.
    allocate, free = driver.allocate, driver.free

    def counted(nbytes):
        held[address := allocate(nbytes)] += 1
        return address

    def uncounted(address):
        held[address] -= address in held
        free(address)

    monkeypatch.setattr(driver, "allocate", counted)
    monkeypatch.setattr(driver, "allocate_pinned", counted)
    monkeypatch.setattr(driver, "free", uncounted)
    World(dev, 1).run(600)
    gc.collect()
    gc.collect()
    dev.synchronize()
    assert set(held.values()) <= {0, 1}
    assert len(held) > 10
    assert held.total() <= 4  # The spare results of the one cached lazy graph.


def test_a_finaliser_in_the_same_cycle_may_still_use_a_buffer():
    dev, seen = dg.device("cpu"), []

    class Reader:
        def __del__(self):
            others = [dev.zeros(SIZE, np.int32) for _ in range(8)]
            seen.extend([self.buffer.numpy().tolist(), len(others)])

    buffer, reader = dev.asarray(np.arange(SIZE, dtype=np.int32)), Reader()
    reader.buffer, reader.itself = buffer, reader
    del buffer, reader
    gc.collect()
    assert seen == [list(range(SIZE)), 8]


def test_a_tensor_that_holds_its_own_buffer_is_collected():
    class Tensor:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__
            self.buffer = dg.device("cpu").from_dlpack(self)

    array = np.zeros(4)
    Tensor(array)
    alive = weakref.ref(array)
    del array
    gc.collect()
    assert alive() is None


def test_a_cycle_through_an_event_is_collected():
    event = dg.device("cpu").event()
    event.owner, alive = event, weakref.ref(event)
    del event
    gc.collect()
    assert alive() is None
