"""Each built-in and operator, on edge cases and random values, against PoCL."""

from functools import cache

import numpy as np
import pytest

from tests.compiler import families

FAMILIES = families.QUICK | families.THOROUGH


@cache
def results(device, family):
    return families.evaluate(device, FAMILIES[family])


@pytest.mark.parametrize(
    "family",
    [*families.QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in families.THOROUGH)],
)
def test_builtins_agree_with_pocl(translated, pocl, family):
    rows = zip(FAMILIES[family], results(translated, family), results(pocl, family), strict=True)
    problems = [problem for row in rows if (problem := families.disagreement(*row))]
    assert not problems, "\n".join(problems)


# The most that OpenCL allows, in units in the last place.
BOUNDS = {
    "exp": 3, "exp2": 3, "expm1": 3, "log": 3, "log2": 3, "log10": 3, "log1p": 2, "sqrt": 3,
    "cbrt": 2, "sin": 4, "cos": 4, "tan": 5, "sinh": 4, "cosh": 4, "tanh": 5,
}  # fmt: skip


def test_float_math_keeps_to_opencl_bounds_against_numpy(translated):
    found = dict(zip(FAMILIES["math"], results(translated, "math"), strict=True))
    for name, ulps in BOUNDS.items():
        (case,) = (case for case in found if case.code == f"{name}(a)")
        with np.errstate(all="ignore"):
            exact = getattr(np, name)(families.arguments(case)[0].astype(np.float64))
            expected = exact.astype(np.float32)
        assert not families.disagreement(case._replace(ulps=ulps), found[case], expected)


def test_zeros_and_halves_where_pocl_is_no_guide(translated):
    source = """kernel void edges(global float *zeros, global half *out, global const double *in) {
        int i = get_global_id(0);
        float one = in[0];
        vstore_half(in[i], i, out);
        if (i) return;
        float whole;
        vstore8((float8)(sinpi(one), sinpi(-one), cospi(one / 2), cospi(one * 1.5f), tanpi(one),
                         tanpi(-2 * one), fract(-0.0f * one, &whole),
                         convert_int_sat(NAN * one) | convert_ulong_sat_rtp(NAN * one)), 0, zeros);
    }"""
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = ((halves[:-1] + halves[1:]) / 2)[::7]
    data = np.concatenate([[1.0], ties, -np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    zeros, out = translated.zeros(8, np.float32), translated.zeros(data.size, np.float16)
    kernel = translated.compile(source)["edges"]
    translated.launch(kernel, zeros, out, translated.asarray(data), grid=data.size, block=1)
    assert zeros.numpy().tobytes() == np.float32([0, -0.0, 0, 0, -0.0, -0.0, -0.0, 0]).tobytes()
    np.testing.assert_array_equal(out.numpy(), data.astype(np.float16))
