"""Matrix products, and the functions of whole rows that run as one kernel each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from devgraph.backend import ArgumentError
from devgraph.lazy.ops.elementwise import astype, widened
from devgraph.lazy.ops.kinds import FastOp
from devgraph.lazy.ops.manipulation import moveaxis, reshape
from devgraph.lazy.ops.reductions import kept, sum
from devgraph.lazy.trace import dtypes
from devgraph.lazy.trace.array import Array, Operand, operand, record
from devgraph.lazy.trace.dtypes import floating
from devgraph.lazy.trace.layout import Ints, as_axes, as_axis, broadcast
from devgraph.lazy.trace.primitive import AlongAxis, Primitive, Type


@dataclass(frozen=True)
class Matmul(Primitive):
    arity = 2
    accumulates = True

    def rule(self, inputs: Sequence[Type]) -> Type:
        (a, a_dtype), (b, b_dtype) = inputs
        if not a or not b or a[-1] != b[-min(2, len(b))]:
            raise self.error(f"shapes {a} and {b} do not have the same inner size")
        shape = broadcast(self.name, a[:-2], b[:-2]) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())
        return Type(shape, dtypes.promote(a_dtype, b_dtype))


@dataclass(frozen=True)
class Fast(AlongAxis):
    """Inputs: the array. `RMS_NORM` adds epsilon and a weight, and `LAYER_NORM` a bias too."""

    op: FastOp
    axis: int = -1
    arity = None
    accumulates = True

    def __post_init__(self) -> None:
        self._set_member("op", FastOp)
        super().__post_init__()

    def rule(self, inputs: Sequence[Type]) -> Type:
        count = {FastOp.RMS_NORM: 3, FastOp.LAYER_NORM: 4}.get(self.op, 1)
        if len(inputs) != count:
            raise self.error(f"expected {count} inputs, got {len(inputs)}")
        shape = inputs[0].shape
        axis = self.axis_of(shape)
        if count > 1 and inputs[1].shape:
            raise self.error(f"expected a scalar epsilon, got shape {inputs[1].shape}")
        for each in inputs[2:]:
            if broadcast(self.name, shape, each.shape) != shape:
                raise self.error(f"weight or bias {each.shape} does not broadcast to {shape}")
        dtype = dtypes.floating(dtypes.promote(*(t.dtype for t in (inputs[0], *inputs[2:]))))
        if self.op is FastOp.LOGSUMEXP:
            shape = shape[:axis] + shape[axis + 1 :]
        return Type(shape, dtype)


def matmul(x1: Operand, x2: Operand, /) -> Array:
    return record(Matmul(), operand(x1, "matmul"), operand(x2, "matmul"))


def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Array:
    a, b = (moveaxis(operand(x, "vecdot"), axis, -1) for x in (x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ArgumentError(f"vecdot: axis {axis} has sizes {a.shape[-1]} and {b.shape[-1]}")
    total = sum(widened(a) * widened(b), axis=-1)
    return astype(total, dtypes.promote(a.dtype, b.dtype), copy=False)


def softmax(x: Operand, /, axis: int = -1) -> Array:
    """`exp(x) / sum(exp(x))` along `axis`, without overflow."""
    array = operand(x, "softmax")
    return record(Fast(FastOp.SOFTMAX, as_axis(axis, array.ndim, "softmax")), array)


def logsumexp(x: Operand, /, axis: Ints | None = -1, *, keepdims: bool = False) -> Array:
    """`log(sum(exp(x)))` over `axis`, without overflow. `axis` may be a tuple, or None for all."""
    array = operand(x, "logsumexp")
    axes = as_axes(axis, array.ndim, "logsumexp")
    result = widened(array if axes else reshape(array, (*array.shape, 1)))
    for each in sorted(axes, reverse=True) or [array.ndim]:
        result = record(Fast(FastOp.LOGSUMEXP, each), result)
    return kept(astype(result, floating(array.dtype), copy=False), array.shape, axes, keepdims)


def _norm(op: FastOp, x: Operand, eps: float, *others: Operand) -> Array:
    array = operand(x, op.value)
    dtype = floating(array.dtype)
    epsilon = operand(eps, op.value, dtypes.computed(dtype))
    return record(Fast(op), array, epsilon, *(operand(each, op.value, dtype) for each in others))


def rms_norm(x: Operand, /, weight: Operand | None = None, eps: float = 1e-5) -> Array:
    """`x / sqrt(mean(x * x) + eps) * weight` along the last axis."""
    return _norm(FastOp.RMS_NORM, x, eps, 1 if weight is None else weight)


def layer_norm(
    x: Operand, /, weight: Operand | None = None, bias: Operand | None = None, eps: float = 1e-5
) -> Array:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias` along the last axis."""
    scale, shift = 1 if weight is None else weight, 0 if bias is None else bias
    return _norm(FastOp.LAYER_NORM, x, eps, scale, shift)
