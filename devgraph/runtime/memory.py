"""Allocations, and who keeps them alive."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Callable
from functools import partial
from typing import Protocol

from devgraph.backend import OutOfMemoryError
from devgraph.runtime.queue import Queue

_serials = itertools.count(1)


class Lease:
    """Calls `release` when the last holder is gone and the device's earlier work has finished."""

    __slots__ = ("__weakref__", "_nbytes", "_queue", "_release")

    def __init__(self, queue: Queue, release: Callable[[], object], nbytes: int = 0) -> None:
        self._queue = queue
        self._release = release
        self._nbytes = nbytes

    def __del__(self) -> None:
        self._queue.release_later(self._release, self._nbytes)


class Watcher(Protocol):
    """Something with a say in host access to an allocation."""

    def __call__(self, address: int, nbytes: int, write: bool) -> None:
        """Raises if the host may not read, or write, this range now."""


class Memory:
    """One allocation, shared by a buffer and its views.

    Attributes:
        lease: Keeps the bytes alive; None once closed. Exports hold it too, so closing a buffer
            never pulls memory from under a NumPy view or another library's tensor.
        serial: Never used twice. It is negative for borrowed memory, which may overlap any other.
        bound: Whether a graph has ever used it.
        fixed: Whether one has used it other than through a parameter.
    """

    __slots__ = ("bound", "fixed", "lease", "pinned", "queue", "serial", "watchers")

    def __init__(
        self, queue: Queue, lease: object | None, *, pinned: bool = False, borrowed: bool = False
    ) -> None:
        self.queue = queue
        self.lease = lease
        self.pinned = pinned
        self.serial = -next(_serials) if borrowed else next(_serials)
        self.bound = self.fixed = False
        self.watchers: tuple[Watcher, ...] = ()


def allocate(queue: Queue, nbytes: int, pinned: bool) -> tuple[Memory, int]:
    """Returns new memory and its address, which is 0 for no bytes."""
    queue.check()
    if not nbytes:
        return Memory(queue, (), pinned=pinned), 0
    driver = queue.driver
    if nbytes > driver.info.max_alloc_bytes:
        raise OutOfMemoryError(
            f"{queue.name}: cannot allocate {nbytes:,} bytes; "
            f"the limit for one buffer is {driver.info.max_alloc_bytes:,}"
        )
    take = driver.allocate_pinned if pinned else driver.allocate
    queue.make_room()
    try:
        with queue.lock:
            address = take(nbytes)
    except OutOfMemoryError:
        gc.collect()
        queue.synchronize()
        with queue.lock:
            address = take(nbytes)
    lease = Lease(queue, partial(driver.free, address), nbytes)
    return Memory(queue, lease, pinned=pinned), address
