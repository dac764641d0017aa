"""An OpenCL device."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pyopencl as cl

from devgraph.backend import (
    Device,
    DeviceInfo,
    Fence,
    Kernel,
    Memset,
    Module,
    Signatures,
    Source,
)
from devgraph.backend.locks import ReentrantLock
from devgraph_opencl import api
from devgraph_opencl.compile.compiler import IMAGE_FORMAT, OpenCLCompiler
from devgraph_opencl.drivers import full_name, is_cpu, is_gpu, pocl_version
from devgraph_opencl.run.commands import copy_args, copy_calls
from devgraph_opencl.run.fills import OpenCLFills, is_native
from devgraph_opencl.run.graphs import OpenCLGraphs, Parts
from devgraph_opencl.run.memory import OpenCLMemory
from devgraph_opencl.run.modules import OpenCLModule
from devgraph_opencl.run.queues import OpenCLQueue

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_COPIERS = {api.COPY: api.copy, api.READ: api.read, api.WRITE: api.write}
# Its number goes up when programs that are already in the disk cache may be wrong.
_COMPILER = f"{IMAGE_FORMAT}, compiler 2"


class OpenCLDevice(Device):
    """Wraps a pyopencl device. Its context is made when it is first used."""

    def __init__(self, device: cl.Device, replay: str = "auto") -> None:
        self._device = device
        self._opening = ReentrantLock()
        self._opened: Parts | None = None
        self._target = f"{device.name.strip()}, {device.platform.version} {device.driver_version}"
        self.info = _describe(device)
        self.graphs = OpenCLGraphs(self._open, replay)

    def _open(self) -> Parts:
        with self._opening:
            if self._opened is None:
                queue = OpenCLQueue(self._device)
                compiler = OpenCLCompiler(
                    api.OpenCLContext(self._device, queue.context), self._target
                )
                fills = OpenCLFills(compiler, is_cpu(self._device))
                self._opened = Parts(queue, OpenCLMemory(queue), fills, compiler)
            return self._opened

    @property
    def _parts(self) -> Parts:
        return self._opened or self._open()

    def allocate(self, nbytes: int) -> int:
        return self._parts.memory.allocate(nbytes)

    def allocate_pinned(self, nbytes: int) -> int:
        return self._parts.memory.allocate_pinned(nbytes)

    def free(self, address: int) -> None:
        self._parts.memory.free(address)

    def upload(self, dest: int, host: NDArray[np.generic]) -> None:
        queue, memory, _, _ = self._parts
        queue.drain()
        mem, offset = memory.locate(dest)
        api.write(queue.handle, mem, True, offset, host.nbytes, host.ctypes.data, 0, None, None)

    def download(self, host: NDArray[np.generic], src: int) -> None:
        queue, memory, _, _ = self._parts
        queue.read(host.ctypes.data, *memory.locate(src), host.nbytes)

    def copy(self, dest: int, src: int, nbytes: int) -> None:
        queue, memory, _, _ = self._parts
        queue.admit(1)
        for call in copy_calls(dest, src):
            _COPIERS[call](queue.handle, *copy_args(memory, call, dest, src, nbytes))

    def fill(self, dest: int, pattern: bytes, repeats: int) -> None:
        queue, memory, fills, _ = self._parts
        period = len(pattern)
        if is_native(dest, period):
            queue.admit(1)
            mem, offset = memory.locate(dest)
            api.fill(queue.handle, mem, pattern, period, offset, period * repeats, 0, None, None)
        else:
            for kernel in fills.kernels(Memset(dest, pattern, repeats)):
                self.launch(kernel)

    def compile(self, source: Source) -> Module:
        return OpenCLModule(self._parts.compiler.compile(source))

    def load(self, image: bytes, signatures: Signatures) -> Module:
        return OpenCLModule(self._parts.compiler.load(image, signatures))

    def launch(self, kernel: Kernel) -> None:
        queue, memory, _, _ = self._parts
        queue.admit(1)
        kernel.handle.launch(queue, kernel, memory)

    def fence(self) -> Fence:
        return self._parts.queue.fence()

    def compiler_id(self) -> str | None:
        # PoCL has a disk cache of its own, and compiles every kernel again to make a binary.
        return None if pocl_version(self._device) else f"{_COMPILER}, {self._target}"


def _describe(device: cl.Device) -> DeviceInfo:
    x, y, z = device.max_work_item_sizes[:3]
    version = pocl_version(device)
    return DeviceInfo(
        description=full_name(device),
        kind="gpu" if is_gpu(device) else "cpu" if is_cpu(device) else "accelerator",
        languages=("opencl",),
        max_block=(x, y, z),
        max_items=2 ** min(device.address_bits, 63) - 1,
        # PoCL 3.1 kills the process at 2**32 groups.
        max_groups=2**32 - 1 if version else 2**63 - 1,
        max_local_bytes=device.local_mem_size,
        max_alloc_bytes=device.max_mem_alloc_size,
        # A pointer takes 8 bytes more for its offset. CPU drivers do not enforce their limit.
        max_param_bytes=device.max_parameter_size // (1 if is_cpu(device) else 2),
        float64="cl_khr_fp64" in device.extensions.split(),
        vectorizes_loops=bool(version),
    )
