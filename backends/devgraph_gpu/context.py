"""Driver calls on one device, from any thread, leaving that thread's own context as it was."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from devgraph.backend import (
    CALL,
    MOVE,
    Copy,
    DeviceError,
    Dims,
    Error,
    Kernel,
    LaunchOptions,
    OutOfMemoryError,
    Tape,
    UnsupportedError,
    address_of,
)
from devgraph_gpu.driver import OUT_OF_MEMORY, Call, GpuDriver
from devgraph_gpu.steps import Step

_Result = TypeVar("_Result")
_RELAXED = ctypes.c_int32(2)
_TWO_MARKS = b"\1\1"


class GpuContext(ABC):
    """A device's primary context, which PyTorch and CuPy also use. It is never released.

    A vendor's subclass supplies the operations that the two drivers do differently.

    Calls are made in the relaxed capture mode. In any other, a free or a poll from a finaliser
    would fail, and ruin the graph that another library is capturing, even on another thread.

    Attributes:
        lost: Why the device does no more work, after a sticky error.
        holds_output: Whether a kernel here may print text that the driver keeps until the host
            synchronises.
        constants: The addresses of the loaded variables in constant memory. No kernel may write
            to them.
    """

    def __init__(self, driver: GpuDriver, ordinal: int, name: str) -> None:
        self.driver = driver
        self.entry = cache(driver.entry)  # Reading a foreign graph asks for each of its nodes.
        self.ordinal = ordinal
        self.name = name
        self.lost: str | None = None
        self.holds_output = False
        self.constants: set[int] = set()
        self._spare_switches: list[_Switch] = []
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
        if self.lost:
            raise DeviceError(self.lost)
        try:
            switch = self._spare_switches.pop()
        except IndexError:
            switch = _Switch(self)
        try:
            if failure := switch.enter():
                _, status = failure
                raise self.error(status, "selecting the device")
            return call(*args)
        finally:
            if not switch.leave():
                self._spare_switches.append(switch)

    def call(self, call: Call, *args: object) -> Any:
        """Returns a call's first result, if it has one, or raises for its status."""
        status, *results = self.attempt(call, *args)
        if status:
            raise self.error(int(status), call.__name__)
        return results[0] if results else None

    def call_entry(self, name: str, *args: int) -> None:
        """Calls the C function that `GpuDriver.entry` finds, or raises for its status."""
        tape = Tape(1)
        tape.set(0, self.entry(name), *args)
        if failure := self.attempt(tape.runner()):
            _, status = failure
            raise self.error(status, name)

    def release(self, call: Call, handle: int) -> None:
        """Destroys an object. On a lost device there is nothing to destroy, and no error."""
        try:
            self.call(call, handle)
        except DeviceError:
            if not self.lost:
                raise

    @abstractmethod
    def load(self, image: bytes) -> int:
        """Returns a module's handle, or raises `CompileError`."""

    def prepare(self, function: int, dynamic_bytes: int) -> None:  # noqa: B027
        """Lets a kernel use this much dynamic shared memory."""

    def smallest_grid(self, kernel: Kernel) -> Dims:
        """Returns the least grid that a kernel takes: its cluster, which its source may name."""
        return 1, 1, 1

    def function_of(self, kernel: int) -> int:
        """Returns this context's function for a kernel's handle that is tied to no context."""
        raise UnsupportedError("this driver has no kernels outside a context")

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


class _Switch:
    """Makes a context current in the relaxed capture mode, and back, for one caller at a time.

    `enter` and `leave` are each one native call, which an interrupt cannot cut in two. `enter`
    marks the rows of `leave`, so `leave` does nothing unless `enter` has succeeded.
    """

    __slots__ = ("_mode", "enter", "leave")

    def __init__(self, context: GpuContext) -> None:
        self._mode = ctypes.c_int32()
        mode = ctypes.addressof(self._mode)
        exchange = CALL, 0, context.driver.entries.exchange_capture_mode, mode
        tape, first = ContextTape(context, 4), ContextTape.FIRST
        leaving = first + 3
        tape.set(first, MOVE, mode, ctypes.addressof(_RELAXED), 4)
        tape.set(first + 1, *exchange)
        tape.set(first + 2, MOVE, tape.mark_address(leaving), address_of(_TWO_MARKS), 2)
        tape.set(leaving, *exchange)
        self.enter, self.leave = tape.runner(0, leaving), tape.runner(leaving, marked=True)
