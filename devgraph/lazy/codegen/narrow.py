"""OpenCL C for the floats of 16 bits, which needs no half arithmetic on the device.

In a kernel such a value is a `float` that the narrow type holds exactly. Only memory has 16 bits.
"""

from __future__ import annotations

from typing import NamedTuple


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

_HEAD = "static inline __attribute__((always_inline)) float"

ROUNDINGS = {
    # Adding 2^13 times a number's power of two leaves the sum with the digits that float16 has.
    "round_to_float16": f"""\
{_HEAD} round_to_float16(float x)
{{
    const int power = clamp(as_int(x) & 0x7f800000, 0x38800000, 0x47800000);
    const float large = as_float(power + 0x06800000), size = (fabs(x) + large) - large;
    return copysign(size > 65504.0f ? INFINITY : size, x);
}}
""",
    "round_to_bfloat16": f"""\
{_HEAD} round_to_bfloat16(float x)
{{
    const uint bits = as_uint(x), nearest = bits + 0x7fff + (bits >> 16 & 1);
    return as_float((x != x ? bits | 0x400000 : nearest) & 0xffff0000);
}}
""",
}
"""The functions that round to the nearest value, with ties to even."""
