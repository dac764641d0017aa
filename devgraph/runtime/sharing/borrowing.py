"""Taking other libraries' memory, through DLPack or the CUDA array interface."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from devgraph.backend import ArgumentError, Error, StateError, UnsupportedError
from devgraph.runtime.dlpack import (
    BFLOAT,
    DEFAULT_STREAMS,
    NO_SYNC,
    READ_ONLY,
    VERSION,
    DLTensor,
    as_address,
    open_capsule,
)
from devgraph.runtime.layout import DType, Shape, as_dtype, as_shape, bfloat16, describe
from devgraph.runtime.memory import Lease, Memory
from devgraph.runtime.messages import bad_input, refusal
from devgraph.runtime.queue import Queue

_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_HOST, _PINNED = (1, 0), (3, 11)
_PLACES = {1: "host", 2: "CUDA", 3: "pinned host", 10: "HIP", 11: "pinned host"}


class Imported(NamedTuple):
    memory: Memory
    address: int
    shape: Shape
    dtype: DType


def borrow(
    queue: Queue,
    producer: Any,
    read_only_too: bool = False,
    in_order: bool = True,
    bits: bool = False,
) -> Imported:
    """Takes a tensor's memory, and makes later work on `queue` follow the producer's.

    Without `in_order`, the caller keeps the two in step both ways, so the memory is let go at once.
    With `bits`, bfloat16 comes as uint16.
    """
    place = queue.driver.info.dlpack
    if place is None:
        raise UnsupportedError(
            f"{queue.name} cannot share memory through DLPack; copy the tensor with device.asarray"
        )
    if not hasattr(producer, "__dlpack__") or not hasattr(producer, "__dlpack_device__"):
        raise ArgumentError(f"from_dlpack: {describe(producer)} does not support DLPack")
    found = _place_of(producer)
    if found != place and not (place == _HOST and found[0] in _PINNED):
        raise ArgumentError(
            f"from_dlpack: the tensor is in {_PLACES.get(found[0], 'foreign')} memory, on DLPack "
            f"device {found}, and {queue.name} is {place}; move it, as with tensor.to(device)"
        )
    with queue.lock:
        queue.check()
        taking_over = queue.driver.take_over() if in_order else nullcontext(NO_SYNC)
    with taking_over as given:
        capsule = _ask(producer, DEFAULT_STREAMS.get(place[0]) if given == 0 else given)
    tensor, flags = open_capsule(capsule)
    if flags & READ_ONLY and not (read_only_too or hasattr(producer, "_lends_buffer")):
        raise _read_only()
    check_not_negated(producer)
    address, shape, strides = _layout(tensor)
    _check_contiguous(shape, strides, 1)
    if address and _lacks_memory(producer, address + math.prod(shape) * tensor.bits // 8):
        address = 0
    if math.prod(shape) and not address:
        raise bad_input(BufferError, "from_dlpack: the tensor has no memory behind its elements")
    # The capsule stays unconsumed, so its own destructor calls the producer's deleter. The producer
    # is held beside the lease, where the collector sees it, since it may hold the new buffer.
    lease = holding(queue, capsule) if in_order else capsule, producer
    return Imported(Memory(queue, lease, borrowed=True), address, shape, _dtype(tensor, bits))


def check_not_negated(producer: Any) -> None:
    """PyTorch exports a negated view's memory, whose numbers have the other sign."""
    if hasattr(producer, "resolve_neg") and producer.is_neg():
        raise bad_input(BufferError, "from_dlpack: the tensor is a negated view; use resolve_neg()")


def borrow_cuda_array(queue: Queue, producer: Any) -> Imported:
    """Does what `borrow` does, through `__cuda_array_interface__`."""
    with blaming_the_producer():
        interface = producer.__cuda_array_interface__
        (address, read_only), shape = interface["data"], as_shape(interface["shape"])
        kind = interface["typestr"]
        dtype = as_dtype(interface.get("descr", kind) if "V" in kind else kind)
        strides, stream = tuple(interface.get("strides") or ()), interface.get("stream")
        if interface.get("mask") is not None or not np.dtype(kind).isnative:
            raise ArgumentError("the tensor has a mask, or its bytes are in the wrong order")
    queue.check()
    interop = queue.driver.interop
    address = as_address(address, "the tensor's data") if math.prod(shape) else 0
    if interop is None or (address and not interop.holds(address)):
        raise ArgumentError(
            f"the tensor is CUDA memory that does not lie on {queue.name}; use its own device"
        )
    if read_only:
        raise _read_only()
    _check_contiguous(shape, strides, dtype.itemsize)
    if stream is not None and not interop.follow(as_address(stream)) and not queue.capture():
        raise StateError("the tensor's stream is capturing a graph; join it with on_stream")
    return Imported(Memory(queue, holding(queue, producer), borrowed=True), address, shape, dtype)


def peek(producer: Any) -> tuple[object, ...]:
    """Returns where a tensor's elements lie and their type, without any order or check."""
    if not hasattr(producer, "__dlpack__"):
        with blaming_the_producer():
            interface = producer.__cuda_array_interface__
            return tuple([repr(interface.get(k)) for k in ("data", "shape", "strides", "typestr")])
    capsule = _ask(producer, NO_SYNC if _place_of(producer)[0] in DEFAULT_STREAMS else None)
    tensor, _ = open_capsule(capsule)
    return *_layout(tensor), tensor.code, tensor.bits


def holding(queue: Queue, *objects: object) -> Lease:
    """Returns a lease that keeps other libraries' objects alive while work may still use them."""
    release, interop = partial(list.clear, [*objects]), queue.driver.interop
    return Lease(queue, release if interop is None else partial(interop.shielded, release))


def _lacks_memory(producer: Any, end: int) -> bool:
    """PyTorch lets a storage shrink under its tensors, and exports them even so."""
    if not hasattr(producer, "untyped_storage"):
        return False
    storage = producer.untyped_storage()
    return bool(end > storage.data_ptr() + storage.nbytes())


def _place_of(producer: Any) -> tuple[int, ...]:
    with blaming_the_producer():
        return tuple(map(int, producer.__dlpack_device__()))


def _ask(producer: Any, stream: int | None) -> object:
    with blaming_the_producer():
        try:
            return producer.__dlpack__(stream=stream, max_version=VERSION)
        except TypeError:
            return producer.__dlpack__(stream=stream)


def _layout(tensor: DLTensor) -> tuple[int, Shape, Shape]:
    """Returns a tensor's address, its shape, and its strides if it gives any."""
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.ndim and tensor.strides else ()
    return tensor.data + tensor.byte_offset if math.prod(shape) else 0, shape, strides


def _read_only() -> ArgumentError:
    cure = "copy it with asarray if it is in host memory, and else with its own library"
    return bad_input(BufferError, f"from_dlpack: the tensor is read-only; {cure}")


@contextmanager
def blaming_the_producer() -> Iterator[None]:
    """Libraries refuse to export with errors of many classes, which callers can still catch."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise refusal(error, f"from_dlpack: {error}") from error


def _check_contiguous(shape: Shape, strides: Shape, unit: int) -> None:
    """`unit` is the stride from one element to the next."""
    if not strides or not math.prod(shape):
        return
    for axis, (length, stride) in enumerate(zip(shape, strides, strict=True)):
        if length != 1 and stride != unit * math.prod(shape[axis + 1 :]):
            raise bad_input(
                BufferError,
                f"from_dlpack: the tensor is not contiguous: shape {shape}, strides {strides}; "
                "pass a contiguous copy, as from tensor.contiguous()",
            )


def _dtype(tensor: DLTensor, bits: bool) -> DType:
    if (tensor.code, tensor.bits, tensor.lanes) == (BFLOAT, 16, 1):
        return np.dtype(np.uint16) if bits else bfloat16()
    if tensor.lanes == 1 and not tensor.bits % 8:
        with suppress(KeyError, TypeError):
            return np.dtype(f"{_KINDS[tensor.code]}{tensor.bits // 8}")
    raise bad_input(
        BufferError,
        f"from_dlpack: no dtype for DLPack type code {tensor.code} "
        f"with {tensor.bits} bits and {tensor.lanes} lanes; "
        "pass its bytes, as with tensor.view(torch.uint8)",
    )
