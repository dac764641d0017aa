"""The cuda backend: NVIDIA GPUs, through cuda-bindings and NVRTC."""

from __future__ import annotations

from collections.abc import Sequence

from devgraph.backend import Backend, Device, hookimpl


class CudaBackend(Backend):
    name = "cuda"
    api_version = 1

    def devices(self) -> Sequence[Device]:
        from devgraph_cuda.discovery import open_devices

        return open_devices()


@hookimpl
def devgraph_backends() -> Sequence[Backend]:
    return [CudaBackend()]
