"""A loaded program."""

from __future__ import annotations

import ctypes
import sys
import warnings
from contextlib import suppress

from devgraph.backend import DiskCache, KernelInfo, Module, Source, Variable
from devgraph_cpu.compile.compiler import Compiler, address_in, close_library, open_library
from devgraph_cpu.compile.image import BuiltFor, Image, read_image
from devgraph_cpu.run.library import CpuRuntime
from devgraph_cpu.run.records import CpuFunction

_MAX_BLOCK = 1024


def _build(compiler: Compiler, source: Source, specialization: str | None = None) -> Image:
    from devgraph_cpu.compile.build import build

    return build(compiler, source, specialization)


def _build_cached(compiler: Compiler, source: Source, specialization: str | None = None) -> Image:
    """Builds through the disk cache. The core's own cache sees only what `compile` is given."""
    cache, target = DiskCache(), BuiltFor.of(compiler)
    key = repr(("cpu", compiler.id, target, source, specialization))
    if (data := cache.get(key)) and isinstance(image := read_image(data, target), Image):
        return image
    image = _build(compiler, source, specialization)
    cache.put(key, image.to_bytes())
    return image


def _warn(message: str) -> None:
    """Gives a `RuntimeWarning` at the line of the nearest caller outside devgraph."""
    frame, level = sys._getframe(), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("devgraph"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)


class CpuModule(Module):
    def __init__(self, compiler: Compiler, runtime: CpuRuntime, image: Image) -> None:
        self._compiler, self._runtime, self._image = compiler, runtime, image
        self._libraries: list[ctypes.CDLL] = []
        self._warned: set[str] = set()
        library, self.kernels = self._open(image)
        self.variables = {}
        if image.variables:
            rows = (ctypes.c_uint64 * 2 * len(image.variables)).in_dll(library, "dg_variables")
            for (name, const), (address, nbytes) in zip(image.variables, rows, strict=True):
                if nbytes:
                    self.variables[name] = Variable(address, nbytes, const)

    @classmethod
    def compile(cls, compiler: Compiler, runtime: CpuRuntime, source: Source) -> CpuModule:
        return cls(compiler, runtime, _build(compiler, source))

    @classmethod
    def load(cls, compiler: Compiler, runtime: CpuRuntime, data: bytes) -> CpuModule:
        found = read_image(data, BuiltFor.of(compiler))
        image = found if isinstance(found, Image) else _build_cached(compiler, found)
        return cls(compiler, runtime, image)

    def image(self) -> bytes:
        return self._image.to_bytes()

    def specialize(self, name: str) -> KernelInfo | None:
        source = self._image.source
        if source.language != "cuda":
            return None
        from devgraph_cpu.compile.cuda import has_template

        if not has_template(source, name):
            return None
        library, kernels = self._open(_build_cached(self._compiler, source, name))
        # The specialization has a library of its own, but must see the program's variables.
        for index, (symbol, _) in enumerate(self._image.variables):
            with suppress(KeyError):
                address = self.variables[symbol].address
                ctypes.c_uint64.in_dll(library, f"dg_reference_{index}").value = address
        return kernels[name]

    def close(self) -> None:
        while self._libraries:
            close_library(self._libraries.pop())

    def _open(self, image: Image) -> tuple[ctypes.CDLL, dict[str, KernelInfo]]:
        for message in image.warnings:
            if message not in self._warned:
                _warn(message)
        self._warned.update(image.warnings)
        library = open_library(image.code, (*self._compiler.flags, *image.source.options))
        self._libraries.append(library)
        self._runtime.reserve_stack(image.stack_bytes)
        kernels = {}
        for index, entry in enumerate(image.entries):
            params = entry.params or ()
            address = address_in(library, f"dg_entry_{index}")
            handle = CpuFunction(self._runtime, address, entry, image.stack_bytes)
            kernels[entry.name] = KernelInfo(
                handle, params, _MAX_BLOCK, entry.required_block, entry.local_bytes
            )
        return library, kernels
