"""Extending an array at its edges."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from devgraph.backend import ArgumentError
from devgraph.lazy.ops.creation import arange
from devgraph.lazy.ops.elementwise import astype, clip, minimum
from devgraph.lazy.ops.indexing import take
from devgraph.lazy.ops.manipulation import broadcast_to, concat
from devgraph.lazy.trace.array import Array, Operand, operand
from devgraph.lazy.trace.layout import as_axis, as_int, as_shape, replaced
from devgraph.runtime.layout import describe

_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def _has_items(value: object) -> bool:
    return isinstance(value, list | tuple) or (
        isinstance(value, Array | np.ndarray) and value.ndim > 0
    )


def _pairs(given: Any, ndim: int, what: str) -> list[tuple[Any, Any]]:
    """What goes before and after each axis, from one value, one pair, or a pair for each axis."""
    rows = given if _has_items(given) else [given]
    if len(rows) and not _has_items(rows[0]):
        rows = [rows]
    if len(rows) not in (1, ndim) or not all(_has_items(r) and len(r) in (1, 2) for r in rows):
        raise ArgumentError(
            f"pad: expected as {what} one value, one pair, or a pair for each of {ndim} axes, "
            f"got {describe(given)}"
        )
    return [(row[0], row[-1]) for row in (rows if len(rows) == ndim else [rows[0]] * ndim)]


def _fill(value: Any, array: Array) -> Array:
    given = operand(value, "pad: constant_values", array.dtype)
    if given.shape:
        raise ArgumentError(f"pad: expected numbers as constant_values, got shape {given.shape}")
    return astype(given, array.dtype, copy=False)


def _sources(mode: str, size: int, before: int, after: int) -> Array:
    """For each place along a padded axis, the index that it takes its element from."""
    places = arange(-before, size + after)
    if mode == "edge" or size == 1:
        return clip(places, 0, size - 1)
    if mode == "wrap":
        return places % size
    period, mirror = (2 * size - 2,) * 2 if mode == "reflect" else (2 * size, 2 * size - 1)
    places = places % period
    return minimum(places, mirror - places)


def pad(x: Operand, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Array:
    """`x` with more elements before and after each axis, as `numpy.pad` gives it.

    `pad_width` and `constant_values` are one value, a pair (before, after), or a pair for each
    axis. The modes are "constant", "edge", "reflect", "symmetric" and "wrap".
    """
    array = operand(x, "pad")
    if not isinstance(mode, str) or mode not in _MODES:
        raise ArgumentError(f"pad: expected a mode among {', '.join(_MODES)}, got {describe(mode)}")
    if mode != "constant" and not (type(constant_values) is int and constant_values == 0):
        raise ArgumentError(f"pad: mode {mode!r} takes no constant_values")
    if isinstance(pad_width, Mapping):
        named = {as_axis(axis, array.ndim, "pad"): width for axis, width in pad_width.items()}
        pad_width = [_pairs(named.get(axis, 0), 1, "pad_width")[0] for axis in range(array.ndim)]
    fills = _pairs(constant_values, array.ndim, "constant_values")
    for axis, pair in enumerate(_pairs(pad_width, array.ndim, "pad_width")):
        before, after = widths = [as_int(width, "pad: pad_width") for width in pair]
        if min(widths) < 0:
            raise ArgumentError(f"pad: pad_width {describe(pad_width)} has a negative width")
        if not any(widths):
            continue
        size = array.shape[axis]
        as_shape(replaced(array.shape, axis, before + size + after), "pad")
        if mode == "constant":
            left, right = (
                broadcast_to(_fill(fill, array), replaced(array.shape, axis, width))
                for fill, width in zip(fills[axis], widths, strict=True)
            )
            array = concat([left, array, right], axis=axis)
        elif size:
            array = take(array, _sources(mode, size, before, after), axis=axis)
        else:
            raise ArgumentError(f"pad: mode {mode!r} cannot extend axis {axis}, which is empty")
    return array[...] if array is x else array
