"""Repeating and rotating the elements along an axis."""

from __future__ import annotations

from devgraph.backend import ArgumentError
from devgraph.lazy.ops.creation import zeros
from devgraph.lazy.ops.elementwise import astype, where
from devgraph.lazy.ops.indexing import scatter, take
from devgraph.lazy.ops.manipulation import along, broadcast_to, concat, expand_dims, reshape
from devgraph.lazy.ops.reductions import any, cumulative_sum, sum
from devgraph.lazy.ops.searching import read_count
from devgraph.lazy.trace.array import Array, Operand, operand
from devgraph.lazy.trace.dtypes import INT64
from devgraph.lazy.trace.layout import Ints, as_axis, as_ints, as_shape, replaced
from devgraph.runtime.layout import describe


def _copies(name: str, array: Array, axis: int, count: int, whole: bool) -> Array:
    """`count` copies along `axis`, of the whole axis or of each element in turn."""
    if count < 0:
        raise ArgumentError(f"{name}: expected a count of zero or more, got {describe(count)}")
    shape = as_shape(replaced(array.shape, axis, array.shape[axis] * count), name)
    at = axis if whole else axis + 1
    spread = expand_dims(array, at)
    return reshape(broadcast_to(spread, replaced(spread.shape, at, count)), shape)


def tile(x: Operand, repetitions: Ints, /) -> Array:
    """Copies of `x` side by side. `repetitions` lines up with the last axes, and may add some."""
    array, counts = operand(x, "tile"), as_ints(repetitions, "tile: repetitions")
    array = reshape(array, (1,) * (len(counts) - array.ndim) + array.shape)
    for axis, count in enumerate(counts, array.ndim - len(counts)):
        array = _copies("tile", array, axis, count, whole=True)
    return array


def repeat(x: Operand, repeats: Operand, /, *, axis: int | None = None) -> Array:
    """Each element `repeats` times, along `axis` or else in the flattened `x`.

    `repeats` is one int, or an array with a count for each element, whose sum is computed at once.
    """
    array, counts = operand(x, "repeat"), operand(repeats, "repeat")
    if axis is None:
        array, axis = reshape(array, array.size), 0
    axis = as_axis(axis, array.ndim, "repeat")
    size = array.shape[axis]
    if (counts.size and counts.dtype.kind not in "biu") or counts.shape not in ((), (1,), (size,)):
        raise ArgumentError(f"repeat: expected one integer or {size} as repeats, got {counts!r}")
    if counts.size == 1:
        return _copies("repeat", array, axis, read_count(counts, "repeat"), whole=False)
    counts = astype(counts, INT64, copy=False)
    most = (1 << 62) // max(size, 1)  # The sum cannot wrap around.
    total = read_count(where(any((counts < 0) | (counts > most)), -1, sum(counts)), "repeat")
    if total < 0:
        raise ArgumentError("repeat: a count in repeats is negative or too large")
    # The source of each place is the number of elements whose copies have ended by then.
    ended = scatter(zeros(total, dtype=INT64), cumulative_sum(counts), 1, reduce="sum")
    return take(array, cumulative_sum(ended), axis=axis)


def roll(x: Operand, /, shift: Ints, *, axis: Ints | None = None) -> Array:
    """`x` moved by `shift` places along `axis`. What falls off one end comes in at the other."""
    array = operand(x, "roll")[...]  # Never `x` itself, which the caller may donate.
    if axis is None:
        return reshape(roll(reshape(array, array.size), shift, axis=0), array.shape)
    shifts, axes = as_ints(shift, "roll: shift"), as_ints(axis, "roll: axis")
    if len(shifts) == 1:
        shifts *= len(axes)
    elif len(axes) == 1:
        axes *= len(shifts)
    elif len(shifts) != len(axes):
        raise ArgumentError(f"roll: {len(shifts)} shifts for {len(axes)} axes")
    for places, each in zip(shifts, axes, strict=True):
        each = as_axis(each, array.ndim, "roll")
        if cut := -places % max(array.shape[each], 1):
            array = concat([along(array, each, cut, None), along(array, each, 0, cut)], axis=each)
    return array
