"""The HIP runtime, through hip-python 10. A device's ordinal serves as its context's handle."""

from __future__ import annotations

import ctypes
from types import ModuleType
from typing import Any

from devgraph.backend import Tape, UnavailableError
from devgraph_gpu.driver import Call, Calls, GpuDriver, fixing
from devgraph_gpu.images import Contents
from devgraph_hip import images, libraries, nodes

_PINNED_FOR_ALL_DEVICES = 1 | 2  # hipHostMallocPortable and hipHostMallocMapped
_NON_BLOCKING = 1
_LEGACY_STREAM = 1
# A level of the runtime's recursion takes about 400 bytes, so this many take under 1 MiB of stack.
_SAFE_DEPTH = 2048
_IsCapturing = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int32))


class HipDriver(GpuDriver):
    kernel_params = nodes.HipKernelParams
    memset_params = nodes.HipMemsetParams
    # An ECC error; then the ways in which a kernel can fault.
    sticky = frozenset([214, 700, 702, 710, 719])
    # Each update holds a few KiB of device memory until its executable is destroyed.
    max_updates = 32768

    def __init__(self, api: ModuleType, release: tuple[int, int]) -> None:
        self.api = hip = api
        self._library = libraries.open_runtime()
        # Earlier runtimes keep a memset node's pattern in memory that later work overwrites.
        self.memset_nodes = release >= (7, 2)
        # Earlier runtimes recurse along a graph's edges, and a deep one overflows the stack.
        self.max_nodes = None if release >= (7, 14) else _SAFE_DEPTH
        self._get_device, self._set_device = self._find("hipGetDevice"), self._find("hipSetDevice")
        self.entries = nodes.find_entries(self._find)
        kind, attribute = hip.hipMemcpyKind, hip.hipFunction_attribute

        def copier(direction: object) -> Call:
            def hipMemcpyAsync(dest: int, src: int, nbytes: int, stream: int) -> Any:
                return hip.hipMemcpyAsync(dest, src, nbytes, direction, stream)

            return hipMemcpyAsync

        def hipMemsetD32Async(dest: int, value: int, count: int, stream: int) -> Any:
            return hip.hipMemsetD32Async(dest, ctypes.c_int32(value).value, count, stream)

        # Some runtimes before 7.2.1 ignore the relaxed mode in hipEventQuery, and ruin another
        # library's capture. Timing an event against itself also tells whether it is done, and has
        # no check for captures. The version's third number is a build's, so all of 7.2 does this.
        def hipEventElapsedTime(event: int) -> Any:
            return hip.hipEventElapsedTime(event, event)

        # When this fails, the bindings raise a ValueError over the answer that it left unset.
        ask = _IsCapturing(self._find("hipStreamIsCapturing"))

        def hipStreamIsCapturing(stream: int) -> tuple[int, int]:
            answer = ctypes.c_int32()
            return ask(stream, answer), answer.value

        self.calls = Calls(
            allocate=hip.hipMalloc,
            allocate_pinned=fixing(hip.hipHostMalloc, last=(_PINNED_FOR_ALL_DEVICES,)),
            free=hip.hipFree,
            free_pinned=hip.hipHostFree,
            copy=copier(kind.hipMemcpyDefault),
            upload=copier(kind.hipMemcpyHostToDevice),
            download=copier(kind.hipMemcpyDeviceToHost),
            memsets={1: hip.hipMemsetD8Async, 2: hip.hipMemsetD16Async, 4: hipMemsetD32Async},
            can_access_peer=hip.hipDeviceCanAccessPeer,
            enable_peer_access=fixing(hip.hipDeviceEnablePeerAccess, last=(0,)),
            copy_peer=hip.hipMemcpyPeerAsync,
            create_stream=fixing(hip.hipStreamCreateWithFlags, last=(_NON_BLOCKING,)),
            synchronize=hip.hipStreamSynchronize,
            is_capturing=hipStreamIsCapturing,
            wait_event=fixing(hip.hipStreamWaitEvent, last=(0,)),
            create_event=hip.hipEventCreateWithFlags,
            record_event=hip.hipEventRecord,
            query_event=hip.hipEventQuery if release > (7, 2) else hipEventElapsedTime,
            synchronize_event=hip.hipEventSynchronize,
            milliseconds=hip.hipEventElapsedTime,
            destroy_event=hip.hipEventDestroy,
            get_function=hip.hipModuleGetFunction,
            get_variable=hip.hipModuleGetGlobal,
            max_block=fixing(
                hip.hipFuncGetAttribute, first=(attribute.HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,)
            ),
            static_shared=fixing(
                hip.hipFuncGetAttribute, first=(attribute.HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,)
            ),
            unload=hip.hipModuleUnload,
            create_graph=fixing(hip.hipGraphCreate, last=(0,)),
            instantiate=hip.hipGraphInstantiateWithFlags,
            upload_graph=hip.hipGraphUpload,
            destroy_executable=hip.hipGraphExecDestroy,
            destroy_graph=hip.hipGraphDestroy,
        )

    def describe(self, status: int) -> str:
        try:
            error = self.api.hipError_t(status)
        except ValueError:
            return f"HIP error {status}"
        _, words = self.api.hipGetErrorString(error)
        return f"{error.name} ({words})"

    def forget_error(self) -> None:
        self.api.hipGetLastError()

    def open(self, ordinal: int) -> tuple[int, int]:
        return 0, ordinal

    def frame(self, tape: Tape, handle: int) -> None:
        last = len(tape) - 1
        tape.set(0, self._get_device, tape.argument_address(last, 0))
        tape.set(1, self._set_device, handle)
        tape.set(last, self._set_device, 0)

    def entry(self, name: str) -> int:
        return self._find(f"hip{name}_v2" if name == "StreamGetCaptureInfo" else f"hip{name}")

    def stream_handle(self, stream: int) -> int:
        # Libraries that follow CUDA call the null stream 1, which not every runtime takes.
        return 0 if stream == _LEGACY_STREAM else stream

    def stream_advice(self) -> str:
        if len(loaded := libraries.loaded_runtimes()) < 2:
            return ""
        return (
            f". This process has more than one HIP runtime ({', '.join(map(str, loaded))}), and "
            "they share nothing; import the other library before devgraph first lists devices"
        )

    def inspect(self, image: bytes, target: str) -> tuple[bytes, Contents]:
        return images.inspect(image, target)

    def _find(self, name: str) -> int:
        try:
            return ctypes.cast(self._library[name], ctypes.c_void_p).value or 0
        except AttributeError:
            raise UnavailableError(f"the HIP runtime lacks {name}; upgrade ROCm") from None
