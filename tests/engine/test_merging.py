"""What merges, what stays apart and why, and what a patch costs a merged graph."""

import subprocess
import sys

import numpy as np
import pytest

import devgraph as dg
from tests.interrupts import assert_usable_from_another_thread, interrupts
from tests.testing import variants

SOURCE = """
kernel void axpy(global float *y, global const float *x, float a, int n) {
    int i = get_global_id(0);
    if (i < n) y[i] += a * x[i];
}
kernel void shifted(global float *y, global const float *x, float a, int n) {
    uint i = get_global_id(0);
    if (i > 0 && i + 1 < n) y[i] = a * x[i - 1u] + x[i + 1u];
}
kernel void count_down(global int *left) { --*left; }
"""
SMALL, LARGE = 64, 1 << 16
slow = pytest.mark.slow


@pytest.fixture
def dev(devgraph_device):
    return devgraph_device


@pytest.fixture
def k(dev, _programs={}):  # noqa: B006
    if dev not in _programs:
        _programs[dev] = dev.compile(SOURCE)
    return _programs[dev]


def launch(b, kernel, y, x, a, n):
    return b.add_kernel(kernel, y, x, a, n, grid=(n + 63) // 64, block=64)


class Twins:
    """One recording, merged and not, each on its own three buffers."""

    def __init__(self, dev, record, n=SMALL):
        start = np.random.default_rng(0).random((3, n), np.float32)
        self.buffers = [[dev.asarray(row) for row in start] for _ in range(2)]
        self.graphs = []
        for merge, buffers in zip((False, True), self.buffers, strict=True):
            b = dg.GraphBuilder(dev)
            record(b, *buffers)
            self.graphs.append(b.build(merge=merge))
        self.merged = self.graphs[1]
        self.each(lambda graph, *_: graph.replay())

    def each(self, action):
        """Returns the merged graph's dispatches and instantiations afterwards."""
        for graph, buffers in zip(self.graphs, self.buffers, strict=True):
            action(graph, *buffers)
        for plain, merged in zip(*self.buffers, strict=True):
            assert plain.numpy().tobytes() == merged.numpy().tobytes()
        return self.merged.stats.dispatches, self.merged.stats.instantiations


def chain(k, n):
    def record(b, x, y, _):
        p, q, a, m = b.param("p", x), b.param("q", y), b.param("a", 0.5), b.param("n", n)
        for _ in range(3):
            launch(b, k["axpy"], q, p, a, m)
            launch(b, k["axpy"], p, q, -a, m)

    return record


@pytest.mark.parametrize("n", [SMALL, LARGE])
def test_values_buffers_and_smaller_sizes_patch_in_place(dev, k, n):
    twins = Twins(dev, chain(k, n), n)
    assert twins.graphs[0].stats.dispatches == 6
    for _ in range(2):
        assert twins.each(lambda g, x, y, z: g.replay(p=z, q=x, a=0.25, n=n - 3)) == (1, 1)
        assert twins.each(lambda g, x, y, z: g.replay(p=y, q=z, a=0.75, n=5)) == (1, 1)


def test_a_size_that_outgrows_the_plan_builds_again_only_once(dev, k):
    twins = Twins(dev, chain(k, SMALL), LARGE)
    assert twins.each(lambda g, *_: g.replay(n=4 * SMALL)) == (1, 1)
    for n in (LARGE, SMALL, LARGE):
        assert twins.each(lambda g, *_, n=n: g.replay(n=n)) == (1, 2)


def test_parameters_that_come_to_overlap_leave_the_tiles(dev, k):
    def record(b, x, y, z):
        launch(b, k["axpy"], b.param("p", x[:LARGE]), z, 0.5, LARGE)
        launch(b, k["axpy"], y, b.param("q", z[:LARGE]), 0.5, LARGE)
        launch(b, k["axpy"], y, z, 0.5, LARGE)

    twins = Twins(dev, record, 2 * LARGE)
    for _ in range(3):  # The later ones take the fast path.
        assert twins.each(lambda g, x, y, z: g.replay(q=x[LARGE:])) == (1, 1)
    assert twins.each(lambda g, x, y, z: g.replay(q=x[5000 : LARGE + 5000])) == (3, 2)
    assert "overlapped" in twins.merged.why_not_merged(1)


@pytest.mark.parametrize(("start", "dispatches"), [(0, 1), (1, 2)])
def test_a_slice_whose_end_moves_shares_tiles_with_its_buffer(dev, k, start, dispatches):
    def record(b, x, y, z):
        n = b.param("n", LARGE)
        launch(b, k["axpy"], y[start:n], x, 0.5, n - start)
        launch(b, k["axpy"], z, y, 0.5, LARGE)

    twins = Twins(dev, record, LARGE)
    assert twins.each(lambda g, *_: g.replay(n=5000)) == (dispatches, 1)


def test_a_large_stencil_stays_apart_and_a_small_one_merges(dev, k):
    for n, dispatches in ((SMALL, 1), (LARGE, 3)):

        def record(b, x, y, _, n=n):
            for dest, src in ((y, x), (x, y), (y, x)):
                launch(b, k["shifted"], dest, src, 0.5, n)

        twins = Twins(dev, record, n)
        assert twins.merged.stats.dispatches == dispatches
    assert "other tiles" in twins.merged.why_not_merged(2)


def test_only_the_first_edit_of_a_site_builds_again(dev, k):
    twins = Twins(dev, lambda b, x, y, z: [launch(b, k["axpy"], y, x, a, SMALL) for a in (1, 2, 3)])

    def edit(graph, x, y, z, a):
        graph.set_val(1, 0, a)
        graph.set_buf(1, 1, z if a % 2 else x)
        graph.launch()

    for a in (5, 6, 7):
        assert twins.each(lambda *args, a=a: edit(*args, a)) == (1, 2)
    assert [node.vals[0] for node in twins.merged.nodes] == [1, 7, 3]


def test_edits_that_take_turns_between_blocks_stop_building_again(dev, k):
    twins = Twins(dev, lambda b, x, y, z: [launch(b, k["axpy"], y, x, 1, SMALL) for _ in range(4)])

    def edit(graph, block):
        graph.set_launch_dims(1, block=block)
        graph.launch()

    assert twins.each(lambda g, *_: edit(g, 16)) == (1, 2)
    for block in (32, 16, 32):
        assert twins.each(lambda g, *_, block=block: edit(g, block)) == (3, 3)
    assert "block has been edited" in twins.merged.why_not_merged(1)


def test_an_edit_changes_one_of_many_equal_nodes_and_a_patch_changes_all(dev, k):
    def record(b, x, y, z):
        a = b.param("a", 0.5)
        for dest, n in ((y, 9), (y, 9), (y[1:], 9), (z, 9), (y, 8), (y, 9)):
            launch(b, k["axpy"], dest, x, a, n)

    twins = Twins(dev, record)
    assert twins.each(lambda g, *_: (g.set_val(1, 1, 20), g.replay(a=3.0))) == (1, 2)
    assert twins.each(lambda g, *_: (g.set_val(1, 1, 30), g.replay(a=4.0))) == (1, 2)


@slow
@pytest.mark.parametrize("forked", [False, True])
def test_a_copy_leaves_its_run_when_a_parameter_becomes_pinned(dev, forked):
    x, host = dev.zeros(8, np.int32), dev.pinned(8, np.int32)

    def record(b, out):
        b.add_memset(x, 7)
        b.add_copy(out, x)

    graph = dg.Graph.create(dev, record, dev.zeros(8, np.int32), cache=dg.GraphCache(), merge=True)
    assert graph.stats.dispatches == 1
    graph.replay(out=host, wait=True)
    if forked:
        graph.set_val(0, 0, 9)
        graph.replay(wait=True)
    assert host.numpy().tolist() == [9 if forked else 7] * 8
    assert (graph.stats.dispatches, graph.why_not_merged(1)) == (2, "it copies pinned memory")


@pytest.mark.usefixtures("registry")
@pytest.mark.parametrize("name", ["no_graphs", "control", "bare_control"])
def test_a_backend_without_opencl_c_gets_the_recorded_nodes(name):
    dg.register(variants.Variants({name: variants.SOUND[name]}))
    dev = dg.device(name)
    x, y = dev.zeros(4), dev.zeros(4)
    graph = dg.build(dev, [dg.Memset(x, 3), dg.Copy(y, x), dg.Repeat(0, [])], merge=True)
    graph.replay()
    assert (y.numpy().tolist(), graph.stats.dispatches) == ([3] * 4, 2)
    assert "does not take OpenCL C" in graph.why_not_merged(1)


@slow
@pytest.mark.parametrize("n", [SMALL // 2, 10 * SMALL], ids=["in place", "building again"])
def test_an_interrupted_patch_is_whole_or_absent(n):
    dev = dg.device("cpu")
    axpy, ones = dev.compile(SOURCE)["axpy"], dev.asarray(np.ones(1024, np.float32))
    y = dev.zeros(1024, np.float32)

    def total(graph):
        dev.memset(y, 0)
        graph.launch()
        return y.numpy().sum()

    for interrupt in interrupts(repeats=1, within=("replay/", "merging/plans", "merging/tables")):
        b = dg.GraphBuilder(dev)
        a, size = b.param("a", 1.0), b.param("n", SMALL)
        launch(b, axpy, y, ones, a, size)
        launch(b, axpy, y, ones, a, size)
        graph = b.build(merge=True)
        graph.replay(a=1.0, n=SMALL)
        interrupt(lambda graph=graph: graph.replay(a=7.0, n=n))
        assert total(graph) in (2 * SMALL, 14 * n)
        graph.replay(a=7.0, n=n)
        assert (total(graph), graph.stats.dispatches) == (14 * n, 1)
    assert_usable_from_another_thread(dev)


@slow
@pytest.mark.parametrize("limit", [None, 7, 300_007, 400_000, "parameter"])
def test_a_loop_makes_exactly_its_passes_in_batches(dev, k, limit):
    is_slow = "Oclgrind" in dev.description or dev.kind != "cpu"
    total = 50 if is_slow else 500_000
    left = dev.asarray(np.array([total], np.int32))
    b = dg.GraphBuilder(dev)
    most = b.param("most", 3) if limit == "parameter" else limit
    b.add_while(left, lambda b: b.add_kernel(k["count_down"], left, grid=1, block=1), most)
    graph = b.build(merge=True)
    graph.replay(**({"most": total - 1} if limit == "parameter" else {}))
    passes = total - 1 if limit == "parameter" else min(limit or total, total)
    assert (left.numpy()[0], graph.stats.dispatches) == (total - passes, 1)
    assert limit != 7 or graph.stats.mode == "native"


@slow
def test_programs_with_clashing_names_and_other_defines_merge(dev):
    source = """struct S { T by; }; constant T table[] = {N, 2};
    T helper(struct S s) { return s.by * table[0]; }
    kernel void k(global int *x) { struct S s = {N}; x[get_global_id(0)] += helper(s); }"""
    x = dev.zeros(8, np.int32)
    kernels = [
        dev.compile(source, defines={"N": n, "T": t})["k"] for n, t in ((3, "int"), (5, "short"))
    ]
    graph = dg.build(dev, [dg.Kernel(each, 1, 8, (x,)) for each in kernels], merge=True)
    graph.replay()
    assert (x.numpy().tolist(), graph.stats.dispatches) == ([34] * 8, 1)


PROFILED = """
import cProfile, devgraph as dg
dev = dg.device("cpu")
x = dev.zeros(8)
def work():
    for value in range(20):
        dg.build(dev, [dg.Memset(x, 0), dg.Memset(x, value)], merge=True).replay()
        # This graph holds the last reference to its program, which is released inside its release.
        k = dev.compile("kernel void k(global float *x) { x[1] = 1; }")["k"]
        graph = dg.build(dev, [dg.Kernel(k, 1, 1, (x,))])
        del k
        del graph
cProfile.Profile().runcall(work)
print(x.numpy()[0])
"""


@slow
def test_merged_graphs_can_be_dropped_under_a_profiler():
    """Python 3.11 spins there if a lease is dropped while another is being released."""
    done = subprocess.run([sys.executable, "-c", PROFILED], capture_output=True, timeout=120)
    assert done.stdout.split() == [b"19.0"], done.stderr


APART = {
    "prints": ('if (*x < 0) printf("%f", *x);', ()),
    "options differ": ("*x *= 3;", ("-cl-mad-enable",)),
    "reorder": ("*x = *x * x[1] + x[2] * x[3];", ("-cl-fast-relaxed-math",)),
    "pragma": ("\n#pragma OPENCL FP_CONTRACT OFF\n*x = *x * x[1] + 1;", ()),
    "wait for other": ("while (atomic_cmpxchg((global int *)x, 0, 0));", ()),
}


@slow
@pytest.mark.parametrize("reason", APART)
def test_a_kernel_that_stays_apart_says_why(dev, k, reason):
    body, options = APART[reason]
    other = dev.compile(f"kernel void k(global float *x) {{ {body} }}", options=options)["k"]
    x = dev.zeros(SMALL, np.float32)
    b = dg.GraphBuilder(dev)
    launch(b, k["axpy"], x, x, 1.0, SMALL)
    b.add_kernel(other, x, grid=1, block=1)
    graph = b.build(merge=True)
    assert graph.stats.dispatches == 2
    assert reason in graph.why_not_merged(1)


def test_drawings_and_reasons_reach_into_bodies(dev, k):
    x = dev.zeros(SMALL, np.float32)
    node = dg.Kernel(k["axpy"], 1, 64, (x, x), (1.0, SMALL))
    nodes = [node, dg.Host(len, (x,)), dg.If(1, [node], [node, node]), node, node]
    graph = dg.build(dev, nodes, merge=True)
    assert graph.stats.dispatches == 4
    assert graph.why_not_merged(2, 2) is graph.why_not_merged(4) is None
    assert "no node with work" in graph.why_not_merged(2, 1)
    assert "the node before it stays as it is: it is a loop or a branch" in graph.why_not_merged(3)
    boxes = [line.split("bold; ")[1] for line in graph.to_dot().splitlines() if "merged" in line]
    assert boxes == ["n2_otherwise0; n2_otherwise1; }", "n3; n4; }"]
    with pytest.raises(IndexError, match="no node was recorded at 2, 3"):
        graph.why_not_merged(2, 3)
    assert "merge=True" in dg.build(dev, nodes).why_not_merged(4)


def test_merged_and_unmerged_graphs_have_their_own_cache_entries(dev, k):
    axpy, cache = k["axpy"], dg.GraphCache()

    def record(b, x):
        for _ in range(2):
            launch(b, axpy, x, x, 1.0, SMALL)

    x = dev.zeros(SMALL, np.float32)
    graphs = [dg.Graph.create(dev, record, x, cache=cache, merge=m) for m in (False, True, True)]
    assert ([graph.stats.dispatches for graph in graphs], len(cache)) == ([2, 1, 1], 2)
