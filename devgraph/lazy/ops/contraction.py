"""Sums of products over any axes, as a product of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

from devgraph.backend import ArgumentError
from devgraph.lazy.ops.linalg import matmul
from devgraph.lazy.ops.manipulation import permute_dims, reshape
from devgraph.lazy.trace.array import Array, Operand, operand
from devgraph.lazy.trace.layout import Ints, Shape, as_axes, as_int, as_ints
from devgraph.runtime.layout import describe


def _matrix(array: Array, summed: Ints) -> tuple[Array, Shape, Shape]:
    """`array` with the axes `summed` as its columns, then the sizes in its rows and its columns."""
    last = as_axes(as_ints(summed, "tensordot: axes"), array.ndim, "tensordot")
    moved = permute_dims(array, [*(axis for axis in range(array.ndim) if axis not in last), *last])
    rows, cols = moved.shape[: array.ndim - len(last)], moved.shape[array.ndim - len(last) :]
    return reshape(moved, (math.prod(rows), math.prod(cols))), rows, cols


def tensordot(x1: Operand, x2: Operand, /, *, axes: int | Sequence[Ints] = 2) -> Array:
    """Sums products over the last `axes` axes of `x1` and the first of `x2`.

    `axes` may also be a pair: the axes of `x1`, and the matching ones of `x2`.
    """
    a, b = operand(x1, "tensordot"), operand(x2, "tensordot")
    if not isinstance(axes, tuple | list):
        count = as_int(axes, "tensordot: axes")
        if not 0 <= count <= min(a.ndim, b.ndim):
            shapes = f"shapes {a.shape} and {b.shape}"
            raise ArgumentError(f"tensordot: cannot sum over {describe(count)} axes of {shapes}")
        axes = [[*range(-count, 0)], [*range(count)]]
    if len(axes) != 2:
        raise ArgumentError(f"tensordot: expected an int or a pair as axes, got {describe(axes)}")
    (left, rows, inner), (right, cols, other) = _matrix(a, axes[0]), _matrix(b, axes[1])
    if inner != other:
        raise ArgumentError(f"tensordot: the summed axes have sizes {inner} and {other}")
    return reshape(matmul(left, right.mT), rows + cols)
