"""Putting elements in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from devgraph.lazy.ops.elementwise import Elementwise
from devgraph.lazy.ops.indexing import take_along_axis
from devgraph.lazy.ops.manipulation import moveaxis
from devgraph.lazy.trace import dtypes
from devgraph.lazy.trace.array import Array, Operand, operand, record
from devgraph.lazy.trace.dtypes import INT64, DType
from devgraph.lazy.trace.layout import as_axis, as_int
from devgraph.lazy.trace.primitive import Arrays, Marks, Primitive, Type
from devgraph.runtime.layout import describe


@dataclass(frozen=True)
class Ordinal(Elementwise):
    """Floats as integers in the same order. Both zeros are equal, and every NaN is the largest."""

    def signature(self, inputs: tuple[DType, ...]) -> tuple[DType, ...]:
        dtype = dtypes.computed(dtypes.floating(inputs[0]))
        return (dtype, dtypes.as_dtype(f"i{dtype.itemsize}"))


@dataclass(frozen=True)
class TopK(Primitive):
    """The first `k` positions of a stable, descending sort of integers along the last axis."""

    k: int

    @property
    def name(self) -> str:
        return "top_k"

    def __post_init__(self) -> None:
        self._set("k", as_int(self.k, "top_k: k"))

    def rule(self, inputs: Sequence[Type]) -> Type:
        shape, dtype = inputs[0]
        if not shape or dtypes.kind_of(dtype) == "f":
            raise self.error(f"expected rows of integers, got {dtype} of shape {shape}")
        if not 0 <= self.k <= shape[-1]:
            raise self.error(
                f"expected k from 0 to the axis's size of {shape[-1]}, got {describe(self.k)}"
            )
        return Type((*shape[:-1], self.k), INT64)

    def vmap(self, inputs: Arrays, batched: Marks) -> Arrays:
        return [record(self, *inputs)]


def top_k(x: Operand, k: int, /, *, axis: int = -1) -> tuple[Array, Array]:
    """The `k` largest values along `axis`, largest first, and their int64 indices.

    Of equal values the one with the lower index comes first. NaN is larger than any number.
    """
    array = operand(x, "top_k")
    axis = as_axis(axis, array.ndim, "top_k")
    rows = moveaxis(array, axis, -1)
    keys = record(Ordinal(), rows) if dtypes.kind_of(array.dtype) == "f" else rows
    indices = moveaxis(record(TopK(k), keys), -1, axis)
    return take_along_axis(array, indices, axis=axis), indices
