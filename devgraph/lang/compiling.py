"""Compiles a translated kernel. This module loads the compiler."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cached_property, lru_cache, partial

from devgraph.backend import KernelInfo, Source, UnsupportedError
from devgraph.compiler import ir
from devgraph.compiler.analyses.interfaces import local_bytes
from devgraph.compiler.rewrites import masking
from devgraph.compiler.write.opencl import write_opencl
from devgraph.lang.translation import Translation
from devgraph.runtime import Device
from devgraph.runtime.function import FunctionCore
from devgraph.runtime.outlines import Outline
from devgraph.runtime.rewriting import KernelIr
from devgraph.runtime.sizing import Sizing

_MARKER = re.compile(r"^ *#line .*\n", re.MULTILINE)


class Translated(Outline):
    """A Python kernel for one device and one set of argument types."""

    def __init__(self, device: Device, what: Translation) -> None:
        if "opencl" not in device.languages:
            raise UnsupportedError(
                f"Python kernels need OpenCL C, which {device.name} does not take"
            )
        params, layout = what.survey()
        self._device, self._make = device, partial(what.unit, params, layout)
        self._unit = self._make(False)
        (kernel,) = self._unit.kernels
        most = max(device._core.info.max_block)
        info = KernelInfo(None, params, most, None, local_bytes(kernel))
        super().__init__(device, what.function.code.co_name, info, layout)

    @cached_property
    def text(self) -> str:
        return _text(self._unit)

    def compile(self, by_size: bool) -> Sizing:
        unit = self._unit
        if by_size and (why := masking.why_unmaskable(unit, *unit.kernels)):
            return Sizing(self.variant(False).masked, why)

        def form(unit: ir.Unit) -> ir.Unit:
            return masking.masked(unit, *unit.kernels) if by_size else unit

        final = form(unit)
        (kernel,), text = final.kernels, _text(final)
        compiled = _compiled(self._device, text, kernel.name)
        # Messages then name the arguments as the user does.
        params = self.info.params + compiled.info.params[len(self.info.params) :]
        core = FunctionCore(
            self.device, self.name, replace(compiled.info, params=params), compiled.lease, ()
        )
        core.axes = self.axes
        make = self._make
        read = KernelIr(self.device, Source(text), [], final, kernel, lambda: form(make(True)))
        read.describe(core)
        return Sizing(core, "", not masking.uses_group(unit, *unit.kernels), by_size=by_size)


def _text(unit: ir.Unit) -> str:
    """Has no line markers, so that the disk cache still holds a kernel that has moved."""
    return _MARKER.sub("", write_opencl(unit))


@lru_cache(maxsize=256)
def _compiled(device: Device, text: str, name: str) -> FunctionCore:
    return device.compile(text, language="opencl")[name]._core
