"""What only CUDA does in a context: loading, function attributes and launch attributes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from devgraph.backend import CompileError, Copy, Dims, Kernel, LaunchOptions
from devgraph_cuda import images, nodes
from devgraph_cuda.driver import CudaDriver
from devgraph_gpu.context import GpuContext
from devgraph_gpu.driver import OUT_OF_MEMORY
from devgraph_gpu.steps import Step

_INVALID_VALUE = 1
_UNSUPPORTED_PTX_VERSION = 222
_USE_NODE_PRIORITY = 8
_LOG_BYTES = 8192


class CudaContext(GpuContext):
    def __init__(self, driver: CudaDriver, ordinal: int) -> None:
        super().__init__(driver, ordinal, f"cuda:{ordinal}")
        self._cu, self._version = driver.api, driver.version

    def load(self, image: bytes) -> int:
        cu, log = self._cu, bytearray(_LOG_BYTES)
        jit = cu.CUjit_option
        options = [jit.CU_JIT_ERROR_LOG_BUFFER, jit.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        status, module = self.attempt(cu.cuModuleLoadDataEx, image, 2, options, [log, len(log)])
        if not status:
            if images.may_print(image):
                self.holds_output = True
            return int(module)
        error = self.error(int(status), "loading the binary")
        if self.lost or status == OUT_OF_MEMORY:
            raise error
        words = log.partition(b"\0")[0].decode(errors="replace")
        message = f"{error}\n{words}".strip()
        if status == _UNSUPPORTED_PTX_VERSION or "Unsupported .version" in words:
            message += f"\n{self._ptx_advice(image)}"
        raise CompileError(message)

    def prepare(self, function: int, dynamic_bytes: int) -> None:
        # Raising the ceiling past 48 KiB once, here, means that no launch or patch has to.
        ceiling = self._cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self.call(self._cu.cuFuncSetAttribute, function, ceiling, dynamic_bytes)

    def smallest_grid(self, kernel: Kernel) -> Dims:
        function = kernel.handle.handle

        def required(side: str) -> int:
            name = f"CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_{side}"
            which = getattr(self._cu.CUfunction_attribute, name)
            status, blocks = self.attempt(self._cu.cuFuncGetAttribute, which, function)
            return 1 if status else max(int(blocks), 1)

        return kernel.options.cluster or (required("WIDTH"), required("HEIGHT"), required("DEPTH"))

    def function_of(self, kernel: int) -> int:
        return int(self.call(self._cu.cuKernelGetFunction, kernel))

    def param_sizes(self, function: int) -> list[int] | None:
        if self._version < 12040:
            return None
        sizes: list[int] = []
        while True:
            status, _, size = self.attempt(self._cu.cuFuncGetParamInfo, function, len(sizes))
            if status:
                return sizes if status == _INVALID_VALUE else None
            sizes.append(int(size))

    def copy_step(self, copy: Copy) -> Step:
        return nodes.CudaCopyStep(self, copy)

    def memset_extras(self) -> tuple[int, ...]:
        return (self.handle,)

    def configure(self, node: int, options: LaunchOptions) -> int:
        cu = self._cu
        for name, setting in _settings(options):
            value = cu.CUkernelNodeAttrValue()
            _assign(value, name, setting)
            which = getattr(cu.CUkernelNodeAttrID, f"CU_LAUNCH_ATTRIBUTE_{name.upper()}")
            self.call(cu.cuGraphKernelNodeSetAttribute, node, which, value)
        return _USE_NODE_PRIORITY if "priority" in dict(options.attributes) else 0

    def launch_configured(
        self, kernel: Kernel, shared_bytes: int, pointers: int, stream: int
    ) -> None:
        cu, attributes = self._cu, []
        for name, setting in _settings(kernel.options):
            attribute = cu.CUlaunchAttribute()
            attribute.id = getattr(cu.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name.upper()}")
            _assign(attribute.value, name, setting)
            attributes.append(attribute)
        config = cu.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = kernel.grid
        config.blockDimX, config.blockDimY, config.blockDimZ = kernel.block
        config.sharedMemBytes, config.hStream = shared_bytes, stream
        config.attrs, config.numAttrs = attributes, len(attributes)
        self.call(cu.cuLaunchKernelEx, config, kernel.handle.handle, pointers, 0)

    def _ptx_advice(self, image: bytes) -> str:
        release = f"{self._version // 1000}.{self._version % 1000 // 10}"
        package = "nvidia-cuda-nvrtc" + ("-cu12" if self._version < 13000 else "")
        return (
            f"{images.ptx_name(image)} is newer than this driver, which is for CUDA {release}; "
            "upgrade the driver, compile a cubin for this GPU, or use a compiler that is no newer, "
            f"such as pip install '{package}=={release}.*'"
        )


def _settings(options: LaunchOptions) -> Iterator[tuple[str, int | Dims]]:
    if options.cluster:
        yield "cluster_dimension", options.cluster
    yield from options.attributes


def _assign(value: Any, name: str, setting: int | Dims) -> None:
    """Writes one member of the union that both kinds of attribute use."""
    if isinstance(setting, tuple):
        value.clusterDim.x, value.clusterDim.y, value.clusterDim.z = setting
    else:
        setattr(value, name, setting)
