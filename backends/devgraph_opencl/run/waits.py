"""Waiting for the driver's events, in ways that Ctrl-C can end.

The driver's own wait sleeps and wakes at once, but holds Ctrl-C back. So a short wait spins, and
in a longer one another thread waits in the driver while the caller sleeps on a lock.
"""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

import pyopencl as cl

from devgraph.backend import POLL
from devgraph_opencl import api

SPIN_SECONDS = 0.002
_MAX_PENALTY = 256

_Job = tuple[Callable[[], int], "SimpleQueue[int]"]
# The inbox of each thread that is free. One whose caller was interrupted stays busy for a while.
_free_threads: list[SimpleQueue[_Job]] = []


def poll_rows(event: int, state: ctypes.c_int32) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Returns two rows that spin on an event. The second has a positive status if time ran out."""
    address = ctypes.addressof(state)
    ask = api.EVENT_INFO, event, cl.event_info.COMMAND_EXECUTION_STATUS, 4, address, 0
    return ask, (POLL, address, int(SPIN_SECONDS * 1e9))


class Pacer:
    """Decides whether a wait spins before it sleeps.

    Spinning is the fastest way to wait on an idle machine. On a busy one it offers the core to
    other programs, which keep it for milliseconds after the work has ended.

    Attributes:
        sleeps: How many of the next waits should not spin. Each of them counts it down.
    """

    def __init__(self) -> None:
        self.sleeps = 0
        self._penalty = 0

    def spun(self, seconds: float) -> None:
        """Notes how long a successful spin took. If that is past its limit, it lost its core."""
        if seconds > SPIN_SECONDS:
            self.sleeps = self._penalty = min(4 * self._penalty or 4, _MAX_PENALTY)
        elif self._penalty:
            self._penalty = self._penalty * 3 // 4


def interruptibly(wait: Callable[[], int]) -> int:
    """Returns the status of a driver call that blocks. After Ctrl-C, the call goes on unseen."""
    # Only the main thread gets Ctrl-C, and no other runs once Python is shutting down.
    if sys.is_finalizing() or threading.current_thread() is not threading.main_thread():
        return wait()
    if _free_threads:
        inbox = _free_threads.pop()
    else:
        inbox = SimpleQueue()
        try:
            threading.Thread(target=_serve, args=[inbox], name="devgraph wait", daemon=True).start()
        except RuntimeError:  # Python 3.12 starts no thread once the program is exiting.
            return wait()
    reply: SimpleQueue[int] = SimpleQueue()
    inbox.put((wait, reply))
    while True:
        # A signal that lands on another thread does not wake this one, so it looks now and then.
        with suppress(Empty):
            return reply.get(timeout=0.1)


def _serve(inbox: SimpleQueue[_Job]) -> None:
    while True:
        wait, reply = inbox.get()
        status = wait()
        del wait  # It holds the event.
        _free_threads.append(inbox)
        reply.put(status)
