"""hiprtc."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Any

from devgraph_gpu.compiler import GpuCompiler, with_default


class Hiprtc(GpuCompiler):
    """Makes a code object. hiprtc's own version number is the same in every release."""

    no_contraction = "-ffp-contract=off"
    is_hip = True

    def __init__(self, api: ModuleType, target: str, runtime_version: str) -> None:
        super().__init__(api, "hiprtc", target)
        self.version = f"hiprtc {runtime_version}"

    def _options(self, given: Sequence[str]) -> list[str]:
        options = with_default(given, "-std=c++17", "--std", "-std")
        options = with_default(options, f"--offload-arch={self.target}", "--offload-arch")
        return ["-fno-strict-aliasing", *options]

    def _image(self, program: object) -> bytes:
        return self._output(program, "Code")

    def _destroy(self, program: Any) -> None:
        self._call("DestroyProgram", program.createRef())
