"""Every operator, cast and `math` function on every kind of value, at corner values.

A kind is one of NumPy's scalar types, or `bool`, `int` or `float` for a weak value. `real` is the
kernel's float type. The expected values are NumPy's, with the differences that the manual lists.
"""

import math
import random
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

WEAK = (bool, int, float)
INTEGERS = (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64)
ARITHMETIC = ("+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "|", "^")
COMPARISONS = ("<", "<=", "==", "!=", ">", ">=")
CHOICES = ("min({}, {})", "max({}, {})", "{} and {}", "{} or {}")
BINARY = (*(f"{{}} {op} {{}}" for op in ARITHMETIC + COMPARISONS), *CHOICES)
UNARY = ("-{}", "+{}", "~{}", "abs({})", "not {}")
EXACT_MATH = {1: "ceil fabs floor isfinite isinf isnan sqrt trunc", 2: "copysign fmod remainder"}
CLOSE_MATH = {
    1: "acos acosh asin asinh atan atanh cbrt cos cosh degrees erf erfc exp exp2 expm1 gamma lgamma"
    " log log10 log1p log2 radians sin sinh tan tanh",
    2: "atan2 hypot pow",
}
TOLERANCE = {np.float16: 2e-3, np.float32: 1e-5, np.float64: 1e-13}
CORNERS = 14
# What a model gives where the manual promises "some value", or "NaN or infinity".
ANY, NOT_FINITE = object(), object()


def kinds_of(real):
    return (np.bool_, *INTEGERS, np.float16, np.float32, *[real] * (real is np.float64), *WEAK)


def name_of(kind):
    return kind.__name__ if kind in WEAK else f"np.{kind.__name__}"


def is_float(kind):
    return np.dtype(kind).kind == "f"


def agree(got, expected, tolerance=0):
    """Without a tolerance, all the bits must agree, but for those of a NaN."""
    if not is_float(got.dtype):
        return got == expected
    with np.errstate(all="ignore"):
        if tolerance:
            return np.isclose(got, expected, tolerance, np.finfo(got.dtype).tiny, equal_nan=True)
        same = (got == expected) & (np.signbit(got) == np.signbit(expected))
        return same | (np.isnan(got) & np.isnan(expected))


@cache
def corners(kind):
    if kind in (bool, np.bool_):
        values = [False, True] * (CORNERS // 2)
    elif kind in INTEGERS:
        low, high, bits = np.iinfo(kind).min, np.iinfo(kind).max, np.iinfo(kind).bits
        values = [0, 1, 2, 3, 7, bits - 1, bits, high, high - 1, high // 3]
        values += [-1, -7, low, low + 1] if low else [high // 2, high // 2 + 1, 64, 100]
    else:
        info = np.finfo(kind)
        values = [0, -0.0, 1, -1, 0.1, 2.5, -3.5, 7, -100.75, 2049, info.max, -math.inf]
        values += [math.inf, math.nan]
    return [kind(value) for value in values]


def spelled(value):
    """Returns an expression for a constant."""
    text = repr(value.item() if isinstance(value, np.generic) else value)
    text = text.replace("inf", "math.inf").replace("nan", "math.nan")
    return f"({text})" if type(value) in WEAK else f"np.{type(value).__name__}({text})"


def held_in(kind, real):
    return {bool: np.bool_, int: np.int64, float: real}.get(kind, kind)


@cache
def function_of(form):
    return eval(f"lambda a, b=None: {form.format('a', 'b')}", {"np": np, "math": math})


def convert(value, kind):
    return np.array(value).astype(kind)[()]


def sum_kind(a, b, real):
    if a in WEAK and b in WEAK:
        return real if float in (a, b) else np.int64
    kind = type(a(1) + b(1))
    return real if kind is np.float64 and np.float64 not in (a, b) else kind


def integer_power(x, y):
    if y >= 0:
        return x**y
    return ANY if x == 0 else x ** (y & 1) * (abs(x) == 1)


def to_integer(function, kind, x):
    if not np.isfinite(x) or not np.iinfo(kind).min <= function(x.item()) <= np.iinfo(kind).max:
        return ANY
    return kind(function(x.item()))


def in_domain(function, real, *values):
    try:
        return real(function(*(float(real(value)) for value in values)))
    except (ValueError, OverflowError, ZeroDivisionError):
        return NOT_FINITE


class Case(NamedTuple):
    """An expression. With `fixed`, one operand is a constant: its position, and which corner."""

    form: str
    kinds: tuple
    fixed: tuple[int, int] | None = None

    def is_valid(self):
        try:
            with np.errstate(all="ignore"):
                function_of(self.form)(*(kind(1) for kind in self.kinds))
        except TypeError:
            return False
        except (ValueError, ZeroDivisionError):
            pass
        return True

    def model(self, real):
        """Returns the kinds that the operands are converted to, and what is then done to them."""
        form, kinds, function = self.form, self.kinds, function_of(self.form)
        held, whole = [held_in(kind, real) for kind in kinds], not any(map(is_float, kinds))
        name = form.partition("(")[0]
        if name in ("int", "round", "math.floor", "math.ceil", "math.trunc"):
            if whole:
                return [np.int64], np.int64
            return held, lambda x: to_integer(function, np.int64, x)
        if name.startswith("math.is") or name in ("not {}", "bool"):
            return held, function
        if name.startswith("math."):
            return held, lambda *values: in_domain(function, real, *values)
        if name == "float" or name.startswith("np."):
            kind = real if name == "float" else getattr(np, name[3:])
            if kind in INTEGERS and not whole:
                return held, lambda x: to_integer(int, kind, x)
            return [kind], kind
        if len(kinds) == 1:
            return [np.int64] if kinds == (bool,) else held, function
        kind, op = sum_kind(*kinds, real), form.split()[1]
        if op in ("and", "or"):
            return held, lambda x, y: convert(function(x, y), kind)
        if whole and op in COMPARISONS:
            return held, lambda x, y: function(int(x), int(y))
        if whole and form in CHOICES:
            kind = kind if is_float(kind) else np.int64
            return held, lambda x, y: convert(function(int(x), int(y)), kind)
        if whole and op == "/":
            return [real, real], function
        return [kind, kind], integer_power if op == "**" and not is_float(kind) else function

    def tolerance(self, real):
        name = self.form.partition("(")[0].removeprefix("math.")
        if "**" in self.form:
            return TOLERANCE.get(sum_kind(*self.kinds, real), 0)
        return TOLERANCE[real] * (name in " ".join(CLOSE_MATH.values()).split())

    def operands(self, real, kinds):
        """Returns the values that each operand has in the work-items, converted to `kinds`."""
        columns = [
            np.array(corners(held_in(kind, real))).astype(to)[PLACES[k]]
            for k, (kind, to) in enumerate(zip(self.kinds, kinds, strict=True))
        ]
        if self.fixed:
            k, corner = self.fixed
            columns[k][:] = columns[k][PLACES[k] == corner][0]
        return columns

    def text(self, real):
        names = [f"{'ab'[k]}_{name_of(kind).replace('.', '')}" for k, kind in enumerate(self.kinds)]
        if self.fixed:
            k, corner = self.fixed
            names[k] = spelled(self.kinds[k](corners(held_in(self.kinds[k], real))[corner]))
        return self.form.format(*names)


PLACES = np.divmod(np.arange(CORNERS**2), CORNERS)


def all_cases(real):
    """Returns every case that has no constant. Python refuses some of them."""
    kinds = kinds_of(real)
    casts = [name_of(kind) + "({})" for kind in kinds]
    cases = [Case(form, pair) for pair in product(kinds, kinds) for form in BINARY]
    cases += [Case(form, (kind,)) for kind in kinds for form in (*UNARY, *casts, "round({})")]
    for count, names in [*EXACT_MATH.items(), *CLOSE_MATH.items()]:
        for name, kind in product(names.split(), dict.fromkeys([real, np.float32, np.int16])):
            cases.append(Case(f"math.{name}({', '.join(['{}'] * count)})", (kind,) * count))
    # Python refuses a base of 0, where the quotient of the logarithms is finite.
    return [*cases, Case("math.log({}, {} or 2)", (real, real))]


def with_constant(case, real, rng):
    """Makes one operand a constant, unless Python would raise for that value."""
    k, corner = rng.randrange(len(case.kinds)), rng.randrange(CORNERS)
    values = [kind(1) for kind in case.kinds]
    values[k] = case.kinds[k](corners(held_in(case.kinds[k], real))[corner])
    # A constant decides `and` and `or` when the kernel is compiled, so no types are joined.
    if (k == 0 and case.form in CHOICES[2:]) or (case.kinds[k] is int and "<<" in case.form):
        return case
    if (k, case.form, values[k]) == (0, "{} - {}", 0):
        return case  # g++ 12 makes -0.0 of `0.0f - (float)n` where n is 0.
    try:
        with np.errstate(all="ignore", invalid="raise"):
            function_of("{} + {}" if case.form in CHOICES[2:] else case.form)(*values)
            if len(values) == 1:
                int(values[0])
    except (ArithmeticError, ValueError):
        return case
    return case._replace(fixed=(k, corner))


class Table:
    """A module whose kernel, `generated`, computes each case on each pair of corners."""

    size, scalars = CORNERS**2, ()

    def __init__(self, cases, real):
        self.cases, self.real, self.arrays = cases, real, {}
        lines = ["i = lang.global_id(0)"]
        for kind in kinds_of(real):
            held, name = held_in(kind, real), name_of(kind).replace(".", "")
            self.arrays[f"m_{held.__name__}"] = np.array(corners(held))[np.array(PLACES)]
            read = (f"{name_of(kind)}(m_{held.__name__}[{k}, i])" for k in range(2))
            lines.append(f"a_{name}, b_{name} = {', '.join(read)}")
        for k, (case, (name, _)) in enumerate(zip(cases, self.expected, strict=True)):
            cast = "np.int64" * (name == "wholes")
            lines.append(f"{name}[i, {k}] = {cast}({case.text(real)})")
        shape = self.size, len(cases)
        self.arrays |= {"wholes": np.zeros(shape, np.int64), "reals": np.zeros(shape, real)}
        self.text = "\n    ".join([f"def generated({', '.join(self.arrays)}):", *lines]) + "\n"

    @cached_property
    def expected(self):
        """For each case, the array that it is stored in and the work-items' values."""
        found = []
        with np.errstate(all="ignore"):
            for case in self.cases:
                kinds, function = case.model(self.real)
                values = list(map(function, *case.operands(self.real, kinds)))
                floats = any(isinstance(each, np.floating) or each is NOT_FINITE for each in values)
                found.append(("reals" if floats else "wholes", values))
        return found

    def differences(self, arrays):
        """Yields a line for each case that is wrong somewhere."""
        for k, (case, (name, values)) in enumerate(zip(self.cases, self.expected, strict=True)):
            got, kinds = arrays[name][:, k], [held_in(kind, self.real) for kind in case.kinds]
            free, odd = (np.array([each is mark for each in values]) for mark in (ANY, NOT_FINITE))
            expected = np.zeros_like(got)
            expected[~free & ~odd] = np.array([v for v in values if type(v) is not object])
            right = np.where(
                odd, ~np.isfinite(got), agree(got, expected, case.tolerance(self.real))
            )
            for at in np.flatnonzero(~right & ~free)[:1]:
                given = ", ".join(str(column[at]) for column in case.operands(self.real, kinds))
                yield f"{case.text(self.real)} of {given} is {got[at]}, and not {values[at]}"


def with_constants(cases, real, seed):
    """Returns a table of the cases, and of every third one again with a constant."""
    rng = random.Random(seed)
    return Table(cases + [with_constant(case, real, rng) for case in cases[::3]], real)
