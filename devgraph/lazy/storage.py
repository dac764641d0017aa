"""The device memory behind evaluated arrays."""

from __future__ import annotations

from collections import deque

from devgraph.runtime import Buffer


class Storage:
    """A flat buffer. Arrays and their views hold this, so its end shows that none is left."""

    __slots__ = ("base", "buffer", "pool")

    def __init__(
        self, buffer: Buffer, pool: deque[Buffer] | None = None, base: Storage | None = None
    ) -> None:
        self.buffer = buffer
        self.pool = pool
        self.base = base

    def window(self, start: int, stop: int) -> Storage:
        if stop - start == self.buffer.size:
            return self
        return Storage(self.buffer[start:stop], base=self.base or self)

    def expose(self) -> Buffer:
        """The buffer, for a holder that we cannot track: it is never used for another result."""
        (self.base or self).pool = None
        return self.buffer

    def __del__(self) -> None:
        # Work in flight may still read the buffer. Its next writer queues behind that work.
        if self.pool is not None:
            self.pool.append(self.buffer)
