"""Addresses for `cl_mem` objects, which have none of their own."""

from __future__ import annotations

from bisect import bisect_right, insort
from typing import NamedTuple

import pyopencl as cl

from devgraph_opencl import api
from devgraph_opencl.run.queues import OpenCLQueue

_FIRST_ADDRESS = 1 << 60  # Above the 57 bits of any host pointer.
_ALIGN = 128


class _Mapping(NamedTuple):
    mem: int
    pointer: int


class OpenCLAllocation:
    """Device memory, or pinned memory with the device memory that its copies may pass through.

    Attributes:
        mem: The `cl_mem` that commands use. For pinned memory it is 0 until `OpenCLMemory.staging`.
        mapping: For pinned memory, the `cl_mem` that backs it and the pointer it is mapped at.
    """

    __slots__ = ("mapping", "mem", "nbytes", "start")

    def __init__(self, start: int, nbytes: int, mem: int, mapping: _Mapping | None = None) -> None:
        self.start = start
        self.nbytes = nbytes
        self.mem = mem
        self.mapping = mapping


def is_pinned(address: int) -> bool:
    return 0 < address < _FIRST_ADDRESS


class OpenCLMemory:
    """A device's allocations. A synthetic address is never handed out twice."""

    def __init__(self, queue: OpenCLQueue) -> None:
        self._queue = queue
        self._next = _FIRST_ADDRESS
        self._starts = [0]
        self._allocations = {0: OpenCLAllocation(0, 0, 0)}

    def allocate(self, nbytes: int) -> int:
        allocation = OpenCLAllocation(self._next, nbytes, self._create(nbytes))
        self._next += (nbytes // _ALIGN + 1) * _ALIGN
        return self._add(allocation)

    def allocate_pinned(self, nbytes: int) -> int:
        size = nbytes + _ALIGN
        mem = self._create(size, cl.mem_flags.ALLOC_HOST_PTR)
        access = cl.map_flags.READ | cl.map_flags.WRITE
        try:
            # On the main queue, mapping would wait for all earlier work.
            pointer = api.map_buffer(self._queue.lane(1), mem, True, access, 0, size, 0, None, None)
        except BaseException:
            api.release_buffer(mem)
            raise
        return self._add(
            OpenCLAllocation(pointer + -pointer % _ALIGN, nbytes, 0, _Mapping(mem, pointer))
        )

    def free(self, address: int) -> None:
        del self._starts[bisect_right(self._starts, address) - 1]
        allocation = self._allocations.pop(address)
        if allocation.mem:
            api.release_buffer(allocation.mem)
        if allocation.mapping:
            api.unmap_buffer(self._queue.lane(1), *allocation.mapping, 0, None, None)
            api.flush(self._queue.lane(1))
            api.release_buffer(allocation.mapping.mem)

    def locate(self, address: int) -> tuple[int, int]:
        """Returns the `cl_mem` and the byte offset of a device address; zeros for null."""
        if whole := self._allocations.get(address):
            return whole.mem, 0
        allocation = self._around(address)
        return allocation.mem, address - allocation.start

    def staging(self, address: int) -> tuple[int, int]:
        """Like `locate`, but for pinned memory gives the same place in a device buffer of its size.

        OpenCL has no host-to-host copy, so such a copy passes through that staging buffer of its
        destination. Two copies that may run side by side then never share any of its bytes.
        """
        allocation = self._around(address)
        if allocation.mapping and not allocation.mem:
            allocation.mem = self._create(allocation.nbytes)
        return allocation.mem, address - allocation.start

    def _around(self, address: int) -> OpenCLAllocation:
        return self._allocations[self._starts[bisect_right(self._starts, address) - 1]]

    def _create(self, nbytes: int, flags: int = 0) -> int:
        return api.create_buffer(self._queue.context, cl.mem_flags.READ_WRITE | flags, nbytes, None)

    def _add(self, allocation: OpenCLAllocation) -> int:
        self._allocations[allocation.start] = allocation
        insort(self._starts, allocation.start)
        return allocation.start
