"""The CUDA driver API, through cuda-bindings 12.9 or 13."""

from __future__ import annotations

from types import ModuleType

from devgraph.backend import (
    Tape,
    UnavailableError,
)
from devgraph_cuda import images, nodes
from devgraph_gpu.driver import Calls, GpuDriver, fixing
from devgraph_gpu.images import Contents

_PINNED_FOR_ALL_DEVICES = 1 | 2  # CU_MEMHOSTALLOC_PORTABLE and CU_MEMHOSTALLOC_DEVICEMAP
_NON_BLOCKING = 1


class CudaDriver(GpuDriver):
    kernel_params = nodes.CudaKernelParams
    memset_params = nodes.CudaMemsetParams
    # ECC, NVLink and contained errors; then the ways in which a kernel can fault.
    sticky = frozenset([214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721])

    def __init__(self, api: ModuleType, version: int) -> None:
        self.api = cu = api
        self.version = version
        self._push, self._pop = self.find("cuCtxPushCurrent"), self.find("cuCtxPopCurrent")
        self.entries = nodes.find_entries(self.find)
        attribute = cu.CUfunction_attribute
        self.calls = Calls(
            allocate=cu.cuMemAlloc,
            allocate_pinned=fixing(cu.cuMemHostAlloc, last=(_PINNED_FOR_ALL_DEVICES,)),
            free=cu.cuMemFree,
            free_pinned=cu.cuMemFreeHost,
            copy=cu.cuMemcpyAsync,
            upload=cu.cuMemcpyHtoDAsync,
            download=cu.cuMemcpyDtoHAsync,
            memsets={1: cu.cuMemsetD8Async, 2: cu.cuMemsetD16Async, 4: cu.cuMemsetD32Async},
            can_access_peer=cu.cuDeviceCanAccessPeer,
            enable_peer_access=fixing(cu.cuCtxEnablePeerAccess, last=(0,)),
            copy_peer=cu.cuMemcpyPeerAsync,
            create_stream=fixing(cu.cuStreamCreate, last=(_NON_BLOCKING,)),
            synchronize=cu.cuStreamSynchronize,
            is_capturing=cu.cuStreamIsCapturing,
            wait_event=fixing(cu.cuStreamWaitEvent, last=(0,)),
            create_event=cu.cuEventCreate,
            record_event=cu.cuEventRecord,
            query_event=cu.cuEventQuery,
            synchronize_event=cu.cuEventSynchronize,
            milliseconds=cu.cuEventElapsedTime,
            destroy_event=cu.cuEventDestroy,
            get_function=cu.cuModuleGetFunction,
            get_variable=cu.cuModuleGetGlobal,
            max_block=fixing(
                cu.cuFuncGetAttribute, first=(attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,)
            ),
            static_shared=fixing(
                cu.cuFuncGetAttribute, first=(attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,)
            ),
            unload=cu.cuModuleUnload,
            create_graph=fixing(cu.cuGraphCreate, last=(0,)),
            instantiate=cu.cuGraphInstantiate,
            upload_graph=cu.cuGraphUpload,
            destroy_executable=cu.cuGraphExecDestroy,
            destroy_graph=cu.cuGraphDestroy,
        )

    def describe(self, status: int) -> str:
        cu = self.api
        try:
            result = cu.CUresult(status)
        except ValueError:
            return f"CUDA error {status}"
        failed, words = cu.cuGetErrorString(result)
        return str(result.name if failed else f"{result.name} ({words.decode(errors='replace')})")

    def open(self, ordinal: int) -> tuple[int, int]:
        status, handle = self.api.cuDevicePrimaryCtxRetain(ordinal)
        return int(status), 0 if status else int(handle)

    def frame(self, tape: Tape, handle: int) -> None:
        last = len(tape) - 1
        tape.set(1, self._push, handle)
        tape.set(last, self._pop, tape.argument_address(last, 13))

    def entry(self, name: str) -> int:
        return self.find(f"cu{name}")

    def device_of(self, address: int) -> int | None:
        which = self.api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, ordinal = self.api.cuPointerGetAttribute(which, address)
        return None if status else int(ordinal)

    def inspect(self, image: bytes, target: str) -> tuple[bytes, Contents]:
        return images.inspect(image)

    def find(self, name: str, version: int = nodes.API_VERSION) -> int:
        """Returns the address of a C function, with the ABI that it had in a version."""
        status, address, *_ = self.api.cuGetProcAddress(name.encode(), version, 0)
        if status or not address:
            raise UnavailableError(f"the NVIDIA driver lacks {name}; upgrade the driver")
        return int(address)
