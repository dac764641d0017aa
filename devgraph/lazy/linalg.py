"""Matrix products, and the functions of whole rows that run as one kernel each."""

from __future__ import annotations

from typing import Any

from devgraph.backend import ArgumentError
from devgraph.lazy import primitives as prim
from devgraph.lazy.array import Array, Operand, operand, record
from devgraph.lazy.dtypes import floating
from devgraph.lazy.kinds import FastOp
from devgraph.lazy.layout import as_axes, as_axis
from devgraph.lazy.manipulation import moveaxis, reshape
from devgraph.lazy.reductions import kept, sum


def matmul(x1: Operand, x2: Operand, /) -> Array:
    return record(prim.Matmul(), operand(x1, "matmul"), operand(x2, "matmul"))


def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Array:
    a, b = (moveaxis(operand(x, "vecdot"), axis, -1) for x in (x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ArgumentError(f"vecdot: axis {axis} has sizes {a.shape[-1]} and {b.shape[-1]}")
    products = a * b
    return sum(products, axis=-1, dtype=products.dtype)


def softmax(x: Operand, /, axis: int = -1) -> Array:
    """`exp(x) / sum(exp(x))` along `axis`, without overflow."""
    array = operand(x, "softmax")
    return record(prim.Fast(FastOp.SOFTMAX, as_axis(axis, array.ndim, "softmax")), array)


def logsumexp(x: Operand, /, axis: Any = -1, *, keepdims: bool = False) -> Array:
    """`log(sum(exp(x)))` over `axis`, without overflow. `axis` may be a tuple, or None for all."""
    array = operand(x, "logsumexp")
    axes = as_axes(axis, array.ndim, "logsumexp")
    result = array if axes else reshape(array, (*array.shape, 1))
    for each in sorted(axes, reverse=True) or [array.ndim]:
        result = record(prim.Fast(FastOp.LOGSUMEXP, each), result)
    return kept(result, array.shape, axes, keepdims)


def _norm(op: FastOp, x: Operand, *others: Operand) -> Array:
    array = operand(x, op.value)
    dtype = floating(array.dtype)
    return record(prim.Fast(op), array, *(operand(each, op.value, dtype) for each in others))


def rms_norm(x: Operand, /, weight: Operand | None = None, eps: float = 1e-5) -> Array:
    """`x / sqrt(mean(x * x) + eps) * weight` along the last axis."""
    return _norm(FastOp.RMS_NORM, x, eps, 1 if weight is None else weight)


def layer_norm(
    x: Operand, /, weight: Operand | None = None, bias: Operand | None = None, eps: float = 1e-5
) -> Array:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias` along the last axis."""
    scale, shift = 1 if weight is None else weight, 0 if bias is None else bias
    return _norm(FastOp.LAYER_NORM, x, eps, scale, shift)
