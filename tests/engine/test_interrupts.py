"""After an interrupt at any line, a graph has its old state or its new one, and keeps the law."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest

import devgraph as dg
from tests.core import KERNELS
from tests.interrupts import assert_usable_from_another_thread, interrupts
from tests.testing import variants

ADD = """kernel void add(global float *dest, global const float *src, float amount) {
    dest[get_global_id(0)] = src[get_global_id(0)] + amount;
}"""
NAMES = "uvwxyz"
FIRST = {"p": "x", "q": "y", "a": 1.0, "n": 4, "dest": "w", "amount": 5.0, "side": "u", "grid": 4}
slow = pytest.mark.slow


def cases(table, *quick):
    return [pytest.param(name, marks=() if name in quick else slow) for name in table]


@pytest.fixture(params=cases(["late", "late_and_bare", "cpu"], "late"))
def world(request):
    """A device with a kernel and buffers. The variants run unordered nodes in the wrong order."""
    name = request.param
    if name != "cpu":
        request.getfixturevalue("registry")
        dg.register(variants.Variants({name: variants.SOUND[name]}))
    dev = dg.device(name)
    add = dev.compile(ADD if name == "cpu" else KERNELS)["add"]
    return SimpleNamespace(dev=dev, add=add, **{each: dev.zeros(4) for each in NAMES})


def record(b, p, q, add, u, v, w, z):
    a, n, scratch = b.param("a", 1.0), b.param("n", 4), b.scratch(4)
    b.add_kernel(add, scratch, z, a, grid=1, block=4)
    b.add_kernel(add, p[:n], scratch, a + n, grid=n, block=1)
    b.add_kernel(add, w, q, 5.0, grid=4, block=1)
    b.add_copy(u, q)
    b.add_copy(v, q)


def build(s, cache=None, p="x", q="y"):
    add, fixed = s.add, (s.u, s.v, s.w, s.z)

    def with_fixed(b, p, q):
        record(b, p, q, add, *fixed)

    return dg.Graph.create(s.dev, with_fixed, getattr(s, p), getattr(s, q), cache=cache)


def fresh():
    return {name: np.arange(4, dtype=np.float32) + 100 * i for i, name in enumerate(NAMES)}


def by_the_law(p, q, a, n, dest, amount, side, grid):
    m = fresh()
    m[p][:n] = (m["z"] + a)[:n] + (a + n)
    m[dest][:grid] = m[q][:grid] + amount
    m[side][:] = m[q]
    m["v"][:] = m[q]
    return [m[name].tolist() for name in NAMES]


def replayed(s, graph):
    for name, array in fresh().items():
        getattr(s, name).write(array)
    graph.launch()
    return [getattr(s, name).numpy().tolist() for name in NAMES]


def patch(s, graph, change):
    graph.replay(**{k: getattr(s, v) if isinstance(v, str) else v for k, v in change.items()})


PATCHES = {
    "nothing": {},
    "scalars": {"a": 2.0, "n": 3},
    "to no work": {"n": 0},
    "buffers": {"p": "y", "q": "x"},
    "a new overlap": {"q": "x", "a": 3.0},
    "onto a copy's other side": {"q": "u"},
}
# These rebuild the graph, which has thousands of places, so each path meets only one device.
REBUILDS = {
    "a new overlap": {False: "late", True: "cpu"},
    "onto a copy's other side": {False: "late_and_bare", True: "late"},
}


@pytest.mark.devgraph_only(
    where=lambda world, kind, repeated: kind not in REBUILDS or REBUILDS[kind][repeated] == world
)
@pytest.mark.parametrize("repeated", [False, True], ids=["general path", "fast path"])
@pytest.mark.parametrize("kind", cases(PATCHES, "nothing", "buffers"))
def test_a_patch_is_whole_or_absent(world, kind, repeated):
    change = PATCHES[kind]
    before, after = by_the_law(**FIRST), by_the_law(**FIRST | change)
    for interrupt in interrupts(repeats=1):
        graph = build(world)
        if repeated:
            patch(world, graph, {name: FIRST[name] for name in change})
        interrupt(lambda graph=graph: patch(world, graph, change))
        assert replayed(world, graph) in (before, after)
        patch(world, graph, change)
        assert replayed(world, graph) == after
        assert_usable_from_another_thread(world.dev)


EDITS = {
    "a value": ({"amount": 7.0}, lambda s, g: g.set_val(2, 0, 7.0)),
    "a size": ({"grid": 0}, lambda s, g: g.set_launch_dims(2, grid=0)),
    "a buffer that needs an edge": ({"dest": "z"}, lambda s, g: g.set_buf(2, 0, s.z)),
    "a copy's fixed side": ({"side": "x"}, lambda s, g: g.set_buf(3, 0, s.x)),
}


@pytest.mark.devgraph_only(where=lambda kind, shared: not shared or "needs an edge" in kind)
@pytest.mark.parametrize(
    ("world", "shared"),
    [("late", False), pytest.param("late_and_bare", True, marks=slow)],
    indirect=["world"],
)
@pytest.mark.parametrize("kind", cases(EDITS, "a value"))
def test_an_edit_is_whole_or_absent(world, kind, shared):
    change, edit = EDITS[kind]
    before, after = by_the_law(**FIRST), by_the_law(**FIRST | change)
    for interrupt in interrupts(repeats=1):
        cache = dg.GraphCache() if shared else None
        graph = build(world, cache)
        interrupt(lambda graph=graph: (edit(world, graph), graph.launch()))
        assert replayed(world, graph) in (before, after)
        edit(world, graph)
        assert replayed(world, graph) == after
        if shared:
            assert replayed(world, build(world, cache)) == before
        assert_usable_from_another_thread(world.dev)


@slow
@pytest.mark.parametrize("world", ["late_and_bare", "cpu"], indirect=True)
def test_a_graph_that_shares_the_instance_is_unharmed(world):
    swapped = by_the_law(**FIRST | {"p": "y", "q": "x"})
    for interrupt in interrupts(repeats=1):
        cache = dg.GraphCache()
        graph, other = build(world, cache), build(world, cache, "y", "x")
        interrupt(lambda other=other: other.replay(a=9.0, q=world.y))
        assert replayed(world, graph) == by_the_law(**FIRST)
        patch(world, other, {"a": 1.0, "q": "x"})
        assert replayed(world, other) == swapped


@slow
@pytest.mark.parametrize("world", ["late_and_bare", "cpu"], indirect=True)
def test_an_interrupted_build_can_be_made_again(world):
    s = world
    for interrupt in interrupts(repeats=1):
        b = dg.GraphBuilder(s.dev)
        record(b, b.param("p", s.x), b.param("q", s.y), s.add, s.u, s.v, s.w, s.z)
        interrupt(b.build)
        try:
            graph = b.build()
        except dg.StateError as error:
            assert "spent" in str(error)
            graph = build(s)
        assert replayed(s, graph) == by_the_law(**FIRST)
        assert_usable_from_another_thread(s.dev)


@slow
@pytest.mark.parametrize("world", ["cpu"], indirect=True)
def test_an_interrupted_recording_leaves_the_cache_right(world):
    # The test above interrupts the rest of a build.
    for interrupt in interrupts(repeats=1, within=("/builder/", "/engine/replay/")):
        cache = dg.GraphCache()
        interrupt(lambda cache=cache: build(world, cache))
        assert replayed(world, build(world, cache)) == by_the_law(**FIRST)
        assert_usable_from_another_thread(world.dev)


def test_an_interrupted_release_leaves_a_graph_whole_or_closed(world):
    for interrupt in interrupts(repeats=1):
        graph, other = build(world), build(world)
        graph.launch()
        interrupt(lambda graph=graph: (graph.close(), world.dev.synchronize()))
        assert replayed(world, other if graph.closed else graph) == by_the_law(**FIRST)
        assert_usable_from_another_thread(world.dev)


@pytest.mark.parametrize("debug", [False, pytest.param(True, marks=slow)])
def test_an_interrupt_among_host_steps_leaves_no_lock_held(world, debug):
    s, b = world, dg.GraphBuilder(world.dev)
    p, go = b.param("p", s.x), b.scratch(1, bool)

    def step(array, go):
        array *= 2
        go[0] = array[0] < 5

    def body(b):
        b.add_kernel(s.add, p, p, 1.0, grid=1, block=4)
        b.add_host(step, p, go)

    b.add_memset(p, 0)
    b.add_memset(go, True)
    b.add_while(go, body)
    graph = b.build()
    graph.debug = debug
    for interrupt in interrupts(repeats=1):
        interrupt(lambda: graph.replay(p=s.y, wait=True))
        s.x.write([9] * 4)
        other = threading.Thread(target=lambda: graph.replay(p=s.x), daemon=True)
        other.start()
        other.join(20)
        assert s.x.numpy().tolist() == [6] * 4
