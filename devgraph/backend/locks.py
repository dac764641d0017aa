"""A lock that an interrupt cannot leave held. It is private to devgraph and its own backends."""

import sys
from _thread import RLock

if sys.version_info < (3, 14):
    ReentrantLock = RLock
else:

    class ReentrantLock(RLock):
        """Python 3.14 may raise an interrupt between a built-in `__enter__` and the `with` body.

        It then never calls `__exit__`. It looks for no interrupt after reading an attribute, or
        after a function written in Python returns, so this lock is taken by those two steps.
        """

        _taken = property(RLock.acquire)

        def __enter__(self) -> bool:
            return self._taken
