"""The device: host memory, and launches that have finished when they return."""

from __future__ import annotations

import ctypes
import itertools
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from devgraph.backend import (
    Device,
    DeviceInfo,
    Fence,
    HostFence,
    Kernel,
    Memset,
    Module,
    OutOfMemoryError,
    Signatures,
    Source,
    address_of,
)
from devgraph_cpu import machine
from devgraph_cpu.compile.compiler import LOCAL_BYTES, Compiler, code_digest
from devgraph_cpu.run.graphs import CpuGraphs
from devgraph_cpu.run.library import CpuRuntime, load_runtime
from devgraph_cpu.run.records import HEAD, pack

if TYPE_CHECKING:
    from numpy.typing import NDArray

_ALIGNMENT = 128
# A load may wait for a recent store to the same place in another page. The C library starts all
# large blocks at one place in a page, which slows stencils, so large buffers take places in turn.
_LARGE_BYTES = 128 << 10
_PAGE_BYTES = 4096
_PLACES = (0, 1536, 3072, 512, 2048, 3584, 1024, 2560)
_DIMS_OFFSET = HEAD.size


class CpuDevice(Device):
    def __init__(self, compiler: Compiler) -> None:
        self._compiler = compiler
        self._threads = machine.thread_count()
        self._allocations: dict[int, NDArray[np.uint8]] = {}
        self._places = itertools.cycle(_PLACES)
        threads = f"{self._threads} thread{'s' * (self._threads > 1)}"
        self.info = DeviceInfo(
            description=f"{machine.processor_name()}, {threads}, {' '.join(compiler.command)}",
            kind="cpu",
            languages=("opencl", "cuda"),
            synchronous=True,
            vectorizes_loops=True,
            vector_bytes=64 if "avx512vl" in machine.features() else 32,
            max_items=2**31 - 1,
            max_local_bytes=LOCAL_BYTES,
            max_alloc_bytes=machine.memory_bytes(),
            max_param_bytes=4096,
            shared_bytes=True,
            dlpack=(1, 0),
        )
        self.graphs = CpuGraphs(lambda: self._runtime)

    @cached_property
    def _runtime(self) -> CpuRuntime:
        return load_runtime(self._compiler, self._threads)

    def allocate(self, nbytes: int) -> int:
        period, place = (
            (_ALIGNMENT, 0) if nbytes < _LARGE_BYTES else (_PAGE_BYTES, next(self._places))
        )
        # NumPy keeps small allocations for reuse, and asks for huge pages for large ones.
        try:
            memory = np.empty(nbytes + period - 1, np.uint8)
        except (MemoryError, ValueError):
            raise OutOfMemoryError(f"cpu: cannot allocate {nbytes} bytes") from None
        start = address_of(memory)
        address = start + (place - start) % period
        self._allocations[address] = memory
        return address

    def allocate_pinned(self, nbytes: int) -> int:
        return self.allocate(nbytes)

    def free(self, address: int) -> None:
        del self._allocations[address]

    def upload(self, dest: int, host: NDArray[np.generic]) -> None:
        ctypes.memmove(dest, address_of(host), host.nbytes)

    def download(self, host: NDArray[np.generic], src: int) -> None:
        ctypes.memmove(address_of(host), src, host.nbytes)

    def copy(self, dest: int, src: int, nbytes: int) -> None:
        ctypes.memmove(dest, src, nbytes)

    def fill(self, dest: int, pattern: bytes, repeats: int) -> None:
        if pattern.count(pattern[0]) == len(pattern):
            ctypes.memset(dest, pattern[0], len(pattern) * repeats)
            return
        packed, _ = pack(self._runtime, Memset(dest, pattern, repeats))
        record = bytearray(packed)
        if failure := self._runtime.launcher(record)():
            self._runtime.fail(failure)

    def compile(self, source: Source) -> Module:
        from devgraph_cpu.run.module import CpuModule

        return CpuModule.compile(self._compiler, self._runtime, source)

    def load(self, image: bytes, signatures: Signatures) -> Module:
        from devgraph_cpu.run.module import CpuModule

        return CpuModule.load(self._compiler, self._runtime, image)

    def compiler_id(self) -> str:
        return f"cpu {self._compiler.id} {machine.system()} {machine.features()} {code_digest()}"

    def launch(self, kernel: Kernel) -> None:
        handle, grid, block, bufs, vals, _, _ = kernel
        handle.pack_into(handle.record, _DIMS_OFFSET, *grid, *block, *bufs, *vals)
        if failure := handle.run():
            self._runtime.fail(failure)

    def fence(self) -> Fence:
        return HostFence()


class SanitizedDevice(CpuDevice):
    """Takes each buffer from the C library at its exact size, so that a sanitizer sees its ends."""

    def __init__(self, compiler: Compiler) -> None:
        super().__init__(compiler)
        self._libc = ctypes.CDLL(None)

    def allocate(self, nbytes: int) -> int:
        address = ctypes.c_void_p()
        sizes = map(ctypes.c_size_t, (_ALIGNMENT, nbytes))
        if self._libc.posix_memalign(ctypes.byref(address), *sizes) or not address.value:
            raise OutOfMemoryError(f"cpu: cannot allocate {nbytes} bytes")
        return address.value

    def free(self, address: int) -> None:
        self._libc.free(ctypes.c_void_p(address))
