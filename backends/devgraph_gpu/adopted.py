"""Modules of other libraries' kernels."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

from devgraph.backend import (
    CompileError,
    ForeignKernel,
    KernelInfo,
    Module,
    Param,
    UnsupportedError,
    Variable,
)
from devgraph_gpu import foreign
from devgraph_gpu.context import GpuContext
from devgraph_gpu.functions import GpuFunction
from devgraph_gpu.modules import GpuLoader, GpuModule
from devgraph_gpu.programs import GpuProgram

_NULL = Param("buffer", "void*", None, 0, 1)
# Source with none of these words has no variable that a kernel can write.
_MAY_HAVE_STATE = re.compile(r"\b(?:__device__|__managed__|static|include)\b")
_MAY_PRINT = re.compile(r"printf|assert|include")
_STATE = "(the variables of other libraries' modules)"
_state_addresses: dict[GpuContext, int] = {}


class AdoptedModule(Module):
    def __init__(self, loader: GpuLoader, kernels: Mapping[str, ForeignKernel]) -> None:
        self._loader = loader
        self._owners: list[object] = []
        self._cleanup = ExitStack()
        try:
            self.kernels = {name: self._adopt(name, kernel) for name, kernel in kernels.items()}
        except BaseException:
            self.close()
            raise

    def image(self) -> bytes:
        raise UnsupportedError(
            "a kernel of Triton, CuPy or cuda.core has no binary that devgraph can store; "
            "load it from that library again"
        )

    def close(self) -> None:
        self._owners.clear()
        self._cleanup.close()

    def _adopt(self, name: str, kernel: ForeignKernel) -> KernelInfo:
        context = self._loader.context
        if not context.name.startswith(f"{kernel.vendor}:"):
            raise CompileError(f"kernel {name} is for {kernel.vendor}, not for {context.name}")
        if kernel.find is None:
            return self._load(name, kernel)
        # CuPy sets up a thread's context once, and would skip that for good if it found ours.
        handle, owner = kernel.find(context.ordinal)
        self._owners.append(owner)
        if kernel.any_context:
            handle = context.function_of(handle)
        foreign.check_signature(name, kernel.params, self._loader.driver_params(handle))
        if kernel.text is None or _MAY_HAVE_STATE.search(kernel.text):
            self.variables = {_STATE: _state(context)}
        if kernel.vendor == "cuda" and (kernel.text is None or _MAY_PRINT.search(kernel.text)):
            context.holds_output = True
        return self._loader.kernel(handle, kernel.params, None)

    def _load(self, name: str, kernel: ForeignKernel) -> KernelInfo:
        loader, params, omitted = self._loader, kernel.params, kernel.omitted
        target = loader.compiler.target.partition(":")[0]
        if kernel.target != target:
            raise CompileError(
                f"kernel {name} is for {kernel.target}, but {loader.context.name} is {target}; "
                "compile it again for this device"
            )
        passed = [param for place, param in enumerate(params) if place not in omitted]
        passed += [_NULL] * kernel.null_pointers
        # Its only variables are the strings that it prints, which must not order its launches.
        binary, contents = loader.context.driver.inspect(kernel.image, loader.compiler.target)
        program = GpuProgram(binary, target, {name: name})
        module = GpuModule(loader, program, {name: tuple(passed)}, contents)
        self._cleanup.callback(module.close)
        info = module.kernels[name]
        function = GpuFunction(info.handle.handle, params, omitted, kernel.null_pointers)
        return replace(info, handle=function, params=params)


def _state(context: GpuContext) -> Variable:
    """Returns a dummy variable that stands for all those in other libraries' modules on a device.

    A function's handle does not show which variables it shares with which other function, so
    graphs keep all such kernels in their recorded order.
    """
    if context not in _state_addresses:
        _state_addresses.setdefault(context, int(context.call(context.driver.calls.allocate, 1)))
    return Variable(_state_addresses[context], 1, const=False)
