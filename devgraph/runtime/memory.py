"""Allocations, and who keeps them alive."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import attrgetter

from devgraph.backend import OutOfMemoryError
from devgraph.runtime.pool import Pool, block_size
from devgraph.runtime.queue import Queue

_serials = itertools.count(1)

hide_from_collector = ctypes.PYFUNCTYPE(None, ctypes.py_object)(
    ("PyObject_GC_UnTrack", ctypes.pythonapi)
)
"""Takes an instance of a Python class out of the cycle collector's sight.

The collector runs the finalisers of a dead cycle in any order, and one of them may still use the
other objects in it, or keep them for good. A hidden object is finalised only when its last
reference is really gone, and all that it holds counts as alive until then. So it must hold nothing
that leads back to itself.
"""


class Lease:
    """The one owner of an allocation, a program or an instantiation. All others hold the lease.

    It calls `release` when the last holder is gone and the device's earlier work has finished.
    If that call is interrupted it is not made again, since a leak is better than a double free.
    """

    __slots__ = ("__weakref__", "_finaliser")
    __del__ = property(attrgetter("_finaliser"))  # A method would be Python code.

    def __init__(self, queue: Queue, release: Callable[[], object], nbytes: int = 0) -> None:
        self._finaliser = queue.finaliser(release, nbytes)
        hide_from_collector(self)


class Block(Lease):
    """The lease of device memory that goes to the queue's pool when its last holder is gone."""

    __slots__ = ("_address", "_size")

    def __init__(self, pool: Pool, address: int, size: int) -> None:
        self._address, self._size = address, size
        self._finaliser = pool.finaliser(address, size)
        hide_from_collector(self)

    def bypass_pool(self, queue: Queue) -> None:
        """Has the memory freed instead."""
        self._finaliser = queue.finaliser(partial(queue.driver.free, self._address), self._size)


class Memory:
    """One allocation, shared by a buffer and its views.

    Attributes:
        lease: Keeps the bytes alive; None once closed. Exports hold it too, so closing a buffer
            never pulls memory from under a NumPy view or another library's tensor.
        serial: Never used twice. It is negative for borrowed memory, which may overlap any other.
        bound: How many graphs' parameters are bound to it. It may be too high, but never too low.
        fixed: Whether a graph has ever used it other than through a parameter.
    """

    __slots__ = ("bound", "fixed", "lease", "pinned", "queue", "serial")

    def __init__(
        self, queue: Queue, lease: object | None, *, pinned: bool = False, borrowed: bool = False
    ) -> None:
        self.queue = queue
        self.lease = lease
        self.pinned = pinned
        self.serial = -next(_serials) if borrowed else next(_serials)
        self.bound, self.fixed = 0, False

    def bypass_pool(self) -> None:
        """Has the memory go back to the driver in the end, and not to another buffer."""
        if type(lease := self.lease) is Block:
            lease.bypass_pool(self.queue)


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
    if queue.pending:
        queue.reap()
    pool = queue.pool
    if pool is not None and not pinned and (size := block_size(nbytes)) <= pool.limit:
        with suppress(OutOfMemoryError):  # The exact size may still fit.
            address = pool.take(size) or _ask_driver(queue, driver.allocate, size)
            return Memory(queue, Block(pool, address, size)), address
    address = _ask_driver(queue, driver.allocate_pinned if pinned else driver.allocate, nbytes)
    lease = Lease(queue, partial(driver.free, address), nbytes)
    return Memory(queue, lease, pinned=pinned), address


def _ask_driver(queue: Queue, take: Callable[[int], int], nbytes: int) -> int:
    if queue.pending:
        queue.make_room()
    try:
        with queue.lock:
            return take(nbytes)
    except OutOfMemoryError:
        queue.give_back()
        with queue.lock:
            return take(nbytes)
