"""Loops that a group takes in lockstep must do what each work-item would do alone."""

import itertools

import numpy as np
import pytest

from devgraph.backend import Source
from devgraph_cpu.compile import opencl

ITEMS = 32
X = np.arange(64 * ITEMS, dtype=np.float32) % 13
ME = np.arange(ITEMS)


def column_sums(n):
    return X.reshape(-1, ITEMS)[:n].sum(axis=0)


# Each body, its result for an n, and whether it runs in lockstep.
SHARED_LOOPS = {
    "sum": ("for (int k = 0; k < n; k++) sum += x[k * 32 + i];", column_sums, True),
    "nest_under_a_guard": (
        """if (i < 20) for (int r = 0; r < n; r++) {
            uint row = r * 32u; float part = 0;
            for (int c = 0; c < n; c++) if (i + c < 25) part += x[row + i];
            sum += part;
        }""",
        lambda n: column_sums(n) * np.clip(25 - ME, 0, n) * (ME < 20),
        True,
    ),
    "in_memory_that_aliases": (
        "y[i] = 1; for (int k = 0; k < n; k++) { same[i] += x[k * 32 + i]; sum = y[i] - 1; }",
        column_sums,
        True,
    ),
    "counter_read_afterwards": (
        "int k; for (k = 0; k < n; k++) sum += x[k * 32 + i]; sum += k;",
        lambda n: column_sums(n) + n,
        False,
    ),
    "steps_that_differ": (
        "for (int k = 0; k < n; k += 1 + i % 2) sum += 1;",
        lambda n: np.where(ME % 2, (n + 1) // 2, n),
        True,
    ),
    "an_unsigned_counter_compared_as_signed": (
        "for (uint k = i - 3; (int)k < n; k += 32) sum += 1;",
        lambda n: np.maximum(n + 3 - ME + 31, 0) // 32,
        True,
    ),
    "a_stride_declared_inside": (
        "int k = i; while (k < n) { int stride = 8; sum += 1; k += stride; }",
        lambda n: np.maximum(n - ME + 7, 0) // 8,
        False,
    ),
    "a_row_for_each_item": (
        "for (int k = 0; k < n; k++) sum += x[i * 64 + k];",
        lambda n: X.reshape(ITEMS, -1)[:, :n].sum(axis=1),
        False,
    ),
}

# The types of the counter, of the end and of the stride.
STRIDED = [("int", "int", "ulong"), ("uint", "uint", "int"), ("ulong", "int", "uint")]
STRIDED += [("int", "uint", "int"), ("long", "long", "long")]


def shared_loop(name):
    return f"""kernel void {name}(
        global float *y, global float *same, global const float *x, int n) {{
        int i = get_global_id(0); float sum = 0; {SHARED_LOOPS[name][0]} y[i] = sum; }}\n"""


def strided_loop(index):
    counter, end, stride = STRIDED[index]
    work = "sum = 3 * sum + i;"
    loop = f"for (; i < end; i += stride) {work}"
    if index % 2:
        loop = f"while (i < end) {{ {work} i += stride; }}"
    return f"""kernel void strided(
        global ulong *y, long start, {end} end, {stride} stride) {{
        {counter} i = get_global_id(0) + start; ulong sum = 1; {loop}
        y[get_global_id(0)] = sum; }}\n"""


def as_type(value, name):
    bits = 64 if "long" in name else 32
    value %= 2**bits
    return value - 2**bits * (name[0] != "u" and value >= 2 ** (bits - 1))


def strided_model(types, first, end, stride):
    """Returns None if the loop overflows a signed sum, or has too many rounds."""
    counter, of_end, of_stride = types
    compared, added = (
        max(counter, of, key=["int", "uint", "long", "ulong"].index) for of in types[1:]
    )
    i, total = as_type(first, counter), 1
    for _ in range(100):
        if as_type(i, compared) >= as_type(as_type(end, of_end), compared):
            return total
        total, i = (3 * total + i) % 2**64, i + as_type(stride, of_stride)
        if added[0] != "u" and i != as_type(i, added):
            return None
        i = as_type(i, counter)
    return None


def in_lockstep(text):
    return "dg_ctx.width >=" in opencl.generate(Source(text)).text


PLANE = """kernel void plane(global float *y, global const float *x, int width, int n) {
    int column = get_global_id(0), row = get_global_id(1);
    if (column >= width) return;
    float sum = row;
    for (int k = 0; k < n; k++) sum += x[column + row * k];
    y[row * width + column] = sum;
}"""


@pytest.fixture(scope="module")
def program(cpu):
    return cpu.compile("".join(map(shared_loop, SHARED_LOOPS)) + PLANE)


@pytest.mark.parametrize(("width", "block"), [(5, (1, 2)), (1500, (1, 1)), (1500, (7, 4))])
def test_small_groups_are_run_together_or_as_written(cpu, program, width, block):
    assert in_lockstep(PLANE)
    y, grid = cpu.zeros((8, width)), (width // block[0] + 1, 8 // block[1])
    cpu.launch(program["plane"], y, cpu.asarray(X), width, 3, grid=grid, block=block)
    row, column = np.indices(y.shape)
    np.testing.assert_array_equal(y.numpy(), row + sum(X[column + row * k] for k in range(3)))


@pytest.mark.parametrize("name", SHARED_LOOPS)
def test_a_loop_that_the_group_shares(cpu, program, name):
    _, model, turned = SHARED_LOOPS[name]
    assert in_lockstep(shared_loop(name)) == turned
    for n, block in itertools.product((0, 1, 19), (2, 16)):
        y = cpu.zeros(ITEMS)
        cpu.launch(program[name], y, y, cpu.asarray(X), n, grid=ITEMS // block, block=block)
        np.testing.assert_array_equal(y.numpy(), model(n))


@pytest.mark.parametrize(
    ("guard", "turned"),
    [
        ("if (i >= n || i < 2) return;", True),
        ("int count = x[0]; if (i < count && x[1] > 0)", True),
        ("if (x[i] > 0) y[i] = 0;", True),
        ("if (i > 0) return;", False),
        ("if (i < 4)", False),
        ("if (i % 2) return;", False),
        ("if (x[i] > 0)", False),
        ("if (x[i] > 0) y[i] = 0; else return;", False),
    ],
)
def test_a_loop_that_few_or_scattered_work_items_reach_stays_as_written(guard, turned):
    text = f"""kernel void k(global float *y, global float *x, int n) {{
        int i = get_global_id(0); {guard} for (int k = 0; k < n; k++) y[i] += x[k + i]; }}"""
    assert in_lockstep(text) == turned


@pytest.mark.parametrize(
    "index", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in range(1, len(STRIDED)))]
)
def test_a_grid_stride_loop_also_where_it_wraps_around(cpu, index):
    assert in_lockstep(strided_loop(index))
    kernel = cpu.compile(strided_loop(index))["strided"]
    types, tried = STRIDED[index], 0
    starts = (0, -5, -(2**31) - 9, 2**30 - 40, 2**32 - 70)
    ends = (0, 7, 100, -3, 2**30 - 1, 2**31 - 1)
    for start, end, stride in itertools.product(starts, ends, (3, 32, -8, 2**30, 2**31 + 5)):
        expected = [strided_model(types, start + i, end, stride) for i in range(ITEMS)]
        if None not in expected:
            y, tried = cpu.zeros(ITEMS, np.uint64), tried + 1
            args = as_type(end, types[1]), as_type(stride, types[2])
            cpu.launch(kernel, y, start, *args, grid=2, block=ITEMS // 2)
            assert y.numpy().tolist() == expected, (start, end, stride)
    assert tried > 40


LOCKS = """
// Gives up in the end, so that a lock that is never released fails a test and does not hang it.
bool lock(global int *taken) {
    for (int tries = 0; tries < 9; tries++) if (!atomic_cmpxchg(taken, 0, 1)) return true;
    return false;
}
#define SUM float sum = 0; for (int k = 0; k < n; k++) sum += x[k * 32 + i];
#define LOCK if (!lock(state)) state[1] = 1;
#define UNLOCK atomic_xchg(state, 0);
#define ADD(value) float old = *y; *y = old + value;
"""
TOTAL = column_sums(3).sum()
# Each body, what it leaves in `*y`, and whether it runs in lockstep.
LOCKED = {
    "a_loop": ("LOCK SUM ADD(sum) UNLOCK", TOTAL, False),
    "a_loop_in_a_branch": ("if (lock(state)) { SUM ADD(sum) UNLOCK }", TOTAL, False),
    "a_read_after_a_loop": ("SUM LOCK ADD(sum) UNLOCK", TOTAL, True),
    "a_read_under_a_guard": ("if (i < 32) { SUM LOCK ADD(sum) UNLOCK }", TOTAL, True),
    "a_read_between_barriers": ("barrier(1); LOCK ADD(1) UNLOCK barrier(1);", 32, False),
    "a_last_return": ("SUM LOCK if (sum < 0) { UNLOCK return; } ADD(sum) UNLOCK", TOTAL, True),
    "an_early_return": (
        "LOCK if (i % 4) { UNLOCK return; } ADD(1) UNLOCK barrier(1); state[1] |= i % 4;",
        8,
        False,
    ),
    "a_turn": (
        """volatile global int *turn = state;
        for (int tries = 0; *turn != i && tries < 9; tries++) state[1] = 1;
        SUM ADD(sum) *turn = i + 1;""",
        TOTAL,
        False,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LOCKED)
def test_a_work_item_that_holds_a_lock_goes_on_until_it_releases_it(cpu, name):
    body, expected, turned = LOCKED[name]
    text = f"""{LOCKS}kernel void locked(global float *y, global float *x, global int *state, int n)
        {{ int i = get_global_id(0); {body} }}"""
    assert in_lockstep(text) == turned
    y, state = cpu.zeros(1), cpu.zeros(2, np.int32)
    cpu.launch(cpu.compile(text)["locked"], y, cpu.asarray(X), state, 3, grid=1, block=ITEMS)
    assert (y.numpy()[0], state.numpy()[1]) == (expected, 0)
