"""Finalisers that cannot lose an interrupt.

Python discards whatever a finaliser raises, and any Python code in the main thread may raise
KeyboardInterrupt. So these finalisers are made of built-in callables alone, and leave their Python
work for the interpreter to run once the finaliser is over.
"""

from __future__ import annotations

import ctypes
import sys
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from operator import call, methodcaller

from devgraph.backend import CleanupWarning

_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)
_IS_TRUE = ctypes.cast(ctypes.pythonapi.PyObject_IsTrue, ctypes.c_void_p)


def in_turn(*steps: Callable[[], object]) -> Callable[[], object]:
    """Returns a built-in callable, good for one use, that calls each of `steps`."""
    return partial(list, map(call, steps))


def deferred(work: Callable[[], None]) -> Callable[[], object]:
    """Returns a built-in callable by which a finaliser has `work` done. Keep it for good.

    The main thread does the work where it would next run a signal's handler, which is at its next
    call or turn of a loop, and what the work raises comes out there. Python drops such requests
    beyond a few dozen at a time. Other threads get no interrupts, and do the work at once.
    """
    return partial(methodcaller("request", _PendingCall(work)), _THREAD)


class _PendingCall:
    """Does its work when tested for truth.

    A pending call is a C function that returns 0, or -1 with an exception. A ctypes callback would
    discard the exception, so the function is `PyObject_IsTrue` and this is its argument.
    """

    def __init__(self, work: Callable[[], None]) -> None:
        self.work = work
        # At exit, the module's own names may be gone.
        self._tracer, self._profiler = sys.gettrace, sys.getprofile
        self._shared = _THREAD, _WAITING, _REQUEST

    def __bool__(self) -> bool:
        try:
            if self._tracer() or self._profiler():
                self._work_in_turn()
            else:
                self.work()
        except CleanupWarning as warning:  # Warnings are errors, but this is not the caller's.
            _Unraisable(warning)
        return False

    def _work_in_turn(self) -> None:
        """Under a tracer or a profiler, Python 3.11 spins if one pending call asks for another."""
        thread, waiting, request = self._shared
        try:
            thread.request = waiting.append
            waiting.append(self)
            while waiting:
                waiting.popleft().work()
        finally:
            thread.request = request


class _Unraisable:
    """Hands an exception to `sys.unraisablehook`, as a finaliser that raised it would."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __del__(self) -> None:
        raise self._error


class _PerThread(threading.local):
    def __init__(self) -> None:
        in_main = threading.get_ident() == threading.main_thread().ident
        self.request: Callable[[_PendingCall], object] = (
            _REQUEST if in_main else methodcaller("work")
        )


_REQUEST = partial(_add_pending_call, _IS_TRUE)
_WAITING: deque[_PendingCall] = deque()
_THREAD = _PerThread()
