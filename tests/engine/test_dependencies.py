import cProfile
import itertools
import random

import numpy as np
import pytest

import devgraph as dg
from devgraph.engine.passes import races
from tests.core import ancestors


def random_copies(rng, buffer, count):
    """Returns copy nodes within one buffer, with the elements that each writes and reads."""
    nodes = []
    while len(nodes) < count:
        size = rng.choice([1, 1, 1, 2, 5, 20])
        dest, src = (rng.randrange(len(buffer) - size + 1) for _ in range(2))
        if abs(dest - src) >= size:
            node = dg.Copy(buffer[dest : dest + size], buffer[src : src + size])
            nodes.append((node, set(range(dest, dest + size)), set(range(src, src + size))))
    return nodes


def conflicts(nodes):
    pairs = itertools.combinations(enumerate(nodes), 2)
    return {(i, j) for (i, (_, w, r)), (j, (_, x, s)) in pairs if w & (x | s) or r & x}


def closure(count, edges):
    before = [set() for _ in range(count)]
    for first, second in sorted(edges, key=lambda edge: edge[1]):
        before[second] |= before[first] | {first}
    return before


@pytest.mark.parametrize("seed", range(15))
def test_inferred_edges_order_the_conflicts_and_nothing_else(dev, seed):
    nodes = random_copies(random.Random(seed), dev.zeros(300, np.uint8), 120)
    graph = dg.build(dev, [node for node, _, _ in nodes])
    found = [{each for each in ancestors(graph, index) if each < 120} for index in range(120)]
    assert found == closure(120, conflicts(nodes))


@pytest.mark.parametrize("seed", range(60))
def test_a_race_is_reported_exactly_when_there_is_one(dev, seed, monkeypatch):
    monkeypatch.setattr(races, "_BATCH", 3)
    rng = random.Random(seed)
    nodes = random_copies(rng, dev.zeros(100, np.uint8), 60)
    needed = conflicts(nodes)
    before = closure(60, needed)
    edges = {(i, j) for i, j in needed if not any(i in before[k] for k in before[j])}
    if seed % 2:
        edges.remove(rng.choice(sorted(edges)))
    for index, (node, _, _) in enumerate(nodes):
        node.deps = [first for first, second in edges if second == index]
    records = [node for node, _, _ in nodes]
    if seed % 2:
        with pytest.raises(dg.RaceError, match=r"node \d+ .* and node \d+ .* share bytes"):
            dg.build(dev, records)
    graph = dg.build(dev, records, check_races=not seed % 2)
    assert [node.deps for node in graph.nodes] == [tuple(node.deps) for node in records]


def test_an_inferred_node_follows_both_sides_of_a_waived_race(dev, floats):
    x = floats(0)
    waived = dg.Memset(x, 2, deps=(), check_races=False)
    graph = dg.build(dev, [dg.Memset(x, 1), waived, dg.Memset(x, 3, deps=(0,)), dg.Memset(x, 4)])
    assert ancestors(graph, 3) == {0, 1, 2}


def python_calls(work):
    with cProfile.Profile(subcalls=False, builtins=False) as profile:
        work()
    return sum(entry.callcount for entry in profile.getstats())


def chain(b, x, y, count, explicit):
    last = []
    for _ in range(count):
        last = [b.add_copy(x, y, deps=last if explicit else None)]


def diamonds(b, x, y, count, explicit):
    last = []
    for _ in range(count // 3):
        fork = [b.add_memset(x, 1, deps=last if explicit else None)]
        last = [b.add_copy(y[i], x[i], deps=fork if explicit else None) for i in range(2)]


def fan(b, x, y, count, explicit):
    root = [b.add_memset(x, 1)]
    for i in range(count):
        b.add_copy(y[i], x[0], deps=root if explicit else None)


def writers_then_readers(b, x, y, count, explicit, prefixes=False):
    b.add_empty()
    writers = [b.add_memset(x[i], 1, deps=[] if explicit else None) for i in range(count // 2)]
    join = [b.add_empty(deps=writers)] if explicit else None
    for i in range(count // 2):
        read = x[: i + 1] if prefixes else x
        b.add_kernel(b.add, y[i], read, 1, grid=1, block=1, deps=join)


def prefix_readers(b, x, y, count, explicit):
    writers_then_readers(b, x, y, count, explicit, prefixes=True)


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize("shape", [chain, diamonds, fan, writers_then_readers, prefix_readers])
@pytest.mark.parametrize("small", [200, pytest.param(1000, marks=pytest.mark.slow)])
def test_work_and_edges_grow_about_linearly(dev, add, shape, explicit, small):
    """The counts are exact, so tight bounds find a small quadratic term with no huge graph."""

    def cost(count):
        b = dg.GraphBuilder(dev)
        b.add = add
        shape(b, dev.empty(count, np.float32), dev.empty(count, np.float32), count, explicit)
        built = []
        calls = python_calls(lambda: built.append(b.build()))
        return calls, sum(map(len, built[0].nodes.schedule.deps))

    (few_calls, few_edges), (calls, edges) = cost(small), cost(10 * small)
    # Each prefix is read through a logarithmic number of joins.
    more_calls, more_edges = (11, 14) if shape is prefix_readers else (10.1, 10.2)
    assert calls <= more_calls * few_calls
    assert edges <= more_edges * few_edges


@pytest.mark.parametrize("patch", ["a", "n", "src"])
def test_a_patch_makes_as_many_python_calls_at_any_size(patch):
    dev = dg.device("cpu")
    kernel = dev.compile(
        "__kernel void k(__global int *y, __global const int *x, int a) { *y += *x + a; }"
    )["k"]

    def calls(count):
        y, x, other = (dev.asarray(np.int32([value])) for value in (0, 0, 1))
        b = dg.GraphBuilder(dev)
        src, a, n = b.param("src", x), b.param("a", 0), b.param("n", 0 if patch == "n" else 1)
        for _ in range(count):
            b.add_kernel(kernel, y, src, a + (patch == "n"), grid=n, block=1)
        graph = b.build()
        graph.replay(**{patch: {"a": 2, "n": 1, "src": x[:]}[patch]})
        graph.replay(n=0)
        y.write([0])
        made = python_calls(lambda: graph.replay(**{"n": 1, patch: other if patch == "src" else 1}))
        assert y.numpy()[0] == count
        return made

    assert calls(10) == calls(10_000)


def test_too_many_nodes_are_refused_before_any_is_read(dev):
    with pytest.raises(dg.LimitError, match="1,000,000"):
        dg.build(dev, [None] * 1_000_001)


@pytest.mark.parametrize("deps", [(1,), (-1,), (0.0,), 0, "0"])
def test_deps_must_be_earlier_indices(dev, deps):
    with pytest.raises(dg.ArgumentError, match=r"node 1 \(empty, recorded at .*test_dependencies"):
        dg.build(dev, [dg.Empty(), dg.Empty(deps=deps)])


def test_rebinding_and_closing_the_source_of_many_copies_makes_no_calls_per_node():
    dev = dg.device("cpu")

    def calls(count):
        rows, b = dev.zeros((count, 4), np.int32), dg.GraphBuilder(dev)
        src = b.param("src", dev.zeros(4, np.int32))
        for row in rows:
            b.add_copy(row, src)
            b.add_copy(b.scratch(4, np.int32), src)
        graph, made = b.build(), []
        for value in range(3):
            with dev.asarray(np.full(4, value, np.int32)) as batch:
                made.append(python_calls(lambda: graph.replay(src=batch)))
        assert (rows.numpy() == 2).all()
        return made[-1]

    assert calls(10) == calls(500)
