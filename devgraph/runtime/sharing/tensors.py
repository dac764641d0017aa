"""Tensors where buffers are taken: sharing them, and keeping in step with their libraries.

Any tensor is shared as `from_dlpack` shares it, which orders the device after its library, once.
PyTorch and CuPy also say which stream they are using, and a function that asks is a tensor's
*home*. Work on such tensors follows that stream, which then follows the work.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, TypeVar

from devgraph.backend import ArgumentError, StateError
from devgraph.runtime.arguments import ReadOnly, is_tensor
from devgraph.runtime.buffer import Buffer, wrap
from devgraph.runtime.memory import Lease, Memory
from devgraph.runtime.queue import Queue
from devgraph.runtime.sharing import borrowing

_T = TypeVar("_T")

Home = Callable[[], int]


class Guest(Memory):
    """The memory of a tensor that was given in place of a buffer.

    Attributes:
        marks: All that its buffer was made from. A tensor with equal marks needs no new one.
    """

    __slots__ = ("home", "marks")
    home: Home | None
    marks: tuple[object, ...]


def share(queue: Queue, tensor: Any, before: Buffer | None = None) -> Buffer:
    """Returns a buffer over a tensor's memory as it is now: `before`, if that is still right."""
    if (buffer := share_plainly(queue, tensor, before)) is not None:
        return buffer
    if is_lazy(tensor):
        return tensor.buffer  # type: ignore[no-any-return]
    torch, given = sys.modules.get("torch"), tensor
    if torch and isinstance(tensor, torch.Tensor):
        if tensor.requires_grad and torch.is_grad_enabled():
            raise ArgumentError(
                "the tensor requires a gradient, and autograd cannot see this work; "
                "pass tensor.detach(), or do the work in a torch.autograd.Function"
            )
        tensor = tensor.detach()
    home = _home(queue, tensor)
    if hasattr(tensor, "__dlpack__"):
        memory, address, shape, dtype = borrowing.borrow(queue, tensor, in_order=home is None)
    else:
        memory, address, shape, dtype = borrowing.borrow_cuda_array(queue, tensor)
    if torch and type(given) in (torch.Tensor, torch.nn.Parameter):
        queue.torch_types[type(given), given.device, given.dtype] = dtype, home
    marks = id(given), address, shape, dtype
    if before is not None and _has_marks(before, marks):
        return before
    guest = Guest(queue, (memory.lease, given), borrowed=True)
    guest.home, guest.marks = home, marks
    return wrap(queue.device, guest, address, shape, dtype)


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
    if not 0 < nbytes <= storage.nbytes() or not address:
        return None
    lease = storage if queue.synchronous else Lease(queue, partial(list.clear, [storage]))
    guest = Guest(queue, (lease,), borrowed=True)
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


def _home(queue: Queue, tensor: object) -> Home | None:
    if queue.driver.interop is None or (place := queue.driver.info.dlpack) is None:
        return None
    for name, kind in (("torch", "Tensor"), ("cupy", "ndarray")):
        if isinstance(tensor, getattr(sys.modules.get(name), kind, ())):
            queue.has_guests = True
            return _current_stream(name, place[1])
    return None


@cache
def _current_stream(name: str, index: int) -> Home:
    library: Any = sys.modules[name]
    if name == "cupy":
        return lambda: int(library.cuda.get_current_stream(index).ptr)
    # Triton asks in this way too. The public call makes an object, and takes many times as long.
    return lambda: int(library._C._cuda_getCurrentRawStream(index))  # noqa: SLF001


def home_of(value: object) -> Home | None:
    buffer = value.buffer if type(value) is ReadOnly else value
    memory = buffer._core.memory if type(buffer) is Buffer else None
    return memory.home if type(memory) is Guest else None


def homes_of(values: Iterable[object]) -> set[Home]:
    return set(filter(None, map(home_of, values)))


def in_step(queue: Queue, homes: Iterable[Home], work: Callable[..., _T], *args: object) -> _T:
    """Returns `work(*args)`, whose work takes its place on each library's current stream.

    If one of those streams is capturing, the work joins that capture.
    """
    driver, streams = queue.driver, {home() for home in homes}
    if not streams or driver.interop is None:
        return work(*args)
    queue.check()
    if capturing := [stream for stream in streams if not driver.interop.follow(stream)]:
        if len(capturing) > 1:
            raise StateError("the tensors' libraries are capturing on different streams")
        with queue.borrowing(driver.on_stream(capturing[0])):
            return work(*args)
    try:
        return work(*args)
    finally:
        with queue.lock:
            for stream in streams:
                driver.hand_over(stream)
