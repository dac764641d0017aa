"""The `cpu` backend: kernels compiled by the system's C++ compiler and run on threads."""

from __future__ import annotations

from collections.abc import Sequence

from devgraph.backend import Backend, Device, hookimpl


class CpuBackend(Backend):
    name = "cpu"
    api_version = 1

    def devices(self) -> Sequence[Device]:
        from devgraph_cpu.compile.compiler import Compiler
        from devgraph_cpu.run.device import CpuDevice, SanitizedDevice

        compiler = Compiler.find()
        sanitized = any(flag.startswith("-fsanitize=") for flag in compiler.flags)
        return [SanitizedDevice(compiler) if sanitized else CpuDevice(compiler)]


@hookimpl
def devgraph_backends() -> Sequence[Backend]:
    return [CpuBackend()]
