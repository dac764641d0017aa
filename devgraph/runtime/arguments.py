"""The checks on buffers and local memory, shared by eager calls, recording and patching.

Messages here name the fault. Callers put the kernel, node and argument in front with `within`.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from devgraph.backend import ArgumentError, Error, Param, StateError
from devgraph.runtime.buffer import Buffer
from devgraph.runtime.layout import DType, Span, Symbolic, as_bits, as_count, describe
from devgraph.runtime.queue import Queue

_E = TypeVar("_E", bound=Error)
_MAX_LISTED = 30
_CUDA_ARRAY = "__cuda_array_interface__"


@dataclass(frozen=True, slots=True)
class Local:
    """The argument for a `__local` pointer: `nbytes` of memory for each work-group."""

    nbytes: Any

    def __post_init__(self) -> None:
        if not isinstance(self.nbytes, Symbolic):
            as_count(self.nbytes, "Local's size in bytes")


@dataclass(frozen=True, slots=True)
class ReadOnly:
    buffer: Any


class TensorGiven(ArgumentError):
    """A tensor stands where a buffer is taken. A caller catches this, shares it and tries again.

    So calls with buffers pay nothing for tensors, and no tensor is shared under a device's lock.
    """


def is_tensor(value: object) -> bool:
    """Whether a value is another library's device memory, or a lazy array. NumPy's is host data."""
    found = _is_tensor_type(type(value))  # type: ignore[arg-type]
    return _CUDA_ARRAY in value.__dict__ if found is None else found


@lru_cache(maxsize=1024)
def _is_tensor_type(kind: type) -> bool | None:
    """Returns None if that depends on the instance."""
    if issubclass(kind, Buffer | np.ndarray | np.generic | type):
        return False
    if hasattr(kind, "__dlpack__") or hasattr(kind, _CUDA_ARRAY):
        return True
    return None if kind.__dictoffset__ else False


def read_only(buffer: object) -> ReadOnly:
    """Promises that a kernel only reads this argument, though its pointer is not `const`."""
    if isinstance(buffer, ReadOnly):
        return buffer
    if not isinstance(buffer, Buffer | Symbolic) and not is_tensor(buffer):
        raise ArgumentError(f"read_only takes a buffer, got {describe(buffer)}")
    return ReadOnly(buffer)


def within(place: str, error: _E) -> _E:
    """Puts `place` in front of an error's message."""
    error.args = (f"{place}: {error}",)
    return error


def unknown(what: str, name: object, valid: Iterable[str]) -> str:
    """Returns the message for a misspelt name."""
    import difflib  # Only an error needs it.

    names = list(valid)
    close = difflib.get_close_matches(name if isinstance(name, str) else describe(name), names, 1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    listed = ", ".join(names[:_MAX_LISTED]) + (", ..." if len(names) > _MAX_LISTED else "")
    return f"unknown {what} {describe(name)}{hint}; valid names: {listed or 'none'}"


def check_buffer(value: object, queue: Queue | None) -> Buffer:
    """Returns `value` if it is an open buffer of this queue's device; with None, of any device."""
    if not isinstance(value, Buffer):
        hint = "; upload it with device.asarray" if isinstance(value, np.ndarray) else ""
        if is_tensor(value):
            raise TensorGiven(f"expected a buffer, got a {type(value).__name__}")
        raise ArgumentError(f"expected a buffer, got {describe(value)}{hint}")
    memory = value._core.memory
    if queue is not None and memory.queue is not queue:
        raise ArgumentError(f"expected a buffer on {queue.name}, got {value!r}")
    if memory.lease is None:
        raise StateError(f"{value!r} is closed")
    return value


def pinned_error() -> ArgumentError:
    return ArgumentError(
        "expected device memory, got pinned memory, which is for copies and host steps"
    )


def accepted_dtypes(param: Param) -> tuple[DType | str, ...] | None:
    """Returns the dtypes that a pointer takes, or None for any."""
    if param.dtype is None:
        return None
    dtype = np.dtype(param.dtype)
    if dtype == np.uint16:
        # A pointer to bfloat16 is described as one to uint16. A dtype is equal to its own name, so
        # ml_dtypes need not be imported.
        return dtype, "bfloat16"
    return (dtype, np.dtype(np.bool_)) if dtype.kind in "iu" and dtype.itemsize == 1 else (dtype,)


def item_bytes(param: Param) -> int:
    """Returns the size of a struct or a padded vector that a pointer steps over, else 0."""
    exact = param.dtype is not None and param.size == param.lanes * np.dtype(param.dtype).itemsize
    return 0 if exact else param.size


def odd_item_bytes(size: int, dtype: DType, shape: tuple[Any, ...]) -> int:
    """Returns the bytes in a buffer's records or rows if those cannot be items of `size`, else 0.

    A flat buffer of plain numbers has no items of its own, so it always passes.
    """
    if dtype.names is not None:
        found = dtype.itemsize
    elif len(shape) > 1 and shape[-1] > 1 and shape[-1] * dtype.itemsize % size:
        found = shape[-1] * dtype.itemsize
    else:
        return 0
    spans = itertools.accumulate(reversed(shape[1:]), operator.mul, initial=dtype.itemsize)
    return 0 if size in spans else found


def check_dtype(accepted: tuple[DType | str, ...] | None, dtype: DType) -> None:
    if accepted is not None and dtype not in accepted:
        raise ArgumentError(f"expected a buffer of {accepted[0]}, got one of {dtype}")


def aligned_address(align: int, span: Span) -> int:
    address, _, _, _ = span
    if address % align:
        raise ArgumentError(
            f"the view is misaligned: the pointer needs an alignment of {align} bytes, "
            f"and the view starts {address % align} bytes past one"
        )
    return address


def local_size(value: object) -> Any:
    if not isinstance(value, Local):
        raise ArgumentError(f"expected devgraph.Local(nbytes), got {describe(value)}")
    return value.nbytes


def local_bytes(nbytes: object) -> int:
    return as_count(nbytes, "Local's size in bytes")


def check_copy_dtypes(dest: DType, src: DType) -> None:
    if dest != src and as_bits(dest) != as_bits(src):
        raise ArgumentError(f"a copy needs equal dtypes: dest is {dest} and src is {src}")


def copied_bytes(itemsize: int, dest: Span, src: Span) -> int:
    """Returns the bytes that a whole copy moves: none for a copy onto itself."""
    to, nbytes, _, _ = dest
    source, src_bytes, _, _ = src
    if nbytes != src_bytes:
        raise ArgumentError(
            f"a copy needs equal sizes: dest has {nbytes // itemsize} elements "
            f"and src has {src_bytes // itemsize}"
        )
    distance = abs(to - source)
    if 0 < distance < nbytes:
        raise ArgumentError(
            f"a copy's dest and src overlap in part: {nbytes} bytes, {distance} bytes apart"
        )
    return nbytes if distance else 0
