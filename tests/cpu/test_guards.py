"""A guard that is lifted out of the work-item loop must pass exactly the items that it names."""

import itertools
import random

import numpy as np
import pytest

from devgraph.backend import Source
from devgraph_cpu.compile import opencl

# The type of i, that of n, the condition, its model, and whether it is lifted.
CASES = [
    ("int", "int", "i < n", lambda i, n: i < n, True),
    ("size_t", "int", "i < n", lambda i, n: i < n or n < 0, True),
    ("uint", "long", "n - 1 >= i", lambda i, n: i <= n - 1, True),
    ("int", "int", "i > n", lambda i, n: i > n, True),
    ("int", "int", "i >= 3 && i < n - 1 && i % 2", lambda i, n: 3 <= i < n - 1 and i % 2, True),
    ("int", "int", "i == 0 || i == n", lambda i, n: i in (0, n), True),
    ("int", "int", "i != n", lambda i, n: i != n, True),
    ("int", "int", "get_local_id(0) == 0", lambda i, n: i % 8 == 0, True),
    ("int", "long", "i + 1 < n - 1", lambda i, n: i + 2 < n, True),
    ("uint", "int", "i - 3 < n", lambda i, n: (i - 3) % 2**32 < n % 2**32, True),
    ("int", "int", "!(i >= n) && n != 7", lambda i, n: i < n != 7, True),
    ("int", "int", "i == n", lambda i, n: i == n, False),
    ("int", "int", "i < n & 3", lambda i, n: i < n, False),
    ("int", "int", "i < n + 0.5f", lambda i, n: i <= n, False),
    ("char", "int", "i < n", lambda i, n: (i + 128) % 256 - 128 < n, False),
    ("int", "int", "(n -= 2, i < n)", lambda i, n: i < n - 2, False),
]


def kernel(index):
    own, bound, condition, _, _ = CASES[index]
    body = f"if ({condition}) *out = 1; else *out = 2;"
    if index % 2 == 0:
        body = f"*out = 2; if ({condition}) *out = 1;"
    return f"""kernel void k{index}(global int *all, {bound} n) {{
        {own} i = get_global_id(0);
        global int *out = all + get_global_id(0);
        {body}
    }}"""


SAXPY = """kernel void saxpy(global float *y, global const float *x, global int *bits, int n) {
    int i = get_group_id(0) * get_local_size(0) + get_local_id(0);
    if (i >= n) return;
    y[i] = 1;
    bits[i] = 0x40000000;
    y[i] += 3 * x[i];
}"""


@pytest.fixture(scope="module")
def program(cpu):
    return cpu.compile("\n".join([SAXPY, *map(kernel, range(len(CASES)))]))


@pytest.mark.parametrize("index", range(len(CASES)), ids=[f"{c[0]} {c[2]}" for c in CASES])
def test_a_guard_passes_the_items_that_it_names(cpu, program, index):
    model, lifted = CASES[index][3:]
    assert ("dg::Span::cut<" in opencl.generate(Source(kernel(index))).text) == lifted
    for n, groups in itertools.product((-5, 0, 1, 2, 7, 8, 9, 159, 160, 161, 2**31 - 2), (1, 20)):
        out = cpu.zeros(168, np.int32)
        cpu.launch(program[f"k{index}"], out, n, grid=groups, block=8)
        expected = [(1 if model(i, n) else 2) * (i < 8 * groups) for i in range(168)]
        assert out.numpy().tolist() == expected, (n, groups)


def test_arguments_of_any_type_may_be_one_buffer(cpu, program):
    assert "each_group<true>(dg_launch" in opencl.generate(Source(SAXPY)).text
    y = cpu.zeros(1000, np.float32)
    cpu.launch(program["saxpy"], y, y, y.view(np.int32), 999, grid=4, block=256)
    assert y.numpy().tolist() == [8.0] * 999 + [0.0]


def test_leading_guards_leave_one_plain_loop(cpu):
    """A launch by size puts the first of these guards before a kernel's own."""
    text = """kernel void k(global int *out, int n, ulong width, ulong height) {
        if (get_global_id(0) >= width || get_global_id(1) >= height) return;
        int x = get_global_id(0), y = get_global_id(1);
        if (y > 0) { if (x < n) out[8 * y + x] += 1; }
    }"""
    group = opencl.generate(Source(text)).text.partition("void dg_group_0")[2]
    assert "if (" not in group
    kernel = cpu.compile(text)["k"]
    for n, width in ((3, 5), (7, 5)):
        out, expected = cpu.zeros((4, 8), np.int32), np.zeros((4, 8))
        cpu.launch(kernel, out, n, width, 3, grid=(2, 1), block=(4, 4))
        expected[1:3, : min(n, width)] = 1
        np.testing.assert_array_equal(out.numpy(), expected)


def random_guards(rng):
    """Guards and indices whose sums wrap around within a row, for some of the arguments."""
    types = ["int", "uint", "long", "ulong"]
    rising, fixed = ["get_global_id(0)", "get_local_id(0)"], ["n", "m", "y", "0", "3"]

    def index():
        start = f"({rng.choice(types)}){rng.choice(rising)}"
        if rng.random() < 0.3:
            start = f"({start} {rng.choice(['% 17', '/ 16', '& 15', '>> 4', '& 17'])})"
        offset = f"({rng.choice(['uint', 'ulong'])}){rng.choice(fixed)}"
        return rng.choice([start, f"({rng.choice(types)})({start} {rng.choice('+-')} {offset})"])

    def test(depth=0):
        if depth < 2 and rng.random() < 0.5:
            form = rng.choice(["({} && {})", "({} || {})", "!({} && {})", "({} && {})"])
            return form.format(test(depth + 1), test(depth + 1))
        sides = [index() if rng.random() < 0.7 else rng.choice(fixed), rng.choice(fixed)]
        rng.shuffle(sides)
        return rng.choice([" < ", " <= ", " > ", " >= ", " != ", " == "]).join(sides)

    def block(depth):
        lines, known = [], len(rising)
        for _ in range(rng.randint(1, 3)):
            name, of = f"v{len(rising)}", rng.choice(types)
            match rng.choice(["declare", "assign", "return", "read", "work"]):
                case "declare" | "assign" as kind:
                    lines.append(f"{of} {name}{f'; {name}' * (kind == 'assign')} = {index()};")
                    rising.append(name)
                case "return":
                    lines.append(f"if ({test()} && {test()} || {test(2)} && y == 1) return;")
                case "read":
                    at = f"(uint)({index()})"
                    lines.append(f"if ({at} < 64 && *out % 2) *out += x[{at}] + (long){at};")
                case "work":
                    a, b = (f"({of})({each})" for each in (index(), rng.choice(fixed)))
                    values = [a, f"min({a}, {b})", f"max({b}, {a})", f"{test(1)} ? x[3] : 2"]
                    values += [f"{test(1)} ? {a} : {b}", f"{a} % (({of})m / 2 | 2)", f"{a} & 31"]
                    value = rng.choice([*values, f"as_uint((float){a})", f"({a} + m) % m"])
                    lines.append(f"*out = 3 * *out + x[(ulong)({value}) % 61];")
        last = f"if ({test()}) {{ {block(depth + 1)} }}" if depth < 2 else "*out += 5;"
        del rising[known:]
        return " ".join([*lines, last, "else *out += 7;" * (depth < 2 and rng.random() < 0.3)])

    leading = f"if ({test(2)} || {test(2)}) return;" * (rng.random() < 0.3)
    return f"""(global ulong *out, global const int *x, int n, uint m) {{
        FIRST; int y = get_global_id(1); out += y * 40 + get_global_id(0);
        {leading} {block(0)} }}"""


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 9))]
)
def test_random_guards_agree_with_fibers(cpu, seed):
    rng, count = random.Random(seed), 3
    text = "\n".join(f"kernel void k{index}{random_guards(rng)}" for index in range(count))
    lifted = cpu.compile(text.replace("FIRST;", ""))
    # A barrier inside an expression keeps a kernel on fibers, where it runs as it is written.
    fibers = cpu.compile(
        text.replace("FIRST", "(barrier(CLK_LOCAL_MEM_FENCE), 0)"), options=["-O0"]
    )
    x = cpu.asarray(np.arange(64, dtype=np.int32) ** 2)
    for index, n, m in itertools.product(range(count), (-9, 2, 25), (1, 30, 2**31 - 7, 2**32 - 5)):
        results = [cpu.asarray(np.ones(160, np.uint64)) for _ in range(2)]
        for program, out in zip((lifted, fibers), results, strict=True):
            cpu.launch(program[f"k{index}"], out, x, n, m, grid=(2, 2), block=(20, 2))
        assert results[0].numpy().tolist() == results[1].numpy().tolist(), (index, n, m)
