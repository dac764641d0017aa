"""Shapes, dtypes and the arithmetic of contiguous views."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from devgraph.backend import ArgumentError
from devgraph.runtime.messages import bad_input

Shape = tuple[int, ...]
DType = np.dtype[Any]
HostArray = np.ndarray[Any, Any]

Span = tuple[int, int, int, int]
"""Where a view lies, as `(address, nbytes, serial, rows)`.

`serial` numbers its allocation, and `rows` is the length of its first axis. Patches make many
spans, and a plain tuple is much quicker to make than a named one, so unpack it by name.
"""

_MAX_AXES = 32
_MAX_EMPTY_ELEMENTS = 2**48
# No size or index is this large, and Python can still print a shape's product of such ints.
_MAX_INT_BITS = 400


class IndexingError(ArgumentError, IndexError):
    """An index or a slice bound lies outside its buffer."""


class ScratchSerial(int):
    """The serial in a temporary's span. Each temporary has an object of its own.

    That tells apart two temporaries which take turns in one allocation, and so never really meet.
    """


class Symbolic:
    """A value that is known only at replay. The builder's expressions derive from it."""

    __slots__ = ()

    def sample(self) -> Any:
        """Returns something that shows its type: a scalar's present value, or else itself."""
        return self

    def index_into(self, buffer: Any, key: object) -> Any:
        """Returns `buffer[key]`, where this value is part of `key`."""
        raise ArgumentError(f"an index must be an int or a scalar expression, got {self!r}")


def describe(value: object) -> str:
    """Returns a short text for a value in an error message."""
    if isinstance(value, np.ndarray):
        return f"a NumPy array ({value.dtype}, shape {value.shape})"
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an int of {value.bit_length()} bits"
    try:
        text = repr(value)
    except Exception:
        return f"a {type(value).__name__} that cannot be printed"
    return text if len(text) <= 80 else text[:77] + "..."


def as_int(value: Any, what: str) -> int:
    if type(value) is int and value.bit_length() <= _MAX_INT_BITS:
        return value
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except ArgumentError as error:
        raise ArgumentError(f"{what} must be an int: {error}") from None
    except TypeError:
        number = None
    if number is None:
        raise ArgumentError(f"{what} must be an int, got {describe(value)}")
    if number.bit_length() > _MAX_INT_BITS:
        raise bad_input(OverflowError, f"{what} is out of range: it is {describe(number)}")
    return number


def as_flag(value: object, what: str) -> bool:
    try:
        return bool(value)
    except (TypeError, ValueError):
        raise ArgumentError(f"{what} must be True or False, got {describe(value)}") from None


def as_position(index: Any, length: int, what: str) -> int | range:
    """Returns what an index or a slice picks from a sequence of `length` things called `what`."""
    try:
        return range(length)[index]  # type: ignore[no-any-return]
    except IndexError:
        raise IndexingError(f"no {what} {describe(index)}: there are {length}") from None
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"cannot pick a {what} with {describe(index)}: {error}") from None


def as_count(value: object, what: str) -> int:
    count = as_int(value, what)
    if count < 0:
        raise ArgumentError(f"{what} must not be negative, got {describe(count)}")
    return count


def as_shape(shape: object) -> Shape:
    if type(shape) is int:
        return (as_count(shape, "a shape's axis"),)
    axes = shape if isinstance(shape, (tuple, list)) else (shape,)
    for axis in axes:
        if isinstance(axis, Symbolic):
            raise ArgumentError(
                "an allocation's shape cannot depend on a parameter: allocate the largest size "
                "and slice it, or use Graph.create, whose buffers have fixed shapes"
            )
    if len(axes) > _MAX_AXES:
        raise ArgumentError(f"a buffer has at most {_MAX_AXES} axes, got {len(axes)}")
    lengths = tuple([as_count(axis, "a shape's axis") for axis in axes])
    # An empty buffer takes no memory, so no allocation would refuse it. NumPy would, later.
    if 0 in lengths and math.prod(filter(None, lengths)) > _MAX_EMPTY_ELEMENTS:
        raise ArgumentError(f"the axes of shape {lengths} are too large, though it is empty")
    return lengths


def as_dtype(dtype: Any) -> DType:
    """Returns the dtype in the host's byte order, which is also every device's."""
    try:
        found: DType = np.dtype(dtype)
    except Exception:  # NumPy evaluates texts, and prints what it refuses.
        if isinstance(dtype, str) and dtype == "bfloat16":
            return bfloat16()
        raise ArgumentError(f"expected a NumPy dtype, got {describe(dtype)}") from None
    if found.kind not in "biufcV" or found.hasobject or found.shape or not found.itemsize:
        raise ArgumentError(f"a buffer holds numbers or structs of numbers, got dtype {found}")
    return found if found.isnative else found.newbyteorder("=")


@functools.cache
def bfloat16() -> DType:
    """This is not a constant, because importing ml_dtypes can take over half a second."""
    import ml_dtypes

    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    return dtype


def is_bfloat16(dtype: DType) -> bool:
    """Whether it is ml_dtypes' bfloat16. It goes by name, since that package is slow to import."""
    return dtype.type.__name__ == "bfloat16"


def as_bits(dtype: DType) -> DType:
    """Gives uint16 for bfloat16. `from_dlpack` does too, so either can stand for the other."""
    return np.dtype(np.uint16) if is_bfloat16(dtype) else dtype


def split_key(key: object, ndim: int) -> tuple[Any, ...]:
    """Returns the steps of an index that keeps a view contiguous: ints, then at most one slice."""
    steps = list(key) if isinstance(key, tuple) else [key]
    if steps and steps[-1] is Ellipsis:
        steps.pop()
    if len(steps) > ndim:
        raise IndexingError(f"{len(steps)} indices for a buffer with {ndim} axes")
    while steps and _is_whole(steps[-1]):
        steps.pop()
    for place, step in enumerate(steps):
        if isinstance(step, slice):
            if place != len(steps) - 1:
                raise ArgumentError("a view must be contiguous: only its last index can be a slice")
            if step.step is not None and as_int(step.step, "a slice's step") != 1:
                raise ArgumentError(f"a view must be contiguous, got a step of {step.step}")
    return tuple(steps)


def _is_whole(step: object) -> bool:
    return isinstance(step, slice) and step.start is step.stop is step.step is None


def rows_of(span: Span, row_bytes: int, start: int, stop: int) -> Span:
    """Returns the rows `start:stop`, which lie inside `span`. An empty view has address 0."""
    address, _, serial, _ = span
    rows = max(stop - start, 0)
    nbytes = rows * row_bytes
    return (address + start * row_bytes if nbytes else 0, nbytes, serial, rows)


def viewed_shape(shape: Shape, old: DType, new: DType) -> Shape:
    """Returns the shape under another dtype: as in NumPy, the last axis takes up the change."""
    if old.itemsize == new.itemsize:
        return shape
    if not shape or shape[-1] * old.itemsize % new.itemsize:
        raise ArgumentError(
            f"cannot view {old} of shape {shape} as {new}: "
            f"the last axis must hold a multiple of {new.itemsize} bytes"
        )
    return (*shape[:-1], shape[-1] * old.itemsize // new.itemsize)


def shape_arguments(shape: tuple[Any, ...]) -> tuple[Any, ...]:
    """Accepts both `reshape(2, 3)` and `reshape((2, 3))`."""
    return tuple(shape[0]) if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape


def reshaped(size: int, wanted: tuple[Any, ...]) -> Shape:
    """Returns `wanted` for `size` elements, with its -1 worked out."""
    axes = tuple(as_int(axis, "a shape's axis") for axis in wanted)
    known = math.prod(axis for axis in axes if axis != -1)
    shape = axes
    if axes.count(-1) == 1 and known > 0:
        shape = tuple(size // known if axis == -1 else axis for axis in axes)
    if any(axis < 0 for axis in shape) or math.prod(shape) != size:
        raise ArgumentError(f"cannot reshape {size} elements to {axes}")
    return shape if size and len(shape) <= _MAX_AXES else as_shape(shape)
