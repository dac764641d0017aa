"""The inside of a `Buffer`: where its bytes lie, and moving them to and from the host."""

from __future__ import annotations

import ctypes
from typing import Any, TypeAlias

import numpy as np

from devgraph.backend import StateError
from devgraph.runtime.claims import check_unclaimed
from devgraph.runtime.layout import DType, HostArray, Shape, Span
from devgraph.runtime.memory import Memory

PublicDevice: TypeAlias = Any
"""A `devgraph.Device`. It makes buffers and programs, so their modules cannot import it."""


class BufferCore:
    """What the other layers of devgraph see of a buffer. `Buffer` fills it in.

    Attributes:
        tail: The shape without its first axis, or None if there are no axes.
        is_view: Whether closing the buffer leaves its memory open for others.
    """

    __slots__ = ("device", "dtype", "is_view", "memory", "shape", "span", "tail")
    device: PublicDevice
    memory: Memory
    span: Span
    shape: Shape
    tail: Shape | None
    dtype: DType
    is_view: bool

    def check_open(self) -> None:
        if self.memory.lease is None:
            raise StateError(f"{self!r} is closed")

    def check_unclaimed(self, write: bool) -> None:
        """Raises if using the contents now would overtake work that is still being recorded."""
        address, nbytes, _, _ = self.span
        check_unclaimed(self.memory.queue.claims, address, address + nbytes, write)

    def numpy(self) -> HostArray:
        array = np.empty(self.shape, self.dtype)
        self.transfer(array, write=False)
        return array

    def transfer(self, host: HostArray, write: bool) -> None:
        """Copies `host` into the buffer, or the buffer into `host`, after all earlier work."""
        memory = self.memory
        queue = memory.queue
        address, nbytes, _, _ = self.span
        self.check_open()
        if queue.claims:
            self.check_unclaimed(write)
        # Waiting here, not in the backend's copy, frees the lock and lets Ctrl-C through.
        if not queue.synchronous:
            queue.synchronize()
        with queue.lock:
            queue.check()
            self.check_open()
            if not nbytes:
                return
            if memory.pinned:
                ends = (address, host.ctypes.data) if write else (host.ctypes.data, address)
                ctypes.memmove(*ends, nbytes)
            elif write:
                queue.driver.upload(address, host)
            else:
                queue.driver.download(host, address)

    def __repr__(self) -> str:
        place = "pinned for" if self.memory.pinned else "on"
        return f"<Buffer {self.dtype}{list(self.shape)} {place} {self.device.name}>"
