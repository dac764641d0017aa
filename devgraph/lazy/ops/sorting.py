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
from devgraph.runtime.layout import as_flag, describe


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


def _keys(array: Array) -> Array:
    """Integers or bools that are in the same order as the elements of `array`."""
    return record(Ordinal(), array) if dtypes.kind_of(array.dtype) == "f" else array


def top_k(x: Operand, k: int, /, *, axis: int = -1) -> tuple[Array, Array]:
    """The `k` largest values along `axis`, largest first, and their int64 indices.

    Of equal values the one with the lower index comes first. NaN is larger than any number.
    """
    array = operand(x, "top_k")
    axis = as_axis(axis, array.ndim, "top_k")
    keys = _keys(moveaxis(array, axis, -1))
    indices = moveaxis(record(TopK(k), keys), -1, axis)
    return take_along_axis(array, indices, axis=axis), indices


def _order(name: str, array: Array, axis: int, descending: bool, stable: bool) -> Array:
    axis = as_axis(axis, array.ndim, name)
    as_flag(stable, f"{name}: stable")
    keys = _keys(moveaxis(array, axis, -1))
    # Inverting the bits reverses the order of the keys, and leaves that of ties as it is.
    keys = keys if as_flag(descending, f"{name}: descending") else ~keys
    return moveaxis(record(TopK(array.shape[axis]), keys), -1, axis)


def argsort(
    x: Operand, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Array:
    """The int64 indices that sort `x`. NaN is the largest, and ties always keep their order."""
    return _order("argsort", operand(x, "argsort"), axis, descending, stable)


def sort(x: Operand, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """`x` in the order of `argsort`."""
    array = operand(x, "sort")
    return take_along_axis(array, _order("sort", array, axis, descending, stable), axis=axis)
