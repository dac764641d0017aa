"""Driver calls on one device, from any thread, leaving that thread's own context as it was."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from devgraph.backend import (
    Copy,
    DeviceError,
    Dims,
    Error,
    Kernel,
    LaunchOptions,
    OutOfMemoryError,
    Tape,
    UnsupportedError,
)
from devgraph_gpu.driver import OUT_OF_MEMORY, Call, GpuDriver
from devgraph_gpu.steps import Step

_Result = TypeVar("_Result")
_RELAXED = 2
_Exchange = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.POINTER(ctypes.c_int32))


class GpuContext(ABC):
    """A device's primary context, which PyTorch and CuPy also use. It is never released.

    A vendor's subclass supplies the operations that the two drivers do differently.

    Calls are made in the relaxed capture mode. In any other, a free or a poll from a finaliser
    would fail, and ruin the graph that another library is capturing, even on another thread.

    Attributes:
        lost: Why the device does no more work, after a sticky error.
        holds_output: Whether a kernel here may print text that the driver keeps until the host
            synchronises.
    """

    def __init__(self, driver: GpuDriver, ordinal: int, name: str) -> None:
        self.driver = driver
        self.ordinal = ordinal
        self.name = name
        self.lost: str | None = None
        self.holds_output = False
        self._exchange_mode = _Exchange(driver.entries.exchange_capture_mode)
        status, self.handle = driver.open(ordinal)
        if status:
            raise self.error(status, "opening the device")

    def error(self, status: int, action: str) -> Error:
        """Returns the exception for a status, and marks the device lost if that is sticky."""
        words = self.driver.describe(status)
        self.driver.forget_error()
        if status in self.driver.sticky:
            self.lost = self.lost or (
                f"{self.name} is lost after {words}, noticed in {action}. Earlier work on the "
                "device failed, and only a new process can use it again."
            )
            return DeviceError(self.lost)
        kind = OutOfMemoryError if status == OUT_OF_MEMORY else DeviceError
        return kind(f"{self.name}: {action} failed with {words}")

    def attempt(self, call: Callable[..., _Result], *args: object) -> _Result:
        """Returns what `call` returns with this context current."""
        previous, mode = self._enter()
        try:
            return call(*args)
        finally:
            self._leave(previous, mode)

    def call(self, call: Call, *args: object) -> Any:
        """Returns a call's first result, if it has one, or raises for its status."""
        status, *results = self.attempt(call, *args)
        if status:
            raise self.error(int(status), call.__name__)
        return results[0] if results else None

    def release(self, call: Call, handle: int) -> None:
        """Destroys an object. On a lost device there is nothing to destroy, and no error."""
        try:
            self.call(call, handle)
        except DeviceError:
            if not self.lost:
                raise

    @contextmanager
    def current(self) -> Iterator[None]:
        """Keeps this context current for a run of calls."""
        previous, mode = self._enter()
        try:
            yield
        finally:
            self._leave(previous, mode)

    @abstractmethod
    def load(self, image: bytes) -> int:
        """Returns a module's handle, or raises `CompileError`."""

    def prepare(self, function: int, dynamic_bytes: int) -> None:  # noqa: B027
        """Lets a kernel use this much dynamic shared memory."""

    def smallest_grid(self, function: int) -> Dims:
        """Returns the least grid that a kernel takes: the cluster that its source names."""
        return 1, 1, 1

    def param_sizes(self, function: int) -> list[int] | None:
        """Returns the bytes of each parameter of a kernel, if the driver tells."""
        return None

    @abstractmethod
    def copy_step(self, copy: Copy) -> Step:
        """Returns the graph node for a copy."""

    def memset_extras(self) -> tuple[int, ...]:
        """Returns what the calls that add and update a memset node take after its struct."""
        return ()

    def configure(self, node: int, options: LaunchOptions) -> int:
        """Gives a kernel node its cluster and attributes. Returns flags to instantiate with."""
        raise UnsupportedError("this driver takes no clusters or launch attributes")

    def launch_configured(
        self, kernel: Kernel, shared_bytes: int, pointers: int, stream: int
    ) -> None:
        """Queues a kernel that has a cluster or attributes."""
        raise UnsupportedError("this driver takes no clusters or launch attributes")

    def _enter(self) -> tuple[int, ctypes.c_int32]:
        if self.lost:
            raise DeviceError(self.lost)
        status, previous = self.driver.enter(self.handle)
        if status:
            raise self.error(status, "selecting the device")
        mode = ctypes.c_int32(_RELAXED)
        self._exchange_mode(mode)
        return previous, mode

    def _leave(self, previous: int, mode: ctypes.c_int32) -> None:
        self._exchange_mode(mode)
        self.driver.leave(previous)


class ContextTape(Tape):
    """A tape that runs with a context current, and then restores the thread's previous one.

    The caller's rows start at `FIRST`. Those before them and the last one are the frame.
    """

    __slots__ = ("_context",)

    FIRST = 2

    def __init__(self, context: GpuContext, length: int) -> None:
        super().__init__(self.FIRST + length + 1)
        self._context = context
        context.driver.frame(self, context.handle)

    def frame_marks(self) -> list[int]:
        """Returns the marks to set along with any row's, for a marked run."""
        return [self.mark_address(row) for row in (*range(self.FIRST), len(self) - 1)]

    def error(self, failure: tuple[int, int], action: str) -> Error:
        """Restores the caller's context after a run that stopped, and returns the exception."""
        row, status = failure
        if self.FIRST <= row < len(self) - 1:
            self.runner(len(self) - 1)()
        return self._context.error(status, action)
