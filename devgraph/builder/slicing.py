"""Views of views, where bounds or the first axis may be cells.

Bounds that are known when recording narrow the bytes that a node is taken to touch. A computed
bound leaves them as they were.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from devgraph.backend import ArgumentError
from devgraph.engine.cells import Cell, Table
from devgraph.engine.views import View
from devgraph.runtime import layout
from devgraph.runtime.layout import DType, IndexingError, Span, as_int


def is_fixed(view: View) -> bool:
    """Whether the shape is the same at every replay."""
    return not view.shape or type(view.shape[0]) is not Cell


def rows(span: Span) -> int:
    return span[3]


def take_rows(table: Table, view: View, start: Any, stop: Any) -> View:
    """Returns `view[start:stop]`."""
    start, stop = _bound(table, view, start), _bound(table, view, stop)
    start = 0 if start is None else start
    if stop is None and is_fixed(view):
        stop = view.shape[0]
    row_bytes = _row_bytes(view)
    span = table.derive(_slice, row_bytes, start, stop, view.span)
    known = type(start) is int and type(stop) is int
    length = max(stop - start, 0) if known else table.derive(rows, span)
    shape = (length, *view.shape[1:])
    if not view.anchored or Cell in (type(start), type(stop)):
        return replace(view, span=span, shape=shape, anchored=False)
    high = view.high if stop is None else view.low + max(start, stop) * row_bytes
    return replace(view, span=span, shape=shape, low=view.low + start * row_bytes, high=high)


def take_row(table: Table, view: View, index: Any) -> View:
    """Returns `view[index]`."""
    if type(index) is not Cell:
        index = as_int(index, "an index")
        if index < 0:
            index = table.derive(_from_end, index, view.shape[0])
    row_bytes, shape = _row_bytes(view), view.shape[1:]
    span = table.derive(_row, row_bytes, shape[0] if shape else 1, index, view.span)
    if not view.anchored or type(index) is Cell:
        return replace(view, span=span, shape=shape, anchored=False)
    low = view.low + index * row_bytes
    return replace(view, span=span, shape=shape, low=low, high=low + row_bytes)


def retype(table: Table, view: View, dtype: DType) -> View:
    if dtype.itemsize == view.dtype.itemsize:
        return replace(view, dtype=dtype)
    if is_fixed(view) or len(view.shape) > 1:
        shape = layout.viewed_shape(view.shape, view.dtype, dtype)
        return _regrouped(table, replace(view, dtype=dtype), shape)
    return _regrouped(table, replace(view, dtype=dtype), (-1,))


def reshape(table: Table, view: View, axes: tuple[Any, ...]) -> View:
    if is_fixed(view) and Cell not in map(type, axes):
        return _regrouped(table, view, layout.reshaped(math.prod(view.shape), axes))
    if not axes or any(type(axis) is Cell or as_int(axis, "an axis") < 0 for axis in axes[1:]):
        raise ArgumentError("reshape: only the first axis can be -1 or an expression here")
    first = axes[0] if type(axes[0]) is Cell else as_int(axes[0], "an axis")
    return _regrouped(table, view, (first, *map(int, axes[1:])))


def _regrouped(table: Table, view: View, shape: tuple[Any, ...]) -> View:
    """Returns the same bytes in `shape`, whose first axis may be -1."""
    shaped = replace(view, shape=shape)
    first = shape[0] if shape else 1
    span = table.derive(_regroup, _row_bytes(shaped), first, view.span)
    if type(first) is Cell or first == -1:
        shape = (table.derive(rows, span), *shape[1:])
    return replace(view, span=span, shape=shape)


def _row_bytes(view: View) -> int:
    return int(math.prod(view.shape[1:])) * view.dtype.itemsize


def _bound(table: Table, view: View, bound: Any) -> Any:
    """Plain bounds follow Python where the length is fixed, and must fit where it is not."""
    if bound is None or type(bound) is Cell:
        return bound
    bound = as_int(bound, "a slice bound")
    if is_fixed(view):
        return slice(bound).indices(view.shape[0])[1]
    return table.derive(_from_end, bound, view.shape[0]) if bound < 0 else bound


def _from_end(index: int, length: int) -> int:
    if index < -length:
        raise IndexingError(f"index {index} is outside a buffer of length {length}")
    return length + index


def _slice(row_bytes: int, start: Any, stop: Any, span: Span) -> Span:
    length = span[3]
    first = as_int(start, "a slice bound")
    last = length if stop is None else as_int(stop, "a slice bound")
    if not (0 <= first <= length and 0 <= last <= length):
        raise IndexingError(f"the slice {first}:{last} is outside a buffer of length {length}")
    return layout.rows_of(span, row_bytes, first, last)


def _row(row_bytes: int, inner_rows: int, index: Any, span: Span) -> Span:
    row = as_int(index, "an index")
    if not 0 <= row < span[3]:
        raise IndexingError(f"index {row} is outside a buffer of length {span[3]}")
    return (span[0] + row * row_bytes if row_bytes else 0, row_bytes, span[2], inner_rows)


def _regroup(row_bytes: int, wanted: Any, span: Span) -> Span:
    count = as_int(wanted, "an axis")
    if count == -1 and row_bytes:
        count = span[1] // row_bytes
    if count < 0 or count * row_bytes != span[1]:
        rows_wanted = "whole" if wanted == -1 else wanted
        raise ArgumentError(
            f"expected {rows_wanted} rows of {row_bytes} bytes, got {span[1]} bytes"
        )
    return (span[0], span[1], span[2], count)
