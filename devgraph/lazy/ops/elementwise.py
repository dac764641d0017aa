"""Element-wise functions, under the array API standard's names."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from devgraph.backend import ArgumentError
from devgraph.lazy.ops import rules
from devgraph.lazy.ops.kinds import BinaryOp, UnaryOp
from devgraph.lazy.trace import dtypes
from devgraph.lazy.trace.array import Array, Operand, operand, record, scalar
from devgraph.lazy.trace.dtypes import BOOL, DType, DTypeLike, as_dtype, kind_of
from devgraph.lazy.trace.layout import broadcast
from devgraph.lazy.trace.primitive import Arrays, Derivatives, Marks, Primitive, Type
from devgraph.lazy.trace.tracing import python_kind
from devgraph.runtime import Device
from devgraph.runtime.layout import as_flag, describe

Partial: TypeAlias = Callable[..., Array]
"""Takes an array `t`, the output `y` and the inputs. Gives `t` times dy/dx for one input x."""


class Elementwise(Primitive, variant=False):
    """Broadcasts its inputs, and computes each element from the matching ones."""

    def signature(self, inputs: tuple[DType, ...]) -> tuple[DType, ...]:
        """The dtype that each input is converted to, then the result's."""
        raise NotImplementedError

    def rule(self, inputs: Sequence[Type]) -> Type:
        shape = broadcast(self.name, *[each.shape for each in inputs])
        return Type(shape, self.signature(tuple([each.dtype for each in inputs]))[-1])

    @property
    def partials(self) -> Sequence[Partial | None]:
        """One for each input, or None where the derivative is zero.

        The Jacobian is diagonal, so it is its own transpose, and these serve both modes.
        """
        return (None,) * (self.arity or 0)

    def carries(self, inputs: Marks, outputs: Sequence[Type]) -> Marks:
        return super().carries([*map(bool, rules.picked(self.partials, inputs))], outputs)

    def _terms(self, primals: Arrays, factors: Derivatives, y: Array) -> Derivatives:
        signature = self.signature(tuple([primal.dtype for primal in primals]))
        inputs = [astype(*pair, copy=False) for pair in zip(primals, signature, strict=False)]
        return [
            None
            if t is None or not partial
            else partial(astype(t, y.dtype, copy=False), y, *inputs)
            for partial, t in zip(self.partials, factors, strict=True)
        ]

    def jvp(self, primals: Arrays, tangents: Derivatives, outputs: Arrays) -> Derivatives:
        terms = [term for term in self._terms(primals, tangents, outputs[0]) if term is not None]
        return [functools.reduce(add, terms) if terms else None]

    def vjp(
        self, primals: Arrays, cotangents: Derivatives, outputs: Arrays, wanted: Marks
    ) -> Derivatives:
        return self._terms(primals, [cotangents[0] if w else None for w in wanted], outputs[0])

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        return [record(self, *rules.all_aligned(inputs, batched))]


_UFUNCS = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "bitwise_invert": "invert",
    "bitwise_left_shift": "left_shift",
    "bitwise_right_shift": "right_shift",
    "pow": "power",
    **dict.fromkeys(("erf", "sigmoid"), "exp"),
}


def _ufunc(name: str) -> np.ufunc:
    """A NumPy function that takes and gives the same dtypes as an element-wise function."""
    found: np.ufunc = getattr(np, _UFUNCS.get(name, name))
    return found


@functools.cache
def _signature(name: str, inputs: tuple[DType, ...]) -> tuple[DType, ...]:
    if name in ("ceil", "floor", "round", "trunc"):
        return (inputs[0], inputs[0])
    if name == "reciprocal":
        inputs = (dtypes.floating(inputs[0]),)
    try:
        loop = _ufunc(name).resolve_dtypes((*map(dtypes.computed, inputs), None))
    except TypeError:
        raise ArgumentError(f"{name}: not defined for {' and '.join(map(str, inputs))}") from None
    if any(map(dtypes.is_narrow, inputs)):
        # Every function of floats is defined for these as it is for float32.
        loop = tuple(dtypes.promote(*inputs) if each == dtypes.FLOAT32 else each for each in loop)
        return tuple(map(as_dtype, loop))
    # NumPy computes on the narrowest integers in float16, which loses digits for no gain.
    return tuple(dtypes.SUPPORTED[dtypes.computed(dtype)] for dtype in loop)


def _same(t: Array, *_: Array) -> Array:
    return t


@dataclass(frozen=True)
class Unary(Elementwise):
    op: UnaryOp

    def __post_init__(self) -> None:
        self._set_member("op", UnaryOp)

    @property
    def partials(self) -> Sequence[Partial | None]:
        return _PARTIALS.get(self.op.value, (None,))

    def signature(self, inputs: tuple[DType, ...]) -> tuple[DType, ...]:
        return _signature(self.op.value, inputs)


@dataclass(frozen=True)
class Binary(Elementwise):
    op: BinaryOp
    arity = 2

    def __post_init__(self) -> None:
        self._set_member("op", BinaryOp)

    @property
    def partials(self) -> Sequence[Partial | None]:
        return _PARTIALS.get(self.op.value, (None, None))

    def signature(self, inputs: tuple[DType, ...]) -> tuple[DType, ...]:
        return _signature(self.op.value, inputs)


@dataclass(frozen=True)
class Where(Elementwise):
    """Inputs: the condition, the value where it holds, and the value elsewhere."""

    arity = 3
    partials = (None, lambda t, y, c, a, b: where(c, t, 0), lambda t, y, c, a, b: where(c, 0, t))

    def signature(self, inputs: tuple[DType, ...]) -> tuple[DType, ...]:
        dtype = dtypes.promote(*inputs[1:])
        return (BOOL, dtype, dtype, dtype)


@dataclass(frozen=True)
class AsType(Elementwise):
    dtype: DType
    partials = (_same,)

    def __post_init__(self) -> None:
        self._set("dtype", dtypes.as_dtype(self.dtype))

    def signature(self, inputs: tuple[DType, ...]) -> tuple[DType, ...]:
        return (self.dtype, self.dtype)


def _operands(name: str, x1: object, x2: object) -> tuple[Array, Array]:
    """Two operands, of which either may be a Python number that adapts to the other."""
    if python_kind(x1) and not python_kind(x2):
        second = operand(x2, name)
        return operand(x1, name, second.dtype), second
    first = operand(x1, name)
    return first, operand(x2, name, first.dtype)


_BINARY = {op: Binary(op) for op in BinaryOp}
_ON_FLOATS = {BinaryOp[name] for name in ("ATAN2", "COPYSIGN", "DIVIDE", "HYPOT", "LOGADDEXP")}
_COMPARISONS = {op for op in BinaryOp if op.name.endswith(("EQUAL", "LESS", "GREATER"))}
_POWERS = {2: UnaryOp.SQUARE, 0.5: UnaryOp.SQRT, -1: UnaryOp.RECIPROCAL}


def binary(op: BinaryOp, x1: object, x2: object) -> Array:
    if type(x1) is Array and type(x2) is Array:
        return record(_BINARY[op], x1, x2)
    x1 = x1 if python_kind(x1) else operand(x1, op.value)
    x2 = x2 if python_kind(x2) else operand(x2, op.value)
    if op is BinaryOp.POW and isinstance(x1, Array) and type(x2) in (int, float):
        if kind_of(x1.dtype) == "f" and (cheaper := _power(x1, x2)) is not None:
            return cheaper
        if x1.dtype.kind in "biu" and isinstance(x2, int) and x2 < 0:
            power = describe(x2)
            raise ArgumentError(f"pow: {x1.dtype} cannot be raised to the negative power {power}")
    if type(x1) is int or type(x2) is int:
        x1, x2 = _large_int(op, x1, x2), _large_int(op, x2, x1)
    return record(_BINARY[op], *_operands(op.value, x1, x2))


def _power(base: Array, exponent: Any) -> Array | None:
    """The small powers that need no call of `pow`."""
    if exponent in _POWERS:
        return record(Unary(_POWERS[exponent]), base)
    if type(exponent) is int and exponent in (3, 4):
        square = record(Unary(UnaryOp.SQUARE), widened(base))
        return astype(square * (base if exponent == 3 else square), base.dtype, copy=False)
    return None


def _large_int(op: BinaryOp, value: object, other: object) -> object:
    """As in NumPy, a Python int need not fit an integer array that it is compared or divided by."""
    if type(value) is not int or not isinstance(other, Array) or other.dtype.kind not in "iu":
        return value
    if op in _ON_FLOATS:
        return scalar(value, _BINARY[op].signature((other.dtype, other.dtype))[0])
    if op in _COMPARISONS and value not in dtypes.integers(other.dtype):
        return scalar(math.inf if value > 0 else -math.inf, dtypes.FLOAT32)
    return value


def _name(function: Callable[..., Array], name: str, doc: str = "") -> None:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = (
        doc or f"The array API standard's element-wise `{name}`, with NumPy's values."
    )


def _unary(op: UnaryOp, doc: str = "") -> Callable[[Operand], Array]:
    primitive = Unary(op)

    def function(x: Operand, /) -> Array:
        return record(primitive, operand(x, op.value))

    _name(function, op.value, doc)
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
erf = _unary(UnaryOp.ERF, "The error function of each element.")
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
sigmoid = _unary(UnaryOp.SIGMOID, "`1 / (1 + exp(-x))` of each element, without overflow.")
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
    return record(Where(), astype(mask, BOOL, copy=False), *_operands("where", x1, x2))


def astype(
    x: Operand, dtype: DTypeLike, /, *, copy: bool = True, device: Device | None = None
) -> Array:
    """`x` converted to `dtype`. A float that an integer type cannot hold gives any value."""
    array, wanted = operand(x, "astype"), as_dtype(dtype)
    array = array if device is None else array.to_device(device)
    if array.dtype == wanted and not as_flag(copy, "astype: copy"):
        return array
    return record(AsType(wanted), array)


def real(x: Operand, /) -> Array:
    """A view of `x`, since no dtype is complex."""
    return operand(x, "real")[...]


def imag(x: Operand, /) -> Array:
    """Zeros like `x`, since no dtype is complex."""
    array = operand(x, "imag")
    return where(False, array, scalar(0, array.dtype))


def conj(x: Operand, /) -> Array:
    """A view of `x`, since no dtype is complex."""
    return operand(x, "conj")[...]


def widened(array: Array) -> Array:
    """A narrow float as float32, for a function of several steps that must round only once."""
    return record(AsType(dtypes.FLOAT32), array) if dtypes.is_narrow(array.dtype) else array


def _saturated(bound: Operand, dtype: dtypes.DType) -> Operand:
    """An integer bound as the nearest value of an integer `dtype`, so that it cannot wrap."""
    if dtype.kind not in "iu":
        return bound
    limits = dtypes.integers(dtype)
    if isinstance(bound, int):
        return min(max(bound, limits[0]), limits[-1])
    array = operand(bound, "clip")
    if array.dtype.kind not in "iu" or array.dtype == dtype:
        return array
    return astype(clip(array, limits[0], limits[-1]), dtype)


def clip(x: Operand, /, min: Operand | None = None, max: Operand | None = None) -> Array:
    """`x` held between `min` and `max`, in the dtype of `x`. A NaN in any of them gives NaN."""
    result = array = operand(x, "clip")
    if min is not None:
        result = maximum(result, _saturated(min, array.dtype))
    if max is not None:
        result = minimum(result, _saturated(max, array.dtype))
    if kind_of(result.dtype) == "f" and kind_of(array.dtype) != "f":
        raise ArgumentError(f"clip: expected integer bounds for an array of {array.dtype}")
    return array[...] if result is array else astype(result, array.dtype, copy=False)


def _if_larger(t: Array, a: Array, b: Array) -> Array:
    return where(a > b, t, where(a == b, t * 0.5, 0))


def _by_base(t: Array, y: Array, a: Array, b: Array) -> Array:
    # The power 0 is constant, even at 0, where the formula would give 0 * inf.
    return t * (b * a ** where((a == 0) & (b == 0), 1, b - 1))


def _by_side(t: Array, side: Array, length: Array) -> Array:
    return t * where(length == 0, 0.5, side / where(length == 0, 1, length))


# Where a function has a corner, these choose as JAX does. One that is not here is a step function.
_PARTIALS: dict[str, tuple[Partial | None, ...]] = {
    "abs": (lambda t, y, x: where(x >= 0, t, -t),),
    "acos": (lambda t, y, x: -t / sqrt((1 - x) * (1 + x)),),
    "acosh": (lambda t, y, x: t / (sqrt(x - 1) * sqrt(x + 1)),),
    "asin": (lambda t, y, x: t / sqrt((1 - x) * (1 + x)),),
    "asinh": (lambda t, y, x: t / hypot(x, 1),),
    "atan": (lambda t, y, x: t / (1 + x * x),),
    "atanh": (lambda t, y, x: t / ((1 - x) * (1 + x)),),
    "cos": (lambda t, y, x: -t * sin(x),),
    "cosh": (lambda t, y, x: t * sinh(x),),
    "erf": (lambda t, y, x: t * (2 / math.sqrt(math.pi) * exp(-x * x)),),
    "exp": (lambda t, y, x: t * y,),
    "expm1": (lambda t, y, x: t * exp(x),),
    "log": (lambda t, y, x: t / x,),
    "log1p": (lambda t, y, x: t / (1 + x),),
    "log2": (lambda t, y, x: t / x * math.log2(math.e),),
    "log10": (lambda t, y, x: t / x * math.log10(math.e),),
    "negative": (lambda t, y, x: -t,),
    "positive": (_same,),
    "reciprocal": (lambda t, y, x: -t * y * y,),
    "sigmoid": (lambda t, y, x: t * (y * (1 - y)),),
    "sin": (lambda t, y, x: t * cos(x),),
    "sinh": (lambda t, y, x: t * cosh(x),),
    "sqrt": (lambda t, y, x: t * (0.5 / y),),
    "square": (lambda t, y, x: t * (2 * x),),
    "tan": (lambda t, y, x: t * (1 + y * y),),
    "tanh": (lambda t, y, x: t * ((1 - y) * (1 + y)),),
    "add": (_same, _same),
    "atan2": (
        lambda t, y, a, b: t * (b / hypot(a, b) / hypot(a, b)),
        lambda t, y, a, b: t * (-a / hypot(a, b) / hypot(a, b)),
    ),
    "copysign": (lambda t, y, a, b: where((a >= 0) == signbit(b), -t, t), None),
    "divide": (lambda t, y, a, b: t / b, lambda t, y, a, b: -t * (y / b)),
    "hypot": (lambda t, y, a, b: _by_side(t, a, y), lambda t, y, a, b: _by_side(t, b, y)),
    "logaddexp": (lambda t, y, a, b: t * sigmoid(a - b), lambda t, y, a, b: t * sigmoid(b - a)),
    "maximum": (lambda t, y, a, b: _if_larger(t, a, b), lambda t, y, a, b: _if_larger(t, b, a)),
    "minimum": (lambda t, y, a, b: _if_larger(t, b, a), lambda t, y, a, b: _if_larger(t, a, b)),
    "multiply": (lambda t, y, a, b: t * b, lambda t, y, a, b: t * a),
    "nextafter": (_same, None),
    "pow": (_by_base, lambda t, y, a, b: t * (y * log(where(a == 0, 1, a)))),
    "remainder": (_same, lambda t, y, a, b: -t * (a // b)),
    "subtract": (_same, lambda t, y, a, b: -t),
}
