"""DLPack's capsules, and giving out memory through those and the CUDA array interface.

NumPy makes and owns the capsules that go out, so that their deleters are native code that stays
safe on any thread and at exit. It never touches the data, and only the device field is rewritten,
and the type code for bfloat16.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from devgraph.backend import ArgumentError, UnsupportedError
from devgraph.runtime.buffer_core import BufferCore
from devgraph.runtime.layout import DType, as_int, describe, is_bfloat16
from devgraph.runtime.memory import Memory

_CPU, _CUDA, _ROCM = 1, 2, 10
DEFAULT_STREAMS = {_CUDA: 1, _ROCM: 0}
NO_SYNC = -1
VERSION = (1, 0)
READ_ONLY, _COPIED = 1, 2
UNSIGNED, BFLOAT = 1, 4
"""Two of DLPack's type codes. NumPy knows only the first."""
_NUMPY_HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


class DLTensor(ctypes.Structure):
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
        ("tensor", DLTensor),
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


def open_capsule(capsule: object) -> tuple[DLTensor, int]:
    """Returns a capsule's tensor and flags."""
    if type(capsule).__name__ != "PyCapsule":
        raise ArgumentError(f"from_dlpack: the producer gave {describe(capsule)}, not a capsule")
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return DLTensor.from_address(_capsule_pointer(capsule, name)), 0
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
    return _flag(capsule, READ_ONLY)


def _pair(value: object, what: str) -> tuple[int, int]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ArgumentError(f"{what} must be two ints, got {describe(value)}")
    return as_int(value[0], what), as_int(value[1], what)


def as_address(stream: object, what: str = "a stream's handle") -> int:
    handle = as_int(stream, what)
    if not 0 <= handle < 1 << 64:
        raise ArgumentError(f"{what} is an address, got {describe(handle)}")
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
    if stream is not None and as_int(stream, "a stream's handle") != NO_SYNC:
        stream = as_address(stream)
    if max_version is not None:
        max_version = min(_pair(max_version, "max_version"), VERSION)
    if not isinstance(copy, int | np.bool_ | None):
        raise ArgumentError(f"copy must be True, False or None, got {describe(copy)}")
    if dl_device is not None and (wanted := _pair(dl_device, "dl_device")) != place:
        if wanted != (_CPU, 0) or copy is False:
            raise _ExportError(f"cannot export {buffer!r} to DLPack device {describe(wanted)}")
        return _flag(_capsule(buffer.numpy(), buffer.dtype, max_version), _COPIED)
    if copy:
        buffer = duplicate()
    queue = buffer.memory.queue
    if stream != NO_SYNC:
        consumer = DEFAULT_STREAMS.get(place[0]) if stream is None else stream
        with queue.lock:
            queue.check()
            ordered = consumer is not None and queue.driver.hand_over(consumer)
        if not ordered:
            queue.synchronize()
    # The consumer may drop the memory while work on its stream is still using it. That does no harm
    # on the device's own stream, which an external step is given.
    if queue.pool and (queue.borrowers or stream != queue.driver.stream()):
        buffer.memory.bypass_pool()
    capsule = _capsule(np.asarray(_Exported(buffer)), buffer.dtype, max_version)
    tensor, _ = open_capsule(capsule)
    tensor.device_type, tensor.device_id = place
    tensor.data, _, _, _ = buffer.span
    return _flag(capsule, _COPIED) if copy else capsule


def _capsule(array: Any, dtype: DType, max_version: tuple[int, int] | None) -> object:
    try:
        if max_version == VERSION and _NUMPY_HAS_VERSIONS:
            return array.__dlpack__(max_version=max_version)
        return array.__dlpack__()
    except BufferError:
        if not is_bfloat16(dtype):
            raise _ExportError(f"DLPack has no type for dtype {dtype}") from None
    bits = array.view(np.uint16)
    capsule = _capsule(bits, bits.dtype, max_version)
    open_capsule(capsule)[0].code = BFLOAT
    return capsule


def cuda_array_interface(buffer: BufferCore) -> dict[str, Any]:
    memory = buffer.memory
    place = memory.queue.driver.info.dlpack
    if memory.pinned or place is None or place[0] != _CUDA:
        raise _NoInterface(f"{buffer!r} is not CUDA device memory")
    buffer.check_open()
    buffer.check_unclaimed(write=False)
    memory.bypass_pool()
    # Some consumers, PyTorch among them, ignore the interface's stream.
    memory.queue.synchronize()
    return _interface(buffer) | {"descr": buffer.dtype.descr, "stream": None}
