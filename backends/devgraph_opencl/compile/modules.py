"""Compiles sources and loads images."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress

import pyopencl as cl

from devgraph.backend import CompileError, KernelInfo, Module, Param, Signatures, Source
from devgraph.compiler import compiler_options, error_at, untokenize
from devgraph_opencl import api
from devgraph_opencl.compile.declarations import Declarations, Header, Scanner
from devgraph_opencl.compile.macros import DriverMacros
from devgraph_opencl.compile.offsets import add_offsets
from devgraph_opencl.compile.programs import (
    WITH_PARAMETERS,
    Answer,
    Program,
    Question,
    question_kernel,
)
from devgraph_opencl.compile.signatures import describe, question, refuse_objects
from devgraph_opencl.compile.workarounds import refuse_called_locals, work_around
from devgraph_opencl.run.functions import Function
from devgraph_opencl.run.queues import Queue

# It covers the way that kernels take their offsets.
IMAGE_FORMAT = "devgraph-opencl 1"
# Far past what any driver takes. A kernel holds room for its values from the start.
_MAX_VALUE_BYTES = 1 << 24
_SPACES = {
    cl.kernel_arg_address_qualifier.GLOBAL: "global",
    cl.kernel_arg_address_qualifier.CONSTANT: "constant",
    cl.kernel_arg_address_qualifier.LOCAL: "local",
}


class OpenCLModule(Module):
    """Takes over `program`, also when it fails."""

    def __init__(self, program: Program, signatures: Signatures, header: bytes) -> None:
        self._program = program
        self._header = header
        self._functions: list[Function] = []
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
        function = Function(name, program.handle, program.symbols[name], tuple(params))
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


class Compiler:
    """Any thread may use it. `target` names the device and the driver."""

    def __init__(self, queue: Queue, target: str) -> None:
        self._queue = queue
        self._target = target
        self._macros: dict[tuple[str, ...], DriverMacros] = {}

    def compile(self, source: Source) -> OpenCLModule:
        options = _driver_options(source)
        macros = self._macros.setdefault(options, DriverMacros(self._queue, options))
        tokens = macros.preprocess(source)
        scanner = Scanner(tokens)
        found = scanner.scan()
        refuse_called_locals(self._queue.device, tokens, scanner, found)
        kernels = {tokens[h.name].text: h for h in found.headers if h.body is not None}
        questions: dict[Question, int] = {}
        for name, header in kernels.items():
            for param in header.params:
                refuse_objects(name, param)
                if asked := question(param, found):
                    questions.setdefault(asked, len(questions))

        types, rewritten = add_offsets(tokens, scanner, found)
        helpers = work_around(self._queue.device, rewritten, scanner, found)
        text = types + helpers + untokenize(rewritten) + '#line 1 "<parameter types>"\n'
        text += "".join(question_kernel(index, asked) for asked, index in questions.items())
        # Intel's CPU driver fails on a program with no kernel.
        text += "" if kernels else question_kernel(0, ("1", "1", "1"))
        try:
            program = Program(self._queue, text, (*options, WITH_PARAMETERS))
        except CompileError:
            # The user's own text gives the diagnostics that the user can act on.
            Program(self._queue, untokenize(tokens), options).close()
            raise
        try:
            answers = {asked: program.answer(index) for asked, index in questions.items()}
            signatures = {
                name: _signature(program, name, header, found, answers)
                for name, header in kernels.items()
            }
        except BaseException:
            program.close()
            raise
        return OpenCLModule(program, signatures, self._header(options))

    def load(self, image: bytes, signatures: Signatures) -> OpenCLModule:
        kind, _, rest = image.partition(b"\n")
        if kind != IMAGE_FORMAT.encode():
            raise CompileError(
                "the binary does not come from this version of devgraph's opencl backend; "
                "compile the source again"
            )
        header, _, binary = rest.partition(b"\n")
        target, options = _read_header(header)
        if target != self._target:
            raise CompileError(f"the binary is for {target}, but this is {self._target}")
        program = Program(self._queue, binary, options)
        return OpenCLModule(program, signatures, self._header(options))

    def _header(self, options: Sequence[str]) -> bytes:
        return f"{IMAGE_FORMAT}\n{json.dumps([self._target, list(options)])}\n".encode()


def _read_header(header: bytes) -> tuple[str, list[str]]:
    with suppress(ValueError):
        match json.loads(header):
            case [str(target), list(options)] if all(isinstance(each, str) for each in options):
                return target, options
    raise CompileError("the binary is damaged; compile the source again")


def _driver_options(source: Source) -> tuple[str, ...]:
    options = compiler_options(source)
    # PoCL's compiler prints a count of warnings to the process's stderr.
    return tuple(options) if "-Werror" in options else (*options, "-w")


def _signature(
    program: Program,
    name: str,
    header: Header,
    found: Declarations,
    answers: dict[Question, Answer],
) -> tuple[Param, ...]:
    if name not in program.symbols:
        raise CompileError(f"the OpenCL driver renames the kernel '{name}'; give it another name")
    kernel = api.create_kernel(program.handle, program.symbols[name].encode())
    info = cl.kernel_arg_info
    params = []
    try:
        for at, param in enumerate(header.params):
            space = api.query_int(api.param_info, kernel, at, info.ADDRESS_QUALIFIER)
            if _SPACES.get(space) != param.space:
                raise error_at(param.token, f"devgraph cannot read parameter {at} of '{name}'")
            qualifiers = api.query_int(api.param_info, kernel, at, info.TYPE_QUALIFIER)
            const = param.space == "constant" or bool(
                qualifiers & cl.kernel_arg_type_qualifier.CONST
            )
            type_name = api.query_text(api.param_info, kernel, at, info.TYPE_NAME)
            params.append(describe(param, found, type_name, const, answers))
    finally:
        api.release_kernel(kernel)
    return tuple(params)
