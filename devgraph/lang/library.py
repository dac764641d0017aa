"""Functions that kernels use, written in the kernels' own language and inlined like any helper.

Integers here are Python's, so the random numbers come out the same in a kernel, where they wrap at
64 bits, and in plain Python, where they do not.
"""

from __future__ import annotations

import math
from typing import Any, SupportsIndex

import numpy as np

from devgraph.runtime.layout import as_int

_WORD = 0xFFFFFFFF


def kernel_float() -> Any:
    """Returns the kernel's float type. The translator has its own version."""
    return np.float32


def quotient(a: Any, b: Any) -> Any:
    """Divides integers as C does, toward zero. The translator has its own version."""
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def power_below(x: Any) -> Any:
    """Clears a normal float's sign and fraction. The translator has its own version."""
    return math.ldexp(0.5, math.frexp(x)[1])


def philox(counter: tuple[int, int, int, int], key: tuple[int, int]) -> tuple[int, int, int, int]:
    """Philox4x32-10 of Salmon, Moraes, Dror and Shaw, on words of 32 bits."""
    (a, b, c, d), (low, high) = counter, key
    for step in range(10):
        first, second = 0xD2511F53 * (a & _WORD), 0xCD9E8D57 * (c & _WORD)
        a, b = (second >> 32 ^ b ^ low + step * 0x9E3779B9) & _WORD, second & _WORD
        c, d = (first >> 32 ^ d ^ high + step * 0xBB67AE85) & _WORD, first & _WORD
    return a, b, c, d


def _words(seed: SupportsIndex, counter: SupportsIndex, stream: int) -> tuple[int, int, int, int]:
    key, count = as_int(seed, "a seed"), as_int(counter, "a counter")
    return philox((count & _WORD, count >> 32 & _WORD, stream, 0), (key & _WORD, key >> 32 & _WORD))


def _fraction(high: int, low: int) -> float:
    if kernel_float() is np.float32:
        return ((high & _WORD) >> 8) * 2.0**-24
    return (high << 21 | low >> 11) * 2.0**-53


def uniform(seed: SupportsIndex, counter: SupportsIndex) -> float:
    """Returns a random number from 0 up to 1, which is a pure function of two integers."""
    a, b, _, _ = _words(seed, counter, 0)
    number: float = kernel_float()(_fraction(a, b))
    return number


def normal(seed: SupportsIndex, counter: SupportsIndex) -> float:
    """Returns a standard normal random number, which is a pure function of two integers."""
    a, b, c, d = _words(seed, counter, 1)
    radius = math.sqrt(-2 * math.log(1 - _fraction(a, b)))
    number: float = kernel_float()(radius * math.cos(math.tau * _fraction(c, d)))
    return number


# In the rest, both operands have the type of the result. A divisor is made safe, and not just
# tested, since a compiler may divide ahead of a test.


def integer_floor_divide(a: Any, b: Any) -> Any:
    divisor = 1 if b == 0 or b == -1 else b
    whole = quotient(a, divisor)
    whole = whole - 1 if whole * divisor != a and (a < 0) != (divisor < 0) else whole
    return 0 if b == 0 else -a if b == -1 else whole


def integer_remainder(a: Any, b: Any) -> Any:
    divisor = 1 if b == 0 or b == -1 else b
    rest = a - quotient(a, divisor) * divisor
    rest = rest + divisor if rest != 0 and (rest < 0) != (divisor < 0) else rest
    # An index that wraps around is seldom outside its axis, and a division keeps a loop scalar.
    return a if 0 <= a < b else rest


def integer_power(a: Any, b: Any) -> Any:
    result = 1 if b >= 0 or a == 1 else 1 - 2 * (b & 1) if a == -1 else 0
    while b > 0:
        result = result * a if b & 1 else result
        a, b = a * a, b >> 1
    return result


def float_floor_divide(a: Any, b: Any) -> Any:
    rest = math.fmod(a, b)
    near = (a - rest) / b - (1 if rest != 0 and (rest < 0) != (b < 0) else 0)
    # `near` is within a rounding error of an integer. Halves go down, as they do in NumPy.
    part = math.fmod(near, 1) if math.isfinite(near) else 0
    whole = near - part + (1 if part > 0.5 else -1 if part <= -0.5 else 0)
    return a / b if b == 0 else math.copysign(0, a / b) if near == 0 else whole


def float_remainder(a: Any, b: Any) -> Any:
    rest = math.fmod(a, b)
    return math.copysign(0, b) if rest == 0 else rest + b if (rest < 0) != (b < 0) else rest


def round_to_half(x: Any, scale: Any) -> Any:
    """Rounds to float16 by adding a number whose last bit has the weight of float16's last.

    `scale` is 2 to the number of bits that the type of `x` has beyond float16's.
    """
    large = max(power_below(x), 2.0**-14) * scale
    return math.copysign(math.inf if abs(x) >= 65520 else abs(x) + large - large, x)
