"""Buffers: typed, contiguous views of device memory or pinned host memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from devgraph.backend import ArgumentError, StateError
from devgraph.runtime import dlpack, layout
from devgraph.runtime.claims import ClaimedError, check_unclaimed
from devgraph.runtime.layout import DType, IndexingError, Shape, Span, Symbolic
from devgraph.runtime.memory import Memory
from devgraph.runtime.messages import warn

if TYPE_CHECKING:
    from devgraph.runtime.frontend import Device


class Buffer:
    """A contiguous array on a device, or in pinned host memory. Devices make them.

    Its memory is freed when no buffer, view, graph or queued work uses it any more.
    """

    __slots__ = (
        "__weakref__",
        "_device",
        "_dtype",
        "_is_view",
        "_memory",
        "_shape",
        "_span",
        "_tail",
    )

    def __init__(
        self,
        device: Device,
        memory: Memory,
        span: Span,
        shape: Shape,
        dtype: DType,
        is_view: bool = True,
    ) -> None:
        self._device = device
        self._memory = memory
        self._span = span
        self._shape = shape
        self._tail = shape[1:] if shape else None
        self._dtype = dtype
        self._is_view = is_view

    @property
    def device(self) -> Device:
        return self._device

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._span[1] // self._dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self._span[1]

    @property
    def closed(self) -> bool:
        return self._memory.lease is None

    def __len__(self) -> int:
        if not self._shape:
            raise ArgumentError("a buffer with no axes has no length")
        return self._shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Buffer]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key: Any) -> Buffer:
        """Returns a view of one row or a run of rows. Plain bounds clip, as in Python."""
        self._check_open()
        view = self._derive(self._span, self._shape, self._dtype)
        steps = layout.split_key(key, len(self._shape))
        for place, step in enumerate(steps):
            for part in (step.start, step.stop) if isinstance(step, slice) else (step,):
                if isinstance(part, Symbolic):
                    moving: Buffer = part._index_into(view if place else self, steps[place:])
                    return moving
            view = view._step(step)
        return view

    def _step(self, step: Any) -> Buffer:
        rows, tail = self._shape[0], self._shape[1:]
        row_bytes = math.prod(tail) * self._dtype.itemsize
        if isinstance(step, slice):
            ends = (step.start, step.stop)
            bounds = [None if end is None else layout.as_int(end, "a slice bound") for end in ends]
            start, stop, _ = slice(*bounds).indices(rows)
            span = layout.rows_of(self._span, row_bytes, start, stop)
            return self._derive(span, (span[3], *tail), self._dtype)
        index = layout.as_int(step, "an index")
        if not -rows <= index < rows:
            raise IndexingError(f"index {index} is outside a buffer of length {rows}")
        span = layout.rows_of(self._span, row_bytes, index % rows, index % rows + 1)
        return self._derive(span, tail, self._dtype)

    def view(self, dtype: Any) -> Buffer:
        """Returns the same bytes as another dtype."""
        self._check_open()
        new = layout.as_dtype(dtype)
        return self._derive(self._span, layout.viewed_shape(self._shape, self._dtype, new), new)

    def reshape(self, *shape: Any) -> Buffer:
        """Returns the same elements in another shape; one axis may be -1."""
        self._check_open()
        new = layout.reshaped(self.size, layout.shape_arguments(shape))
        return self._derive(self._span, new, self._dtype)

    def _derive(self, span: Span, shape: Shape, dtype: DType) -> Buffer:
        return Buffer(self._device, self._memory, layout.with_shape(span, shape), shape, dtype)

    def numpy(self) -> np.ndarray[Any, Any]:
        """Returns a copy of the contents after all earlier work."""
        array = np.empty(self._shape, self._dtype)
        self._transfer(array, write=False)
        return array

    def write(self, array: Any) -> None:
        """Replaces the contents after all earlier work, and returns when that is done.

        An array must have this dtype, and this shape unless one of the two is flat. Python
        numbers are converted.
        """
        host = layout.as_host_array(array)
        if not hasattr(array, "dtype") and np.can_cast(host.dtype, self._kind(), "same_kind"):
            host = layout.as_host_array(array, self._dtype)
        flat = min(host.ndim, len(self._shape)) <= 1 and host.size == self.size
        if (host.size and host.dtype != self._dtype) or not (flat or host.shape == self._shape):
            raise ArgumentError(f"cannot write {layout.describe(host)} to {self!r}")
        self._transfer(host, write=True)

    def _kind(self) -> DType:
        """The dtype that Python numbers must cast to: Python's ints have no sign in their type."""
        return np.dtype(np.int64) if self._dtype.kind == "u" else self._dtype

    def _transfer(self, host: np.ndarray[Any, Any], write: bool) -> None:
        memory = self._memory
        queue = memory.queue
        address, nbytes, _, _ = self._span
        self._check_open()
        if queue.claims:
            self._check_unclaimed(write)
        # Waiting here, not in the backend's copy, frees the lock and lets Ctrl-C through.
        if not queue.synchronous:
            queue.synchronize()
        with queue.lock:
            queue.check()
            self._check_open()
            if not nbytes:
                return
            if memory.pinned:
                ends = (address, host.ctypes.data) if write else (host.ctypes.data, address)
                ctypes.memmove(*ends, nbytes)
            elif write:
                queue.driver.upload(address, host)
            else:
                queue.driver.download(host, address)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        self._check_open()
        if not self._memory.pinned:
            raise ArgumentError(f"{self!r} is not host memory; call its numpy() for a copy")
        try:
            self._check_unclaimed(write=False)
        except ClaimedError:
            if copy or (dtype is not None and np.dtype(dtype) != self._dtype):
                raise
            warn(
                f"recorded work has yet to write {self!r}, so this live view shows its old bytes "
                "until the graph is replayed; take the view before recording or after build"
            )
        address, nbytes, _, _ = self._span
        raw = _HostBytes(address, nbytes, self._memory.lease) if nbytes else np.empty(0, np.uint8)
        array = np.asarray(raw).view(self._dtype).reshape(self._shape)
        return np.array(array, dtype) if copy else np.asarray(array, dtype)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        self._check_open()
        self._check_unclaimed(write=False)
        return dlpack.export(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_of(self._memory)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return dlpack.cuda_array_interface(self)

    def close(self) -> None:
        """Frees the memory once queued work is done with it, and closes every view of it.

        Closing a view closes that view alone. Arrays that share the memory keep it alive.
        """
        memory = self._memory
        queue = memory.queue
        with queue.lock:
            # The epochs move first, so that no interrupt can hide the closing from a graph.
            queue.epoch += memory.bound
            queue.fixed_epoch += memory.fixed
            if self._is_view:
                self._memory = Memory(queue, None, pinned=memory.pinned)
            else:
                memory.lease = None
            del memory
        queue.reap()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._memory.lease is None:
            raise StateError(f"{self!r} is closed")

    def _check_unclaimed(self, write: bool) -> None:
        """Raises if using the contents now would overtake work that is still being recorded."""
        address, nbytes, _, _ = self._span
        check_unclaimed(self._memory.queue.claims, address, address + nbytes, write)

    def _closed_twin(self) -> Buffer:
        """Returns a closed buffer that looks like this one, and keeps no memory alive."""
        memory = Memory(self._memory.queue, None, pinned=self._memory.pinned)
        return Buffer(self._device, memory, self._span, self._shape, self._dtype)

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(f"{self!r} cannot be pickled or copied; use its numpy()")

    def __repr__(self) -> str:
        place = "pinned for" if self._memory.pinned else "on"
        return f"<Buffer {self._dtype}{list(self._shape)} {place} {self._device.name}>"


class _HostBytes:
    """The base of a NumPy view of pinned memory."""

    def __init__(self, address: int, nbytes: int, lease: object) -> None:
        self._lease = lease
        self.__array_interface__ = {
            "version": 3,
            "shape": (nbytes,),
            "typestr": "|u1",
            "data": (address, False),
        }
