"""Loops that are split at barriers, and fibers, against NumPy and against each other."""

import random

import numpy as np
import pytest

import devgraph as dg
from devgraph.backend import Source
from devgraph.compiler.rewrites import lockstep, splitting
from devgraph_cpu.compile import opencl

SPLIT = "#define WAIT barrier(CLK_LOCAL_MEM_FENCE)\n"
# A barrier inside an expression cannot be split at.
FIBERS = "#define WAIT (barrier(CLK_LOCAL_MEM_FENCE), 0)\n"

HELPERS = """
int total(local int *room, int mine) {
    int me = get_local_id(0);
    room[me] = mine;
    WAIT;
    for (int s = get_local_size(0) / 2; s; s >>= 1) {
        if (me < s) room[me] += room[me + s];
        WAIT;
    }
    mine = room[0];
    WAIT;
    return mine;
}
int twice(local int *room, int mine) { return total(room, 2 * mine); }
int mirrored(local int *room, int mine, int count) {
    int me = get_local_id(0);
    if (count == 0) return -2;
    if (me >= count) return -1;
    room[me] = mine;
    WAIT;
    if (me == 0) return 0;
    return room[count - 1 - me];
}
void put(local int *room, int mine) { room[get_local_id(0)] = mine; WAIT; }
"""

BLOCK = 8
X = np.arange(3 * BLOCK, dtype=np.int32).reshape(3, BLOCK) ** 2 % 17
ME = np.arange(BLOCK)

# Each body, its result, and whether it can be split.
CASES = {
    "scan": (
        """t[me] = x[i];
        for (int d = 1; d < get_local_size(0); d *= 2) {
            WAIT; int from = me - d, add = from < 0 ? 0 : t[from];
            WAIT; if (from >= 0) t[from + d] += add;
        }
        out[i] = t[me];""",
        X.cumsum(axis=1),
        True,
    ),
    "helpers": (
        "int a = twice(t, x[i]); a += total(t, 1); total(t, 0); out[i] = a;",
        2 * X.sum(axis=1, keepdims=True) + BLOCK + 0 * X,
        True,
    ),
    "private_arrays_and_pointers": (
        """int own[3] = {x[i], me}, single = 5, *p = own + 1, *q = &single;
        struct { float4 v; char c; } s = {(float4)(me), 3};
        WAIT; *p += *q; s.v.zw += 1;
        WAIT; out[i] = own[0] + own[1] + own[2] + s.v.w + s.c;""",
        X + 2 * ME + 9,
        True,
    ),
    "volatile_variables": (
        """volatile struct { int a; } s = {x[i]}; volatile int2 v; volatile int k = me; v.y = me;
        WAIT; s.a++; v.y += k++; WAIT; out[i] = s.a + v.y + k;""",
        X + 3 * ME + 2,
        True,
    ),
    "struct_literals": (
        """typedef struct { int key; short tags[2]; } Item;
        local Item all[64]; uint l = get_local_id(0), size = 2 * get_local_size(0);
        x += get_group_id(0) / 4 * size + l; out += get_group_id(0) * 8 + l;
        all[l] = (Item){x[0], {l, 1}}; all[l + size / 2] = (Item){x[size / 2], {l, 2}};
        WAIT; *out = all[l].tags[0];""",
        ME + 0 * X,
        True,
    ),
    "changed_parameters": (
        "x += get_group_id(0) * 8; out += i; n += me; WAIT; *out = x[7 - me] + n;",
        X[:, ::-1] + 4 + ME,
        True,
    ),
    "value_of_a_counter_is_kept": (
        """int s = n, before = s + me, last = 0;
        for (; s > 0; s--, last += me) { int now = s * me; WAIT; last += now; }
        out[i] = 1000 * before + last;""",
        1000 * (4 + ME) + 14 * ME + 0 * X,
        True,
    ),
    "loop_on_local_memory": (
        """local int again; int rounds = 0, v = x[i];
        do {
            WAIT; again = 0;
            WAIT; if (v) { v /= 2; atomic_or(&again, 1); }
            WAIT; rounds++;
        } while (again);
        out[i] = rounds;""",
        np.log2(X.max(axis=1, keepdims=True)).astype(int) + 2 + 0 * X,
        True,
    ),
    "uniform_jumps": (
        """out[i] = 0;
        if (get_group_id(0) == 1) return;
        for (int k = 0;; k++) {
            if (k == 1) continue;
            if (k == n) break;
            t[me] = k + me; WAIT; out[i] += t[7 - me]; WAIT;
        }
        if (me > 3) return;
        out[i] *= 2;""",
        (5 + 3 * (7 - ME)) * np.where(ME > 3, 1, 2) * np.array([[1], [0], [1]]),
        True,
    ),
    "effects_happen_for_each_item": (
        """local int count; count = 0; WAIT;
        int mine = atomic_inc(&count); WAIT; t[mine] = 1; WAIT; out[i] = count + t[me];""",
        9 + 0 * X,
        True,
    ),
    "items_that_leave_early": (
        "out[i] = -1; if (me >= n) return; t[me] = x[i]; WAIT; out[i] = t[n - 1 - me];",
        np.where(ME < 4, X[:, 3 - ME % 4], -1),
        True,
    ),
    "a_group_that_has_left_does_no_more": (
        "out[i] = 1; if (me >= n - 4) return; WAIT; while (n) WAIT; out[i] = x[1L << 50];",
        1 + 0 * X,
        True,
    ),
    "barriers_under_a_guard": (
        """int v = -1;
        if (me % 2 == 0) { t[me] = x[i]; WAIT; v = t[6 - me]; } else v -= me;
        local int late[8]; late[me] = v; out[i] = late[me];""",
        np.where(ME % 2, -1 - ME, X[:, 6 - ME]),
        True,
    ),
    "those_outside_a_guard_finish_first": (
        "int v = 0; if (me < n) { WAIT; v = t[me + n]; } t[me] = x[i]; out[i] = v;",
        np.where(ME < 4, X[:, 4 + ME % 4], 0),
        True,
    ),
    "loops_of_different_lengths": (
        """int k = me, sum = 0;
        while (k++ < 7) { t[me] = k; WAIT; sum += t[0]; if (sum > 12) break; WAIT; }
        out[i] = sum;""",
        np.minimum((7 - ME) * (8 - ME) // 2, 15) + 0 * X,
        True,
    ),
    "a_barrier_in_each_branch": (
        """if (me < n) { t[me] = x[i]; WAIT; out[i] = t[me + n]; }
        else { t[me] = x[i]; WAIT; out[i] = t[me - n]; }""",
        X[:, ME ^ 4],
        True,
    ),
    "a_barrier_after_a_guard": (
        "t[me] = 1; if (x[me] < 0 || me < n) { WAIT; t[me] = 2; WAIT; return; } WAIT; WAIT;"
        "out[i] = t[0];",
        2 * (ME >= 4) + 0 * X,
        False,
    ),
    "a_guard_that_most_groups_agree_on": (
        """local int room[8]; local int *own = room; int pair = i / 2, sum = 0;
        for (int k = 0; k < n; k++)
            if (pair < n + 2) { own[me] = x[i]; WAIT; sum += own[me ^ 1]; WAIT; } else sum--;
        out[i] = sum;""",
        np.where(np.arange(24).reshape(3, 8) < 12, 4 * X[:, ME ^ 1], -4),
        True,
    ),
    "helpers_in_expressions": (
        """out[i] = 1 + total(t, x[i]) * twice(t, total(t, 1));
        if (total(t, me) > 0 && me) (void)0, out[i]++;
        put(t, 5), out[i] += t[7 - me];""",
        6 + (ME > 0) + 128 * X.sum(axis=1, keepdims=True),
        True,
    ),
    "a_helper_that_may_not_be_called": (
        "out[i] = n > 4 && total(t, out[i] = 7) ? 1 : out[i] + 2;",
        2 + 0 * X,
        False,
    ),
    "helpers_that_return_early": (
        "int none = mirrored(t, 0, n - 4); out[i] = none + mirrored(t, x[i], n);",
        np.where(ME < 4, X[:, 3 - ME % 4] * (ME > 0), -1) - 2,
        True,
    ),
    "a_last_helper_that_returns_early": (
        "out[i] = mirrored(t, x[i], n);",
        np.where(ME < 4, X[:, 3 - ME % 4] * (ME > 0), -1),
        True,
    ),
    "ids_that_are_assigned": (
        """int at, sum = 0; at = me; t[at] = x[i]; at += 1; WAIT;
        for (int k = 0; k < n; k++) { int j = k; j += at; if (k) at -= k; sum += j; WAIT; }
        at = 7 - me; out[i] = sum + t[at];""",
        4 * ME + 6 + X[:, ::-1],
        True,
    ),
    "goto": (
        """int k = 0; t[me] = 0;
        top: WAIT; t[(me + k) % 8]++; if (++k < n) goto top;
        WAIT; out[i] = t[me];""",
        4 + 0 * X,
        False,
    ),
    "barrier_in_a_step": (
        "t[me] = 0; WAIT; for (int k = 0; k < n; k++, WAIT) t[(me + k) % 8] += k; out[i] = t[me];",
        6 + 0 * X,
        True,
    ),
}


def kernel(name, body):
    return f"""kernel void {name}_(global int *out, global const int *x, local int *t, int n) {{
        int me = get_local_id(0), i = get_global_id(0);
        {body}
    }}\n"""


def is_split(text):
    return opencl.generate(Source(text)).text.count("void dg_group_") == text.count("kernel void")


def run(cpu, program, name):
    out = cpu.zeros(X.shape, np.int32)
    cpu.launch(
        program[f"{name}_"], out, cpu.asarray(X), dg.Local(4 * BLOCK), 4, grid=3, block=BLOCK
    )
    return out.numpy()


GRID_SOURCE = """
kernel void turn(global int *out, local char *odd, local int *t) {
    int me = get_local_id(0) + get_local_size(0)
        * (get_local_id(1) + get_local_size(1) * get_local_id(2));
    int count = get_local_size(0) * get_local_size(1) * get_local_size(2);
    int at = get_global_id(0) + get_global_size(0)
        * (get_global_id(1) + get_global_size(1) * get_global_id(2));
    t[me] = at, odd[me % 3] = 1;
    WAIT;
    out[at] = t[count - 1 - me] * odd[0];
}
kernel void sieve(global int *out) {
    out += get_global_id(0) + get_global_size(0)
        * (get_global_id(1) + get_global_size(1) * get_global_id(2));
    int mine = *out;
    if (get_local_id(0) > 900 || get_local_id(1) == 3) return;
    for (int k = 2; k < 5; k++) { WAIT; ++*out; if (mine % k == 0) return; }
}
kernel void deep(global int *out) {
    volatile int big[60000];
    for (int k = 0; k < 60000; k++) big[k] = get_local_id(0);
    WAIT;
    int sum = 0;
    for (int k = 0; k < 60000; k++) sum += big[k];
    out[get_local_id(0)] = sum;
}"""


@pytest.fixture(scope="module", params=[SPLIT, FIBERS], ids=["split", "fibers"])
def program(cpu, request):
    kernels = "".join(kernel(name, body) for name, (body, _, _) in CASES.items())
    return cpu.compile(request.param + HELPERS + kernels + GRID_SOURCE)


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_gives_the_same_either_way(cpu, program, name):
    np.testing.assert_array_equal(run(cpu, program, name), CASES[name][1])


@pytest.mark.parametrize("name", CASES)
def test_uniform_control_flow_is_split(name):
    body, _, splits = CASES[name]
    assert is_split(SPLIT + HELPERS + kernel(name, body)) == splits
    assert not is_split(FIBERS + HELPERS + kernel(name, body))


@pytest.mark.parametrize("block", [(1, 1, 1), (3, 5, 2), (1024, 1, 1), (1, 16, 64)])
def test_groups_of_any_shape(cpu, program, block):
    grid = (3, 2, 4)
    shape = [size for axis in (2, 1, 0) for size in (grid[axis], block[axis])]
    out = cpu.zeros(shape, np.int32)
    cpu.launch(program["turn"], out, dg.Local(3), dg.Local(4096), grid=grid, block=block)
    expected = np.arange(out.size).reshape(shape)[:, ::-1, :, ::-1, :, ::-1]
    np.testing.assert_array_equal(out.numpy(), expected)


@pytest.mark.parametrize("block", [(1, 1, 1), (3, 5, 2), (1024, 1, 1), (1, 16, 64)])
def test_items_leave_groups_of_any_shape(cpu, program, block):
    values = np.random.default_rng(0).integers(0, 12, (2, *block[::-1]), np.int32)
    out = cpu.asarray(values)
    cpu.launch(program["sieve"], out, grid=(1, 1, 2), block=block)
    *_, y, x = np.indices(values.shape)
    rounds = np.select([(x > 900) | (y == 3), values % 2 == 0, values % 3 == 0], [0, 1, 2], 3)
    np.testing.assert_array_equal(out.numpy(), values + rounds)


def test_large_private_arrays_do_not_meet(cpu, program):
    out = cpu.zeros(4, np.int32)
    cpu.launch(program["deep"], out, grid=1, block=4)
    assert out.numpy().tolist() == [0, 60000, 120000, 180000]


@pytest.mark.slow
def test_long_kernels_are_compiled_in_parts_or_with_fewer_passes(cpu):
    turns = "t[me] = v + n; WAIT; v = t[me ^ 1]; WAIT;" * 21
    text = SPLIT + kernel("turns", f"int v = x[i]; if (me > 5) return; {turns} out[i] = v;")
    text += kernel("sum", f"out[i] = 0{' + x[(i + n) % 24]' * 300};")
    code = opencl.generate(Source(text)).text
    assert "dg::apart(dg_ctx" in code
    assert "DG_LONG_ENTRY(dg_entry_1)" in code
    program = cpu.compile(text)
    np.testing.assert_array_equal(run(cpu, program, "turns"), (X[:, ME ^ 1] + 84) * (ME < 6))
    np.testing.assert_array_equal(run(cpu, program, "sum"), 300 * np.roll(X, -4))


def test_planning_a_long_chain_of_variables_takes_few_rounds(monkeypatch):
    rounds, tail = [], splitting._Splitter._tail
    monkeypatch.setattr(splitting._Splitter, "_tail", lambda *args: rounds.append(1) or tail(*args))
    chain = "".join(f"int v{k + 1} = v{k} + 1, w{k}; w{k} = v{k};" for k in range(200))
    assert is_split(SPLIT + kernel("chain", f"int v0 = x[i]; WAIT; {chain} out[i] = v200;"))
    assert len(rounds) <= 3


def random_body(rng):
    """A kernel with no race. A work-item that misses a barrier meets no later one."""
    uniform, varying = ["n", "u0", "u1", "get_group_id(0)"], ["me", "i", "v0", "v1"]
    serial = iter(range(1000))

    def value(names):
        a, b = rng.choice(names), rng.choice([*names, "3"])
        return f"((uint){a} {rng.choice(['+', '*', '^', '-', '>>', '%'])} ({b} % 5u + 1))"

    def unshared_test(same, own):
        relation = rng.choice(["<", "<=", ">", "!="])
        return rng.choice([f"me {relation} {rng.choice(same)} % 9", f"{value(own)} % 5"])

    def last_barriers(same, own, depth):
        test, inner = unshared_test(same, own), block(same, own, depth + 1, False, last=True)
        other, name = f"v0 ^= {value(same + own)};", f"w{next(serial)}"
        rounds = block([*same, name], own, 2, True)
        return rng.choice(
            [
                f"if ({test}) {{ {inner} }}",
                f"if ({test}) {{ {other} }} else {{ {inner} }}",
                f"for (uint {name} = 0; {name} < {value(own)} % 4; {name}++) {{ {rounds} }}",
                f"for (uint {name} = 0; {name} < 3; {name}++) "
                f"{{ if (!({test})) {{ {other} break; }} {rounds} }}",
                f"uint {name} = 0; do {{ {block(same, own, 2, False)} }} "
                f"while (++{name} < 3 && {test});",
            ]
        )

    def block(same, own, depth, in_loop, last=False):
        lines = []
        for _ in range(rng.randint(2, 5)):
            name, both = f"w{next(serial)}", same + own
            kinds = ["same", "own", "assign", "count", "exchange", "exchange", "guard", "return"]
            kinds += ["stride", "sum"]
            kind = rng.choice(kinds + ["if", "for"] * (depth < 2) + ["jump"] * in_loop)
            if kind in ("same", "own"):
                lines.append(f"uint {name} = {value(same if kind == 'same' else both)};")
                same, own = ([*same, name], own) if kind == "same" else (same, [*own, name])
            elif kind == "assign":
                lines.append(f"v{rng.randint(0, 1)} += {value(both)};")
            elif kind == "count":
                lines.append(f"if ({value(same)} % 3) u{rng.randint(0, 1)} ^= {value(same)};")
            elif kind == "exchange":
                lines.append(
                    f"t[me] = {value(both)}; WAIT; uint {name} = t[{value(both)} % 8]; WAIT;"
                )
                own = [*own, name]
            elif kind == "guard":
                relation = rng.choice(["<", "<=", ">", "!="])
                lines.append(
                    f"if (me {relation} {rng.choice(same)} % 9) v0 = 3 * v0 + {value(both)};"
                )
            elif kind == "return":
                lines.append(f"if (!({unshared_test(same, own)})) {{ out[i] = v0 + v1; return; }}")
            elif kind == "stride":
                head = f"int {name} = me; {name} < n + 9; {name} += {rng.choice([3, 8])}"
                lines.append(f"for ({head}) v0 = 3 * v0 + {value([*both, name])};")
            elif kind == "sum":
                loop = f"for (int k = 0; k < {rng.choice(same)} % 9; k++) {name} += x[me + k];"
                lines.append(f"float {name} = 0; {loop} v1 += (uint){name};")
            elif kind == "jump":
                lines.append(f"if ({value(same)} % 4 == 0) {rng.choice(['break', 'continue'])};")
            elif kind == "if":
                yes, no = (block(same, own, depth + 1, in_loop) for _ in range(2))
                lines.append(f"if ({value(same)} % 2) {{ {yes} }} else {{ {no} }}")
            else:
                inner = block([*same, name], own, depth + 1, True)
                lines.append(
                    f"for (uint {name} = {value(same)} % 3; {name} < 4; {name}++) {{ {inner} }}"
                )
        if last and depth < 2:
            lines.append(last_barriers(same, own, depth))
        return "\n".join([*lines, f"v1 = 7 * v1 + {' + '.join(same + own)};"])

    body = block(uniform, varying, 0, False, last=True)
    return f"uint u0 = 1, u1 = n, v0 = x[i], v1 = t[me] = 0; WAIT; {body} out[i] = v0 ^ v1;"


@pytest.mark.parametrize(
    "seed", [pytest.param(s, marks=[pytest.mark.slow] * (s != 4)) for s in range(10)]
)
def test_random_kernels_agree_with_fibers(cpu, seed, monkeypatch):
    monkeypatch.setattr(lockstep, "_MIN_WIDTH", BLOCK)
    rng = random.Random(seed)
    text = "".join(kernel(f"k{index}", random_body(rng)) for index in range(2))
    assert is_split(SPLIT + text)
    split, fibers = cpu.compile(SPLIT + text), cpu.compile(FIBERS + text, options=["-O0"])
    for index in range(2):
        np.testing.assert_array_equal(run(cpu, split, f"k{index}"), run(cpu, fibers, f"k{index}"))
