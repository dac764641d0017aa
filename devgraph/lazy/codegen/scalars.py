"""OpenCL C for operations on single elements, with NumPy's value in every corner.

Operands are names or parenthesised expressions, and may be written out more than once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from devgraph.lazy import ops
from devgraph.lazy.codegen import approximations, bit_functions, narrow, soft_float
from devgraph.lazy.codegen.plan import KernelPlan
from devgraph.lazy.trace.dtypes import (
    FLOAT32,
    FLOAT64,
    DType,
    computed,
    is_bfloat16,
    is_narrow,
    kind_of,
)

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}

_ANY_TYPE = {
    "positive": "{a}",
    "logical_not": "{a} == 0",
    "logical_and": "({a} != 0) & ({b} != 0)",
    "logical_or": "({a} != 0) | ({b} != 0)",
    "logical_xor": "({a} != 0) ^ ({b} != 0)",
    "equal": "{a} == {b}",
    "not_equal": "{a} != {b}",
    "less": "{a} < {b}",
    "less_equal": "{a} <= {b}",
    "greater": "{a} > {b}",
    "greater_equal": "{a} >= {b}",
}
_FLOAT = _ANY_TYPE | {
    "abs": "fabs({a})",
    "negative": "-{a}",
    "square": "{a} * {a}",
    "reciprocal": "1 / {a}",
    "round": "rint({a})",
    "sign": "{a} != {a} ? {a} : ({T})(({a} > 0) - ({a} < 0))",
    "signbit": "as_{S}({a}) < 0",
    "isnan": "{a} != {a}",
    "isinf": "fabs({a}) == INFINITY",
    "isfinite": "fabs({a}) < INFINITY",
    "add": "{a} + {b}",
    "subtract": "{a} - {b}",
    "multiply": "{a} * {b}",
    "divide": "{a} / {b}",
    "maximum": "(({a} > {b}) | ({a} != {a})) ? {a} : {b}",
    "minimum": "(({a} < {b}) | ({a} != {a})) ? {a} : {b}",
}
# Signed overflow is undefined in C, so arithmetic goes through the unsigned type {U}.
_UNSIGNED = _ANY_TYPE | {
    **dict.fromkeys(("abs", "ceil", "floor", "round", "trunc"), "{a}"),
    **{"isnan": "0", "isinf": "0", "isfinite": "1"},
    "negative": "0 - ({U}){a}",
    "square": "({U}){a} * ({U}){a}",
    "sign": "{a} > 0",
    "add": "({U}){a} + ({U}){b}",
    "subtract": "({U}){a} - ({U}){b}",
    "multiply": "({U}){a} * ({U}){b}",
    "maximum": "{a} > {b} ? {a} : {b}",
    "minimum": "{a} < {b} ? {a} : {b}",
    "bitwise_invert": "~{a}",
    "bitwise_and": "{a} & {b}",
    "bitwise_or": "{a} | {b}",
    "bitwise_xor": "{a} ^ {b}",
    "bitwise_left_shift": "({U}){b} < {bits} ? ({U}){a} << {b} : ({U})0",
    "bitwise_right_shift": "({U}){b} < {bits} ? ({U}){a} >> {b} : ({U})0",
}
_SIGNED = _UNSIGNED | {
    "abs": "abs({a})",
    "sign": "({T})({a} > 0) - ({T})({a} < 0)",
    "bitwise_right_shift": "{a} >> (({U}){b} < {bits} ? (int){b} : {bits} - 1)",
}
_BOOL = _UNSIGNED | {
    "add": "{a} | {b}",
    "bitwise_invert": "{a} == 0",
    # When g++ 12 vectorises the greater of two comparisons' results, true can come out as 255.
    "maximum": "{a} | {b}",
    "minimum": "{a} & {b}",
}
_FORMS = {"f": _FLOAT, "u": _UNSIGNED, "i": _SIGNED, "b": _BOOL}
_CHEAP_CALLS = ("ceil", "copysign", "floor", "trunc")
_NEVER_ROUND = (*_CHEAP_CALLS, "abs", "maximum", "minimum", "negative", "positive", "round", "sign")

# Bodies of functions of a and b. Divisors are made safe: a compiler may divide ahead of a test.
_POWER = """\
    {U} result = 1, base = ({U})a;
    for (; b > 0; b >>= 1) {{
        if (b & 1) result *= base;
        base *= base;
    }}
    return ({T})result;"""
_HELPERS = {
    ("u", "floor_divide"): "    return b == 0 ? 0 : a / (b | (b == 0));",
    ("u", "remainder"): "    return a % (b | (b == 0));",
    ("u", "pow"): _POWER,
    ("i", "floor_divide"): """\
    const {T} d = (b == 0 || b == -1) ? 1 : b;
    const {T} q = a / d - (a % d != 0 && (a < 0) != (d < 0));
    return b == 0 ? ({T})0 : b == -1 ? ({T})(0 - ({U})a) : q;""",
    ("i", "remainder"): """\
    const {T} d = (b == 0 || b == -1) ? 1 : b;
    const {T} r = a % d;
    return r != 0 && (r < 0) != (d < 0) ? r + d : r;""",
    ("i", "pow"): "    if (b < 0) return a == 1 || a == -1 ? ((b & 1) ? a : 1) : 0;\n" + _POWER,
    ("f", "remainder"): """\
    const {T} r = fmod(a, b);
    if (r == 0) return copysign(({T})0, b);
    return (r < 0) != (b < 0) ? r + b : r;""",
    ("f", "floor_divide"): """\
    if (b == 0) return a / b;
    const {T} r = fmod(a, b);
    const {T} q = (a - r) / b - (r != 0 && (r < 0) != (b < 0));
    if (q == 0) return copysign(({T})0, a / b);
    const {T} whole = floor(q);
    return q - whole > 0.5f ? whole + 1 : whole;""",
    ("f", "logaddexp"): """\
    const {T} gap = a == b ? ({T})0 : -fabs(a - b);
    return (a > b ? a : b) + log1p(exp(gap));""",
}

# The exponent is never positive, so nothing overflows, and the lower tail keeps its digits.
_SIGMOID = """\
{inline} {T} sigmoid_{T}({T} x)
{{
    const {T} power = exp(-fabs(x));
    return (x < 0 ? power : ({T})1) / (1 + power);
}}
"""


def ctype(dtype: DType) -> str:
    """The type of a value in a kernel. A narrow float has another in memory."""
    if kind_of(dtype) == "f":
        return "double" if dtype.itemsize == 8 else "float"
    return ("" if dtype.kind == "i" else "u") + _INTEGERS[dtype.itemsize]


def literal(value: np.generic) -> str:
    """The exact value, in its own type."""
    value = value.astype(computed(value.dtype))
    dtype, number = value.dtype, value.item()
    name = ctype(dtype)
    if dtype.kind != "f":
        suffix = {"long": "L", "ulong": "UL", "uint": "U"}.get(name, "")
        # The most negative number has no literal of its own type.
        text = f"({int(number) + 1}{suffix} - 1)" if number < 0 else f"{int(number)}{suffix}"
        return f"(({name}){text})"
    if not math.isfinite(number):
        return f"as_{name}({literal(value.view(f'u{dtype.itemsize}'))})"
    return f"({number!r}{'f' if name == 'float' else ''})"


def _widened(text: str, wide: str = "int") -> str:
    """A value in a wider integer type. Compilers drop the `* 2 / 2`, but for Mesa's rusticl 22.3.

    If that one sees that a value was just widened, it crashes or goes wrong where `?:` chooses
    between the value and a constant, and where a `long` is compared with a constant.
    """
    return f"(({wide}){text} * 2 / 2)"


def _arms(args: Sequence[str], dtype: DType) -> Sequence[str]:
    """Operands that `?:` may choose between. C would widen an int8 there by itself."""
    return [_widened(arg) for arg in args] if dtype == np.int8 else args


def cast(text: str, source: DType, dtype: DType) -> str:
    if source == dtype:
        return text
    if is_narrow(dtype):
        return f"round_to_{dtype}({_before_rounding(text, source, dtype)})"
    if source == np.float16 and dtype == np.int32:
        return f"max((int){text}, -65536)"  # As `_widened`, which an infinity would overflow.
    if (source := computed(source)) == dtype:
        return text
    if dtype.kind == "b":
        return f"((uchar)({text} != 0))"
    if source.kind == "f" and dtype.kind != "f" and ctype(dtype) not in ("int", "long", "ulong"):
        text = f"(long){text}"  # So that -1.0 wraps, as it does in NumPy.
    elif source.kind == "i" and dtype.kind != "f" and source.itemsize < dtype.itemsize == 8:
        text = _widened(text, "long")
    elif source.itemsize < 4 and (dtype.kind == "f" or source == np.int8):
        text = _widened(text)
    return f"(({ctype(dtype)}){text})"


def _before_rounding(text: str, source: DType, dtype: DType) -> str:
    """A float that rounds to the narrow `dtype` as the value itself would."""
    if source == FLOAT64:
        return f"odd_from_double({text})"
    # An integer that a float cannot hold is far too large for float16.
    if source.kind in "iu" and source.itemsize > 2 and is_bfloat16(dtype):
        return f"copysign(odd_from_ulong(abs({text})), (float){text})"
    return cast(text, source, FLOAT32)


def _helper(name: str, type: str, body: str, helpers: dict[str, str]) -> str:
    """Defines a function of `a` and `b`, and returns its name."""
    helpers[name] = f"{type} {name}({type} a, {type} b)\n{{\n{body}\n}}\n"
    return name


def function(name: str, dtype: DType, args: Sequence[str], helpers: dict[str, str]) -> str:
    """The expression for an element-wise function of `args`. It adds what it calls to `helpers`."""
    dtype = computed(dtype)
    size, own = dtype.itemsize, ctype(dtype)
    types = {"T": own, "U": "ulong" if size == 8 else "uint", "S": _INTEGERS[size]}
    if form := _FORMS[dtype.kind].get(name):
        args = _arms(args, dtype) if "?" in form else args
        return form.format(a=args[0], b=args[-1], bits=8 * size, **types)
    if body := _HELPERS.get((dtype.kind, name)):
        if dtype == np.int8:
            return function(name, np.dtype(np.int32), _arms(args, dtype), helpers)
        name = _helper(f"{name}_{own}", own, body.format(**types), helpers)
    return f"{name}({', '.join(args)})"


def expression(
    primitive: ops.Elementwise,
    args: Sequence[str],
    signature: Sequence[DType],
    plan: KernelPlan,
) -> str:
    """The expression for `primitive` on `args`, which have the dtypes of its `signature`."""
    if isinstance(primitive, ops.AsType):
        return args[0]
    if isinstance(primitive, soft_float.Emulated):
        soft_float.include(primitive.form, plan.helpers)
        return primitive.form.format(*args)
    if isinstance(primitive, ops.Threefry | ops.Ordinal):
        return bit_functions.call(primitive, args, signature[-1], plan.helpers)
    if isinstance(primitive, ops.Where):
        return "{} ? {} : {}".format(args[0], *_arms(args[1:], signature[-1]))
    name, dtype, helpers = primitive.name, signature[0], plan.helpers
    if is_narrow(signature[-1]):
        if name == "nextafter":
            step = _helper(f"nextafter_{dtype}", "float", narrow.nextafter(dtype), helpers)
            wide = f"{step}({', '.join(args)})"
        else:
            wide = expression(primitive, args, [*map(computed, signature)], plan)
        return wide if name in _NEVER_ROUND else cast(wide, FLOAT32, dtype)
    if name == "tanh" and dtype == FLOAT32 and plan.target.loops:
        name = "rational_tanh"
        helpers[name] = approximations.TANH
    if name == "erf" and dtype == FLOAT32 and plan.target.loops:
        name = "polynomial_erf"
        exp_below_zero(dtype, plan)  # The polynomial calls it.
        helpers[name] = approximations.ERF
    if name == "sigmoid":
        name = f"sigmoid_{ctype(dtype)}"
        helpers[name] = _SIGMOID.format(inline=approximations.INLINE, T=ctype(dtype))
    if len(args) == 2 and dtype != signature[1]:
        # A comparison of int64 with uint64: a negative number is below all unsigned ones.
        signed, low = (args[0], ("0", "1")) if dtype.kind == "i" else (args[1], ("1", "0"))
        exact = function(name, dtype, [f"(ulong){arg}" for arg in args], helpers)
        return f"{signed} < 0 ? {function(name, dtype, low, helpers)} : {exact}"
    return function(name, dtype, args, helpers)


def exp_below_zero(dtype: DType, plan: KernelPlan) -> str:
    """The name of the quickest `exp` for arguments that are never positive."""
    if dtype != FLOAT32 or not plan.target.loops:
        return "exp"
    plan.helpers["exp_below_zero"] = approximations.EXP_BELOW_ZERO
    return "exp_below_zero"


def cost(primitive: ops.Elementwise, dtype: DType) -> int:
    """About how many instructions `primitive` takes on operands of `dtype`."""
    if isinstance(primitive, ops.AsType | ops.Where) or primitive.name in _CHEAP_CALLS:
        return 1
    if primitive.name in ("divide", "reciprocal", "sqrt"):
        return 4
    return 1 if primitive.name in _FORMS[kind_of(dtype)] else 24


_COMBINERS = {
    **{"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"},
    **{"all": "bitwise_and", "any": "bitwise_or"},
}
"""The function that each reduction or scan applies."""


def combine(op: str, dtype: DType, a: str, b: str) -> str:
    """`op` names a reduction, or is "peak": a maximum that skips NaN, in one instruction."""
    if op == "peak":
        return f"{b} > {a} ? {b} : {a}"
    return function(_COMBINERS[op], dtype, (a, b), {})


def identity(op: str, dtype: DType) -> str:
    """The value that a reduction or scan starts from."""
    if op not in ("max", "min", "peak") or dtype.kind == "b":
        return literal(dtype.type(op in ("prod", "all", "min")))
    if dtype.kind == "f":
        return literal(dtype.type(math.inf if op == "min" else -math.inf))
    limits = np.iinfo(dtype)
    return literal(dtype.type(limits.min if op == "max" else limits.max))
