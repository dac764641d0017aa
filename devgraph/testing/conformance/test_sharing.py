"""Tensors in place of buffers, and external steps. Both need DLPack."""

import gc
import itertools

import numpy as np
import pytest
from hypothesis import given

import devgraph as dg
from devgraph.testing.conformance.law import checks
from devgraph.testing.conformance.law.strategies import CONTROL, GROUPS, HOSTS, PLAIN, cases, seeded
from devgraph.testing.conformance.support import (
    SLOW,
    Tensor,
    assert_holds,
    fold,
    raises_naming,
    skip_without,
    trample,
    words,
)


@pytest.fixture(scope="session")
def sharing(dev):
    if dev._core.info.dlpack is None:
        skip_without("DLPack")


def as_tensor(value):
    return Tensor(value) if isinstance(value, dg.Buffer) else value


class Library:
    """Takes the place of `Calls`. In turn, a fold is an external step or a kernel on tensors."""

    def __init__(self, dev, calls):
        self._dev, self._calls, self._turns = dev, calls, itertools.count()

    def step(self, stream, dest, src, salt, grid):
        self._calls.fold(self._dev.launch, dest, src, salt, grid=grid)

    def fold(self, launch, dest, src, salt, grid, **options):
        if next(self._turns) % 2:
            args = dest, dg.read_only(as_tensor(src)), salt, grid
            return launch.__self__.add_external(self.step, *args, **options)

        def on_tensors(kernel, *args, **settings):
            return launch(kernel, *map(as_tensor, args), **settings)

        return self._calls.fold(on_tensors, dest, src, salt, grid=grid, **options)


@seeded(12)
@given(cases(PLAIN + CONTROL + GROUPS, PLAIN + HOSTS, edges=("inferred", "listed"), length=(3, 6)))
def test_tensors_and_external_steps_keep_the_law(dev, calls, sharing, case):
    def launch(graph, **values):
        graph.replay(**{name: as_tensor(value) for name, value in values.items()})

    checks.check_builder(dev, Library(dev, calls), checks.without_edits(case), launch=launch)


@pytest.mark.quick
def test_tensors_are_taken_by_eager_calls_and_edits(dev, program, sharing):
    x, y, z = (dev.asarray(words(4, start)) for start in (1, 10, 20))
    dev.memset(Tensor(x[:2]), 7)
    dev.launch(program["fold"], Tensor(y), dg.read_only(Tensor(x)), 4, 4, 0, 0, grid=1, block=1)
    dev.copy(Tensor(x), Tensor(y))
    graph = dg.build(dev, [dg.Copy(Tensor(y), x)])
    graph.set_buf(0, 0, Tensor(z))
    graph.replay()
    assert_holds(z, fold(words(4, 10), np.uint32([7, 7, 3, 4])))


def test_a_graph_keeps_its_tensors_memory(dev, b, sharing):
    out = dev.empty((2, 64), np.uint32)
    b.add_copy(out[0], Tensor(dev.asarray(words(64))))
    b.add_copy(out[1], b.param("x", out[0]))
    graph = b.build()
    graph.replay(x=Tensor(dev.asarray(words(64, 100))))
    gc.collect()
    trample(dev, 64, 8)
    graph.replay()
    assert_holds(out, [words(64), words(64, 100)])


def test_an_external_step_takes_its_place_in_each_pass(dev, b, calls, sharing):
    x, streams = dev.asarray(words(4)), []

    def step(stream, dest, src, salt):
        streams.append(stream)
        calls.fold(dev.launch, dest, src, salt)

    def body(b):
        work = b.scratch(4, np.uint32)
        b.add_memset(work, 3)
        calls.fold(b.add_kernel, x, x, rounds=SLOW)
        b.add_external(step, work, dg.read_only(x), salt + 1)
        b.add_copy(x, work)

    salt, expected = b.param("salt", 0), words(4)
    b.add_repeat(2, body)
    b.build().replay(salt=4)
    for _ in range(2):
        expected = fold(np.full(4, 3, np.uint32), fold(expected, expected, rounds=SLOW), 5)
    assert_holds(x, expected)
    assert streams == [dev._core.queue.driver.stream()] * 2


def test_sharing_works_or_names_the_way_round(dev, b):
    x = dev.asarray(words(4))
    if dev._core.info.dlpack is not None:
        b.add_external(lambda stream, x: dev.memset(x, 9), x)
        b.build().replay()
        return assert_holds(x, [9] * 4)
    with raises_naming(dg.UnsupportedError, "add_host"):
        b.add_external(print, x)
    with raises_naming(dg.UnsupportedError, "memset: dest", "asarray"):
        dev.memset(Tensor(x), 9)
    with raises_naming(dg.UnsupportedError, "add_host"):
        b.add_foreign(1, owner=x)
