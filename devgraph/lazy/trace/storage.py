"""The device memory behind evaluated arrays."""

from __future__ import annotations

import weakref
from collections import deque

from devgraph.lazy.trace.dtypes import DType
from devgraph.runtime import Buffer, Device

_blank = object.__new__


class Loan(weakref.ref["Storage"]):
    """A weak reference to the storage that holds it. Its callback returns the buffer to a pool.

    Python calls no callback for a weak reference that is itself part of a dead cycle. So a result
    that the cycle collector finds is never lent again, even if a finaliser still uses it, and its
    buffer is freed like any other.

    `buffer` is unset in a loan whose making was interrupted.
    """

    __slots__ = ("buffer",)
    buffer: Buffer


class Storage:
    """A flat buffer, shared by an array and its views. It is dropped when the last of them is."""

    # Defaults on the class keep `lend`, which every compiled call runs, short.
    base: Storage | None = None
    loan: Loan | None = None
    exposed = False
    """Whether someone else holds the buffer, and so might write to it."""

    def __init__(self, buffer: Buffer, base: Storage | None = None) -> None:
        self.buffer = buffer
        self.base = base

    def window(self, start: int, stop: int) -> Storage:
        if stop - start == self.buffer.size:
            return self
        return Storage(self.buffer[start:stop], base=self.base or self)

    @property
    def may_change(self) -> bool:
        return (self.base or self).exposed

    def expose(self) -> Buffer:
        """The buffer, for a holder that we cannot track: it is never used for another result."""
        whole = self.base or self
        whole.loan, whole.exposed = None, True
        return self.buffer


def lend(pool: deque[Loan], device: Device, size: int, dtype: DType) -> Storage:
    """Storage with a buffer from `pool` or a new one, which goes there once no array uses it."""
    try:
        buffer = pool.pop().buffer
    except (IndexError, AttributeError):  # No spare is left, or this one has no buffer.
        buffer = device.empty(size, dtype)
    storage = _blank(Storage)
    # Work in flight may still read the buffer then. Its next writer queues behind that work.
    storage.loan = loan = Loan(storage, pool.append)
    storage.buffer = loan.buffer = buffer
    return storage
