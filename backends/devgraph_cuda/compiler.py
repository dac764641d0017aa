"""NVRTC."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType

from devgraph.backend import CompileError
from devgraph_gpu.compiler import GpuCompiler, with_default

# How the names of headers begin that the `cuda` extra lacks, and their packages for CUDA 13 and 12.
_HEADER_PACKAGES = {
    ("crt/",): ("nvidia-cuda-crt", "nvidia-cuda-nvcc-cu12"),
    ("cuda/", "nv/", "cub/", "thrust/"): ("nvidia-cuda-cccl", "nvidia-cuda-cccl-cu12"),
}


class Nvrtc(GpuCompiler):
    """Makes a cubin, or for a GPU that is newer than NVRTC, PTX for the driver to compile."""

    no_contraction = "--fmad=false"

    def __init__(self, api: ModuleType, capability: int) -> None:
        super().__init__(api, "nvrtc", f"sm_{capability}")
        _, major, minor = api.nvrtcVersion()
        self.version = f"NVRTC {major}.{minor}"
        self._capability = capability
        self._release = major, minor
        _load_builtins(f"libnvrtc-builtins.so.{major}.{minor}")

    def _options(self, given: Sequence[str]) -> list[str]:
        known = [arch for arch in self._call("GetSupportedArchs") if arch <= self._capability]
        if not known:
            raise CompileError(
                f"{self.version} no longer compiles for {self.target}; pip install "
                "'cuda-bindings==12.9.*' nvidia-cuda-nvrtc-cu12 nvidia-cuda-runtime-cu12"
            )
        arch = self.target if self._capability in known else f"compute_{max(known)}"
        options = with_default(given, "--std=c++17", "--std", "-std")
        options = with_default(options, f"--gpu-architecture={arch}", "--gpu-architecture", "-arch")
        return options + _header_options(self._release[0])

    def _advice(self, log: str) -> str:
        major, minor = self._release
        missing = re.search(r'cannot open source file "(.*)"', log)
        for prefixes, packages in _HEADER_PACKAGES.items():
            if missing and missing[1].startswith(prefixes):
                package = f"{packages[major < 13]}=={major}.{minor}.*"
                return f"\nTo get {missing[1]}, pip install '{package}'"
        return ""

    def _image(self, program: object) -> bytes:
        return self._output(program, "CUBIN") or self._output(program, "PTX")

    def _destroy(self, program: object) -> None:
        self._call("DestroyProgram", program)


@cache
def _load_builtins(name: str) -> None:
    """NVRTC opens this library by its bare name, and 13.0's wheel does not look beside itself."""
    with suppress(OSError):
        maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
        for folder in set(re.findall(r" (/.*)/libnvrtc\.so[.\d]*$", maps, re.MULTILINE)):
            with suppress(OSError):
                ctypes.CDLL(f"{folder}/{name}")


@cache
def _header_options(major: int) -> list[str]:
    """NVRTC has no path of its own to cuda_fp16.h, cooperative_groups.h and their kin."""
    try:
        from cuda.pathfinder import find_nvidia_header_directory
    except ImportError:
        return []
    options = []
    # CUDA 12 keeps crt/mma.h and its kin with nvcc, and CUDA 13 with the runtime.
    for library in ("cudart", "cccl", *(["nvcc"] if major < 13 else [])):
        with suppress(RuntimeError):
            if folder := find_nvidia_header_directory(library):
                options.append(f"-I{folder}")
    return options
