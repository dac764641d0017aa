"""A guard that is lifted out of the work-item loop must pass exactly the items that it names."""

import itertools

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
    assert ("each_item<true>(dg_ctx" in opencl.generate(Source(kernel(index))).text) == lifted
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
