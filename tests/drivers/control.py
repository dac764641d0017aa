"""Watches and steers the stand-in that this process runs on."""

from __future__ import annotations

import ctypes
import functools
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

# The vendors agree on these numbers.
INVALID_VALUE = 1
OUT_OF_MEMORY = 2
INVALID_CONTEXT = 201
INVALID_HANDLE = 400
NOT_READY = 600
ILLEGAL_ADDRESS = 700
LAUNCH_FAILED = 719
NOT_SUPPORTED = 801
UNKNOWN = 999


@functools.cache
def active() -> StandIn | None:
    """Returns the stand-in, or None outside tests/drivers/run."""
    driver = os.environ.get("STANDIN_DRIVER")
    return StandIn(os.environ["STANDIN_VENDOR"], driver) if driver else None


class StandIn:
    """Calls are named as the vendor's manual names them, with no suffix: "cuMemAlloc"."""

    def __init__(self, vendor: str, path: str) -> None:
        self.vendor = vendor
        self._library = ctypes.CDLL(path)
        self._library.standin_setting.restype = ctypes.c_long
        long, integer = ctypes.c_long, ctypes.c_int
        inject = self._library.standin_inject
        inject.argtypes = [ctypes.c_char_p, integer, long, long, ctypes.c_double, integer]

    def calls(self) -> Counter[str]:
        """Returns how often each function has been called."""
        return self._counts("calls")

    @contextmanager
    def counting(self) -> Iterator[Counter[str]]:
        """Gives a counter that, after the block, holds the calls made in it."""
        before = self.calls()
        during: Counter[str] = Counter()
        try:
            yield during
        finally:
            during.update(self.calls() - before)

    def handles(self) -> Counter[str]:
        """Returns what is alive, by kind.

        The kinds are allocation, pinned, context, stream, event, module, function, library,
        kernel, graph, node, condition and exec. Then come device_bytes, and update_bytes, the part
        of it that HIP's updates leak.
        """
        return self._counts("handles")

    def injected(self) -> int:
        """Returns how many errors have been injected."""
        return int(self._library.standin_injected())

    def last_refusal(self) -> str:
        """Returns the last call that failed, on any thread, and why."""
        return self._text("last_refusal")

    def violations(self) -> list[str]:
        """Returns, and forgets, the misuse that a real driver would not have reported."""
        return self._text("take_violations").splitlines()

    @contextmanager
    def setting(self, **values: int) -> Iterator[None]:
        """Changes settings for a block. README.md lists them."""
        earlier = {}
        try:
            for name, value in values.items():
                earlier[name] = self._exchange(name, value)
            yield
        finally:
            for name, value in earlier.items():
                self._exchange(name, value)

    def failing(
        self,
        call: str,
        status: int = OUT_OF_MEMORY,
        *,
        nth: int = 1,
        times: int = 1,
        sticky: bool = False,
    ) -> AbstractContextManager[None]:
        """Fails a function from its nth call in the block, with no effect; `times=0` is for good.

        A sticky error also ends the calling thread's context, as a kernel's fault does.
        """
        return self._injecting([call], status, nth, times, 0.0, sticky)

    def failing_randomly(
        self, calls: Iterable[str], rate: float, status: int = OUT_OF_MEMORY
    ) -> AbstractContextManager[None]:
        """Fails this share of the calls, drawn from the `seed` setting."""
        return self._injecting(list(calls) if rate else [], status, 1, 0, rate, False)

    def recover(self) -> None:
        """Clears sticky errors, which no real driver can do."""
        self._library.standin_recover()

    @contextmanager
    def _injecting(
        self, calls: list[str], status: int, nth: int, times: int, rate: float, sticky: bool
    ) -> Iterator[None]:
        for call in calls:
            if not any(hasattr(self._library, call + tail) for tail in ("", "_v2", "R0600")):
                raise ValueError(f"the {self.vendor} stand-in has no function {call}")
        for call in calls:
            self._library.standin_inject(call.encode(), status, nth, times, rate, sticky)
        try:
            yield
        finally:
            for call in calls:
                self._library.standin_inject(call.encode(), 0, 1, 0, 0.0, False)

    def _exchange(self, name: str, value: int) -> int:
        earlier = int(self._library.standin_setting(name.encode(), ctypes.c_long(value)))
        if earlier == -1:
            raise ValueError(f"the stand-in has no setting {name}")
        return earlier

    def _text(self, name: str) -> str:
        function = self._library[f"standin_{name}"]
        function.restype = ctypes.c_char_p
        return str(function().decode())

    def _counts(self, name: str) -> Counter[str]:
        rows = (line.split() for line in self._text(name).splitlines())
        return +Counter({key: int(count) for key, count in rows})
