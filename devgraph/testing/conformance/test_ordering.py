"""Edges within a graph, and the order of the device's queue."""

import numpy as np
import pytest

import devgraph as dg
from devgraph.testing.conformance.support import (
    SLOW,
    assert_holds,
    flat_memory,
    floats,
    fold,
    precedes,
    words,
)


@pytest.mark.quick
def test_edges_follow_byte_ranges(dev, b, calls):
    left, right = dev.asarray(floats(8)), dev.asarray(floats(8, 8))
    whole, out = dev.zeros(16, np.float32), dev.zeros(16, np.float32)
    first, second = b.add_copy(whole[:8], left), b.add_copy(whole[8:], right)
    kernel = calls.affine(b.add_kernel, out, whole, 2, 1)
    clear = b.add_memset(whole, 0)
    graph = b.build()
    assert not precedes(graph, first, second)
    assert precedes(graph, first, kernel)
    assert precedes(graph, second, kernel)
    assert precedes(graph, kernel, clear)
    for _ in range(3):
        graph.replay()
        assert_holds(out, 2 * floats(16) + 1)
        assert_holds(whole, np.zeros(16))


@pytest.mark.parametrize("start", [0, 3], ids=["same range", "one shared element"])
@pytest.mark.parametrize("hazard", ["read after write", "write after read", "write after write"])
def test_a_quick_node_waits_for_a_slow_one(dev, b, calls, hazard, start):
    def work(run, memory):
        early, late, one, two = memory[:4], memory[start : start + 4], memory[8:10], memory[10:]
        run(*((one, early) if hazard == "write after read" else (early, one)), rounds=SLOW)
        run(*((two, late) if hazard == "read after write" else (late, two)))

    expected = words(12)
    memory = dev.asarray(expected)
    work(lambda *args, **options: calls.fold(b.add_kernel, *args, **options), memory)
    graph = b.build()
    for _ in range(2):
        graph.replay()
        work(fold, expected)
    assert_holds(memory, expected)


@pytest.mark.parametrize("link", ["direct", "empty", "kernel", "copy", "memset"])
def test_many_consumers_wait_for_a_slow_producer(dev, b, calls, link):
    x, seed, out = dev.asarray(words(1)), dev.asarray(words(1)), dev.zeros(64, np.uint32)
    spare, n = dev.asarray(words(2)), b.param("n", 1)
    deps = [calls.fold(b.add_kernel, x, seed, rounds=SLOW)]
    links = {
        "direct": lambda: deps[0],
        "empty": lambda: b.add_empty(deps=deps),
        "kernel": lambda: calls.fold(b.add_kernel, spare, spare, grid=n, deps=deps),
        "copy": lambda: b.add_copy(spare[:n], seed[:n], deps=deps),
        "memset": lambda: b.add_memset(spare[:n], 0, deps=deps),
    }
    gate = links[link]()
    for i in range(64):
        calls.fold(b.add_kernel, out[i : i + 1], x, deps=[gate])
    graph = b.build()
    produced, consumed = words(1), np.zeros(1, np.uint32)
    for size in (0, 1, 0):
        graph.replay(n=size)
        fold(consumed, fold(produced, words(1), rounds=SLOW))
    assert_holds(out, np.repeat(consumed, 64))


def test_a_join_waits_for_every_branch(dev, b, calls):
    expected, total = words(16), words(1)
    x, out, seed = dev.asarray(expected), dev.asarray(total), dev.asarray(words(1))
    for i in range(16):
        calls.fold(b.add_kernel, x[i : i + 1], seed, rounds=SLOW * (i in (2, 11)))
        fold(expected[i : i + 1], words(1), rounds=SLOW * (i in (2, 11)))
    calls.fold(b.add_kernel, out, x)
    b.build().replay()
    assert_holds(out, fold(total, expected))


@pytest.mark.quick
def test_independent_nodes_become_ordered_when_a_rebind_makes_them_overlap(dev, b, calls):
    expected = words(16)
    memory = dev.asarray(expected)
    calls.fold(b.add_kernel, memory[:4], memory[4:6], rounds=200)
    calls.fold(b.add_kernel, memory[6:8], b.param("src", memory[8:12]))
    graph = b.build()
    for start in (8, 2, 2, 12, 0, 8):
        graph.replay(src=memory[start : start + 4])
        fold(expected[:4], expected[4:6], rounds=200)
        fold(expected[6:8], expected[start : start + 4])
    assert_holds(memory, expected)


def test_explicit_edges_refuse_a_rebind_that_races(dev, b, calls):
    x, y, z = (dev.zeros(4, np.float32) for _ in range(3))
    calls.affine(b.add_kernel, x, x, 1, 1, deps=[])
    calls.affine(b.add_kernel, z, b.param("src", y), 1, 5, deps=[])
    graph = b.build()
    with pytest.raises(dg.RaceError):
        graph.replay(src=x)
    graph.replay()
    assert_holds(x, np.full(4, 1))
    assert_holds(z, np.full(4, 5))


def test_eager_calls_and_replays_share_one_queue(dev, b, calls):
    expected = words(6)
    memory = dev.asarray(expected)
    calls.fold(b.add_kernel, memory[0:1], memory[2:4], rounds=SLOW)
    calls.fold(b.add_kernel, memory[1:2], memory[2:4])
    graph = b.build()
    for turn in range(3):
        calls.fold(dev.launch, memory[2:3], memory[4:], rounds=SLOW)
        graph.replay()
        dev.copy(memory[4:], memory[:2])
        dev.memset(memory[3:4], turn)
        fold(expected[2:3], expected[4:], rounds=SLOW)
        fold(expected[0:1], expected[2:4], rounds=SLOW)
        fold(expected[1:2], expected[2:4])
        expected[4:], expected[3] = expected[:2], turn
    assert_holds(memory, expected)


def test_a_replay_waits_for_every_branch_of_the_one_before(dev, b, calls):
    expected = words(4)
    memory = dev.asarray(expected)
    slow, quick = b.param("slow", memory[:2]), b.param("quick", memory[2:])
    calls.fold(b.add_kernel, slow, slow, rounds=SLOW)
    calls.fold(b.add_kernel, quick, quick)
    graph = b.build()
    for one, two in [(0, 2), (2, 0), (0, 2)]:
        graph.replay(slow=memory[one : one + 2], quick=memory[two : two + 2])
        fold(expected[one : one + 2], expected[one : one + 2], rounds=SLOW)
        fold(expected[two : two + 2], expected[two : two + 2])
    assert_holds(memory, expected)


def test_a_long_chain_runs_each_node_once_and_in_order(dev, b, calls):
    x, expected = dev.asarray(words(1)), words(1)
    for salt in range(1500):
        calls.fold(b.add_kernel, x, x, salt)
        fold(expected, expected, salt)
    b.build().replay()
    assert_holds(x, expected)


@pytest.mark.heavy
@pytest.mark.parametrize("wait", [True, False], ids=["waiting", "not waiting"])
def test_no_replay_is_lost_and_memory_stays_bounded(dev, b, calls, wait):
    x = dev.zeros(1, np.float32)
    calls.affine(b.add_kernel, x, x, 1, 1)
    graph = b.build()
    graph.replay(wait=True)
    with flat_memory():
        for _ in range(19_999):
            graph.replay(wait=wait)
    assert_holds(x, [20_000])
    assert graph.stats.launches == 20_000
