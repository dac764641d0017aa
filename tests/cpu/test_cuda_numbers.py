"""Floats of 16 bits, and intrinsics. tests/gpu/test_built_ins.py runs these on `cuda` too."""

import math
from bisect import bisect_left
from fractions import Fraction

import numpy as np
import pytest

NARROW = """
#include <cuda_fp16.h>
#include <cuda_bf16.h>
typedef TYPE T;
typedef TYPE2 T2;
#define I (blockIdx.x * blockDim.x + threadIdx.x)
#define WAYS(f, x) out[0] = f##_rn(x), out[1] = f##_rz(x), out[2] = f##_rd(x), out[3] = f##_ru(x)
__global__ void widen(float *out, const T *x) { out[I] = x[I]; }
__global__ void from_float(T *out, const float *x) { out += 4 * I, WAYS(__float2WORD, x[I]); }
__global__ void from_long(T *out, const long long *x) { out += 4 * I, WAYS(__ll2WORD, x[I]); }
__global__ void from_double(T *out, const double *x) { out[I] = x[I]; }
__global__ void to_short(short *out, const T *x) { out += 4 * I, WAYS(__WORD2short, x[I]); }
__global__ void compute(T *out, const T *x) {
    const T a = x[3 * I], b = x[3 * I + 1], c = x[3 * I + 2];
    T2 pair = __halves2WORD2(a, b);
    pair *= __lowhigh2highlow(T2(c, a));
    out += 12 * I;
    out[0] = a + b, out[1] = __hsub(a, b), out[2] = a * b, out[3] = __hfma(a, b, c), out[4] = -a;
    out[5] = __hmax(a, b), out[6] = __hadd_sat(a, b), out[7] = pair.x, out[8] = pair.y;
    out[9] = a < b ? a : c, out[10] = hfloor(a), out[11] = __hgt2(T2(a, b), T2(c, c)).y;
}
__global__ void approximate(float *out, const T *x) {
    const T a = x[I];
    out += 5 * I;
    out[0] = T(1.0f) / a, out[1] = hsqrt(a), out[2] = hexp(a), out[3] = hlog(a);
    out[4] = __high2float(h2rsqrt(T2(a, a)));
}
__global__ void gather(T *sum, T2 *sums, T *swapped) {
    atomicAdd(sum + 1, T(1.0f)), atomicAdd(sums, __floats2WORD2_rn(1, -2));
    swapped[I] = __shfl_xor_sync(~0u, T(int(I)), 1);
}
"""
INTRINSICS = {
    "__brev(u)": 0x1E6A2C48,
    "__byte_perm(u, 0xaabbccdd, 0x7250)": 0xAA34CC78,
    "__funnelshift_l(u, 1, 36)": 0x11,
    "__mulhi(-(int)u, 1 << 16)": -0x1235,
    "__umul64hi(u, 1ull << 60)": 0x1234567,
    "__sad(-3, 4, 1) + __usad(u, u + 2, 0)": 10,
    "__float2int_rn(x) + 10 * __float2int_ru(x) + 100 * __float2int_rd(-x)": -268,
    "__float2int_rz(x * 1e20f)": 2**31 - 1,
    '__float2uint_rn(-x) + __float2int_rn(nanf(""))': 0,
    "__double2ll_rd(-1e30 * x)": -(2**63),
    "__fmaf_rn(x, x, __fmul_rn(x, 2)) + __frcp_rn(4) + __dsqrt_rn(x * x)": 14,
    "(__fadd_ru(x, 1e-30f) - x) + (x - __fsub_rd(x, 1e-30f)) + (__fadd_rz(x, 2e-7f) - x)": 2**-21,
    "(__fdiv_ru(1, x) - __fdiv_rd(1, x)) * 0x1p25 + (__frcp_rz(-x) == -__frcp_rd(x))": 2,
    "(__dsqrt_ru(x) - __dsqrt_rd(x)) * 0x1p52 + (__fma_rd(x, x, -1e-99) < __dmul_rd(x, x))": 2,
    "__uint2float_ru(u) - __int2float_rd(u) + (__double2float_rd(x - 1e-12) < x)": 33,
    "__fmul_ru(x, 0) + (x + 1e-30f == x)": 1,
    "__hiloint2double(__double2hiint(x), __double2loint(x))": 2.5,
    "exp10f(x) + sinpif(x) + cospi(2.0 * x) + rcbrtf(8)": 10**2.5 + 0.5,
    "normcdff(x) + norm3df(2, 3, 6) + rhypotf(3, 4)": (1 + math.erf(2.5 / 2**0.5)) / 2 + 7.2,
    "lroundf(x) + 10 * lrintf(x) + ilogbf(x) + scalbnf(x, 2)": 34,
    "frexpf(x, &n) + modff(-x, &y)": 0.125,
    "n + 10 * y": -18,
    "(memcpy(&n, &x, 4), memset(&y, 0, 4), n + y)": 0x40200000,
    "(__stcs(out, 7.0), __ldcs(out) + __ldcg(out))": 14,
    "clock64() <= clock64() + 1000000": 1,
}


class Format:
    """A format's numbers as a sorted list, so that rounding is a search."""

    def __init__(self, word, type_, infinity):
        self.word, self.type, self.infinity = word, type_, infinity
        self.sizes = self.widen(np.arange(infinity, dtype=np.uint16)).astype(float).tolist()
        self.sizes.append(2 * self.sizes[-1] - self.sizes[-2])

    def widen(self, bits):
        if self.word == "half":
            return bits.view(np.float16).astype(np.float32)
        return (bits.astype(np.uint32) << 16).view(np.float32)

    def round(self, exact, way="rn"):
        """Returns the bits for a finite int, float or Fraction."""
        negative, size = exact < 0, abs(Fraction(exact))
        above = min(bisect_left(self.sizes, abs(exact)), self.infinity)
        if size == self.sizes[above] and above < self.infinity:
            up = True
        elif way == "rn":
            middle = (Fraction(self.sizes[above - 1]) + Fraction(self.sizes[above])) / 2
            up = size > middle or (size == middle and above % 2 == 0)
        else:
            up = way == ("rd" if negative else "ru")
        return int(negative) << 15 | above - (not up)

    def buffer(self, device, bits):
        return device.asarray(bits.view(np.float16) if self.word == "half" else bits)


@pytest.fixture(scope="module")
def device(cpu):
    return cpu


@pytest.fixture(scope="module", params=["half", pytest.param("bfloat16", marks=pytest.mark.slow)])
def form(request):
    if request.param == "half":
        return Format("half", "__half", 0x7C00)
    return Format("bfloat16", "__nv_bfloat16", 0x7F80)


@pytest.fixture(scope="module")
def narrow(device, form):
    source = NARROW.replace("TYPE", form.type).replace("WORD", form.word)
    return device.compile(source, language="cuda")


def run(device, kernel, out, x):
    device.launch(kernel, out, x, grid=x.shape[0], block=1)
    return out.numpy()


def bits_from(device, form, kernel, x, columns):
    out = form.buffer(device, np.zeros((x.shape[0], columns), np.uint16))
    return run(device, kernel, out, x).view(np.uint16)


def near_ties(form, dtype):
    """Returns numbers at, just below and just above some of the format's numbers and midpoints."""
    rng, top = np.random.default_rng(0), form.infinity - 1
    at = np.array([1, 2, 0x7F, 0x80, 0x3FF, 0x400, top, *rng.integers(1, top, 40)])
    sizes = np.array(form.sizes)
    points = np.concatenate([sizes[at], (sizes[at] + sizes[at + 1]) / 2, sizes[1:2] / 2])
    points = points.astype(dtype)
    x = np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, np.inf)])
    x = np.append(x, [np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal])
    return np.concatenate([x, -x])


def test_every_number_widens_exactly(device, form, narrow):
    bits, out = np.arange(2**16).astype(np.uint16), device.zeros(2**16, np.float32)
    device.launch(narrow["widen"], out, form.buffer(device, bits), grid=256, block=256)
    np.testing.assert_array_equal(out.numpy(), form.widen(bits))
    assert np.signbit(out.numpy()[0x8000])


def test_floats_round_in_all_four_ways(device, form, narrow):
    x = near_ties(form, np.float32)
    special = np.float32([0, -0.0, np.inf, -np.inf, np.nan])
    got = bits_from(device, form, narrow["from_float"], device.asarray(np.append(x, special)), 4)
    expected = [[form.round(v, way) for way in ("rn", "rz", "rd", "ru")] for v in x.tolist()]
    expected += [[bits] * 4 for bits in (0, 0x8000, form.infinity, 0x8000 | form.infinity, 0x7FFF)]
    assert got.tolist() == expected


def test_doubles_and_long_integers_round_once(device, form, narrow):
    x = near_ties(form, np.float64)
    got = bits_from(device, form, narrow["from_double"], device.asarray(x), 1)
    assert got.ravel().tolist() == [form.round(value) for value in x.tolist()]
    whole = [int(v) + step for v in x.tolist() if 2 < abs(v) < 2**62 for step in (-1, 0, 1)]
    whole += [0, 2**63 - 1, -(2**63), 2**60 + 2**52 + 1, 2**60 + 2**52 - 1]
    got = bits_from(device, form, narrow["from_long"], device.asarray(np.int64(whole)), 4)
    assert got.tolist() == [[form.round(n, way) for way in ("rn", "rz", "rd", "ru")] for n in whole]


def test_conversions_to_integers_saturate(device, form, narrow):
    bits = np.append(np.arange(0, 2**16, 97), [form.infinity, 0x7FFF]).astype(np.uint16)
    out = device.zeros((len(bits), 4), np.int16)
    got = run(device, narrow["to_short"], out, form.buffer(device, bits))
    x = np.nan_to_num(form.widen(bits)).clip(-(2**15), 2**15 - 1)
    np.testing.assert_array_equal(got.T, [np.rint(x), np.trunc(x), np.floor(x), np.ceil(x)])


def test_arithmetic_rounds_once(device, form, narrow):
    rng, one = np.random.default_rng(1), form.round(1)
    bits = rng.integers(0, form.infinity, (240, 3))
    bits[:120] = one + rng.integers(-2000, 2000, (120, 3))
    # The product is a tie, which the smallest number of all must break.
    bits[-2:] = [form.round(1.5), one + 1, 1], [form.round(1.5), one + 3, 1]
    bits[:-2] |= rng.integers(0, 2, (238, 3)) << 15
    bits = bits.astype(np.uint16)
    got = bits_from(device, form, narrow["compute"], form.buffer(device, bits), 12)
    expected = []
    for row in form.widen(bits).tolist():
        a, b, c = map(Fraction, row)
        exact = [a + b, a - b, a * b, a * b + c, -a, max(a, b), min(max(a + b, 0), 1), a * a, b * c]
        expected.append([*map(form.round, [*exact, a if a < b else c, math.floor(a), int(b > c)])])
    np.testing.assert_array_equal(form.widen(got), form.widen(np.uint16(expected)))


def test_functions_are_within_a_step(device, form, narrow):
    bits = np.uint16([form.round(value) for value in np.linspace(0.1, 9, 50).tolist()])
    out, x = device.zeros((50, 5), np.float32), form.widen(bits)
    got = run(device, narrow["approximate"], out, form.buffer(device, bits))
    step = form.sizes[form.round(1) + 1] - 1
    np.testing.assert_allclose(got.T, [1 / x, x**0.5, np.exp(x), np.log(x), x**-0.5], rtol=step)


def test_atomics_and_shuffles_take_them(device, form, narrow):
    one, pair, swapped = (form.buffer(device, np.zeros(n, np.uint16)) for n in (2, 2, 128))
    device.launch(narrow["gather"], one, pair, swapped, grid=4, block=32)
    got = [form.widen(each.numpy().view(np.uint16)).tolist() for each in (one, pair, swapped)]
    assert got == [[0, 128], [128, -256], [i ^ 1 for i in range(128)]]


def test_a_half_pointer_asks_for_float16(form, narrow):
    parameter = narrow["widen"].params[1]
    assert (parameter.dtype, parameter.size) == ("float16" if form.word == "half" else None, 2)


def test_intrinsics(device):
    lines = [f"out[{1 + at}] = {text};" for at, text in enumerate(INTRINSICS)]
    head = "__global__ void k(double *out, unsigned u, float x) { int n; float y;"
    program = device.compile("\n".join([head, *lines, "}"]), language="cuda")
    out = device.zeros(1 + len(lines), np.float64)
    device.launch(program["k"], out, 0x12345678, 2.5, grid=1, block=1)
    for (text, expected), got in zip(INTRINSICS.items(), out.numpy()[1:], strict=True):
        assert got == (expected if isinstance(expected, int) else pytest.approx(expected)), text
