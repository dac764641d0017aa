"""Tensors where buffers are taken."""

from __future__ import annotations

import sys
from typing import Any

from devgraph.backend import ArgumentError, Error
from devgraph.runtime.arguments import ReadOnly, is_tensor
from devgraph.runtime.buffer import Buffer, wrap
from devgraph.runtime.queue import Queue
from devgraph.runtime.sharing import borrowing
from devgraph.runtime.sharing.homes import Guest, find_home


def share(queue: Queue, tensor: Any, before: Buffer | None = None) -> Buffer:
    """Returns a buffer over a tensor's memory as it is now: `before`, if that is still right."""
    if (buffer := share_plainly(queue, tensor, before)) is not None:
        return buffer
    if is_lazy(tensor):
        return tensor._lends_buffer(queue.device)  # type: ignore[no-any-return]  # noqa: SLF001
    home, torch = find_home(queue, tensor), _torch_of(tensor)
    try:
        if torch:
            memory, address, shape, dtype = _borrow_from_torch(queue, tensor, torch, home is None)
        elif hasattr(tensor, "__dlpack__"):
            memory, address, shape, dtype = borrowing.borrow(queue, tensor, in_order=home is None)
        else:
            memory, address, shape, dtype = borrowing.borrow_cuda_array(queue, tensor)
    except Error as error:
        error.args = (str(error).removeprefix("from_dlpack: "),)  # The user did not call that.
        raise
    if torch and type(tensor) in (torch.Tensor, torch.nn.Parameter) and (home or queue.synchronous):
        queue.torch_types[type(tensor), tensor.device, tensor.dtype] = dtype, home
    marks = id(tensor), address, shape, dtype
    if before is not None and _has_marks(before, marks):
        return before
    guest = Guest(queue, (memory.lease, tensor), borrowed=True)
    guest.home, guest.marks = home, marks
    return wrap(queue.device, guest, address, shape, dtype)


def _torch_of(tensor: object) -> Any:
    """Returns PyTorch's module if the tensor is one of its own."""
    torch = sys.modules.get("torch")
    return torch if isinstance(tensor, getattr(torch, "Tensor", ())) else None


def _borrow_from_torch(queue: Queue, tensor: Any, torch: Any, in_order: bool) -> borrowing.Imported:
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ArgumentError(
            "the tensor requires a gradient, and autograd cannot see this work; "
            "pass tensor.detach(), or do the work in a torch.autograd.Function"
        )
    with torch.cuda.device_of(tensor):  # PyTorch exports only from its current device.
        return borrowing.borrow(queue, tensor.detach(), in_order=in_order)


def layout_of(tensor: Any) -> tuple[object, ...]:
    """Returns where a tensor's elements lie and their type, without any order or check."""
    if not (torch := _torch_of(tensor)):
        return borrowing.peek(tensor)
    watched = tensor.requires_grad and torch.is_grad_enabled()
    with borrowing.blaming_the_producer():
        return tensor.data_ptr(), tuple(tensor.shape), tensor.stride(), str(tensor.dtype), watched


def share_plainly(queue: Queue, tensor: Any, before: Buffer | None) -> Buffer | None:
    """Does `share` for an ordinary PyTorch tensor, and returns None for anything else.

    DLPack takes many times as long as a replay, so this reads the tensor's own attributes, once
    DLPack has accepted its device and dtype. Whatever looks wrong is left for DLPack to refuse.
    """
    try:
        dtype, home = queue.torch_types[type(tensor), tensor.device, tensor.dtype]
        storage, address, shape = tensor.untyped_storage(), tensor.data_ptr(), tensor.shape
        if (
            not tensor.is_contiguous()
            or tensor.is_neg()
            or (dtype.kind == "c" and tensor.is_conj())
            or (tensor.requires_grad and sys.modules["torch"].is_grad_enabled())
        ):
            return None
    except Exception:
        return None
    marks = storage, address, shape, dtype  # A storage is equal only to itself.
    if before is not None and _has_marks(before, marks):
        return before
    nbytes = tensor.nbytes
    if not (address and nbytes) or address + nbytes > storage.data_ptr() + storage.nbytes():
        return None
    # The work is done, or PyTorch's stream follows it, before PyTorch can use the memory again.
    guest = Guest(queue, (storage,), borrowed=True)
    guest.home, guest.marks = home, marks
    span = address, nbytes, guest.serial, shape[0] if shape else 1
    return Buffer(queue.device, guest, span, tuple(shape), dtype, False)


def _has_marks(buffer: Buffer, marks: tuple[object, ...]) -> bool:
    core = buffer._core
    memory = core.memory
    return type(memory) is Guest and memory.marks == marks and not (core.is_view or buffer.closed)


def share_argument(queue: Queue, value: object) -> object:
    """Returns an argument with a buffer in place of its tensor, if it has one."""
    if type(value) is ReadOnly:
        return ReadOnly(share_argument(queue, value.buffer))
    return share(queue, value) if is_tensor(value) else value


def is_lazy(value: object) -> bool:
    return hasattr(type(value), "_lends_buffer")


def immutable_error() -> ArgumentError:
    return ArgumentError(
        "a lazy array is immutable, and this use may write to it; "
        "pass a buffer, or devgraph.read_only(array) if it is only read"
    )
