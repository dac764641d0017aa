"""Matrix products, and the functions of whole rows that run as one kernel each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from devgraph.backend import ArgumentError
from devgraph.lazy.ops import rules
from devgraph.lazy.ops.elementwise import astype, sqrt, square, widened
from devgraph.lazy.ops.kinds import FastOp
from devgraph.lazy.ops.manipulation import moveaxis, reshape, squeeze
from devgraph.lazy.ops.reductions import kept, mean, sum
from devgraph.lazy.trace import dtypes
from devgraph.lazy.trace.array import Array, Operand, operand, record
from devgraph.lazy.trace.dtypes import floating
from devgraph.lazy.trace.layout import Ints, as_axes, as_axis, broadcast
from devgraph.lazy.trace.primitive import AlongAxis, Arrays, Derivatives, Marks, Primitive, Type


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

    def jvp(self, primals: Arrays, tangents: Derivatives, outputs: Arrays) -> Derivatives:
        (a, b), (da, db) = primals, tangents
        if da is None or db is None:
            return [a @ db if da is None else da @ b]
        return [da @ b + a @ db]

    def vjp(
        self, primals: Arrays, cotangents: Derivatives, outputs: Arrays, wanted: Marks
    ) -> Derivatives:
        (a, b), (g,) = primals, cotangents
        if b.ndim == 1:
            b, g = b[:, None], g[..., None]
        if a.ndim == 1:
            a, g = a[None], g[..., None, :]
        da = _summed_product(g, b.mT, a) if wanted[0] else None
        db = _summed_product(a.mT, g, b) if wanted[1] else None
        return [da, db[..., 0] if db is not None and primals[1].ndim == 1 else db]

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        a, b = inputs
        row, column = (array.ndim - flag == 1 for array, flag in zip(inputs, batched, strict=True))
        if column and not batched[0] and a.ndim <= 2:  # The batch of vectors is one matrix.
            return [b @ a.T]
        pair = [a[..., None, :] if row else a, b[..., None] if column else b]
        result = record(self, *rules.all_aligned(pair, batched))
        return [squeeze(result, rules.picked((-2, -1), (row, column)))]


def _summed_product(left: Array, right: Array, like: Array) -> Array:
    """`left @ right`, summed over the batch axes that `like` is broadcast along.

    Those axes join the inner one, so that no product is stored for each of their members.
    """
    batch = broadcast("matmul", left.shape[:-2], right.shape[:-2])
    own = (1,) * (len(batch) + 2 - like.ndim) + like.shape[:-2]
    shared = [axis for axis, size in enumerate(batch) if size != own[axis]]
    if not shared:
        return left @ right

    def joined(each: Array) -> Array:
        each = reshape(each, (1,) * (len(batch) + 2 - each.ndim) + each.shape)
        sizes = [1 if axis in shared else size for axis, size in enumerate(each.shape[:-2])]
        each = moveaxis(each, shared, [*range(len(batch) - len(shared), len(batch))])
        return reshape(each, (*sizes, -1, each.shape[-1]))

    return joined(left.mT).mT @ joined(right)


@dataclass(frozen=True)
class Fast(rules.Transposed, rules.Composite, AlongAxis):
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

    def formula(self, *inputs: Array) -> Arrays:
        """For the norms."""
        wide = dtypes.computed(
            floating(dtypes.promote(*(a.dtype for a in inputs[:1] + inputs[2:])))
        )
        x, eps, weight, *bias = (astype(array, wide, copy=False) for array in inputs)
        x = x - mean(x, axis=self.axis, keepdims=True) if bias else x
        result = x * (1 / sqrt(mean(square(x), axis=self.axis, keepdims=True) + eps)) * weight
        return [result + bias[0] if bias else result]

    def jvp(self, primals: Arrays, tangents: Derivatives, outputs: Arrays) -> Derivatives:
        if len(primals) > 1:
            return super().jvp(primals, tangents, outputs)
        tangent = widened(tangents[0])
        if self.op is FastOp.LOGSUMEXP:
            return [sum(softmax(widened(primals[0]), self.axis) * tangent, axis=self.axis)]
        y = widened(outputs[0])
        return [y * (tangent - sum(y * tangent, axis=self.axis, keepdims=True))]

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        if any(batched[1:2]):  # The kernel takes one epsilon.
            return super().vmap(inputs, batched)
        x = rules.with_batch(inputs[0], batched[0], rules.batch_size(inputs, batched))
        return [
            record(self.behind_batch(), *rules.all_aligned([x, *inputs[1:]], [True, *batched[1:]]))
        ]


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
