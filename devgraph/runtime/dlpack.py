"""Sharing memory with other libraries: DLPack both ways, and the CUDA array interface.

NumPy makes and owns the capsules that go out, so that their deleters are native code that stays
safe on any thread and at exit. It never touches the data, and only the device field is rewritten.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from devgraph.backend import ArgumentError, Error, UnsupportedError
from devgraph.runtime.buffer_core import BufferCore
from devgraph.runtime.layout import DType, Shape, as_int, describe
from devgraph.runtime.memory import Lease, Memory
from devgraph.runtime.messages import bad_input, refusal
from devgraph.runtime.queue import Queue

_CPU, _CUDA, _ROCM = 1, 2, 10
_DEFAULT_STREAMS = {_CUDA: 1, _ROCM: 0}
_NO_SYNC = -1
_VERSION = (1, 0)
_READ_ONLY, _COPIED = 1, 2
_KINDS = {0: "i", 1: "u", 2: "f", 4: "u", 5: "c", 6: "b"}  # 4 is bfloat16


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _ExportError(UnsupportedError, BufferError):
    """DLPack's consumers expect a `BufferError`."""


class _NoInterface(UnsupportedError, AttributeError):
    """Libraries probe for the interface with `hasattr`."""


class Imported(NamedTuple):
    memory: Memory
    address: int
    shape: Shape
    dtype: DType


def open_capsule(capsule: object) -> tuple[_Tensor, int]:
    """Returns a capsule's tensor and flags."""
    if type(capsule).__name__ != "PyCapsule":
        raise ArgumentError(f"from_dlpack: the producer gave {describe(capsule)}, not a capsule")
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_capsule_pointer(capsule, name)), 0
    if name == b"dltensor_versioned":
        managed = _Versioned.from_address(_capsule_pointer(capsule, name))
        if managed.major == 1:
            return managed.tensor, managed.flags
    raise ArgumentError("from_dlpack: the producer gave a used capsule, or one newer than DLPack 1")


def _flag(capsule: object, flag: int) -> object:
    """Flags a capsule, unless it holds a copy. Capsules from before DLPack 1 have no flags."""
    if _capsule_name(capsule) == b"dltensor_versioned":
        managed = _Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
        if not managed.flags & _COPIED:
            managed.flags |= flag
    return capsule


def flag_read_only(capsule: object) -> object:
    """Tells the consumer not to write to the shared memory."""
    return _flag(capsule, _READ_ONLY)


def _pair(value: object, what: str) -> tuple[int, int]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ArgumentError(f"{what} must be two ints, got {describe(value)}")
    return as_int(value[0], what), as_int(value[1], what)


def stream_handle(stream: object) -> int:
    handle = as_int(stream, "a stream's handle")
    if not 0 <= handle < 1 << 64:
        raise ArgumentError(f"a stream's handle is an address, got {describe(handle)}")
    return handle


def device_of(memory: Memory) -> tuple[int, int]:
    place = (_CPU, 0) if memory.pinned else memory.queue.driver.info.dlpack
    if place is None:
        raise _ExportError(f"{memory.queue.name} cannot share memory through DLPack")
    return place


class _Exported:
    """The base of the NumPy array behind a capsule."""

    def __init__(self, buffer: BufferCore) -> None:
        self._lease = buffer.memory.lease
        # NumPy allocates for a null pointer, which only an empty buffer has.
        self.__array_interface__ = _interface(buffer, if_null=id(self))


def _interface(buffer: BufferCore, if_null: int = 0) -> dict[str, Any]:
    address, _, _, _ = buffer.span
    return {
        "version": 3,
        "shape": buffer.shape,
        "typestr": buffer.dtype.str,
        "data": (address or if_null, False),
        "strides": None,
    }


def export(
    buffer: BufferCore,
    duplicate: Callable[[], BufferCore],
    stream: int | None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> object:
    """Returns a capsule whose consumer's stream, or the host, follows the work so far."""
    place = device_of(buffer.memory)
    if stream is not None and as_int(stream, "a stream's handle") != _NO_SYNC:
        stream = stream_handle(stream)
    if max_version is not None:
        max_version = min(_pair(max_version, "max_version"), _VERSION)
    if not isinstance(copy, int | np.bool_ | None):
        raise ArgumentError(f"copy must be True, False or None, got {describe(copy)}")
    if dl_device is not None and (wanted := _pair(dl_device, "dl_device")) != place:
        if wanted != (_CPU, 0) or copy is False:
            raise _ExportError(f"cannot export {buffer!r} to DLPack device {describe(wanted)}")
        return _flag(_capsule(buffer.numpy(), max_version), _COPIED)
    if copy:
        buffer = duplicate()
    queue = buffer.memory.queue
    if stream != _NO_SYNC:
        consumer = _DEFAULT_STREAMS.get(place[0]) if stream is None else stream
        with queue.lock:
            queue.check()
            ordered = consumer is not None and queue.driver.hand_over(consumer)
        if not ordered:
            queue.synchronize()
    capsule = _capsule(np.asarray(_Exported(buffer)), max_version)
    tensor, _ = open_capsule(capsule)
    tensor.device_type, tensor.device_id = place
    tensor.data, _, _, _ = buffer.span
    return _flag(capsule, _COPIED) if copy else capsule


def _capsule(array: Any, max_version: tuple[int, int] | None) -> object:
    try:
        if max_version == _VERSION and np.lib.NumpyVersion(np.__version__) >= "2.1.0":
            return array.__dlpack__(max_version=max_version)
        return array.__dlpack__()
    except BufferError:
        raise _ExportError(f"DLPack has no type for dtype {array.dtype}") from None


def cuda_array_interface(buffer: BufferCore) -> dict[str, Any]:
    memory = buffer.memory
    place = memory.queue.driver.info.dlpack
    if memory.pinned or place is None or place[0] != _CUDA:
        raise _NoInterface(f"{buffer!r} is not CUDA device memory")
    buffer.check_open()
    buffer.check_unclaimed(write=False)
    # Some consumers, PyTorch among them, ignore the interface's stream.
    memory.queue.synchronize()
    return _interface(buffer) | {"descr": buffer.dtype.descr, "stream": None}


def borrow(queue: Queue, producer: object, read_only_too: bool = False) -> Imported:
    """Takes a tensor's memory; later work on `queue` follows the producer's."""
    place = queue.driver.info.dlpack
    if place is None:
        raise UnsupportedError(f"{queue.name} cannot share memory through DLPack")
    if not hasattr(producer, "__dlpack__") or not hasattr(producer, "__dlpack_device__"):
        raise ArgumentError(f"from_dlpack: {describe(producer)} does not support DLPack")
    with blaming_the_producer():
        found = tuple(int(part) for part in producer.__dlpack_device__())
    if found != place:
        raise ArgumentError(
            f"from_dlpack: the tensor is on DLPack device {found}, and {queue.name} is {place}"
        )
    with queue.lock:
        queue.check()
        taking_over = queue.driver.take_over()
    with taking_over as given, blaming_the_producer():
        stream = _DEFAULT_STREAMS.get(place[0]) if given == 0 else given
        try:
            capsule = producer.__dlpack__(stream=stream, max_version=_VERSION)
        except TypeError:
            capsule = producer.__dlpack__(stream=stream)
    tensor, flags = open_capsule(capsule)
    if flags & _READ_ONLY and not (read_only_too or hasattr(producer, "_lends_buffer")):
        raise bad_input(BufferError, "from_dlpack: the tensor is read-only; copy it with asarray")
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    _check_contiguous(tensor, shape)
    # The capsule stays unconsumed, so its own destructor calls the producer's deleter. The producer
    # is held beside the lease, where the collector sees it, since it may hold the new buffer.
    lease = Lease(queue, partial(list.clear, [capsule])), producer
    address = tensor.data + tensor.byte_offset if math.prod(shape) else 0
    return Imported(Memory(queue, lease, borrowed=True), address, shape, _dtype(tensor))


@contextmanager
def blaming_the_producer() -> Iterator[None]:
    """Libraries refuse to export with errors of many classes, which callers can still catch."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise refusal(error, f"from_dlpack: {error}") from error


def _check_contiguous(tensor: _Tensor, shape: Shape) -> None:
    if not tensor.strides or not math.prod(shape):
        return
    strides = tuple(tensor.strides[: len(shape)])
    for axis, (length, stride) in enumerate(zip(shape, strides, strict=True)):
        if length != 1 and stride != math.prod(shape[axis + 1 :]):
            message = f"from_dlpack: the tensor is not contiguous: shape {shape}, strides {strides}"
            raise bad_input(BufferError, message)


def _dtype(tensor: _Tensor) -> DType:
    if tensor.lanes == 1 and not tensor.bits % 8:
        with suppress(KeyError, TypeError):
            return np.dtype(f"{_KINDS[tensor.code]}{tensor.bits // 8}")
    raise bad_input(
        BufferError,
        f"from_dlpack: no dtype for DLPack type code {tensor.code} "
        f"with {tensor.bits} bits and {tensor.lanes} lanes",
    )
