"""float64 arithmetic on the bits of a `ulong`, for devices that have no `double`.

Every function gives the result that IEEE 754 asks for, so values do not depend on the device.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from devgraph.lazy import ops
from devgraph.lazy.trace.dtypes import DType


@dataclass(frozen=True)
class Emulated(ops.Elementwise, variant=False):
    """An element-wise step that calls these functions. `form` has `{0}` and so on for operands."""

    form: str
    dtypes: tuple[DType, ...]
    """Those of the operands, then the result's."""

    def __post_init__(self) -> None:
        self._set("arity", len(self.dtypes) - 1)

    def signature(self, inputs: tuple[DType, ...]) -> tuple[DType, ...]:
        return self.dtypes


_CONSTANTS = {
    "SIGN": "0x8000000000000000UL",
    "INF": "0x7ff0000000000000UL",
    "QUIET_NAN": "0x7ff8000000000000UL",
    "MINUS_ONE": "0xbff0000000000000UL",
}

# A finite number is its significand times two to its exponent. The `f64_round` function makes a
# number from such a pair, in a format with `digits` bits of fraction. Its callers fold the bits
# that they had no room for into the lowest one, which is all that rounding needs of them.
# Mesa's rusticl 22.3 gets the masks in `f64_from_long` and `f64_floor` wrong if they are written as
# choices, and it cuts loops short, so long division is written out.
_SOURCE = """\
ulong f64_abs(ulong a) { return a & ~SIGN; }

ulong f64_negative(ulong a) { return a ^ SIGN; }

int f64_signbit(ulong a) { return a >> 63; }

int f64_isnan(ulong a) { return f64_abs(a) > INF; }

int f64_isinf(ulong a) { return f64_abs(a) == INF; }

int f64_isfinite(ulong a) { return f64_abs(a) < INF; }

int f64_exponent(ulong a) { return max((int)(f64_abs(a) >> 52), 1) - 1075; }

ulong f64_significand(ulong a) { return f64_abs(a) - ((ulong)(f64_exponent(a) + 1074) << 52); }

ulong f64_round(ulong significand, int exponent, int digits, int bias)
{
    const int shift = clz(significand | 1);
    const int field = exponent - shift + 63 + bias;
    const int dropped = 63 - digits + max(1 - field, 0);
    if (significand == 0 || dropped > 64) return 0;
    if (field > 2 * bias) return (ulong)(2 * bias + 1) << digits;
    const ulong kept = significand << shift >> 1 >> (dropped - 1);
    const ulong rest = significand << shift << (64 - dropped);
    return ((ulong)max(field - 1, 0) << digits) + kept + ((rest | (kept & 1)) > SIGN);
}

ulong f64_from_ulong(ulong a) { return f64_round(a, 0, 52, 1023); }

ulong f64_from_long(long a)
{
    const ulong negative = (ulong)a >> 63;
    return negative << 63 | f64_from_ulong(((ulong)a ^ (0 - negative)) + negative);
}

ulong f64_from_float(float a)
{
    const ulong sign = (ulong)(as_uint(a) >> 31) << 63, size = as_uint(a) & 0x7fffffff;
    if (size >= 0x7f800000) return sign | (size == 0x7f800000 ? INF : QUIET_NAN);
    const int field = max((int)(size >> 23), 1);
    return sign | f64_round(size - ((ulong)(field - 1) << 23), field - 150, 52, 1023);
}

float f64_to_float(ulong a)
{
    const uint size = f64_round(f64_significand(a), f64_exponent(a), 23, 127);
    return as_float((uint)(a >> 63) << 31 | (f64_isnan(a) ? 0x7fc00000U : size));
}

float f64_to_odd_float(ulong a)
{
    const float near = f64_to_float(a);
    const ulong size = f64_abs(f64_from_float(near));
    return as_float((as_uint(near) - (size > f64_abs(a))) | (size != f64_abs(a)));
}

ulong f64_to_ulong(ulong a)
{
    const int exponent = f64_exponent(a);
    const ulong size = f64_significand(a) << clamp(exponent, 0, 63) >> clamp(-exponent, 0, 63);
    return f64_signbit(a) ? 0 - size : size;
}

long f64_rank(ulong a) { return f64_signbit(a) ? -(long)f64_abs(a) : (long)a; }

int f64_less(ulong a, ulong b)
{
    return !f64_isnan(a) & !f64_isnan(b) & (f64_rank(a) < f64_rank(b));
}

int f64_equal(ulong a, ulong b) { return !f64_isnan(a) & (f64_rank(a) == f64_rank(b)); }

int f64_not_equal(ulong a, ulong b) { return !f64_equal(a, b); }

int f64_less_equal(ulong a, ulong b) { return f64_less(a, b) | f64_equal(a, b); }

int f64_greater(ulong a, ulong b) { return f64_less(b, a); }

int f64_greater_equal(ulong a, ulong b) { return f64_less_equal(b, a); }

ulong f64_maximum(ulong a, ulong b) { return (f64_less(b, a) | f64_isnan(a)) ? a : b; }

ulong f64_minimum(ulong a, ulong b) { return (f64_less(a, b) | f64_isnan(a)) ? a : b; }

ulong f64_floor(ulong a)
{
    const int places = -f64_exponent(a);
    if (places <= 0 || f64_abs(a) == 0) return a;
    if (places > 52) return (0 - (a >> 63)) & MINUS_ONE;
    const ulong fraction = (1UL << places) - 1;
    return (f64_signbit(a) ? a + fraction : a) & ~fraction;
}

ulong f64_add(ulong a, ulong b)
{
    const ulong large = f64_abs(a) < f64_abs(b) ? b : a, small = a ^ b ^ large;
    if (!f64_isfinite(large)) return a == f64_negative(b) ? QUIET_NAN : large;
    const int gap = min(f64_exponent(large) - f64_exponent(small), 63);
    const ulong high = f64_significand(large) << 10, whole = f64_significand(small) << 10;
    const ulong low = whole >> gap | (whole >> gap << gap != whole);
    const ulong total = f64_signbit(a ^ b) ? high - low : high + low;
    if (total == 0) return a & b & SIGN;
    return (large & SIGN) | f64_round(total, f64_exponent(large) - 10, 52, 1023);
}

ulong f64_subtract(ulong a, ulong b) { return f64_add(a, f64_negative(b)); }

ulong f64_multiply(ulong a, ulong b)
{
    const ulong sign = (a ^ b) & SIGN, x = f64_significand(a), y = f64_significand(b);
    if (f64_isnan(a) || f64_isnan(b)) return QUIET_NAN;
    if (f64_isinf(a) || f64_isinf(b)) return x == 0 || y == 0 ? QUIET_NAN : sign | INF;
    const int i = clz(x | 1), j = clz(y | 1);
    const ulong product = mul_hi(x << i, y << j) | ((x << i) * (y << j) != 0);
    return sign | f64_round(product, f64_exponent(a) - i + f64_exponent(b) - j + 64, 52, 1023);
}

ulong f64_divide(ulong a, ulong b)
{
    const ulong sign = (a ^ b) & SIGN, x = f64_significand(a), y = f64_significand(b);
    if (f64_isnan(a) || f64_isnan(b)) return QUIET_NAN;
    if (f64_isinf(b)) return f64_isinf(a) ? QUIET_NAN : sign;
    if (f64_isinf(a) || y == 0) return x == 0 ? QUIET_NAN : sign | INF;
    const int i = clz(x | 1) - 11, j = clz(y) - 11;
    const ulong divisor = y << j;
    ulong rest = x << i, quotient = 0;
    quotient = (quotient << 11) + (rest << 11) / divisor, rest = (rest << 11) % divisor;
    quotient = (quotient << 11) + (rest << 11) / divisor, rest = (rest << 11) % divisor;
    quotient = (quotient << 11) + (rest << 11) / divisor, rest = (rest << 11) % divisor;
    quotient = (quotient << 11) + (rest << 11) / divisor, rest = (rest << 11) % divisor;
    quotient = (quotient << 11) + (rest << 11) / divisor, rest = (rest << 11) % divisor;
    const int exponent = f64_exponent(a) - i - f64_exponent(b) + j - 55;
    return sign | f64_round(quotient | (rest != 0), exponent, 52, 1023);
}"""

_NAME = re.compile(r"f64_\w+")
_FUNCTIONS = {
    _NAME.findall(text)[0]: re.sub("|".join(_CONSTANTS), lambda m: _CONSTANTS[m[0]], text) + "\n"
    for text in _SOURCE.split("\n\n")
}


def has(name: str) -> bool:
    """Whether the element-wise function `name` is among them."""
    return f"f64_{name}" in _FUNCTIONS


def include(text: str, helpers: dict[str, str]) -> None:
    """Add the functions that `text` calls to `helpers`, each after those that it calls."""
    for name in _NAME.findall(text):
        if name not in helpers:
            include(_FUNCTIONS[name].partition("{")[2], helpers)
            helpers[name] = _FUNCTIONS[name]
