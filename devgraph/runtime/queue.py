"""A device's one queue: its lock, the release of what queued work may still use, fork and exit."""

from __future__ import annotations

import atexit
import ctypes
import gc
import os
import sys
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar

from devgraph import backend
from devgraph.backend import CleanupWarning, Error, Fence, OutOfMemoryError, StateError
from devgraph.backend.locks import ReentrantLock
from devgraph.runtime.claims import Claims
from devgraph.runtime.finalisers import deferred, in_turn
from devgraph.runtime.pool import Pool

_T = TypeVar("_T")
# Allocating waits for the device once this much dropped memory is still in use.
_MAX_PENDING_BYTES = 256 << 20
_EXIT_LOCK_SECONDS = 2.0


class Queue:
    """Serialises the calls to one backend device.

    The queue is in order, so one fence placed after an object is dropped covers all its uses, and
    launches need no bookkeeping of their own. An interrupt at any line may delay a release or lose
    the one in progress, but never brings one forward and never leaves the lock held.

    Attributes:
        epoch: Changes when graphs must look again at whether they can run.
        fixed_epoch: Changes when that includes their buffers that are not parameters.
        pending: What is dropped and not yet released, oldest first, with its size in bytes.
            Finalisers add to it without the lock.
        forked: Whether this process is a child of the one that opened the device.
        claims: What each recording context that is at work on this device will touch.
        replays: The replays that have yet to queue some of their work, and may have let go of the
            lock. Each has a function that lists the leases of its memory, and a list to hold them.
        pool: Keeps dropped memory for use again, if the backend asks for that.
        borrowers: Has a token for each `on_stream` block that any thread is in.
        captured: Keeps alive what the graphs that other libraries have captured may use.
        torch_types: The dtype and home for each class, device and dtype of PyTorch tensor so far.
        has_guests: Whether any tensor has had a home. `sharing/homes.py` defines that.
        adopted: The foreign graphs that nodes share, by their handles.
        device: The `devgraph.Device`.
    """

    device: Any

    def __init__(self, name: str, driver: backend.Device) -> None:
        self.name = name
        self.driver = driver
        self.synchronous = driver.info.synchronous
        self._make_lock()
        self.epoch = self.fixed_epoch = 0
        self.pending: deque[tuple[Callable[[], object], int]] = deque()
        self.claims: set[weakref.ref[Claims]] = set()
        self.replays: dict[object, tuple[Callable[[], list[object]], list[object]]] = {}
        limit = driver.info.cache_bytes
        self.pool = Pool(limit, self._free_later) if limit else None
        self.borrowers: set[object] = set()
        self.captured: set[object] = set()
        self.torch_types: dict[object, tuple[Any, Any]] = {}
        self.has_guests = False
        self.adopted: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()
        self._pending_bytes = 0
        self._uncounted_sizes: deque[int] = deque()  # Finalisers cannot add to `_pending_bytes`.
        self._reap_soon = deferred(self.reap)
        self._released = 0
        self._fence: Fence | None = None
        self._fence_covers = 0
        self._failure: Error | None = None
        self.forked = False
        self._exiting = False
        atexit.register(self._at_exit)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def _make_lock(self) -> None:
        self.lock = ReentrantLock()
        # `threading.Condition` relies on this method too. There is no public way to ask.
        self._holds_lock: Callable[[], bool] = attrgetter("_is_owned")(self.lock)

    def check(self) -> None:
        """Raises in a forked child, where drivers hang."""
        if self.forked:
            raise StateError(
                f"{self.name} was opened before this process was forked, and drivers do not "
                "survive a fork. Use the 'spawn' start method: multiprocessing.get_context('spawn')"
            )

    def fence(self) -> Fence:
        with self.lock:
            self.check()
            return self.driver.fence()

    def synchronize(self) -> None:
        """Waits for all work so far, then releases what was dropped before."""
        if self.synchronous and not (self.pending or self.forked):
            with self.lock:  # Work that another thread is doing holds it.
                return
        with self.lock:
            self.check()
            covers = self._released + len(self.pending)
            fence = None if self.synchronous else self.driver.fence()
        if fence is not None:
            self._wait(fence)
        if self.pending or self._failure:
            with self.lock:
                self._release_until(covers)
                failure, self._failure = self._failure, None
            if failure:
                raise failure

    def _wait(self, fence: Fence) -> None:
        try:
            fence.wait()
        except Error as error:
            with self.lock:
                # The clean-up's fence would blame later work for the same failure.
                earlier, self._failure, self._fence = self._failure, None, None
            if earlier:
                raise earlier from error
            raise

    def protect_replays(self) -> None:
        """Keeps the memory of each unfinished replay until it ends. Call it before closing any."""
        for leases, held in self.replays.copy().values():
            if not held:
                held += leases()

    def make_room(self) -> None:
        """Waits before an allocation, if too much dropped memory is held up."""
        with self.lock:
            while self._uncounted_sizes:
                self._pending_bytes += self._uncounted_sizes.popleft()
        if self._pending_bytes > _MAX_PENDING_BYTES and not self.capture():
            self.synchronize()

    def give_back(self) -> None:
        """Frees all the memory that nothing uses. A thread whose work is captured cannot."""
        gc.collect()
        if self.capture():
            return
        self.synchronize()  # What this releases may hold blocks too.
        if self.pool:
            self.pool.shrink(0)
            self.synchronize()

    def with_room(self, work: Callable[..., _T], *args: object) -> _T:
        """Returns `work(*args)`, which has a second try if the device's memory runs out."""
        try:
            return work(*args)
        except OutOfMemoryError:
            if not (self.pool and (self.pool.nbytes or self.pending)):
                raise
        self.give_back()
        return work(*args)

    def _free_later(self, address: int, nbytes: int) -> None:
        self.finaliser(partial(self.driver.free, address), nbytes)()

    @contextmanager
    def borrowing(self, on_stream: AbstractContextManager[None]) -> Iterator[None]:
        """Runs a block inside the backend's `on_stream`."""
        token = object()
        try:
            self.borrowers.add(token)
            with on_stream:
                yield
        finally:
            self.borrowers.discard(token)

    def capture(self) -> Hashable | None:
        """Names the capture that this thread's work would join, if there is one."""
        interop = self.driver.interop
        return interop.capture() if self.borrowers and interop else None

    def finaliser(self, release: Callable[[], object], nbytes: int) -> Callable[[], object]:
        """Returns a finaliser, which has `release` called once the work before it has finished."""
        return in_turn(
            partial(self.pending.append, (release, nbytes)),
            partial(self._uncounted_sizes.append, nbytes),
            self._reap_soon,
        )

    def reap(self) -> None:
        """Releases what is known to be idle. It never waits. A failed release only warns."""
        # A finaliser can run in the middle of this thread's own call to the backend.
        if not self.pending or self.forked or self._exiting or self._holds_lock():
            return
        try:
            if self.lock.acquire(False):
                while self.pending and self._advance():
                    pass
        finally:
            # An interrupt can hide whether `acquire` succeeded. A second one could come in any call
            # made before `release`, so this neither asks first nor uses `suppress`.
            try:  # noqa: SIM105
                self.lock.release()
            except RuntimeError:
                pass

    def _advance(self) -> bool:
        """Releases one fence's worth, if that fence is done."""
        if self._fence is None:
            self._fence_covers = self._released + len(self.pending)
            if not self.synchronous:
                try:
                    self._fence = self.driver.fence()
                except Error:
                    return False
        try:
            if self._fence is not None and not self._fence.done():
                return False
        except Error as failure:
            # This may be the only report of failed work, so the next wait raises it.
            self._failure, self._fence = failure, None
            return False
        self._fence = None
        self._release_until(self._fence_covers)
        return True

    def _release_until(self, count: int) -> None:
        while self._released < count and self.pending:
            # Counted first: after an interrupt, too low a count would stretch a fence over an
            # entry that was dropped after it.
            self._released += 1
            release, nbytes = self.pending.popleft()
            self._pending_bytes -= nbytes
            try:
                release()
            except Error as error:
                warnings.warn(f"{self.name}: {error}", CleanupWarning, stacklevel=1)
        if not self.pending:
            self._pending_bytes = 0
            self._uncounted_sizes.clear()
            self._fence = None

    def _after_fork(self) -> None:
        self.forked = True
        self.epoch += 1
        self._make_lock()
        self._keep_forever()

    def _at_exit(self) -> None:
        self._exiting = True
        self._keep_forever()
        interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
        if self.forked or self.synchronous or interrupted:
            return
        with suppress(Error, KeyboardInterrupt):
            if self.lock.acquire(timeout=_EXIT_LOCK_SECONDS):
                try:
                    self.driver.fence().wait()
                finally:
                    self.lock.release()

    def _keep_forever(self) -> None:
        """Keeps interpreter shutdown from freeing memory under a driver's threads."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
