"""Compiles a translated kernel. This module loads the compiler."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

from devgraph.backend import KernelInfo, Param, Source, UnsupportedError
from devgraph.compiler import ir
from devgraph.compiler.analyses.interfaces import local_bytes
from devgraph.compiler.rewrites import masking
from devgraph.compiler.write.opencl import write_opencl
from devgraph.lang.translation import Translation
from devgraph.runtime import Device
from devgraph.runtime.function import FunctionCore
from devgraph.runtime.outlines import Layout, Outline
from devgraph.runtime.rewriting import KernelIr
from devgraph.runtime.sizing import Sizing

_MARKER = re.compile(r"^ *#line .*\n", re.MULTILINE)


class Written(NamedTuple):
    """A Python kernel for one set of argument types, in IR.

    Attributes:
        unit: Makes the IR, with its asserts and its tests of indices or without them.
        max_block: With `max_items`, the most work-items along an axis that the IR is right for.
    """

    name: str
    params: tuple[Param, ...]
    layout: Layout
    unit: Callable[[bool], ir.Unit]
    max_block: int
    max_items: int

    @classmethod
    def of(cls, what: Translation) -> Written:
        params, layout = what.survey()
        name, unit = what.function.code.co_name, partial(what.unit, params, layout)
        return cls(name, params, layout, unit, max(what.info.max_block), what.info.max_items)


class Translated(Outline):
    """A Python kernel for one device and one set of argument types."""

    def __init__(self, device: Device, written: Written) -> None:
        if "opencl" not in device.languages:
            raise UnsupportedError(
                f"Python kernels need OpenCL C, which {device.name} does not take"
            )
        self.written, self._unit = written, written.unit(False)
        (kernel,) = self._unit.kernels
        info = KernelInfo(None, written.params, written.max_block, None, local_bytes(kernel))
        super().__init__(device, written.name, info, written.layout)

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
        compiled = _compiled(self.device, text, kernel.name)
        # Messages then name the arguments as the user does.
        params = self.info.params + compiled.info.params[len(self.info.params) :]
        core = FunctionCore(
            self.device, self.name, replace(compiled.info, params=params), compiled.code, ()
        )
        core.axes = self.axes
        core.keep_within(self.written.max_block, self.written.max_items)
        make = self.written.unit
        read = KernelIr(self.device, Source(text), [], final, kernel, lambda: form(make(True)))
        read.describe(core)
        return Sizing(core, "", not masking.uses_group(unit, *unit.kernels), by_size=by_size)


def _text(unit: ir.Unit) -> str:
    """Has no line markers, so that the disk cache still holds a kernel that has moved."""
    return _MARKER.sub("", write_opencl(unit))


@lru_cache(maxsize=256)
def _compiled(device: Device, text: str, name: str) -> FunctionCore:
    return device.compile(text, language="opencl")[name]._core
