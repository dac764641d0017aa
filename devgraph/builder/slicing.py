"""Views of views, where bounds or the first axis may be cells.

Bounds that are known when recording narrow the bytes that a node is taken to touch. A computed
bound leaves them as they were, though `x[:n]` is still known to start where `x` does.
"""

from __future__ import annotations

import math
from dataclasses import replace

from devgraph.backend import ArgumentError
from devgraph.engine.ir.cells import Cell, Table
from devgraph.engine.ir.views import View
from devgraph.runtime import layout
from devgraph.runtime.layout import DType, IndexingError, Shape, Span, as_int


def fixed_shape(view: View) -> Shape | None:
    """Returns the shape if it is the same at every replay."""
    if view.rows is None:
        return ()
    return None if isinstance(view.rows, Cell) else (view.rows, *view.tail)


def rows(span: Span) -> int:
    _, _, _, count = span
    return count


def take_rows(table: Table, view: View, start: object, stop: object) -> View:
    """Returns `view[start:stop]`."""
    first, last = _bound(table, view, start) or 0, _bound(table, view, stop)
    if last is None and type(view.rows) is int:
        last = view.rows
    row_bytes = _row_bytes(view)
    span = table.cell(slice_span, (row_bytes, first, last, view.span))
    if type(first) is int and type(last) is int:
        taken = replace(view, span=span, rows=max(last - first, 0))
    else:
        taken = replace(view, span=span, rows=table.cell(rows, (span,)))
    if not view.anchored or isinstance(first, Cell):
        taken.anchored = False
    elif isinstance(last, Cell):
        taken.anchored = first == 0
    else:
        taken.low += first * row_bytes
        taken.high = view.high if last is None else view.low + max(first, last) * row_bytes
    return taken


def take_row(table: Table, view: View, index: object) -> View:
    """Returns `view[index]`."""
    row = index if isinstance(index, Cell) else as_int(index, "an index")
    if type(row) is int and row < 0:
        row = table.derive(from_end, row, view.rows)
    row_bytes, shape = _row_bytes(view), view.tail
    span = table.cell(row_span, (row_bytes, shape[0] if shape else 1, row, view.span))
    taken = replace(view, span=span, rows=shape[0] if shape else None, tail=shape[1:])
    if not view.anchored or isinstance(row, Cell):
        taken.anchored = False
    else:
        taken.low += row * row_bytes
        taken.high = taken.low + row_bytes
    return taken


def retype(table: Table, view: View, dtype: DType) -> View:
    retyped, shape = replace(view, dtype=dtype), fixed_shape(view)
    if dtype.itemsize == view.dtype.itemsize:
        return retyped
    if shape is not None:
        return _in_shape(table, retyped, layout.viewed_shape(shape, view.dtype, dtype))
    if view.tail:
        return _regrouped(
            table, retyped, view.rows, layout.viewed_shape(view.tail, view.dtype, dtype)
        )
    return _regrouped(table, retyped, -1, ())


def reshape(table: Table, view: View, axes: tuple[object, ...]) -> View:
    shape = fixed_shape(view)
    if shape is not None and Cell not in map(type, axes):
        return _in_shape(table, view, layout.reshaped(math.prod(shape), axes))
    if not axes or any(type(axis) is Cell or as_int(axis, "an axis") < 0 for axis in axes[1:]):
        raise ArgumentError("reshape: only the first axis can be -1 or an expression here")
    first = axes[0] if isinstance(axes[0], Cell) else as_int(axes[0], "an axis")
    return _regrouped(table, view, first, tuple(as_int(axis, "an axis") for axis in axes[1:]))


def _in_shape(table: Table, view: View, shape: Shape) -> View:
    return _regrouped(table, view, shape[0] if shape else None, shape[1:])


def _regrouped(table: Table, view: View, first: int | Cell | None, tail: Shape) -> View:
    """Returns the same bytes with other axes, the first of which may be -1."""
    shaped = replace(view, rows=first, tail=tail)
    inputs = (_row_bytes(shaped), 1 if first is None else first, view.span)
    shaped.span = table.cell(regrouped_span, inputs)
    if type(first) is Cell or first == -1:
        shaped.rows = table.cell(rows, (shaped.span,))
    return shaped


def _row_bytes(view: View) -> int:
    return math.prod(view.tail) * view.dtype.itemsize


def _bound(table: Table, view: View, bound: object) -> int | Cell | None:
    """Plain bounds follow Python where the length is fixed, and must fit where it is not."""
    if bound is None or isinstance(bound, Cell):
        return bound
    number = as_int(bound, "a slice bound")
    if type(view.rows) is int:
        _, clipped, _ = slice(number).indices(view.rows)
        return clipped
    return table.derive(from_end, number, view.rows) if number < 0 else number


def from_end(index: int, length: int) -> int:
    if index < -length:
        raise IndexingError(f"index {index} is outside a buffer of length {length}")
    return length + index


def slice_span(row_bytes: int, start: object, stop: object, span: Span) -> Span:
    _, _, _, length = span
    first = as_int(start, "a slice bound")
    last = length if stop is None else as_int(stop, "a slice bound")
    if not (0 <= first <= length and 0 <= last <= length):
        raise IndexingError(f"the slice {first}:{last} is outside a buffer of length {length}")
    return layout.rows_of(span, row_bytes, first, last)


def row_span(row_bytes: int, inner_rows: int, index: object, span: Span) -> Span:
    address, _, serial, length = span
    row = as_int(index, "an index")
    if not 0 <= row < length:
        raise IndexingError(f"index {row} is outside a buffer of length {length}")
    return (address + row * row_bytes if row_bytes else 0, row_bytes, serial, inner_rows)


def regrouped_span(row_bytes: int, wanted: object, span: Span) -> Span:
    address, nbytes, serial, _ = span
    count = as_int(wanted, "an axis")
    if count == -1 and row_bytes:
        count = nbytes // row_bytes
    if count < 0 or count * row_bytes != nbytes:
        rows_wanted = "whole" if wanted == -1 else wanted
        raise ArgumentError(f"expected {rows_wanted} rows of {row_bytes} bytes, got {nbytes} bytes")
    return (address, nbytes, serial, count)
