"""OpenCL C for the floats of 16 bits, which needs no half arithmetic on the device.

In a kernel such a value is a `float` that the narrow type holds exactly. Only memory has 16 bits.
"""

from __future__ import annotations

from typing import NamedTuple

from devgraph.lazy.codegen.approximations import INLINE
from devgraph.lazy.trace.dtypes import DType, is_bfloat16


class Format(NamedTuple):
    """In `load` and `store`, `{pointer}` and `{place}` give an element, and `{value}` its value."""

    element: str
    load: str
    store: str


FORMATS = {
    "float16": Format(
        "half", "vload_half({place}, {pointer})", "vstore_half({value}, {place}, {pointer});"
    ),
    "bfloat16": Format(
        "ushort",
        "as_float((uint){pointer}[{place}] << 16)",
        "{pointer}[{place}] = as_uint({value}) >> 16;",
    ),
}

ROUNDINGS = {
    # Adding 2^13 times a number's power of two leaves the sum with the digits that float16 has.
    "round_to_float16": f"""\
{INLINE} float round_to_float16(float x)
{{
    const int power = clamp(as_int(x) & 0x7f800000, 0x38800000, 0x47800000);
    const float large = as_float(power + 0x06800000), size = (fabs(x) + large) - large;
    return copysign(size > 65504.0f ? INFINITY : size, x);
}}
""",
    "round_to_bfloat16": f"""\
{INLINE} float round_to_bfloat16(float x)
{{
    const uint bits = as_uint(x), nearest = bits + 0x7fff + (bits >> 16 & 1);
    return as_float((x != x ? bits | 0x400000 : nearest) & 0xffff0000);
}}
""",
    "odd_from_double": f"""\
{INLINE} float odd_from_double(double x)
{{
    const float near = (float)x;
    return as_float((as_uint(near) - (fabs((double)near) > fabs(x))) | ((double)near != x));
}}
""",
    "odd_from_ulong": f"""\
{INLINE} float odd_from_ulong(ulong x)
{{
    const ulong dropped = x >> 52 ? 0x3ffffffffffUL : x >> 38 ? 0xfffffff : x >> 24 ? 0x3fff : 0;
    return (float)((x | ((x & dropped) + dropped)) & ~dropped);
}}
""",
}
"""`round_to_` gives the nearest value, with ties to even.

A wider number gets there through `odd_from_`, which cuts it down to between 11 and 24 bits, and
sets the last of them if anything was lost. The nearest float could be a tie that the number is not.
"""


def nextafter(dtype: DType) -> str:
    """The body of a function of `a` and `b`. A step past the largest number is left to round."""
    digits, least = (7, -133) if is_bfloat16(dtype) else (10, -24)
    largest = "0x1.fep127f" if is_bfloat16(dtype) else "65504.0f"
    return f"""\
    const int outward = (a == 0) | ((a < b) == (a > 0));
    const float power = as_float((as_int(fabs(a)) - !outward) & 0x7f800000);
    const float gap = fmax(power * 0x1p-{digits}f, 0x1p{least}f);
    const float size = outward ? fabs(a) + gap : fmin(fabs(a) - gap, {largest});
    return ((a < b) | (a > b)) ? copysign(size, a == 0 ? b : a) : a == b ? b : a + b;"""
