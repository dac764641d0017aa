"""Element-wise kernels run tile by tile, and must leave what they would leave one by one."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import devgraph as dg
from devgraph.backend import Source
from devgraph_cpu.compile import opencl

OWN, READ, UNUSED = (4, 0, True), (4, 0, False), (0, 0, False)
HELPERS = """
typedef struct { int cells[2]; } Pair;
constant int odd[] = {1, 3}, even[] = {0, 2};
int twice(int value) { return 2 * value; }
int after(global const int *at) { return at[1]; }
int forged(ulong address) { return *(global int *)address; }
"""


def footprints(body, params="global int *y, global const int *x"):
    text = f"{HELPERS} kernel void k({params}, int n) {{ int i = get_global_id(0); {body} }}"
    return opencl.generate(Source(text)).entries[0].footprints


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("if (i < n) y[i] += twice(x[i]) & n;", (OWN, READ)),
        ("size_t j = i; y[j] = (x[get_global_id(0)]) & 1;", (OWN, READ)),
        ("int j = get_group_id(0) * get_local_size(0) + get_local_id(0); y[j]++;", (OWN, UNUSED)),
        ("y[i] = x[0] + x[2];", (OWN, (0, 12, False))),
        ("y[i++] = after(x);", (OWN, (0, 8, False))),
        ("*(y + i) = vload2(i, x).y;", (OWN, (8, 0, False))),
        ("uint k = i; y[2 * k] = y[2 * k + 1];", ((8, 0, True), UNUSED)),
        ("y[2L * i] = y[2L * i + 1];", ((8, 0, True), UNUSED)),
        ("{ int j = i; unused: y[j] = 1; }", (OWN, UNUSED)),
        ("constant int *tables[] = {odd, even}; y[i] = tables[n][1];", (OWN, UNUSED)),
        ("int a[4] = {1}, *p = a; switch (n) { case 1: y[i] = p[n]; }", (OWN, UNUSED)),
    ],
)
def test_kernels_that_keep_to_their_elements_are_found(body, expected):
    assert footprints(body) == expected


def test_a_vector_counts_with_its_padding():
    assert footprints("y[i].xy = y[i].zx;", "global int3 *y") == ((16, 0, True),)


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = x[i + 1];",
        "y[i] = x[x[i]];",
        "y[i] = x[n];",
        "y[i] = x[-1];",
        "y[i] = x[i] + x[0];",
        "y[0] = x[i];",
        "y[i] = x[get_local_id(0)];",
        "y[i] = x[get_global_id(1)];",
        "y[i] = x[(uchar)i];",
        "y[i] = x[(int)i + 1];",
        "y[i] = x[(i) + (1)];",
        "short j = i; y[i] = x[j];",
        "int j = j; y[i] = x[j];",
        "i = n - i; y[i] = 1;",
        "y[++i] = 1;",
        "y[2 * i] = 1;",
        "uint j = i; y[2 * j] = y[2 * j + 2];",
        "{ int i = n; y[i] = 1; }",
        "x += n; y[i] = x[i];",
        "y[i] = after(&x[i]);",
        "y[i] = (&(x[i]))[1];",
        "y[i] = vload2(0, x + i).y;",
        "y[i] = x[i] + x[2L * i];",
        "y[4u * i] = 1;",
        "global int *both[] = {y, y + 1}; both[n][i] = 1;",
        "global int *at[1]; *(ulong *)at = n; y[i] = *at[0];",
        "y[i] = forged(n);",
        "union { ulong bits; global int *at; } u; u.bits = n; y[i] = *u.at;",
        "union { ulong bits; struct { global int *at[1]; }; } u; u.bits = n; y[i] = *u.at[0];",
        "typedef global int *Address; y[i] = *(Address)(ulong)n;",
        "ulong bits[1] = {n}; void *any = bits; global int **at = any; y[i] = **at;",
        "for (int k = 0; k < n; k++) y[i]++;",
    ],
)
def test_no_other_kernel_is_taken_for_one(body):
    assert footprints(body) is None


def test_elements_that_hold_arrays_are_not_trusted():
    assert footprints("y[i].cells[n] = 1;", "global Pair *y") is None
    assert footprints("y[i][n] = 1;", "global int (*y)[2]") is None


SOURCE = """
#define KERNEL(name, Y, X, value) kernel void name(global Y *y, global const X *x, int n) { \\
    int i = get_global_id(0); \\
    if (i < n) y[i] = 3 * y[i] + value + 1; \\
}
KERNEL(same, uint, uint, x[i])
KERNEL(widen, uint, ushort, x[i])
KERNEL(narrow, ushort, uint, x[i])
KERNEL(spread, uint, uint, x[1])
KERNEL(mirror, uint, uint, x[n - 1 - i])
KERNEL(halves, uint, uint, vload2(i, (global const ushort *)x).y)
"""
# The dtypes of y and x, and what a work-item reads of x.
KERNELS = {
    "same": (np.uint32, np.uint32, lambda x: x),
    "widen": (np.uint32, np.uint16, lambda x: x),
    "narrow": (np.uint16, np.uint32, lambda x: x),
    "spread": (np.uint32, np.uint32, lambda x: x[1]),
    "mirror": (np.uint32, np.uint32, lambda x: x[::-1]),
    "halves": (np.uint32, np.uint32, lambda x: x >> 16),
}


@pytest.fixture(scope="module")
def program(cpu):
    return cpu.compile(SOURCE)


def window(memory, start, n, dtype):
    return memory[start : start + n].view(dtype)[:n]


@st.composite
def chains(draw):
    """Returns n, the block, and for each of two replays a kernel and two offsets for each node."""
    n = draw(st.sampled_from([4096, 4097, 10_000, 16_384]))
    block = draw(st.sampled_from([1, 100, 256, 1024]))
    # Windows that coincide, touch, overlap by about a group, and overlap for the most part.
    shifts = st.sampled_from([0, 0, 0, 1, 2, block, block + 1, n // 2])
    starts = st.builds(lambda slot, back: slot * n - back, st.integers(1, 4), shifts)
    pairs = st.tuples(starts, starts).filter(lambda pair: abs(pair[0] - pair[1]) >= n)
    names = draw(st.lists(st.sampled_from(["same", "same", *KERNELS]), min_size=2, max_size=6))
    return n, block, [[(name, *draw(pairs)) for name in names] for _ in range(2)]


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(chains())
# A window is read, then written, and then read at an offset.
@example((4096, 256, [[("same", 0, 4096), ("same", 4096, 0), ("same", 12288, 6144)]]))
def test_chains_over_overlapping_windows_keep_the_law(cpu, program, chain):
    n, block, replays = chain
    model = np.random.default_rng(0).integers(0, 2**32, 5 * n, np.uint32)
    memory, graph = cpu.asarray(model), None
    for nodes in replays:
        values = {}
        for index, (name, *starts) in enumerate(nodes):
            *dtypes, read = KERNELS[name]
            for role, start, dtype in zip("yx", starts, dtypes, strict=True):
                values[f"{role}{index}"] = window(memory, start, n, dtype)
            y, x = (window(model, at, n, dtype) for at, dtype in zip(starts, dtypes, strict=True))
            y[:] = 3 * y + read(x) + 1
        if graph is None:
            builder, deps = dg.GraphBuilder(cpu), []
            for index, (name, _, _) in enumerate(nodes):
                args = [builder.param(key, values[key]) for key in (f"y{index}", f"x{index}")]
                sizes = {"grid": -(-n // block), "block": block}
                deps = [builder.add_kernel(program[name], *args, n, **sizes, deps=deps)]
            graph = builder.build()
        graph.replay(**values)
        np.testing.assert_array_equal(memory.numpy(), model)


def test_a_long_chain_with_many_buffers_and_launch_sizes(cpu, program):
    n, count = 20_000, 700
    model = np.random.default_rng(0).integers(0, 2**32, (50, n), np.uint32)
    rows, builder = cpu.asarray(model), dg.GraphBuilder(cpu)
    loaded = cpu.load(program.binary)["same"]
    steps = []
    for index in range(count):
        y, x = (index % 2, 1 - index % 2) if index < 600 else ((index + 1) % 50, index % 50)
        size, block = (n // 2 if index in (300, 690) else n), (64 if index == 310 else 256)
        builder.add_kernel(loaded, rows[y], rows[x], size, grid=-(-size // block), block=block)
        steps.append((model[y, :size], model[x, :size]))
    graph = builder.build()
    for _ in range(5):
        graph.replay()
        for y, x in steps:
            y[:] = 3 * y + x + 1
    np.testing.assert_array_equal(rows.numpy(), model)


def test_a_launch_with_several_rows_runs_every_row(cpu):
    y, x = cpu.zeros(4096, np.uint32), cpu.zeros(4096, np.uint32)
    second_row = cpu.compile("""kernel void k(global uint *y, global const uint *x) {
        int i = get_global_id(0);
        if (get_global_id(1) == 1) y[i] += x[i] + 1;
    }""")["k"]
    builder = dg.GraphBuilder(cpu)
    for _ in range(3):
        builder.add_kernel(second_row, y, x, grid=(16, 2), block=256)
    builder.build().replay()
    assert (y.numpy() == 3).all()
