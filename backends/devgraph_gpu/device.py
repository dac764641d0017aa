"""A CUDA or HIP device."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from devgraph import backend
from devgraph.backend import (
    Device,
    DeviceError,
    DeviceInfo,
    Exec,
    Fence,
    ForeignKernel,
    Graphs,
    Kernel,
    Memset,
    Module,
    Node,
    Signatures,
    Source,
)
from devgraph.backend.locks import ReentrantLock
from devgraph_gpu import patterns
from devgraph_gpu.adopted import AdoptedModule
from devgraph_gpu.compiler import GpuCompiler
from devgraph_gpu.context import ContextTape, GpuContext
from devgraph_gpu.driver import Call, GpuDriver
from devgraph_gpu.graphs import GpuGraphBuilder
from devgraph_gpu.interop import GpuInterop
from devgraph_gpu.modules import GpuLoader
from devgraph_gpu.queue import EventFence, GpuQueue

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_CACHE_BYTES = 1 << 30


class _Session:
    """All that needs a context. A context costs device memory, so it is made at the first use."""

    def __init__(
        self,
        context: GpuContext,
        compiler: GpuCompiler,
        info: DeviceInfo,
        builder_type: type[GpuGraphBuilder],
    ) -> None:
        self.context = context
        self.queue = GpuQueue(context)
        self.loader = GpuLoader(context, compiler, info.max_local_bytes)
        self.builder = builder_type(self.queue, compiler)
        self.launch = ContextTape(context, 1)
        self.run_launch = self.launch.runner()


class GpuGraphs(Graphs):
    supports_child = True

    def __init__(self, device: GpuDevice, driver: GpuDriver, supports_control: bool) -> None:
        self._device = device
        self.supports_control = supports_control
        self.supports_zero_size = bool(driver.entries.set_enabled)
        self.max_nodes = driver.max_nodes

    def build(self, nodes: Sequence[Node]) -> Exec:
        return self._device.session().builder.build(nodes)


class GpuDevice(Device):
    def __init__(
        self,
        driver: GpuDriver,
        open_context: Callable[[], GpuContext],
        compiler: GpuCompiler,
        info: DeviceInfo,
        builder_type: type[GpuGraphBuilder] = GpuGraphBuilder,
    ) -> None:
        self.info = replace(info, cache_bytes=min(_CACHE_BYTES, info.max_alloc_bytes // 8))
        self.interop = GpuInterop(self.session)
        self.graphs = GpuGraphs(self, driver, builder_type.supports_control)
        self._builder_type = builder_type
        self._open_context = open_context
        self.driver = driver
        self._calls = driver.calls
        self._compiler = compiler
        self._session: _Session | None = None
        self._opening = ReentrantLock()
        self._pinned: set[int] = set()
        self._peers: set[int] = set()

    def session(self) -> _Session:
        if self._session is None:
            with self._opening:
                if self._session is None:
                    context = self._open_context()
                    self._session = _Session(context, self._compiler, self.info, self._builder_type)
        return self._session

    def allocate(self, nbytes: int) -> int:
        return int(self.session().context.call(self._calls.allocate, nbytes))

    def allocate_pinned(self, nbytes: int) -> int:
        address = int(self.session().context.call(self._calls.allocate_pinned, nbytes))
        self._pinned.add(address)
        return address

    def free(self, address: int) -> None:
        call = self._calls.free_pinned if address in self._pinned else self._calls.free
        self._pinned.discard(address)
        self.session().context.release(call, address)

    def upload(self, dest: int, host: NDArray[np.generic]) -> None:
        self._transfer(self._calls.upload, dest, host.ctypes.data, host.nbytes)

    def download(self, host: NDArray[np.generic], src: int) -> None:
        self._transfer(self._calls.download, host.ctypes.data, src, host.nbytes)

    def copy(self, dest: int, src: int, nbytes: int) -> None:
        self.session().queue.submit(self._calls.copy, dest, src, nbytes)

    def fill(self, dest: int, pattern: bytes, repeats: int) -> None:
        session, memset = self.session(), patterns.narrowed(Memset(dest, pattern, repeats))
        if patterns.is_native(memset):
            call = self._calls.memsets[len(memset.pattern)]
            session.queue.submit(
                call, dest, int.from_bytes(memset.pattern, "little"), memset.repeats
            )
            return
        if len(memset.pattern) > patterns.SHORT_PATTERN:
            session.queue.refuse_in_capture(f"a fill with items of {len(memset.pattern)} bytes")
        pinned: list[int] = []
        try:
            self.launch(session.builder.fills.kernel(memset, pinned))
        finally:
            for address in pinned:  # The kernel reads a long pattern from there.
                session.context.release(self._calls.synchronize, session.queue.current())
                session.context.release(self._calls.free_pinned, address)

    def compile(self, source: Source) -> Module:
        return self.session().loader.compile(source)

    def load(self, image: bytes, signatures: Signatures) -> Module:
        return self.session().loader.load(image, signatures)

    def adopt(self, kernels: Mapping[str, ForeignKernel]) -> Module:
        return AdoptedModule(self.session().loader, kernels)

    def launch(self, kernel: Kernel) -> None:
        session, function, options = self.session(), kernel.handle, kernel.options
        context, queue = session.context, session.queue
        if context.lost:
            raise DeviceError(context.lost)
        for copy in function.before:
            self.copy(copy.dest, copy.src, copy.nbytes)
        stream = queue.begin()
        shared_bytes, pointers = function.eager.write(kernel), function.eager.address
        if options.cluster or options.attributes:
            context.launch_configured(kernel, shared_bytes, pointers, stream)
        else:
            entry, size = self.driver.entries.launch_kernel, (*kernel.grid, *kernel.block)
            session.launch.set(
                ContextTape.FIRST, entry, function.handle, *size, shared_bytes, stream, pointers, 0
            )
            if failure := session.run_launch():
                raise session.launch.error(failure, "launching a kernel")
        queue.follow(stream)
        for copy in function.after:
            self.copy(copy.dest, copy.src, copy.nbytes)

    def fence(self) -> Fence:
        return self.session().queue.fence()

    def compiler_id(self) -> str:
        return f"{self._compiler.version} {self._compiler.target} {_own_version()}"

    def copy_from_peer(self, dest: int, peer: Device, src: int, nbytes: int) -> bool:
        if not isinstance(peer, GpuDevice) or peer.driver is not self.driver:
            return False
        session, other = self.session(), peer.session().context
        context = session.context
        if other.ordinal not in self._peers:
            # Without access, for whatever reason, the driver stages the copy through the host.
            if context.call(self._calls.can_access_peer, context.ordinal, other.ordinal):
                context.attempt(self._calls.enable_peer_access, other.handle)
                self.driver.forget_error()
            self._peers.add(other.ordinal)
        session.queue.submit(self._calls.copy_peer, dest, context.handle, src, other.handle, nbytes)
        return True

    def wait_for(self, fence: Fence) -> bool:
        if not isinstance(fence, EventFence) or fence.context.driver is not self.driver:
            return False
        queue = self.session().queue
        queue.wait(queue.stream, fence)
        return True

    def stream(self) -> int:
        return self.session().queue.current()

    def hand_over(self, stream: int) -> bool:
        queue, stream = self.session().queue, self.driver.stream_handle(stream)
        current = queue.current()
        if stream != current and not queue.follow(current):
            return False  # This thread's work is captured, so the host's wait will be refused.
        if queue.lead(stream):
            return True
        if stream == current:
            queue.drain()
        return stream == current

    def take_over(self) -> AbstractContextManager[int]:
        return self.session().queue.take_over()

    def on_stream(self, stream: int) -> AbstractContextManager[None]:
        return self.session().queue.on_stream(self.driver.stream_handle(stream))

    def _transfer(self, call: Call, dest: int, src: int, nbytes: int) -> None:
        session = self.session()
        queue, context = session.queue, session.context
        # A copy of pageable memory blocks inside the driver, where Ctrl-C cannot end it.
        queue.fence().wait()
        try:
            context.call(call, dest, src, nbytes, queue.stream)
            context.call(self._calls.synchronize, queue.stream)
        except BaseException:
            # The caller may free the host's memory next, so the copy must be over in any case.
            context.call(self._calls.synchronize, queue.stream)
            raise


@cache
def _own_version() -> str:
    """A digest of the code that decides an image, so an upgrade never reads an older one."""
    digest = hashlib.sha256()
    for package in (Path(backend.__file__).parent.with_name("compiler"), Path(__file__).parent):
        for path in sorted(package.rglob("*")):
            if path.is_file() and path.suffix != ".pyc":
                digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
