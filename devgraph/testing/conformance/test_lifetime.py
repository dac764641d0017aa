"""What graphs and queued work keep alive."""

import numpy as np
import pytest

import devgraph as dg
from devgraph.testing.conformance.support import (
    SLOW,
    Calls,
    assert_holds,
    fold,
    raises_naming,
    trample,
    words,
)


def test_a_graph_keeps_its_buffers_and_its_program(dev, program):
    def build(out):
        b, calls = dg.GraphBuilder(dev), Calls(dev.load(program.binary))
        host, staging = dev.pinned(16, np.uint32), dev.empty(16, np.uint32)
        np.asarray(host)[:] = words(16)
        b.add_copy(staging, host)
        calls.fold(b.add_kernel, out, staging)
        calls.fold(b.add_kernel, out, b.param("src", dev.asarray(words(16, 50))))
        return b.build()

    out = dev.asarray(words(4))
    graph = build(out)
    fresh = trample(dev, 16, 1000)
    graph.replay()
    assert_holds(out, fold(fold(words(4), words(16)), words(16, 50)))
    for buffer in fresh[:20]:
        assert_holds(buffer, np.full(16, 0xFFFFFFFF))


@pytest.mark.parametrize("release", ["drop", "close"])
def test_a_replaced_buffer_outlives_the_launch_that_reads_it(dev, b, calls, release):
    out, kept = dev.asarray(words(4)), dev.asarray(words(16))
    calls.fold(b.add_kernel, out, out, rounds=SLOW)
    calls.fold(b.add_kernel, out, b.param("src", kept))
    graph = b.build()
    passing = dev.asarray(words(16, 50))
    graph.replay(src=passing)
    graph.replay(src=kept)
    if release == "close":
        passing.close()
    del passing
    trample(dev, 16, 20)
    expected = words(4)
    for src in (words(16, 50), words(16)):
        fold(fold(expected, expected, rounds=SLOW), src)
    assert_holds(out, expected)


def test_a_new_buffer_at_an_old_address_is_bound_afresh(dev, b, calls):
    out, expected = dev.asarray(words(4)), words(4)
    src = dev.asarray(words(16))
    calls.fold(b.add_kernel, out, b.param("src", src))
    graph = b.build()
    for start in range(5):
        dev.synchronize()
        src.close()
        src = dev.asarray(words(16, start))
        graph.replay(src=src)
        fold(expected, words(16, start))
    assert_holds(out, expected)


@pytest.mark.quick
def test_a_closed_buffer_is_named_at_the_next_replay(dev, b):
    out, src = dev.zeros(4, np.uint32), dev.asarray(words(4))
    b.add_copy(out, b.param("weights", src))
    graph = b.build()
    graph.replay()
    src.close()
    with raises_naming(dg.StateError, "weights", "closed"):
        graph.replay()
    graph.replay(weights=dev.asarray(words(4, 9)))
    assert_holds(out, words(4, 9))


@pytest.mark.parametrize("release", ["drop", "close"])
def test_a_graph_released_in_flight_finishes_its_launch(dev, calls, release):
    out, b = dev.asarray(words(4)), dg.GraphBuilder(dev)
    temporary = b.scratch(16, np.uint32)
    b.add_memset(temporary, 5)
    calls.fold(b.add_kernel, out, out, rounds=SLOW)
    calls.fold(b.add_kernel, out, temporary)
    graph = b.build()
    graph.replay()
    if release == "close":
        graph.close()
        with pytest.raises(dg.StateError):
            graph.replay()
    del graph, b, temporary
    trample(dev, 16, 20)
    assert_holds(out, fold(fold(words(4), words(4), rounds=SLOW), np.full(16, 5)))


def test_an_eager_launch_keeps_its_arguments(dev, calls):
    out = dev.asarray(words(4))
    calls.fold(dev.launch, out, out, rounds=SLOW)
    calls.fold(dev.launch, out, dev.asarray(words(16)))
    trample(dev, 16, 20)
    assert_holds(out, fold(fold(words(4), words(4), rounds=SLOW), words(16)))


def test_a_graph_outlives_its_place_in_the_cache(dev, calls):
    def record(b, x, salt):
        calls.fold(b.add_kernel, x, x, salt)

    cache, x, expected = dg.GraphCache(max_entries=1), dev.asarray(words(4)), words(4)
    graphs = [dg.Graph.create(dev, record, x, salt, cache=cache) for salt in (0, 1)]
    assert (len(cache), cache.stats.evictions) == (1, 1)
    trample(dev, 4, 20)
    for salt in (0, 1, 0):
        graphs[salt].replay()
        fold(expected, expected, salt)
    assert_holds(x, expected)
