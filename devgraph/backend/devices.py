"""The required half of the plugin contract: backends, devices and fences."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from devgraph.backend.errors import UnsupportedError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from devgraph.backend.graphs import Graphs
    from devgraph.backend.interop import Interop
    from devgraph.backend.programs import ForeignKernel, Module, Signatures, Source
    from devgraph.backend.records import Dims, Kernel

API_VERSION = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class DeviceInfo:
    """A device's properties. The core holds every launch to these limits.

    Attributes:
        description: The product and driver, for people.
        kind: "gpu", "cpu" or "accelerator".
        languages: What `compile` takes, such as "opencl" and "cuda".
        synchronous: Every call has finished its work when it returns.
        max_block: Work-items in a group, per axis.
        max_grid: Work-groups, per axis.
        max_groups: Work-groups of one launch, in all.
        max_items: Grid times block, per axis.
        max_local_bytes: Static and dynamic local memory of one group, together.
        max_alloc_bytes: The size of one allocation.
        max_param_bytes: All parameters of one kernel, with 8 for a pointer.
        max_cluster: Work-groups in a cluster; 0 where there are no clusters.
        shared_bytes: Whether launches take dynamic shared memory.
        attributes: The names of the launch attributes that the device takes.
        foreign_images: Whether `load` takes a vendor's own binaries.
        dlpack: The DLPack device type and id, if addresses are real pointers on that device.
        float64: Whether kernels can use `double`.
        cache_bytes: How much dropped device memory the core may keep and use again. It does so at
            once, with no call to the backend, and relies on the order of the queue.
        vectorizes_loops: On a CPU, whether the compiler vectorises a loop inside a kernel as well
            as it does work-items. If so, heavier launches are worth merging.
        vector_bytes: On a CPU, the size of the vectors that kernels are compiled for.
    """

    description: str
    kind: Literal["gpu", "cpu", "accelerator"]
    languages: tuple[str, ...]
    synchronous: bool = False
    max_block: Dims = (1024, 1024, 1024)
    max_grid: Dims = (2**31 - 1, 2**31 - 1, 2**31 - 1)
    max_groups: int = 2**63 - 1
    max_items: int = 2**63 - 1
    max_local_bytes: int = 32768
    max_alloc_bytes: int = 2**47
    max_param_bytes: int = 1024
    max_cluster: int = 0
    shared_bytes: bool = False
    attributes: frozenset[str] = frozenset()
    foreign_images: bool = False
    dlpack: tuple[int, int] | None = None
    float64: bool = True
    cache_bytes: int = 0
    vectorizes_loops: bool = False
    vector_bytes: int = 32


class Fence(ABC):
    """A mark in a device's queue. Any thread may use it at any time, and it releases itself."""

    @abstractmethod
    def done(self) -> bool:
        """Whether all work before the mark has finished. Raises `DeviceError` if some failed."""

    def wait(self) -> None:
        """Returns when `done`. Ctrl-C ends the wait."""
        poll_until(self.done)

    def seconds_since(self, earlier: Fence) -> float | None:
        """Returns the device time between two finished fences, or None if there is no timer."""
        return None


class HostFence(Fence):
    """The fence of a synchronous device: done from the start, timed by the host's clock."""

    def __init__(self) -> None:
        self._time = time.perf_counter()

    def done(self) -> bool:
        return True

    def seconds_since(self, earlier: Fence) -> float | None:
        if not isinstance(earlier, HostFence):
            return None
        start: HostFence = earlier
        return self._time - start._time


def poll_until(done: Callable[[], bool]) -> None:
    """Waits so that Ctrl-C works: spins for 0.2 ms, then sleeps a tenth of the time so far."""
    start = time.perf_counter()
    while not done():
        waited = time.perf_counter() - start
        if waited > 2e-4:
            time.sleep(min(waited / 10, 0.005))


class Device(ABC):
    """One device with one in-order queue, whose memory use stays bounded when nobody waits.

    The core holds a lock per device around every call here and on the device's `Graphs` and
    `Exec`s, except `compile`, `load`, `compiler_id` and `on_stream`. Calls come from any thread,
    and `free`, `fence` and the `close` methods also from finalisers. The core drains the queue at
    exit and makes no call in a forked child. No size here is ever zero.

    Failures are `DeviceError`, `OutOfMemoryError` or `CompileError`, with the driver's own words.
    """

    info: DeviceInfo
    graphs: Graphs | None = None
    interop: Interop | None = None

    @abstractmethod
    def allocate(self, nbytes: int) -> int:
        """Returns an address below 2**62 that is a multiple of 128.

        It may be synthetic, as long as its range meets no other live allocation, pinned or not.
        """

    @abstractmethod
    def allocate_pinned(self, nbytes: int) -> int:
        """Returns the real address of host memory that `copy` can use; a multiple of 128."""

    @abstractmethod
    def free(self, address: int) -> None:
        """Releases an allocation of either kind. All work that used it has finished."""

    @abstractmethod
    def upload(self, dest: int, host: NDArray[Any]) -> None:
        """Copies a C-contiguous array to device memory after all earlier work, and waits."""

    @abstractmethod
    def download(self, host: NDArray[Any], src: int) -> None:
        """Fills a C-contiguous array from device memory after all earlier work, and waits."""

    @abstractmethod
    def copy(self, dest: int, src: int, nbytes: int) -> None:
        """Queues what a `Copy` record describes. Pinned memory is accessed when it runs."""

    @abstractmethod
    def fill(self, dest: int, pattern: bytes, repeats: int) -> None:
        """Queues what a `Memset` record describes."""

    @abstractmethod
    def compile(self, source: Source) -> Module:
        """Compiles and loads a program. Diagnostics give the user's own file and line."""

    @abstractmethod
    def load(self, image: bytes, signatures: Signatures) -> Module:
        """Loads an undamaged `Module.image()`, or a vendor's binary if `info.foreign_images`.

        An image that this device cannot run is a `CompileError`.
        """

    @abstractmethod
    def launch(self, kernel: Kernel) -> None:
        """Queues a kernel. Its `deps` mean nothing here."""

    @abstractmethod
    def fence(self) -> Fence:
        """Marks all the work so far, from every thread, and makes sure that it will run."""

    def compiler_id(self) -> str | None:
        """Names all that decides an image besides its `Source`: compiler, target, own version.

        It is part of the disk cache's key. None keeps this device's programs out of that cache.
        """
        return None

    def adopt(self, kernels: Mapping[str, ForeignKernel]) -> Module:
        """Returns a module with other libraries' kernels. Like `load`, it gets no lock."""
        raise UnsupportedError(
            f"{self.info.description} cannot run the kernels of Triton, CuPy or cuda.core; "
            "they need a cuda or hip device"
        )

    def copy_from_peer(self, dest: int, peer: Device, src: int, nbytes: int) -> bool:
        """Queues a copy from another device's memory, or returns False if there is no direct way.

        The core orders it with the peer's own work.
        """
        return False

    def wait_for(self, fence: Fence) -> bool:
        """Makes later work follow another device's fence, or returns False for a host wait."""
        return False

    def stream(self) -> int | None:
        """Returns the vendor's handle of the stream that this thread's work goes to."""
        return None

    def hand_over(self, stream: int) -> bool:
        """Makes a foreign stream follow the work so far, or returns False for a host wait."""
        return False

    def take_over(self) -> AbstractContextManager[int | None]:
        """Gives a stream for another library to order after its own work, inside the block.

        Work that is queued after the block follows that stream. The block is entered and left
        without the device's lock, and leaving may raise to refuse the import.
        """
        return nullcontext(self.stream())

    def on_stream(self, stream: int) -> AbstractContextManager[None]:
        """Puts this thread's work on a foreign stream, in order with the device's own queue."""
        raise UnsupportedError(f"{self.info.description} has no streams")


class Backend(ABC):
    """A family of devices, named "name:0", "name:1" and so on.

    Attributes:
        name: Lower-case letters, digits and underscores.
        api_version: The `API_VERSION` that the backend was written for, as a literal.
        conformance_kernels: For devices that cannot compile OpenCL C, the conformance suite's
            kernels in their first language.
    """

    name: str
    api_version: int
    conformance_kernels: str | None = None

    @abstractmethod
    def devices(self) -> Sequence[Device]:
        """Opens the driver and lists its devices. Vendor bindings are imported here, no sooner.

        Raises `UnavailableError` with the reason and the cure when there are none.
        """
