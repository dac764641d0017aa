"""float32 functions for CPUs, with no branch or call, which are shorter than the built-in ones.

The coefficients are minimax fits of the relative error.
"""

INLINE = "static inline __attribute__((always_inline))"
"""What a helper starts with, so that the loop which calls it can be vectorised."""

# Within 5 ulp, which is OpenCL's bound. From 9 on, tanh rounds to 1.
TANH = f"""\
{INLINE} float rational_tanh(float x)
{{
    const float z = x * x;
    const float p = fma(fma(fma(1.341982e-8f, z, 2.0661262e-5f), z, 3.498996e-3f), z, 0.1338398f);
    const float q = fma(fma(fma(7.804729e-7f, z, 3.2910382e-4f), z, 2.5890207e-2f), z, 0.467173f);
    const float size = fabs(x) * fma(p, z, 1.0f) / fma(q, z, 1.0f);
    return copysign(((z >= 81.0f) | (size > 1.0f)) ? 1.0f : size, x);
}}
"""

# For x <= 0 or NaN. Within 3 ulp, and zero below the least normal number. Adding the large
# constant rounds to a whole number n, and leaves the exponent field of 2^n in the low bits.
EXP_BELOW_ZERO = f"""\
{INLINE} float exp_below_zero(float x)
{{
    const float rounded = fma(x, 1.44269504f, 12583039.0f);
    const float n = rounded - 12583039.0f;
    const float r = fma(n, 2.12194440e-04f, fma(n, -0.693359375f, x));
    const float p = fma(fma(fma(8.290315e-03f, r, 4.189793e-02f), r, 0.16667636f), r, 0.4999915f);
    const float result = fma(fma(p, r, 0.9999997f), r, 1.0f) * as_float(as_uint(rounded) << 23);
    return x < -87.3365f ? 0.0f : result;
}}
"""

# Within 1.1 ulp. Below 1 it is an odd polynomial. From there on a polynomial gives the logarithm
# of 1 - erf, and from 4 on erf rounds to 1. It calls `exp_below_zero`.
ERF = f"""\
{INLINE} float polynomial_erf(float x)
{{
    const float size = fabs(x) > 4.0f ? 4.0f : fabs(x), z = size * size, t = size - 1.0f;
    float p = fma(fma(fma(7.806903e-5f, z, -7.997853e-4f), z, 5.187162e-3f), z, -2.6853347e-2f);
    p = fma(fma(fma(p, z, 0.11283579f), z, -0.37612626f), z, 0.12837917f);
    float q = fma(fma(fma(1.3335249e-4f, t, -1.6041091e-3f), t, 9.569937e-3f), t, -4.130687e-2f);
    q = fma(fma(fma(q, t, -0.84316605f), t, -2.638963f), t, -1.8496056f);
    const float low = fma(p, size, size), high = 1.0f - exp_below_zero(q);
    return copysign(size < 1.0f ? low : high, x);
}}
"""
