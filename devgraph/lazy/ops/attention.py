"""Scaled dot-product attention."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from devgraph.lazy.ops import rules
from devgraph.lazy.ops.creation import arange
from devgraph.lazy.ops.elementwise import astype, clip, where
from devgraph.lazy.ops.linalg import softmax
from devgraph.lazy.trace import dtypes
from devgraph.lazy.trace.array import Array, Operand, operand, record
from devgraph.lazy.trace.layout import broadcast
from devgraph.lazy.trace.primitive import Arrays, Marks, Type
from devgraph.runtime.layout import as_flag


@dataclass(frozen=True)
class Attention(rules.Composite):
    """Inputs: the queries, the keys, the values, the scale, and how many positions count."""

    causal: bool = False
    arity = 5
    accumulates = True

    def __post_init__(self) -> None:
        self._set("causal", as_flag(self.causal, "attention: causal"))

    def rule(self, inputs: Sequence[Type]) -> Type:
        q, k, v, scale, length = inputs
        for name, (shape, dtype) in zip("qkv", (q, k, v), strict=True):
            if len(shape) < 3 or dtypes.kind_of(dtype) != "f":
                raise self.error(
                    f"expected {name} to be floats of shape (..., heads, positions, features), "
                    f"got {dtype} of shape {shape}"
                )
        if q.shape[-1] != k.shape[-1]:
            raise self.error(f"q {q.shape} and k {k.shape} do not have the same features")
        if not q.shape[-1]:
            raise self.error(f"q {q.shape} and k {k.shape} have no features")
        if k.shape[-3:-1] != v.shape[-3:-1]:
            raise self.error(
                f"k {k.shape} and v {v.shape} do not have the same heads and positions"
            )
        heads, shared = q.shape[-3], k.shape[-3]
        if heads % shared if shared else heads:
            raise self.error(f"the {shared} heads of k and v do not divide the {heads} heads of q")
        batch = broadcast(self.name, q.shape[:-3], k.shape[:-3], v.shape[:-3])
        if scale.shape or scale.dtype.kind == "b":
            raise self.error(
                f"expected one number as scale, got {scale.dtype} of shape {scale.shape}"
            )
        if length.dtype.kind not in "iu":
            raise self.error(f"expected an integer length, got {length.dtype}")
        if broadcast(f"{self.name}: length", batch, length.shape) != batch:
            raise self.error(
                f"length {length.shape} does not broadcast to the leading axes {batch}"
            )
        return Type(
            (*batch, *q.shape[-3:-1], v.shape[-1]), dtypes.promote(q.dtype, k.dtype, v.dtype)
        )

    def formula(self, *inputs: Array) -> Arrays:
        wide = dtypes.computed(dtypes.promote(*(array.dtype for array in inputs[:3])))
        q, k, v, scale = (astype(array, wide, copy=False) for array in inputs[:4])
        (heads, queries, features), (shared, positions) = q.shape[-3:], k.shape[-3:-1]
        # The heads that share their keys count as more queries of one head.
        rows = heads // max(shared, 1) * queries
        q = q.reshape((*q.shape[:-3], shared, rows, features))
        known, keys = inputs[4]._core.scalar, arange(positions)
        whole = isinstance(known, np.integer) and known >= positions
        limit: Array | int = positions
        if not whole:
            limit = astype(clip(inputs[4], 0, positions), dtypes.INT64)[..., None, None, None]
            # What lies beyond the length may be NaN, which a weight of zero would not hide.
            k, v = (where(keys[:, None] < limit, each, 0) for each in (k, v))
        scores = q @ k.mT * scale
        if whole and not self.causal:
            weights = softmax(scores)
        else:
            later = queries - 1 - arange(rows)[:, None] % queries if self.causal else 0
            seen = keys < limit - later
            if whole and queries <= positions:
                weights = softmax(where(seen, scores, -np.inf))
            else:  # A query may see no key.
                weights = where(seen, softmax(where(seen, scores, float(np.finfo(wide).min))), 0)
        result = weights @ v
        return [result.reshape((*result.shape[:-3], heads, queries, v.shape[-1]))]

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        if batched[3]:  # The kernel takes one scale.
            return super().vmap(inputs, batched)
        q = rules.with_batch(inputs[0], batched[0], rules.batch_size(inputs, batched))
        q, k, v = rules.all_aligned([q, *inputs[1:3]], [True, *batched[1:3]])
        return [record(self, q, k, v, inputs[3], rules.aligned(inputs[4], batched[4], q.ndim - 4))]


def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    *,
    scale: Operand | None = None,
    causal: bool = False,
    length: Operand | None = None,
) -> Array:
    """`softmax(q @ k.mT * scale) @ v`, for arrays of shape `(..., heads, positions, features)`.

    `k` and `v` may have fewer heads, each of which serves a run of consecutive heads of `q`.
    Only their first `length` positions are read. With `causal`, the last query sees all of those,
    and each earlier query sees one fewer. A query that sees no key gives zeros.
    """
    q, k, v = (operand(each, "attention") for each in (q, k, v))
    positions, features = (0, 0, *k.shape)[-2:]
    if scale is None:
        scale = max(features, 1) ** -0.5
    if length is None:
        length = positions
    elif type(length) is int:
        length = min(max(length, 0), positions)
    wide = dtypes.computed(dtypes.promote(q.dtype, k.dtype, v.dtype))
    scale, length = operand(scale, "attention: scale", wide), operand(length, "attention: length")
    return record(Attention(causal), q, k, v, scale, length)
