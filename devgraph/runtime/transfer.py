"""Eager copies, within one device or between any two."""

from __future__ import annotations

import numpy as np

from devgraph.backend import Error, StateError
from devgraph.runtime.arguments import check_copy_dtypes, copied_bytes
from devgraph.runtime.buffer import Buffer
from devgraph.runtime.buffer_core import BufferCore
from devgraph.runtime.events import Mark
from devgraph.runtime.queue import Queue

_STAGE_BYTES = 32 << 20


def copy(queue: Queue, dest: Buffer, src: Buffer) -> None:
    """Copies in order with the work of `queue` and of both buffers' devices."""
    check_copy_dtypes(dest._core.dtype, src._core.dtype)
    to, source = dest._core.memory.queue, src._core.memory.queue
    if to is source is queue:
        _copy_within(dest._core, src._core)
        return
    if queue.capture() or to.capture() or source.capture():
        raise StateError("a stream is capturing a graph, which a copy between devices cannot join")
    dest._core.check_unclaimed(write=True)
    src._core.check_unclaimed(write=False)
    third = queue is not to and queue is not source
    if third:
        Mark(queue).precede(to)
    if to is source:
        _copy_within(dest._core, src._core)
    else:
        _copy_across(dest, src)
    if third:
        Mark(to).precede(queue)


def _copy_within(dest: BufferCore, src: BufferCore) -> None:
    queue = dest.memory.queue
    nbytes = copied_bytes(dest.dtype.itemsize, dest.span, src.span)
    (to, _, _, _), (source, _, _, _) = dest.span, src.span
    with queue.lock:
        queue.check()
        dest.check_open()
        src.check_open()
        if nbytes:
            queue.driver.copy(to, source, nbytes)


def _copy_across(dest: Buffer, src: Buffer) -> None:
    # Two devices' addresses say nothing about overlap, so only the sizes are compared.
    copied_bytes(dest.dtype.itemsize, (0, dest.nbytes, 0, 0), (0, src.nbytes, 0, 0))
    if not dest.nbytes or _copy_directly(dest._core, src._core):
        return
    into, out_of = dest.reshape(-1).view(np.uint8), src.reshape(-1).view(np.uint8)
    if src._core.memory.pinned:
        src._core.memory.queue.synchronize()
        into.write(np.asarray(out_of))
        return
    with src.device.pinned(min(src.nbytes, _STAGE_BYTES), np.uint8) as stage:
        for start in range(0, src.nbytes, _STAGE_BYTES):
            part = out_of[start : start + _STAGE_BYTES]
            _copy_within(stage[: part.size]._core, part._core)
            src._core.memory.queue.synchronize()
            into[start : start + part.size].write(np.asarray(stage[: part.size]))


def _copy_directly(dest: BufferCore, src: BufferCore) -> bool:
    if (
        dest.memory.pinned
        or src.memory.pinned
        or dest.device._core.family != src.device._core.family
    ):
        return False
    to, source = dest.memory.queue, src.memory.queue
    (into, _, _, _), (out_of, nbytes, _, _) = dest.span, src.span
    # Held until the source's queue follows the copy, so that no free can overtake it.
    lease = src.memory.lease
    src.check_open()
    Mark(source).precede(to)
    try:
        with to.lock:
            dest.check_open()
            queued = to.driver.copy_from_peer(into, source.driver, out_of, nbytes)
        if queued:
            Mark(to).precede(source)
    except Error:
        raise
    except BaseException:  # An interrupt, which may have come after the copy was queued.
        Mark(to).precede(source)
        raise
    del lease
    return queued
