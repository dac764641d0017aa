"""Buffers: typed, contiguous views of device memory or pinned host memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NoReturn, Self

import numpy as np

from devgraph.backend import ArgumentError, Error
from devgraph.runtime import dlpack, layout
from devgraph.runtime.buffer_core import BufferCore, PublicDevice
from devgraph.runtime.claims import ClaimedError
from devgraph.runtime.layout import DType, HostArray, IndexingError, Shape, Span, Symbolic
from devgraph.runtime.memory import Memory, allocate
from devgraph.runtime.messages import refusal, warn


class Buffer:
    """A contiguous array on a device, or in pinned host memory. Devices make them.

    Its memory is freed when no buffer, view, graph or queued work uses it any more.
    """

    __slots__ = ("__weakref__", "_core")

    def __init__(
        self,
        device: PublicDevice,
        memory: Memory,
        span: Span,
        shape: Shape,
        dtype: DType,
        is_view: bool = True,
    ) -> None:
        core = self._core = BufferCore()
        core.device, core.memory, core.span = device, memory, span
        core.shape, core.dtype, core.is_view = shape, dtype, is_view
        core.tail = shape[1:] if shape else None

    @property
    def device(self) -> PublicDevice:
        return self._core.device

    @property
    def shape(self) -> Shape:
        return self._core.shape

    @property
    def dtype(self) -> DType:
        return self._core.dtype

    @property
    def size(self) -> int:
        """The number of elements."""
        _, nbytes, _, _ = self._core.span
        return nbytes // self._core.dtype.itemsize

    @property
    def nbytes(self) -> int:
        _, nbytes, _, _ = self._core.span
        return nbytes

    @property
    def closed(self) -> bool:
        return self._core.memory.lease is None

    def __len__(self) -> int:
        if not self._core.shape:
            raise ArgumentError("a buffer with no axes has no length")
        return self._core.shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Buffer]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key: object) -> Buffer:
        """Returns a view of one row or a run of rows. Plain bounds clip, as in Python."""
        self._core.check_open()
        view, steps = self, layout.split_key(key, len(self._core.shape))
        for place, step in enumerate(steps):
            for part in (step.start, step.stop) if isinstance(step, slice) else (step,):
                if isinstance(part, Symbolic):
                    moving: Buffer = part.index_into(view, steps[place:])
                    return moving
            view = _pick(view, step)
        return view if steps else self.view(self.dtype)

    def view(self, dtype: object) -> Buffer:
        """Returns the same bytes as another dtype."""
        self._core.check_open()
        new = layout.as_dtype(dtype)
        return view_of(
            self, self._core.span, layout.viewed_shape(self._core.shape, self._core.dtype, new), new
        )

    def reshape(self, *shape: object) -> Buffer:
        """Returns the same elements in another shape; one axis may be -1."""
        self._core.check_open()
        new = layout.reshaped(self.size, layout.shape_arguments(shape))
        return view_of(self, self._core.span, new, self._core.dtype)

    def numpy(self) -> HostArray:
        """Returns a copy of the contents after all earlier work."""
        return self._core.numpy()

    def write(self, array: object) -> None:
        """Replaces the contents after all earlier work, and returns when that is done.

        An array must have this dtype, and this shape unless one of the two is flat. Python
        numbers are converted.
        """
        host = as_host_array(array)
        if not hasattr(array, "dtype") and np.can_cast(host.dtype, self._kind(), "same_kind"):
            host = as_host_array(array, self._core.dtype)
        flat = min(host.ndim, len(self._core.shape)) <= 1 and host.size == self.size
        if (host.size and host.dtype != self._core.dtype) or not (
            flat or host.shape == self._core.shape
        ):
            raise ArgumentError(f"cannot write {layout.describe(host)} to {self!r}")
        self._core.transfer(host, write=True)

    def _kind(self) -> DType:
        """The dtype that Python numbers must cast to: Python's ints have no sign in their type."""
        return np.dtype(np.int64) if self._core.dtype.kind == "u" else self._core.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        self._core.check_open()
        if not self._core.memory.pinned:
            raise ArgumentError(f"{self!r} is not host memory; call its numpy() for a copy")
        try:
            self._core.check_unclaimed(write=False)
        except ClaimedError:
            if copy or (dtype is not None and np.dtype(dtype) != self._core.dtype):
                raise
            warn(
                f"recorded work has yet to write {self!r}, so this live view shows its old bytes "
                "until the graph is replayed; take the view before recording or after build"
            )
        address, nbytes, _, _ = self._core.span
        raw = host_bytes(address, nbytes, self._core.memory.lease)
        array = raw.view(self._core.dtype).reshape(self._core.shape)
        return np.array(array, dtype) if copy else np.asarray(array, dtype)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        self._core.check_open()
        self._core.check_unclaimed(write=False)
        return dlpack.export(self._core, self._duplicate, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_of(self._core.memory)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return dlpack.cuda_array_interface(self._core)

    def close(self) -> None:
        """Frees the memory once queued work is done with it, and closes every view of it.

        Closing a view closes that view alone. Arrays that share the memory keep it alive.
        """
        memory = self._core.memory
        queue = memory.queue
        with queue.lock:
            if queue.replays:
                queue.protect_replays()
            # The epochs move first, so that no interrupt can hide the closing from a graph.
            queue.epoch += memory.fixed or memory.bound > 0
            queue.fixed_epoch += memory.fixed
            if self._core.is_view:
                self._core.memory = Memory(queue, None, pinned=memory.pinned)
            else:
                memory.bypass_pool()
                queue.captured.discard(memory)
                memory.lease = None
            del memory
        queue.reap()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(f"{self!r} cannot be pickled or copied; use its numpy()")

    def __repr__(self) -> str:
        return repr(self._core)

    def _duplicate(self) -> BufferCore:
        twin = new_buffer(self.device, self.shape, self.dtype, self._core.memory.pinned)
        self.device.copy(twin, self)
        return twin._core


def new_buffer(device: PublicDevice, shape: Shape, dtype: DType, pinned: bool) -> Buffer:
    memory, address = allocate(device._core.queue, math.prod(shape) * dtype.itemsize, pinned)
    return wrap(device, memory, address, shape, dtype)


def wrap(device: PublicDevice, memory: Memory, address: int, shape: Shape, dtype: DType) -> Buffer:
    """Returns the buffer that owns `memory`."""
    span = (address, math.prod(shape) * dtype.itemsize, memory.serial, shape[0] if shape else 1)
    return Buffer(device._core.device, memory, span, shape, dtype, False)


def view_of(base: Buffer, span: Span, shape: Shape, dtype: DType) -> Buffer:
    """Returns the part of `base` that lies at `span`."""
    core = base._core
    address, nbytes, serial, _ = span
    rows = shape[0] if shape else 1
    return Buffer(core.device, core.memory, (address, nbytes, serial, rows), shape, dtype)


def closed_twin(buffer: Buffer) -> Buffer:
    """Returns a closed buffer that looks like this one, and keeps no memory alive."""
    core = buffer._core
    memory = Memory(core.memory.queue, None, pinned=core.memory.pinned)
    return Buffer(core.device, memory, core.span, core.shape, core.dtype)


def _pick(buffer: Buffer, step: object) -> Buffer:
    """Returns `buffer[step]`, for one int or slice."""
    core = buffer._core
    rows, tail = core.shape[0], core.shape[1:]
    row_bytes = math.prod(tail) * core.dtype.itemsize
    if isinstance(step, slice):
        ends = (step.start, step.stop)
        bounds = [None if end is None else layout.as_int(end, "a slice bound") for end in ends]
        start, stop, _ = slice(*bounds).indices(rows)
        _, _, _, taken = span = layout.rows_of(core.span, row_bytes, start, stop)
        return view_of(buffer, span, (taken, *tail), core.dtype)
    index = layout.as_int(step, "an index")
    if not -rows <= index < rows:
        raise IndexingError(f"index {index} is outside a buffer of length {rows}")
    span = layout.rows_of(core.span, row_bytes, index % rows, index % rows + 1)
    return view_of(buffer, span, tail, core.dtype)


def as_host_array(data: object, dtype: object = None) -> HostArray:
    """Returns `data` as a C-contiguous array in the host's byte order."""
    wanted = None if dtype is None else layout.as_dtype(dtype)
    if isinstance(data, layout.Symbolic):
        raise ArgumentError(f"expected host data, but {data!r} has no value until a replay")
    if isinstance(data, Buffer):
        data._core.check_unclaimed(write=False)  # NumPy would take a pinned buffer as a live view.
    try:
        array = np.asarray(data, wanted)
    except Error:
        raise
    except (TypeError, ValueError, OverflowError, RuntimeError, MemoryError) as error:
        raise refusal(error, f"cannot make an array of {layout.describe(data)}: {error}") from None
    return np.asarray(array, layout.as_dtype(array.dtype), order="C")


def host_bytes(address: int, nbytes: int, lease: object) -> HostArray:
    """Returns a live view of host memory, which holds `lease`."""
    return np.asarray(_HostBytes(address, nbytes, lease)) if nbytes else np.empty(0, np.uint8)


class _HostBytes:
    """The base of a NumPy view of host memory."""

    def __init__(self, address: int, nbytes: int, lease: object) -> None:
        self._lease = lease
        self.__array_interface__ = {
            "version": 3,
            "shape": (nbytes,),
            "typestr": "|u1",
            "data": (address, False),
        }
