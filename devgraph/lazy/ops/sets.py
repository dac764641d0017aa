"""Arrays as sets. Elements are the same if `==` says so: both zeros are, and no two NaNs."""

from __future__ import annotations

from typing import NamedTuple

from devgraph.lazy.ops.creation import ones_like, zeros_like
from devgraph.lazy.ops.differences import diff
from devgraph.lazy.ops.indexing import scatter, take
from devgraph.lazy.ops.manipulation import concat, reshape
from devgraph.lazy.ops.reductions import any, cumulative_sum
from devgraph.lazy.ops.searching import searchsorted, sought, true_places
from devgraph.lazy.ops.sorting import argsort, sort
from devgraph.lazy.trace.array import Array, Operand, above, operand
from devgraph.lazy.trace.dtypes import BOOL
from devgraph.lazy.trace.tracing import python_kind
from devgraph.runtime.layout import as_flag

_FEW = 32
"""`isin` compares with each of this many elements, and sorts any more."""


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def _unique(name: str, x: Operand) -> UniqueAll:
    array = operand(x, name)
    flat = reshape(array, array.size)
    order = argsort(flat)
    if order._core.trace is None:
        above.storage_of(order)  # Or else the count and each result would sort again.
    ordered = take(flat, order)
    is_first = concat([ones_like(flat[:1], dtype=BOOL), ordered[1:] != ordered[:-1]])
    starts = true_places(is_first, name)
    indices = take(order, starts)
    inverse = reshape(scatter(zeros_like(order), order, cumulative_sum(is_first) - 1), array.shape)
    return UniqueAll(take(flat, indices), indices, inverse, diff(starts, append=flat.size))


def unique_all(x: Operand, /) -> UniqueAll:
    """The distinct values of `x` in ascending order. This sorts `x` and counts them at once.

    `indices` has the first place of each in the flattened `x`, and `counts` how often it occurs.
    `inverse_indices` has, for each element of `x`, its place in `values`.
    """
    return _unique("unique_all", x)


def unique_counts(x: Operand, /) -> UniqueCounts:
    """The `values` and `counts` of `unique_all`."""
    found = _unique("unique_counts", x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Operand, /) -> UniqueInverse:
    """The `values` and `inverse_indices` of `unique_all`."""
    found = _unique("unique_inverse", x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Operand, /) -> Array:
    """The `values` of `unique_all`."""
    return _unique("unique_values", x).values


def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Array:
    """Whether each element of `x1` equals any of `x2`, or with `invert`, none."""
    x1 = x1 if python_kind(x1) else operand(x1, "isin")
    members = sought(x2, "isin", x1) if isinstance(x1, Array) else operand(x2, "isin")
    values, members = sought(x1, "isin", members), reshape(members, members.size)
    if members.size <= _FEW:
        found = any(values[..., None] == members, axis=-1)
    else:
        members = sort(members)
        found = take(members, searchsorted(members, values)) == values
    return ~found if as_flag(invert, "isin: invert") else found
