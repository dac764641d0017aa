"""`array[key]`, by NumPy's rules. Ints and slices make a view, from which index arrays pick."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from devgraph.backend import ArgumentError
from devgraph.lazy.ops.creation import asarray
from devgraph.lazy.ops.elementwise import astype, clip
from devgraph.lazy.ops.indexing import take
from devgraph.lazy.ops.manipulation import Slice, moveaxis, reshape
from devgraph.lazy.ops.searching import true_places
from devgraph.lazy.trace.array import Array, from_host, record
from devgraph.lazy.trace.dtypes import BOOL, INT64
from devgraph.lazy.trace.layout import Shape, SliceArg, broadcast
from devgraph.lazy.trace.tracing import Number
from devgraph.runtime.layout import IndexingError, describe

_ARRAYS = (Array, Number, np.ndarray, list, bool, np.bool_)
_WHOLE = SliceArg()


def getitem(array: Array, key: object) -> Array:
    given = key if isinstance(key, tuple) else (key,)
    items: list[Any] = [_index_array(item) if isinstance(item, _ARRAYS) else item for item in given]
    ellipses = sum([item is ... for item in items])
    spare = array.ndim - sum(map(_axes_taken, items))
    if spare < 0 or ellipses > 1:
        raise IndexingError(f"index: {describe(key)} has too many entries for shape {array.shape}")

    sizes, args, shape = array.shape, list[SliceArg](), list[int]()
    picks: dict[int, Array] = {}  # By axis of the view.
    for item in items if ellipses else [*items, ...]:
        axis = len(args)
        if item is None:
            shape.append(1)
        elif item is ...:
            args += [_WHOLE] * spare
            shape += sizes[axis : axis + spare]
        elif isinstance(item, slice):
            args.append(SliceArg(item.start, item.stop, item.step))
            shape.append(len(args[-1].positions(sizes[axis])))
        elif isinstance(item, Array):
            covered = sizes[axis : axis + _axes_taken(item)]
            picks[len(shape)] = _masked(item, covered) if item.dtype == BOOL else item
            args += [_WHOLE] * len(covered)
            shape.append(math.prod(covered))
        else:
            args.append(_one(item, axis, sizes[axis]))
    view = record(Slice(tuple(args)), array)
    view = view if view.shape == tuple(shape) else reshape(view, shape)
    return _picked(view, picks, _together(items)) if picks else view


def _index_array(item: Any) -> Array:
    array = asarray(item)
    if isinstance(item, list) and not array.size:  # NumPy makes floats of an empty list.
        array = from_host(np.empty(array.shape, INT64))
    if array.dtype.kind not in "biu":
        raise IndexingError(f"index: expected integer indices or a mask, got {array.dtype}")
    return array


def _axes_taken(item: object) -> int:
    if isinstance(item, Array) and item.dtype == BOOL:
        return item.ndim
    return item is not None and item is not ...


def _one(item: Any, axis: int, size: int) -> SliceArg:
    try:
        index = operator.index(item)
    except TypeError:
        raise IndexingError(f"index: expected an int, got {describe(item)}") from None
    if not -size <= index < size:
        message = f"index: {describe(index)} is out of range for axis {axis} of size {size}"
        raise IndexingError(message)
    return SliceArg(index % size, index % size + 1)


def _masked(mask: Array, covered: Shape) -> Array:
    """What `mask` picks from axes of the sizes `covered`, once they are merged into one."""
    if any(own not in (size, 0) for own, size in zip(mask.shape, covered, strict=True)):
        raise IndexingError(f"index: a mask of shape {mask.shape} does not match axes {covered}")
    if (host := mask._core.host) is not None:  # It belongs to no device yet, and needs no kernel.
        return from_host(np.flatnonzero(host))
    return true_places(mask, "index by a mask")


def _together(items: list[Any]) -> bool:
    """Whether no slice, None or `...` stands between the ints and the arrays of a key."""
    at = [n for n, item in enumerate(items) if not (item is ... or isinstance(item, slice | None))]
    return at[-1] - at[0] < len(at)


def _picked(view: Array, picks: dict[int, Array], together: bool) -> Array:
    """The indices' axes stand in for those that they pick from, or come first if not `together`."""
    axes, (indices, *others) = list(picks), picks.values()
    first = axes[0] if together else 0
    if not together:
        view = moveaxis(view, axes, list(range(len(axes))))
    if others:
        try:
            broadcast("index", *(each.shape for each in picks.values()))
        except ArgumentError as error:
            raise IndexingError(str(error)) from None
        sizes, rest = view.shape[first : first + len(axes)], view.shape[first + len(axes) :]
        view = reshape(view, (*view.shape[:first], math.prod(sizes), *rest))
        indices = _in_range(indices, sizes[0])
        for each, size in zip(others, sizes[1:], strict=True):
            indices = indices * size + _in_range(each, size)
    return take(view, indices, axis=first)


def _in_range(indices: Array, size: int) -> Array:
    """As in `take`, a negative index counts from the end, and one out of range is clamped."""
    return astype(clip(indices, -size, size - 1), INT64, copy=False) % size
