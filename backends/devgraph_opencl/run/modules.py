"""A loaded program and its kernels."""

from __future__ import annotations

import pyopencl as cl

from devgraph.backend import CompileError, KernelInfo, Module, Param
from devgraph_opencl.compile.compiler import BuiltProgram
from devgraph_opencl.run.functions import OpenCLFunction

# Far past what any driver takes. It bounds the room that each function keeps for its arguments.
_MAX_VALUE_BYTES = 1 << 24


class OpenCLModule(Module):
    """Owns the built program from the start, and closes it if a kernel cannot be opened."""

    def __init__(self, built: BuiltProgram) -> None:
        self._program, signatures, self._header = built
        self._functions: list[OpenCLFunction] = []
        try:
            self.kernels = {name: self._open(name, params) for name, params in signatures.items()}
        except BaseException:
            self.close()
            raise

    def _open(self, name: str, params: tuple[Param, ...]) -> KernelInfo:
        program = self._program
        if name not in program.symbols:
            raise CompileError(f"the binary has no kernel '{name}'")
        if (size := sum(p.size for p in params if p.kind == "value")) > _MAX_VALUE_BYTES:
            raise CompileError(f"the kernel '{name}' takes {size:,} bytes by value; pass a buffer")
        function = OpenCLFunction(name, program.handle, program.symbols[name], tuple(params))
        self._functions.append(function)
        kernel = function.take()
        (max_block,) = program.group_info(kernel, cl.kernel_work_group_info.WORK_GROUP_SIZE)
        (local_bytes,) = program.group_info(kernel, cl.kernel_work_group_info.LOCAL_MEM_SIZE)
        block = program.required_block(kernel)
        function.give_back(kernel)
        return KernelInfo(
            function, function.params, max_block, block if all(block) else None, local_bytes
        )

    def image(self) -> bytes:
        return self._header + self._program.binary()

    def close(self) -> None:
        for function in self._functions:
            function.close()
        self._program.close()
