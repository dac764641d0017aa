"""The hip backend: AMD GPUs, through hip-python and hiprtc."""

from __future__ import annotations

from collections.abc import Sequence

from devgraph.backend import Backend, Device, hookimpl


class HipBackend(Backend):
    name = "hip"
    api_version = 1

    def devices(self) -> Sequence[Device]:
        from devgraph_hip.discovery import open_devices

        return open_devices()


@hookimpl
def devgraph_backends() -> Sequence[Backend]:
    return [HipBackend()]
