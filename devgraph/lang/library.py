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


def native(name: str, *args: Any) -> Any:
    """Calls one of OpenCL C's functions from floats to a float. Only the translator has it."""
    raise NotImplementedError(name)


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


# These stand for the functions of `math` that OpenCL C lacks.


def gcd(a: Any, b: Any, /) -> Any:
    a, b = abs(as_int(a, "an argument of gcd")), abs(as_int(b, "an argument of gcd"))
    while b != 0:
        a, b = b, a % b
    return a


def lcm(a: Any, b: Any, /) -> Any:
    common = gcd(a, b)
    return 0 if common == 0 else abs(int(a) // common * int(b))


def isqrt(n: Any, /) -> Any:
    limit, root = np.uint64(as_int(n, "the argument of isqrt")), 0
    for bit in range(31, -1, -1):
        trial = np.uint64(root | 1 << bit)
        root = int(trial) if trial * trial <= limit else root
    return root


def perm(n: Any, k: Any = None, /) -> Any:
    top = as_int(n, "the number of things")
    count, result = top if k is None else as_int(k, "the number to choose"), 1
    for step in range(count):
        result *= top - step
    return result


def comb(n: Any, k: Any, /) -> Any:
    top, count = as_int(n, "the number of things"), as_int(k, "the number to choose")
    result = int(count <= top)
    for step in range(min(count, top - count)):
        common = gcd(result, step + 1)  # Dividing first keeps each product within the result.
        result = result // common * ((top - step) // ((step + 1) // common))
    return result


def modf(x: Any, /) -> Any:
    whole = native("trunc", x)
    return math.copysign(0 if math.isinf(x) else float(x) - whole, x), whole


def frexp(x: Any, /) -> Any:
    exponent = int(native("logb", x)) + 1 if x != 0 and math.isfinite(x) else 0
    return math.ldexp(x, -exponent), exponent


def ulp(x: Any, /) -> Any:
    size = native("fabs", x)
    above = math.nextafter(size, math.inf)
    return size - math.nextafter(size, 0) if math.isinf(above) else above - size


def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    x, y = float(a), float(b)
    near = abs(x - y) <= max(rel_tol * max(abs(x), abs(y)), abs_tol)
    return bool(x == y or (near and math.isfinite(x) and math.isfinite(y)))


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


def _divide_quickly(a: Any, b: Any) -> Any:
    """Returns `a // b` and `a % b` without `fmod`, which is slow, and whether they are right.

    The rest is rounded only once, so it lies from 0 up to `b` only if the quotient is exact.
    """
    whole = native("floor", a / b)
    rest = native("fma", -whole, b, a)
    return whole, rest, 0 <= rest < b


def float_floor_divide(a: Any, b: Any) -> Any:
    whole, _, is_right = _divide_quickly(a, b)
    if is_right and abs(whole) < 2**21:  # NumPy's own steps may miss a larger quotient.
        return whole
    rest = math.fmod(a, b)
    near = (a - rest) / b - (1 if rest != 0 and (rest < 0) != (b < 0) else 0)
    # `near` is within a rounding error of an integer. Halves go down, as they do in NumPy.
    below = native("floor", near)
    whole = below + 1 if near - below > 0.5 else below
    return a / b if b == 0 else math.copysign(0, a / b) if near == 0 else whole


def float_remainder(a: Any, b: Any) -> Any:
    _, rest, is_right = _divide_quickly(a, b)
    if is_right:
        return abs(rest)  # Mesa's `fma` can give -0.0.
    rest = math.fmod(a, b)
    return math.copysign(0, b) if rest == 0 else rest + b if (rest < 0) != (b < 0) else rest


def round_to_half(x: Any, scale: Any) -> Any:
    """Rounds to float16 by adding a number whose last bit has the weight of float16's last.

    `scale` is 2 to the number of bits that the type of `x` has beyond float16's.
    """
    large = max(power_below(x), 2.0**-14) * scale
    return math.copysign(math.inf if abs(x) >= 65520 else abs(x) + large - large, x)
