"""Eager copies, within one device or between any two."""

from __future__ import annotations

import numpy as np

from devgraph.backend import Error
from devgraph.runtime.arguments import check_copy_dtypes, copied_bytes
from devgraph.runtime.buffer import Buffer
from devgraph.runtime.events import Event
from devgraph.runtime.queue import Queue

_STAGE_BYTES = 32 << 20


def copy(queue: Queue, dest: Buffer, src: Buffer) -> None:
    """Copies in order with the work of `queue` and of both buffers' devices."""
    check_copy_dtypes(dest._dtype, src._dtype)
    to, source = dest._memory.queue, src._memory.queue
    if to is source is queue:
        _copy_within(dest, src)
        return
    dest._check_unclaimed(write=True)
    src._check_unclaimed(write=False)
    third = queue is not to and queue is not source
    if third:
        Event(queue)._precede(to)
    if to is source:
        _copy_within(dest, src)
    else:
        _copy_across(dest, src)
    if third:
        Event(to)._precede(queue)


def _copy_within(dest: Buffer, src: Buffer) -> None:
    queue = dest._memory.queue
    nbytes = copied_bytes(dest._dtype.itemsize, dest._span, src._span)
    with queue.lock:
        queue.check()
        dest._check_open()
        src._check_open()
        if nbytes:
            queue.driver.copy(dest._span[0], src._span[0], nbytes)


def _copy_across(dest: Buffer, src: Buffer) -> None:
    # Two devices' addresses say nothing about overlap, so only the sizes are compared.
    copied_bytes(dest._dtype.itemsize, (0, *dest._span[1:]), (0, *src._span[1:]))
    if not dest.nbytes or _copy_directly(dest, src):
        return
    into, out_of = dest.reshape(-1).view(np.uint8), src.reshape(-1).view(np.uint8)
    if src._memory.pinned:
        src._memory.queue.synchronize()
        into.write(np.asarray(out_of))
        return
    with src.device.pinned(min(src.nbytes, _STAGE_BYTES), np.uint8) as stage:
        for start in range(0, src.nbytes, _STAGE_BYTES):
            part = out_of[start : start + _STAGE_BYTES]
            _copy_within(stage[: part.size], part)
            src._memory.queue.synchronize()
            into[start : start + part.size].write(np.asarray(stage[: part.size]))


def _copy_directly(dest: Buffer, src: Buffer) -> bool:
    if dest._memory.pinned or src._memory.pinned or dest.device._backend != src.device._backend:
        return False
    to, source = dest._memory.queue, src._memory.queue
    # Held until the source's queue follows the copy, so that no free can overtake it.
    lease = src._memory.lease
    src._check_open()
    Event(source)._precede(to)
    try:
        with to.lock:
            dest._check_open()
            queued = to.driver.copy_from_peer(
                dest._span[0], source.driver, src._span[0], src.nbytes
            )
        if queued:
            Event(to)._precede(source)
    except Error:
        raise
    except BaseException:  # An interrupt, which may have come after the copy was queued.
        Event(to)._precede(source)
        raise
    del lease
    return queued
