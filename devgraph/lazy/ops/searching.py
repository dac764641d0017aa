"""Finding elements: those that are not zero, and the places of values in a sorted array."""

from __future__ import annotations

import itertools

import numpy as np

from devgraph.backend import ArgumentError, StateError
from devgraph.lazy.ops.creation import arange, zeros_like
from devgraph.lazy.ops.elementwise import astype, where
from devgraph.lazy.ops.indexing import scatter, take
from devgraph.lazy.ops.manipulation import broadcast_to, reshape
from devgraph.lazy.ops.reductions import cumulative_sum, sum
from devgraph.lazy.trace import dtypes
from devgraph.lazy.trace.array import Array, Operand, from_host, operand
from devgraph.lazy.trace.dtypes import BOOL, INT64
from devgraph.lazy.trace.layout import Ints, as_axes
from devgraph.runtime.layout import describe


def read_count(count: Array, name: str) -> int:
    """Computes the number that decides the shape of the result of the operation `name`."""
    try:
        return int(count)
    except StateError:
        if count._core.trace is None or not count._core.trace.active:
            raise
        raise StateError(
            f"{name}: the shape of the result depends on the data, and a traced array has none, as "
            "under lazy.compile, under lazy.vmap and in the body of a loop or a branch. Keep the "
            "shape fixed with lazy.where, or do this step outside the traced function"
        ) from None


def true_places(mask: Array, name: str) -> Array:
    """Where the flattened `mask` is true."""
    flat = reshape(mask, mask.size)
    count = read_count(sum(flat), name)
    ranks = cumulative_sum(flat, exclusive=True)
    # The false ones go out of range, and are dropped. No kernel here depends on the count.
    targets = where(flat, ranks, flat.size)
    return scatter(zeros_like(ranks), targets, arange(flat.size))[:count]


def nonzero(x: Operand, /) -> tuple[Array, ...]:
    """For each axis, the indices of the elements that are not zero. This computes their count."""
    array = operand(x, "nonzero")
    if not array.ndim:
        raise ArgumentError("nonzero: expected at least one dimension, got a 0-d array")
    places, inner = true_places(astype(array, BOOL, copy=False), "nonzero"), []
    for size in reversed(array.shape[1:]):
        inner.append(places % size)
        places = places // size
    return places, *reversed(inner)


def count_nonzero(x: Operand, /, *, axis: Ints | None = None, keepdims: bool = False) -> Array:
    array = operand(x, "count_nonzero")
    axes = as_axes(axis, array.ndim, "count_nonzero")
    return sum(astype(array, BOOL, copy=False), axis=axes, keepdims=keepdims)


def sought(value: Operand, name: str, among: Array) -> Array:
    """`value` as an array. A Python number takes the dtype of `among`, unless it does not fit."""
    whole = isinstance(value, int) and among.dtype.kind in "iu"
    too_large = whole and value not in dtypes.integers(among.dtype)
    return operand(value, name, None if too_large else among.dtype)


def _before(a: Array, b: Array) -> Array:
    """`a < b`, where NaN is larger than any number."""
    return ~(a >= b) & (a == a)


def searchsorted(
    x1: Operand, x2: Operand, /, *, side: str = "left", sorter: Operand | None = None
) -> Array:
    """Where each of `x2` would go in the sorted `x1`: before its equals, or for "right" after.

    `sorter` holds the indices that sort `x1`, if it is not sorted itself.
    """
    name = "searchsorted"
    line = operand(x1, name)
    values, order = sought(x2, name, line), None if sorter is None else operand(sorter, name)
    if line.ndim != 1:
        raise ArgumentError(f"{name}: expected a sorted array of one axis, got shape {line.shape}")
    if not isinstance(side, str) or side not in ("left", "right"):
        raise ArgumentError(f"{name}: expected side 'left' or 'right', got {describe(side)}")
    if order is not None and (order.shape != line.shape or order.dtype.kind not in "iu"):
        raise ArgumentError(f"{name}: expected {line.size} integers as sorter, got {order!r}")
    if not line.size:
        return zeros_like(values, dtype=INT64) + sum(line, dtype=INT64)  # On the device of either.

    # A binary search. Each round looks at the last element of the lower half of what is left.
    halves, left = [], line.size
    while left > 1:
        halves.append(left // 2)
        left -= left // 2
    halves += [1, 1]  # One round for the last element, and a step past it.
    # With their steps in an array, the rounds all use the same kernels.
    steps = np.array([(new, new - old) for old, new in itertools.pairwise(halves)], INT64)
    places = broadcast_to(halves[0] - 1, values.shape)
    for up, down in from_host(steps):
        seen = take(line, places if order is None else take(order, places))
        after = _before(seen, values) if side == "left" else ~_before(values, seen)
        places = places + where(after, up, down)
    return places
