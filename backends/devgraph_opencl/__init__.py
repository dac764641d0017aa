"""The OpenCL backend, as a devgraph plugin."""

from __future__ import annotations

import os
from collections.abc import Sequence

from devgraph.backend import Backend, Device, hookimpl

__all__ = ["OpenCLBackend"]


class OpenCLBackend(Backend):
    """Every OpenCL device that pyopencl finds: GPUs first, then newer drivers before older.

    Args:
        replay: How graphs are submitted: "auto", "loop", "gated", "lanes" or "command_buffer".
            The default is `$DEVGRAPH_OPENCL_REPLAY`, else "auto".
    """

    name = "opencl"
    api_version = 1

    def __init__(self, replay: str | None = None) -> None:
        self._replay = replay

    def devices(self) -> Sequence[Device]:
        from devgraph_opencl.discovery import open_devices

        return open_devices(self._replay or os.environ.get("DEVGRAPH_OPENCL_REPLAY") or "auto")


@hookimpl
def devgraph_backends() -> Sequence[Backend]:
    return [OpenCLBackend()]
