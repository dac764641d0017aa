"""The driver's program objects."""

from __future__ import annotations

import ctypes
import re
import struct
from collections.abc import Sequence

import pyopencl as cl

from devgraph.backend import CompileError, DeviceError, Dims
from devgraph_opencl import api
from devgraph_opencl.api import OpenCLContext
from devgraph_opencl.drivers import is_oclgrind

_REFUSALS = (
    cl.status_code.BUILD_PROGRAM_FAILURE,
    cl.status_code.INVALID_BUILD_OPTIONS,
    cl.status_code.INVALID_BINARY,
)
_OCLGRIND_NO_WARNINGS = '#pragma clang diagnostic ignored "-Weverything"\n'
# Three constant expressions, and their values.
Question = tuple[str, str, str]
Answer = tuple[int, int, int]
# Without it, PoCL does not describe parameters.
WITH_PARAMETERS = "-cl-kernel-arg-info"


def question_kernel(index: int, question: Question) -> str:
    """Returns a kernel from which `OpenCLProgram.answer` reads the constants, with no launch.

    They are the lengths of arrays, which the compiler works out when it names a parameter's type.
    """
    params = ", ".join(f"__global char (*dg_{at})[{part}]" for at, part in enumerate(question))
    return f"__kernel void dg_question{index}({params}) {{}}\n"


class OpenCLProgram:
    """A built `cl_program`.

    Attributes:
        symbols: The driver's name of each kernel, by the name in the source.
    """

    def __init__(self, context: OpenCLContext, code: str | bytes, options: Sequence[str]) -> None:
        """Builds source text or a driver's binary."""
        self._device = context.device.int_ptr
        self._is_oclgrind = is_oclgrind(context.device)
        if isinstance(code, str) and self._is_oclgrind and "-w" in options:
            code = _OCLGRIND_NO_WARNINGS + code
        self.handle = _create(context, code)
        try:
            self._build(code, " ".join(options))
            names = api.query_text(api.program_info, self.handle, cl.program_info.KERNEL_NAMES)
        except BaseException:
            self.close()
            raise
        # PoCL renames whatever has the name of a built-in function.
        self.symbols = {name.removeprefix("_cl_"): name for name in names.split(";") if name}
        self.symbols.update({name: name for name in self.symbols.values()})

    def _build(self, code: str | bytes, options: str) -> None:
        encoded = options.encode(errors="replace")
        status = api.build_program(self.handle, 0, None, encoded, None, None)
        if status in _REFUSALS:
            raise CompileError(self._diagnostics(status, code, options))
        if status:
            raise api.failure(status, "clBuildProgram")

    def _diagnostics(self, status: int, code: str | bytes, options: str) -> str:
        log = api.query_text(api.build_info, self.handle, self._device, cl.program_build_info.LOG)
        if isinstance(code, str) and self._is_oclgrind:
            log = re.sub(r"input\.cl:(\d+)", lambda match: _place(code, int(match[1])), log)
        # Columns and spellings refer to the rewritten text, which the user never sees.
        log = re.sub(r" <Spelling=[^>]*>", "", log)
        log = re.sub(r"(?m)^(error|warning|note): (.+?:\d+):\d+: ", r"\2: \1: ", log)
        log = re.sub(r"(?m)^(.+?:\d+):\d+: ", r"\1: ", log).strip()
        # Mesa's rusticl reports a bad option as an ordinary failure.
        if status == cl.status_code.INVALID_BUILD_OPTIONS or "create Clang invocation" in log:
            return f"the OpenCL driver refuses the options '{options}'\n{log}".strip()
        return log or f"clBuildProgram failed with {api.status_name(status)}"

    def group_info(self, kernel: int, name: int) -> tuple[int, ...]:
        data = api.query(api.group_info, kernel, self._device, name)
        return struct.unpack(f"{len(data) // 8}Q", data)

    def required_block(self, kernel: int) -> Dims:
        x, y, z = self.group_info(kernel, cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE)
        return x, y, z

    def answer(self, index: int) -> Answer:
        """Returns the constants of a `question_kernel`, or zeros if a directive left it out."""
        name = f"dg_question{index}"
        if name not in self.symbols:
            return 0, 0, 0
        kernel = api.create_kernel(self.handle, name.encode())
        try:
            return _length(kernel, 0), _length(kernel, 1), _length(kernel, 2)
        finally:
            api.release_kernel(kernel)

    def binary(self) -> bytes:
        size = api.query_int(api.program_info, self.handle, cl.program_info.BINARY_SIZES)
        data = ctypes.create_string_buffer(size)
        pointer = ctypes.c_void_p(ctypes.addressof(data))
        api.program_info(self.handle, cl.program_info.BINARIES, 8, ctypes.byref(pointer), None)
        return data.raw

    def close(self) -> None:
        if self.handle:
            api.release_program(self.handle)
            self.handle = 0


def _length(kernel: int, index: int) -> int:
    name = api.query_text(api.param_info, kernel, index, cl.kernel_arg_info.TYPE_NAME)
    if not (match := re.search(r"\[(\d+)\]", name)):
        raise CompileError(
            "devgraph cannot read this OpenCL driver's answers about macros and types: "
            f"it calls a pointer to an array '{name}', with no length"
        )
    return int(match[1])


def _place(code: str, line: int) -> str:
    """Oclgrind ignores `#line`, and calls every program input.cl."""
    for back, text in enumerate(reversed(code.split("\n")[: line - 1])):
        if marker := re.fullmatch(r'#line (\d+) "(.*)"', text):
            return f"{marker[2]}:{int(marker[1]) + back}"
    return f"input.cl:{line}"


def _create(context: OpenCLContext, code: str | bytes) -> int:
    data = code.encode(errors="replace") if isinstance(code, str) else code
    pointer, size = ctypes.byref(ctypes.c_char_p(data)), ctypes.byref(ctypes.c_size_t(len(data)))
    if isinstance(code, str):
        return api.create_program_with_source(context.handle, 1, pointer, size)
    device = ctypes.byref(ctypes.c_void_p(context.device.int_ptr))
    try:
        return api.create_program_with_binary(context.handle, 1, device, size, pointer, None)
    except DeviceError as error:
        raise CompileError(f"the OpenCL driver refuses the binary: {error}") from None
