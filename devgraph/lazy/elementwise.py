"""Element-wise functions, under the array API standard's names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from devgraph.backend import ArgumentError
from devgraph.lazy import primitives as prim
from devgraph.lazy.array import Array, Operand, binary, operand, operands, record
from devgraph.lazy.dtypes import BOOL, as_dtype
from devgraph.lazy.kinds import BinaryOp, UnaryOp


def _name(function: Callable[..., Array], name: str) -> None:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"The array API standard's element-wise `{name}`, with NumPy's values."


def _unary(op: UnaryOp) -> Callable[[Operand], Array]:
    primitive = prim.Unary(op)

    def function(x: Operand, /) -> Array:
        return record(primitive, operand(x, op.value))

    _name(function, op.value)
    return function


def _binary(op: BinaryOp) -> Callable[[Operand, Operand], Array]:
    def function(x1: Operand, x2: Operand, /) -> Array:
        return binary(op, x1, x2)

    _name(function, op.value)
    return function


abs = _unary(UnaryOp.ABS)
acos = _unary(UnaryOp.ACOS)
acosh = _unary(UnaryOp.ACOSH)
asin = _unary(UnaryOp.ASIN)
asinh = _unary(UnaryOp.ASINH)
atan = _unary(UnaryOp.ATAN)
atanh = _unary(UnaryOp.ATANH)
bitwise_invert = _unary(UnaryOp.BITWISE_INVERT)
ceil = _unary(UnaryOp.CEIL)
cos = _unary(UnaryOp.COS)
cosh = _unary(UnaryOp.COSH)
exp = _unary(UnaryOp.EXP)
expm1 = _unary(UnaryOp.EXPM1)
floor = _unary(UnaryOp.FLOOR)
isfinite = _unary(UnaryOp.ISFINITE)
isinf = _unary(UnaryOp.ISINF)
isnan = _unary(UnaryOp.ISNAN)
log = _unary(UnaryOp.LOG)
log1p = _unary(UnaryOp.LOG1P)
log2 = _unary(UnaryOp.LOG2)
log10 = _unary(UnaryOp.LOG10)
logical_not = _unary(UnaryOp.LOGICAL_NOT)
negative = _unary(UnaryOp.NEGATIVE)
positive = _unary(UnaryOp.POSITIVE)
reciprocal = _unary(UnaryOp.RECIPROCAL)
round = _unary(UnaryOp.ROUND)
sign = _unary(UnaryOp.SIGN)
signbit = _unary(UnaryOp.SIGNBIT)
sin = _unary(UnaryOp.SIN)
sinh = _unary(UnaryOp.SINH)
sqrt = _unary(UnaryOp.SQRT)
square = _unary(UnaryOp.SQUARE)
tan = _unary(UnaryOp.TAN)
tanh = _unary(UnaryOp.TANH)
trunc = _unary(UnaryOp.TRUNC)

add = _binary(BinaryOp.ADD)
atan2 = _binary(BinaryOp.ATAN2)
bitwise_and = _binary(BinaryOp.BITWISE_AND)
bitwise_left_shift = _binary(BinaryOp.BITWISE_LEFT_SHIFT)
bitwise_or = _binary(BinaryOp.BITWISE_OR)
bitwise_right_shift = _binary(BinaryOp.BITWISE_RIGHT_SHIFT)
bitwise_xor = _binary(BinaryOp.BITWISE_XOR)
copysign = _binary(BinaryOp.COPYSIGN)
divide = _binary(BinaryOp.DIVIDE)
equal = _binary(BinaryOp.EQUAL)
floor_divide = _binary(BinaryOp.FLOOR_DIVIDE)
greater = _binary(BinaryOp.GREATER)
greater_equal = _binary(BinaryOp.GREATER_EQUAL)
hypot = _binary(BinaryOp.HYPOT)
less = _binary(BinaryOp.LESS)
less_equal = _binary(BinaryOp.LESS_EQUAL)
logaddexp = _binary(BinaryOp.LOGADDEXP)
logical_and = _binary(BinaryOp.LOGICAL_AND)
logical_or = _binary(BinaryOp.LOGICAL_OR)
logical_xor = _binary(BinaryOp.LOGICAL_XOR)
maximum = _binary(BinaryOp.MAXIMUM)
minimum = _binary(BinaryOp.MINIMUM)
multiply = _binary(BinaryOp.MULTIPLY)
nextafter = _binary(BinaryOp.NEXTAFTER)
not_equal = _binary(BinaryOp.NOT_EQUAL)
pow = _binary(BinaryOp.POW)
remainder = _binary(BinaryOp.REMAINDER)
subtract = _binary(BinaryOp.SUBTRACT)


def where(condition: Operand, x1: Operand, x2: Operand, /) -> Array:
    """`x1` where `condition` is true, else `x2`."""
    mask = operand(condition, "where")
    return record(prim.Where(), astype(mask, BOOL, copy=False), *operands("where", x1, x2))


def astype(x: Operand, dtype: Any, /, *, copy: bool = True) -> Array:
    """`x` converted to `dtype`. A float that an integer type cannot hold gives any value."""
    array, wanted = operand(x, "astype"), as_dtype(dtype)
    if array.dtype == wanted and not copy:
        return array
    return record(prim.AsType(wanted), array)


def clip(x: Operand, /, min: Operand | None = None, max: Operand | None = None) -> Array:
    """`x` held between `min` and `max`, in the dtype of `x`. A NaN in any of them gives NaN."""
    result = array = operand(x, "clip")
    if min is not None:
        result = maximum(result, min)
    if max is not None:
        result = minimum(result, max)
    if result.dtype.kind == "f" and array.dtype.kind != "f":
        raise ArgumentError(f"clip: expected integer bounds for an array of {array.dtype}")
    return astype(result, array.dtype, copy=False)
