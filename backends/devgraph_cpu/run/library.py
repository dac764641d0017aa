"""The native runtime: compiled on first need, kept on disk, and loaded once per process."""

from __future__ import annotations

import ctypes
import threading
from array import array
from collections.abc import Callable
from typing import NoReturn

from devgraph.backend import DiskCache, KernelError, OutOfMemoryError, StateError, Tape, address_of
from devgraph.backend.locks import ReentrantLock
from devgraph_cpu import machine
from devgraph_cpu.compile.compiler import LOCAL_BYTES, Compiler, address_in, header, open_library

Runner = Callable[[], tuple[int, int] | None]

_FILES = (
    "include/abi.hpp",
    "runtime/stacks.hpp",
    "runtime/thread.hpp",
    "runtime/warps.hpp",
    "runtime/fibers.hpp",
    "runtime/pool.hpp",
    "runtime/nodes.hpp",
    "runtime/tiles.hpp",
    "runtime/replay.hpp",
)
_FLAGS = ("-O2", "-pthread", "-fno-strict-aliasing")
_PYTHON_FUNCTIONS = (
    "PyGILState_Ensure",
    "PyGILState_Release",
    "PyErr_CheckSignals",
    "PyErr_Fetch",
    "PyErr_Restore",
)
_INTERRUPTED, _OUT_OF_MEMORY, _FAILED = 1, 2, 4


def source() -> str:
    return "".join(map(header, _FILES))


class CpuRuntime:
    """The loaded library.

    Attributes:
        copy, fill, loop, branch: The entry points of the launches that are not kernels.
        reserve_stack: Makes room on every thread for a program whose frames take this many bytes.
    """

    def __init__(self, compiler: Compiler, threads: int) -> None:
        text = source()
        key = f"cpu runtime\n{machine.system()}\n{compiler.id}\n{_FLAGS}\n{text}"
        cache = DiskCache()
        if (code := cache.get(key)) is None:
            code = compiler.build(text, _FLAGS).code
            cache.put(key, code)
        library = self._library = open_library(code, compiler.flags)
        settings = array("Q", (threads, LOCAL_BYTES, threading.main_thread().ident or 0))
        settings.extend(address_in(ctypes.pythonapi, name) for name in _PYTHON_FUNCTIONS)
        library.dg_start(ctypes.c_void_p(address_of(settings)))
        self.copy = address_in(library, "dg_copy")
        self.fill = address_in(library, "dg_fill")
        self.loop = address_in(library, "dg_loop")
        self.branch = address_in(library, "dg_branch")
        reserve = address_in(library, "dg_reserve_stack")
        self.reserve_stack = ctypes.CFUNCTYPE(None, ctypes.c_uint64)(reserve)
        self._launch = address_in(library, "dg_launch")
        self._replay = address_in(library, "dg_replay")
        self._timed_replay = address_in(library, "dg_timed_replay")
        self._raise = ctypes.PYFUNCTYPE(None)(address_in(library, "dg_raise"))
        self._failure = ctypes.PYFUNCTYPE(ctypes.c_char_p)(address_in(library, "dg_failure"))

    def launcher(self, record: bytearray) -> Runner:
        """Returns a function that runs one launch record. If it returns a failure, call `fail`."""
        return _runner(self._launch, address_of(record))

    def replayer(self, graph: int, timed: bool) -> Runner:
        """Returns the same for the `Graph` at an address. A `timed` one sets its `seconds`."""
        return _runner(self._timed_replay if timed else self._replay, graph)

    def fail(self, failure: tuple[int, int]) -> NoReturn:
        _, status = failure
        if status == _INTERRUPTED:
            self._raise()
        if status == _FAILED:
            raise KernelError(self._failure().decode(errors="replace"))
        if status == _OUT_OF_MEMORY:
            raise OutOfMemoryError("cpu: no memory for a work-group's stacks and local memory")
        raise StateError("cpu: a signal handler cannot launch work while it interrupts other work")


def _runner(function: int, argument: int) -> Runner:
    tape = Tape(1)
    tape.set(0, function, argument)
    return tape.runner()


_lock = ReentrantLock()
_runtime: CpuRuntime | None = None


def load_runtime(compiler: Compiler, threads: int) -> CpuRuntime:
    """Returns the process's one runtime, which the first caller's arguments decide."""
    global _runtime
    with _lock:
        if _runtime is None:
            _runtime = CpuRuntime(compiler, threads)
        return _runtime
