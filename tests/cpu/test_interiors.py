"""What is simplified in the interior of a row must give the same at its edges."""

import itertools

import numpy as np
import pytest

from devgraph.backend import Source
from devgraph_cpu.compile import opencl

# Each value of `long i = id + shift`, and its model.
CASES = {
    "min(i, n)": min,
    "max(n, i - 2)": lambda i, n: max(n, i - 2),
    "clamp(i, -3L, max(n, 0L))": lambda i, n: min(max(i, -3), max(n, 0)),
    "min(max(i - 1, 0L), n)": lambda i, n: min(max(i - 1, 0), n),
    "i == n - 1 ? 0 : i + 1": lambda i, n: 0 if i == n - 1 else i + 1,
    "(ulong)(i + 1) % (n | 1)": lambda i, n: signed((i + 1) % 2**64 % ((n | 1) % 2**64)),
    "n ? (i + n - 1) % n : 0": lambda i, n: n and int(np.fmod(i + n - 1, n)),
    "n ? ((uint)i + (uint)n) % (uint)n : 0": lambda i, n: n and (i + n) % 2**32 % (n % 2**32),
    "(i + 31) % 32": lambda i, n: int(np.fmod(i + 31, 32)),
    "(i - 1) & 31": lambda i, n: (i - 1) & 31,
    "i >= 0 && i < n ? out[40] : 9": lambda i, n: 0 if 0 <= i < n else 9,
    "i <= 1 || i == n - 2 || i % 3 == 0 ? 1 : out[40]": (
        lambda i, n: 1 if i <= 1 or i == n - 2 or i % 3 == 0 else 0
    ),
    "(double)i": lambda i, n: i,
    "(float)(ulong)i / 4": lambda i, n: int(np.float32(i % 2**64) / 4),
}
GUARDS = {"get_global_id(1) < 9": lambda k: True, "k > 2 && k < 37": lambda k: 2 < k < 37}


def signed(bits):
    return (bits + 2**63) % 2**64 - 2**63


def kernel(name, value, guard):
    return f"""kernel void {name}(global long *out, long shift, long n) {{
        long k = get_global_id(0), i = k + shift;
        if ({guard}) {{ long at = {value}; out[k] = at + out[40 + (at == 1L << 50)]; }}
        else out[k] = 7;
    }}"""


def cuts(body):
    text = f"""kernel void k(global float *out, global float *in, int n, int mode) {{
        int x = get_global_id(0), y = get_global_id(1), i = y * n + x;
        {body}
    }}"""
    return opencl.generate(Source(text)).text.count("dg::Span::cut<")


@pytest.mark.parametrize("guard", GUARDS)
def test_the_interior_and_the_edges_agree_with_the_model(cpu, guard):
    own = guard.count("k")
    texts = [kernel(f"k{index}", value, guard) for index, value in enumerate(CASES)]
    assert all(opencl.generate(Source(text)).text.count("Span::cut<") > own for text in texts)
    program, out = cpu.compile("\n".join(texts)), cpu.zeros(41, np.int64)
    shifts = (0, -9, 2**31 - 20, -(2**31) - 20, 2**40)
    for (index, model), shift, n in itertools.product(
        enumerate(CASES.values()), shifts, (-5, 0, 20, 2**31)
    ):
        cpu.launch(program[f"k{index}"], out, shift, n, grid=2, block=20)
        expected = [model(k + shift, n) if GUARDS[guard](k) else 7 for k in range(40)]
        assert out.numpy().tolist() == [*expected, 0], (index, shift, n)


@pytest.mark.parametrize(
    "work",
    [
        "out[i] = in[i] * min(x, y) + max(x - n, 0) + (x < n ? x : 0) + (x + 1) % 100;",
        "out[i] = in[min(x, 8)] + in[min(x, mode)] + in[max(x, y)];",
        "out[i] = in[(x + y) & 15] + in[i % mode];",
        "if (mode == 1) out[i] = in[min(x, n)];",
        "if (mode == 1 && x > 1) out[i] = in[i - 2];",
        "if (x > 1 && x < 8) out[i] = in[i - 2];",
        "if (x > 1 && x < mode) out[i] = in[i - 2];",
    ],
)
def test_no_cut_in_the_middle_of_a_row_narrows_the_span_of_a_guard(work):
    assert cuts(f"if (x > 0 && x < n - 1) {{ {work} }} else out[i] = 0;") == 2


def test_a_guard_for_one_work_item_has_no_interior():
    assert cuts("if (x == 0) out[0] = 0; out[i + 1] = in[max(x - 1, 0)];") == 1


def test_a_kernel_with_a_tile_runs_in_blocks_of_any_shape(cpu):
    text = """kernel void k(global int *out) {
        local int tile[8][17];
        int x = get_local_id(0), y = get_local_id(2) * get_local_size(1) + get_local_id(1);
        tile[y][x] = 100 * y + x;
        barrier(CLK_LOCAL_MEM_FENCE);
        out[y * get_global_size(0) + get_global_id(0)] = tile[y][get_local_size(0) - 1 - x];
    }"""
    assert "dg::usually<16>" in opencl.generate(Source(text)).text
    mirror = cpu.compile(text)["k"]
    for x, y, z in ((16, 8, 1), (16, 2, 4), (17, 3, 1), (5, 8, 1)):
        out = cpu.zeros((y * z, 2 * x), np.int32)
        cpu.launch(mirror, out, grid=2, block=(x, y, z))
        expected = 100 * np.arange(y * z)[:, None] + np.tile(np.arange(x)[::-1], 2)
        np.testing.assert_array_equal(out.numpy(), expected)
