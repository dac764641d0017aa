"""Arithmetic on half, against NumPy. tests/opencl/test_portable.py has Intel's runtime."""

import math
from fractions import Fraction

import numpy as np
import pytest

from devgraph.backend import Source
from devgraph.compiler.read.parser import read_unit
from devgraph.compiler.write.cxx.target import Target
from devgraph.compiler.write.opencl import write_opencl
from tests.compiler.toolchains import CONTEXT, host_compile, translate

HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
FINITE = HALVES[:0x7C00].astype(np.float64)
MODES = ("rte", "rtz", "rtp", "rtn")
ARITHMETIC = """
typedef struct __attribute__((packed)) { half scale; half2 pair; } Step;
constant half table[2] = {0.1h, -HALF_MAX};
half twice(half x) { return x + x; }
kernel void arithmetic(global half *out, global const half *a, global const half *b, half k) {
    size_t i = get_global_id(0), n = get_global_size(0);
    half x = a[i], y = b[i], z = x;
    volatile half kept = y;
    int count = 2049;
    float wide = 0.1f;
    Step step = {k, (half2)(x, 3)};
    half4 v = (half4)(x, y, step.pair);
    v.zw *= v.yx + 1;
    z -= 0.0004f;
    step.scale *= 1;
    count += fmin(fabs(x), 9);
    wide += x;
    half results[] = {
        x + y, x - y, x * y, x / y, -x, (x + y) - y, twice(x) * step.scale + table[i & 1], sqrt(x),
        z, kept++, kept, count, wide, x < y, !x, x && y, x ? y : 1, v.z, v.w, (-v).y,
        dot(v.xy, v.yx), length(v.xy), fract(x, &z), z, nextafter(x, y), isnormal(x),
        2049.0h + 1.0h - 0.1, sizeof(x * 2) + sizeof(x * 2.0f),
    };
    for (int at = 0; at < sizeof results / 2; at++) out[at * n + i] = results[at];
}
"""
CONVERSIONS = """
kernel void widen(global float *out, global const half *x) {
    size_t i = get_global_id(0), n = 8 * get_global_size(0);
    for (int k = 0; k < 8; k++) out[8 * i + k] = vload_half(8 * i + k, x);
    vstore8(convert_float8(vload8(i, x)), i, out + n);
    vstore8((float8)(vload_half3(0, x + 8 * i), x[8 * i + 3], vload_half4(2 * i + 1, x)), i,
            out + 2 * n);
}
#define NARROW(T, MODE, ROW) \\
    vstore_half_##MODE(x[i], ROW * 3 * n + i, out); \\
    out[(ROW * 3 + 1) * n + i] = convert_half4_##MODE((T##4)x[i]).w; \\
    out[(ROW * 3 + 2) * n + i] = convert_half16_##MODE((T##16)x[i]).sd;
#define KERNEL(T) kernel void narrow_##T(global half *out, global const T *x) { \\
    size_t i = get_global_id(0), n = get_global_size(0); \\
    NARROW(T, rte, 0) NARROW(T, rtz, 1) NARROW(T, rtp, 2) NARROW(T, rtn, 3) }
KERNEL(float) KERNEL(double)
kernel void fused(global half *out, global const half *x) {
    size_t i = get_global_id(0);
    out[i] = fma(x[3 * i], x[3 * i + 1], x[3 * i + 2]);
}
"""


def assert_same(found, expected, what=""):
    expected = np.broadcast_to(np.asarray(expected).astype(found.dtype), found.shape)
    np.testing.assert_array_equal(found, expected, what)
    assert (np.signbit(found) == np.signbit(expected))[found == 0].all(), what


def check_arithmetic(device, text):
    x, y, k = HALVES, np.random.default_rng(0).permutation(HALVES), np.float16(0.3)
    wide_x, wide_y, one = x.astype(np.float32), y.astype(np.float32), np.float16(1)
    with np.errstate(all="ignore"):
        fraction = np.minimum(x - np.floor(x), np.nextafter(one, -one))
        expected = [
            x + y, x - y, x * y, x / y, -x, (x + y) - y,
            (x + x) * k + np.resize(np.float16([0.1, -65504]), x.size), np.sqrt(x),
            wide_x - np.float32(0.0004), y, y + one, np.float16(2049) + np.fmin(abs(x), 9),
            np.float32(0.1) + wide_x, x < y, x == 0, (x != 0) & (y != 0), np.where(x, y, one),
            x * (y + one), 3 * (x + one), -y, 2 * wide_x * wide_y,
            np.sqrt(wide_x * wide_x + wide_y * wide_y),
            np.where(np.isinf(x) | (x == 0), np.copysign(0, x), fraction), np.floor(x),
            np.where(x == y, y, np.nextafter(x, y)), np.isfinite(x) & (abs(x) >= 2.0**-14), 2048, 6,
        ]  # fmt: skip
        out = device.zeros((len(expected), x.size), np.float16)
        args = out, device.asarray(x), device.asarray(y), 0.3
        device.launch(device.compile(text)["arithmetic"], *args, grid=x.size // 64, block=64)
        for row, (found, wanted) in enumerate(zip(out.numpy(), expected, strict=True)):
            assert_same(found, wanted, f"result {row}")


@pytest.mark.slow
def test_every_operation_rounds_to_half(translated):
    check_arithmetic(translated, ARITHMETIC)


@pytest.mark.slow
def test_half_is_written_back(translated):
    check_arithmetic(translated, write_opencl(read_unit(Source(ARITHMETIC))))


def test_every_half_widens_exactly(translated):
    out = translated.zeros((3, HALVES.size), np.float32)
    kernel = translated.compile(CONVERSIONS)["widen"]
    translated.launch(kernel, out, translated.asarray(HALVES), grid=HALVES.size // 512, block=64)
    with np.errstate(invalid="ignore"):
        assert_same(out.numpy(), HALVES)


def rounded(values, mode):
    with np.errstate(all="ignore"):
        near = values.astype(np.float16)
        down = np.where(near > values, np.nextafter(near, np.float16(-np.inf)), near)
        up = np.where(near < values, np.nextafter(near, np.float16(np.inf)), near)
    return {"rte": near, "rtz": np.where(values > 0, down, up), "rtp": up, "rtn": down}[mode]


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_each_rounding_mode_is_right_around_every_tie(translated, name, dtype):
    info = np.finfo(dtype)
    ties = (FINITE + np.append(FINITE[1:], 65536)) / 2
    points = np.concatenate([FINITE, ties, [65536, 1e9, info.tiny]]).astype(dtype)
    near = [np.nextafter(points, dtype(side)) for side in (-np.inf, np.inf)]
    values = np.concatenate([points, *near, dtype([info.max, np.inf, np.nan])])
    values = np.resize(np.concatenate([values, -values]), (values.size // 32 + 1) * 64)
    out = translated.zeros((len(MODES), 3, values.size), np.float16)
    kernel = translated.compile(CONVERSIONS)[f"narrow_{name}"]
    translated.launch(kernel, out, translated.asarray(values), grid=values.size // 64, block=64)
    for mode, found in zip(MODES, out.numpy(), strict=True):
        assert_same(found, rounded(values, mode), mode)


def test_fma_rounds_once(translated):
    """Each product is a tie between two halves, which a tiny addend must break."""
    random = np.random.default_rng(0)
    rows = [
        (a, b, random.choice([-1, 1]) * 2.0**-24)
        for a, b in random.integers(-100, 100, (4096, 2)).tolist()
    ]
    out, kernel = translated.zeros(4096, np.float16), translated.compile(CONVERSIONS)["fused"]
    translated.launch(kernel, out, translated.asarray(np.float16(rows)), grid=64, block=64)
    exact = np.array([float(Fraction(a * b) + Fraction(c)) for a, b, c in rows])
    assert (exact.astype(np.float32).astype(np.float16) != exact.astype(np.float16)).any()
    assert_same(out.numpy(), exact)


def test_a_program_may_define_the_names_of_half_and_its_macro_stays_undefined():
    text = """#ifdef cl_khr_fp16
    #error "this would change what the program means"
    #endif
    constant float HALF_MAX = 7, M_PI_H = 3;
    constant half found[3] = {HALF_MAX, HALF_EPSILON, M_E_H};
    """
    (*_, found) = read_unit(Source(text)).constants
    assert [part.lanes[0] for part in found.value.parts] == [7, 2**-10, np.float16(math.e)]


@pytest.mark.parametrize(
    ("compiler", "report"), [("g++", "-fopt-info-vec"), ("clang++", "-Rpass=loop-vectorize")]
)
def test_half_vectorises(compiler, report):
    source = """kernel void step(global half *y, global const half *x) {
        int i = get_global_id(0);
        vstore_half_rtz(vload_half(i, x) + x[i + 1] * x[i + 2], i, y);
    }"""
    loop = """__attribute__((flatten)) void all(dg_half* y, dg_half* x, int n) {
        for (int i = 0; i < n; i++) step_(Item{i}, y, x);
    }"""
    text = CONTEXT + translate(Source(source), Target.CPU) + loop
    done = host_compile(compiler, text, "-O3", report, "-S", "-o-")
    assert "loop vectorized" in done.stderr or "vectorized loop" in done.stderr
