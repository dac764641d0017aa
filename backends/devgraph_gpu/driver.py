"""What a vendor supplies: its driver's calls, structs and quirks."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from devgraph.backend import Tape
from devgraph_gpu.images import Contents

Call = Callable[..., tuple[Any, ...]]
"""A function of the vendor's bindings. It returns its status, then its results."""

# The vendors agree on these statuses.
OUT_OF_MEMORY = 2
NOT_FOUND = 500
NOT_READY = 600
CAPTURE_IMPLICIT = 906


@dataclass(frozen=True, slots=True, kw_only=True)
class Calls:
    """The calls that go through the bindings. Handles and addresses go in as integers."""

    allocate: Call  # nbytes -> address
    allocate_pinned: Call  # nbytes -> address
    free: Call  # address
    free_pinned: Call  # address
    copy: Call  # dest, src, nbytes, stream
    upload: Call  # dest, host, nbytes, stream
    download: Call  # host, src, nbytes, stream
    memsets: Mapping[int, Call]  # by element size: dest, unsigned value, count, stream
    can_access_peer: Call  # ordinal, peer's ordinal -> flag
    enable_peer_access: Call  # peer's context
    copy_peer: Call  # dest, context, src, peer's context, nbytes, stream
    create_stream: Call  # -> stream
    synchronize: Call  # stream
    is_capturing: Call  # stream -> 0 if it is not
    wait_event: Call  # stream, event
    create_event: Call  # flags -> event
    record_event: Call  # event, stream
    query_event: Call  # event
    synchronize_event: Call  # event
    milliseconds: Call  # first event, second event -> float
    destroy_event: Call  # event
    get_function: Call  # module, symbol -> function
    get_variable: Call  # module, symbol -> address, nbytes
    max_block: Call  # function -> work-items
    static_shared: Call  # function -> bytes
    unload: Call  # module
    create_graph: Call  # -> graph
    instantiate: Call  # graph, flags -> executable
    upload_graph: Call  # executable, stream
    destroy_executable: Call  # executable
    destroy_graph: Call  # graph


@dataclass(frozen=True, slots=True, kw_only=True)
class Entries:
    """The addresses of the C functions that tapes call. `set_enabled` is 0 if unusable."""

    exchange_capture_mode: int
    launch_kernel: int
    launch_graph: int
    add_kernel: int
    add_copy: int
    add_memset: int
    add_empty: int
    update_kernel: int
    update_copy: int
    update_memset: int
    set_enabled: int


def fixing(call: Call, *, first: tuple[object, ...] = (), last: tuple[object, ...] = ()) -> Call:
    """Returns `call` with some arguments fixed, under its own name, which errors quote."""

    def fixed(*args: object) -> tuple[Any, ...]:
        return call(*first, *args, *last)

    fixed.__name__ = call.__name__
    return fixed


class GpuDriver(ABC):
    """One vendor's initialised driver.

    Attributes:
        kernel_params: The kernel node struct, with `function`, `grid`, `block`, `shared_bytes`
            and `pointers`.
        memset_params: The memset node struct, with `dest`, `value`, `element_size`, `width` and
            `height`.
        sticky: The statuses after which a device does no more work in this process.
        max_updates: How many node updates an executable may take, if each one leaks memory.
        max_nodes: The most nodes that one graph may safely have.
        memset_nodes: Whether memset nodes can be trusted. If not, a kernel does a graph's fills.
    """

    calls: Calls
    entries: Entries
    kernel_params: type[ctypes.Structure]
    memset_params: type[ctypes.Structure]
    sticky: frozenset[int]
    max_updates: int | None = None
    max_nodes: int | None = None
    memset_nodes = True

    @abstractmethod
    def describe(self, status: int) -> str:
        """Returns the driver's name and words for a status."""

    def forget_error(self) -> None:  # noqa: B027
        """Keeps a failure of ours from showing up in another library's error check."""

    @abstractmethod
    def open(self, ordinal: int) -> tuple[int, int]:
        """Returns a status and the handle by which a device's context is made current."""

    @abstractmethod
    def frame(self, tape: Tape, handle: int) -> None:
        """Makes a tape's first two rows select a context, and its last restore the previous one."""

    @abstractmethod
    def entry(self, name: str) -> int:
        """Returns the address of a rarely needed C function, named without the vendor's prefix."""

    def device_of(self, address: int) -> int | None:
        """Returns the ordinal of the device whose memory holds an address, if the driver tells."""
        return None

    def stream_handle(self, stream: int) -> int:
        """Returns the driver's handle for a stream that another library names."""
        return stream

    def stream_advice(self) -> str:
        """Returns a sentence on why another library's stream may be unknown here, or nothing."""
        return ""

    @abstractmethod
    def inspect(self, image: bytes, target: str) -> tuple[bytes, Contents]:
        """Returns the bytes to load from a vendor's binary, and what they hold.

        The loaders take no length, so this raises `CompileError` for a truncated image.
        """
