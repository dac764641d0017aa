"""The memory of a stored graph, which is moved in chunks so that it is never held twice.

A *region* is a run of bytes that overlapping buffers cover together. Each is stored once, and
becomes one allocation, so the buffers overlap again in the same way. The rest of the allocation
that they came from is not stored.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import IO

import numpy as np

from devgraph.builder.stored.archive import CHUNK_BYTES
from devgraph.runtime import Buffer
from devgraph.runtime.buffer import view_of, wrap
from devgraph.runtime.layout import DType, HostArray, Shape, Span

ALIGNMENT = 128
"""Every backend's allocations have it, so a region can keep its address modulo this."""

BYTE = np.dtype(np.uint8)


@dataclass(eq=False, slots=True)
class Region:
    """`parts` are views of bytes that cover it in order. It is `pinned` if all of them are."""

    start: int
    nbytes: int = 0
    pinned: bool = True
    parts: list[Buffer] = field(default_factory=list)

    def chunks(self) -> Iterator[HostArray]:
        return (chunk.numpy() for part in self.parts for chunk in chunks_of(part))


class Regions:
    """Goes by addresses, since two borrowed buffers can overlap with no allocation in common."""

    def __init__(self, buffers: Iterable[Buffer]) -> None:
        self.all: list[Region] = []
        end = -1
        for buffer in sorted(buffers, key=attrgetter("_core.span")):
            address, nbytes, _, _ = buffer._core.span
            if not nbytes:
                continue
            if address >= end:
                self.all.append(Region(end := address))
            region = self.all[-1]
            region.pinned &= buffer._core.memory.pinned
            if (more := address + nbytes - end) > 0:
                region.parts.append(part_of(buffer, nbytes - more, (more,), BYTE))
                region.nbytes, end = region.nbytes + more, end + more

    def holding(self, span: Span) -> Region | None:
        address, nbytes, _, _ = span
        if not nbytes or not (after := bisect_right(self.all, address, key=attrgetter("start"))):
            return None
        region = self.all[after - 1]
        return region if address + nbytes <= region.start + region.nbytes else None


def part_of(base: Buffer, offset: int, shape: Shape, dtype: DType) -> Buffer:
    """Returns a view from `offset` bytes into `base`. If that is all of it, it can close it."""
    address, room, serial, _ = base._core.span
    part = wrap(base.device, base._core.memory, address + offset, shape, dtype)
    if offset + part.nbytes > room:
        raise ValueError("a buffer reaches past the memory that it lies in")
    if part.nbytes == room and not base._core.is_view:
        return part
    return view_of(base, (address + offset, part.nbytes, serial, 0), shape, dtype)


def chunks_of(flat: Buffer) -> Iterator[Buffer]:
    return (flat[start : start + CHUNK_BYTES] for start in range(0, len(flat), CHUNK_BYTES))


def fill(flat: Buffer, member: IO[bytes]) -> None:
    for chunk in chunks_of(flat):
        if len(data := member.read(len(chunk))) != len(chunk):
            raise ValueError("the contents of its buffers are cut short")
        chunk.write(np.frombuffer(data, BYTE))
