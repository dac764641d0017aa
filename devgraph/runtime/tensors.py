"""Tensors where buffers are taken: sharing them, and keeping in step with their libraries.

Any tensor is shared as `from_dlpack` shares it, which orders the device after its library, once.
PyTorch and CuPy also say which stream they are using, and a function that asks is a tensor's
*home*. Work on such tensors follows that stream, which then follows the work.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, TypeVar

from devgraph.backend import ArgumentError, StateError
from devgraph.runtime import borrowing
from devgraph.runtime.arguments import ReadOnly, is_tensor
from devgraph.runtime.buffer import Buffer, wrap
from devgraph.runtime.memory import Memory
from devgraph.runtime.queue import Queue

_T = TypeVar("_T")

Home = Callable[[], int]


class Guest(Memory):
    """The memory of a tensor that was given in place of a buffer."""

    __slots__ = ("home",)
    home: Home | None


def share(queue: Queue, tensor: Any, before: object = None) -> Buffer:
    """Returns a buffer over a tensor's memory as it is now, which may be the buffer `before`."""
    if (buffer := remembered(queue, tensor)) is not None:
        return buffer
    if is_lazy(tensor):
        return tensor.buffer  # type: ignore[no-any-return]
    torch = sys.modules.get("torch")
    if torch and type(tensor) in (torch.Tensor, torch.nn.Parameter):
        return _share_and_remember(queue, tensor, torch)
    buffer = _share(queue, tensor)
    if isinstance(before, Buffer) and _source(before) is tensor:
        old, new = before._core, buffer._core
        if (old.span[:2], old.shape, old.dtype) == (new.span[:2], new.shape, new.dtype):
            return before  # So no node is patched.
    return buffer


def remembered(queue: Queue, tensor: object) -> Buffer | None:
    """Returns the buffer of a PyTorch tensor that has been shared, and has not changed since."""
    if (known := queue.shared.get(id(tensor))) is not None:
        _, marks, buffer = known
        if marks == _marks(tensor) and buffer._core.memory.lease:
            return buffer  # type: ignore[no-any-return]
    return None


def share_argument(queue: Queue, value: object) -> object:
    """Returns an argument with a buffer in place of its tensor, if it has one."""
    if type(value) is ReadOnly:
        return ReadOnly(share_argument(queue, value.buffer))
    return share(queue, value) if is_tensor(value) else value


def _share(queue: Queue, tensor: Any) -> Buffer:
    home = _home(queue, tensor)
    if hasattr(tensor, "__dlpack__"):
        memory, *layout = borrowing.borrow(queue, tensor, in_order=home is None)
    else:
        memory, *layout = borrowing.borrow_cuda_array(queue, tensor)
    guest = Guest(queue, (memory.lease, tensor), borrowed=True)
    guest.home = home
    return wrap(queue.device, guest, *layout)  # type: ignore[arg-type]


def _source(buffer: Buffer) -> object:
    memory: Any = buffer._core.memory
    return memory.lease[1] if type(memory) is Guest and memory.lease else None  # type: ignore[index]


def _share_and_remember(queue: Queue, tensor: Any, torch: Any) -> Buffer:
    """DLPack takes many times as long as a replay, so a PyTorch tensor's buffer is used again.

    The buffer holds an alias of the tensor, so that the entry can go when the tensor does.
    """
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ArgumentError(
            "the tensor requires a gradient, and autograd cannot see this work; "
            "pass tensor.detach(), or do the work in a torch.autograd.Function"
        )
    with borrowing.blaming_the_producer():
        alias = tensor.detach()
    buffer = _share(queue, alias)
    forget = partial(queue.shared.pop, id(tensor))  # It is built in, so it can lose no interrupt.
    queue.shared[id(tensor)] = weakref.ref(tensor, forget), _marks(tensor), buffer
    return buffer


def _marks(tensor: Any) -> tuple[object, ...]:
    """Returns all that sharing a PyTorch tensor depends on. A storage is equal only to itself."""
    return (
        tensor.untyped_storage(),
        tensor.data_ptr(),
        tensor.shape,
        tensor.dtype,
        tensor.is_contiguous(),
        tensor.is_neg(),
        tensor.is_conj(),
        tensor.requires_grad and sys.modules["torch"].is_grad_enabled(),
    )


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
