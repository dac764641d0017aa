"""Keeping in step with the libraries whose tensors are used.

Sharing a tensor as `from_dlpack` does orders the device after its library, once. PyTorch and CuPy
also say which stream they are using, and a function that asks is a tensor's *home*. Work on such
tensors follows that stream, which then follows the work.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeVar

from devgraph.backend import StateError
from devgraph.runtime.arguments import ReadOnly
from devgraph.runtime.buffer import Buffer
from devgraph.runtime.memory import Memory
from devgraph.runtime.queue import Queue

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


def find_home(queue: Queue, tensor: object) -> Home | None:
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
            for stream in () if queue.forked else streams:  # A host step may have forked.
                driver.hand_over(stream)
