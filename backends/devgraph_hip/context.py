"""What only HIP does in a context: loading, and telling pinned memory from device memory."""

from __future__ import annotations

from devgraph.backend import CompileError, Copy
from devgraph_gpu.context import GpuContext
from devgraph_gpu.driver import OUT_OF_MEMORY
from devgraph_gpu.steps import Step
from devgraph_hip import nodes
from devgraph_hip.driver import HipDriver


class HipContext(GpuContext):
    def __init__(self, driver: HipDriver, ordinal: int) -> None:
        super().__init__(driver, ordinal, f"hip:{ordinal}")
        self._hip = driver.api

    def load(self, image: bytes) -> int:
        status, module = self.attempt(self._hip.hipModuleLoadData, image)
        if not status:
            return int(module)
        error = self.error(int(status), "loading the binary")
        raise error if self.lost or status == OUT_OF_MEMORY else CompileError(str(error))

    def copy_step(self, copy: Copy) -> Step:
        return nodes.HipCopyStep(self.driver.entries, copy, self._is_pinned)

    def _is_pinned(self, address: int) -> bool:
        attributes = self.call(self._hip.hipPointerGetAttributes, address)
        return bool(attributes.type == self._hip.hipMemoryType.hipMemoryTypeHost)
