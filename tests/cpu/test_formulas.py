"""A helper that only computes an integer is written out, so that its index is understood."""

import numpy as np
import pytest

from devgraph.backend import Source
from devgraph_cpu.compile import opencl

HELPERS = """
int at(int x, int y, int n) { return y * n + x; }
int wrap(int x, int n) { const int shifted = x + n; return shifted % n; }
int wrapped_at(int x, int y, int n) { return at(wrap(x, n), y, n); }
uchar low(uchar x) { return x + 1; }
int twice(int x) { return x + x; }
int changed(int x) { x += 3; return x; }
int addressed(int x) { return &x != 0; }
int last_two(int x) { int ids[] = {x, x + 1}; return ids[x & 1]; }
int column(void) { return get_global_id(0); }
float read(global const float *in, int i) { float value = in[i]; value += 1; return value; }
float bump(global float *out, int i) { return out[i] += 1; }
float relay(global float *out, int i) { return bump(out, i); }
"""


def source(body):
    return f"""{HELPERS}kernel void k(global float *out, global const float *in, int n) {{
        int x = get_global_id(0), y = get_global_id(1);
        {body}
    }}"""


def test_a_neighbour_wraps_around_in_a_helper(cpu):
    text = source("out[at(x, y, n)] = in[wrapped_at(x - 1, y, n)] - in[wrapped_at(x + 1, y, n)];")
    assert "Span::cut<" in opencl.generate(Source(text)).text
    values, out = np.random.default_rng(0).random((3, 40), np.float32), cpu.zeros((3, 40))
    cpu.launch(cpu.compile(text)["k"], out, cpu.asarray(values), 40, grid=(2, 3), block=(20, 1))
    np.testing.assert_array_equal(out.numpy(), np.roll(values, 1, 1) - np.roll(values, -1, 1))


def test_calls_keep_their_meaning(cpu):
    cases = {
        "low(x + 250)": lambda x: (x + 251) % 256,
        "twice(n++) + 0 * x": lambda x: 14,
        "n": lambda x: 8,
        "changed(x) + x": lambda x: 2 * x + 3,
        "addressed(x)": lambda x: 1,
        "last_two(x)": lambda x: x + x % 2,
        "at(y, x, column())": lambda x: x * x,
        f"{'twice(' * 20}x{')' * 20}": lambda x: x << 20,
    }
    body = "".join(f"out[at(x, {row}, 16)] = {value};" for row, value in enumerate(cases))
    out = cpu.zeros((len(cases), 16))
    cpu.launch(cpu.compile(source(body))["k"], out, out, 7, grid=1, block=16)
    assert out.numpy().tolist() == [[model(x) for x in range(16)] for model in cases.values()]


@pytest.mark.parametrize(
    ("value", "unordered"),
    [("read(in, x)", True), ("relay(out, 0)", False), ("last_two(x)", False)],
)
def test_work_items_are_unordered_only_if_their_helpers_store_nothing(value, unordered):
    text = opencl.generate(Source(source(f"out[at(x, y, n)] = {value};"))).text
    assert ("along_row<0, 1, 0>" in text) == unordered
