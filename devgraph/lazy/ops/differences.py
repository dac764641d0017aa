"""Differences between neighbouring elements."""

from __future__ import annotations

from devgraph.backend import ArgumentError
from devgraph.lazy.ops.manipulation import along, broadcast_to, concat
from devgraph.lazy.trace.array import Array, Operand, operand
from devgraph.lazy.trace.dtypes import BOOL
from devgraph.lazy.trace.layout import as_axis, as_int, replaced
from devgraph.runtime.layout import describe


def _end(value: Operand | None, array: Array, axis: int) -> list[Array]:
    if value is None:
        return []
    end = operand(value, "diff", array.dtype)
    if not end.ndim:
        return [broadcast_to(end, replaced(array.shape, axis, 1))]
    if end.ndim != array.ndim or replaced(end.shape, axis, array.shape[axis]) != array.shape:
        raise ArgumentError(f"diff: cannot join shape {end.shape} to {array.shape} on axis {axis}")
    return [end]


def diff(
    x: Operand,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Operand | None = None,
    append: Operand | None = None,
) -> Array:
    """Each element less the one before it along `axis`, `n` times over. Bools give `!=`.

    `prepend` and `append` are arrays or numbers that are first joined to the ends of `x`.
    """
    array, order = operand(x, "diff"), as_int(n, "diff: n")
    axis = as_axis(axis, array.ndim, "diff")
    if order < 0:
        raise ArgumentError(f"diff: expected an n of zero or more, got {describe(order)}")
    if prepend is not None or append is not None:
        array = concat([*_end(prepend, array, axis), array, *_end(append, array, axis)], axis=axis)
    if order >= array.shape[axis]:
        return along(array, axis, 0, 0)
    for _ in range(order):
        later, earlier = along(array, axis, 1, None), along(array, axis, 0, -1)
        array = later != earlier if array.dtype == BOOL else later - earlier
    return array[...] if array is x else array
