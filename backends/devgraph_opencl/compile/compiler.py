"""Compiles sources and loads images."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import pyopencl as cl

from devgraph.backend import CompileError, Param, Signatures, Source
from devgraph.compiler.locations import error_at
from devgraph.compiler.read.device_code import reached_tokens
from devgraph.compiler.read.preprocessor import compiler_options
from devgraph.compiler.read.tokens import untokenize
from devgraph.compiler.write.opencl_library import driver_prelude
from devgraph_opencl import api
from devgraph_opencl.api import OpenCLContext
from devgraph_opencl.compile.macros import DriverMacros
from devgraph_opencl.compile.offsets import add_offsets
from devgraph_opencl.compile.outline import KernelHeader, Outline
from devgraph_opencl.compile.programs import (
    WITH_PARAMETERS,
    Answer,
    OpenCLProgram,
    Question,
    question_kernel,
)
from devgraph_opencl.compile.signatures import describe, question, refuse_objects
from devgraph_opencl.compile.workarounds import refuse_called_locals, work_around

# Its number must go up if kernels come to take their offsets in another way.
IMAGE_FORMAT = "devgraph-opencl 1"
_SPACES = {
    cl.kernel_arg_address_qualifier.GLOBAL: "global",
    cl.kernel_arg_address_qualifier.CONSTANT: "constant",
    cl.kernel_arg_address_qualifier.LOCAL: "local",
}


class BuiltProgram(NamedTuple):
    """A program that the driver has built. Its image is `header` and then the driver's binary."""

    program: OpenCLProgram
    signatures: Signatures
    header: bytes


class OpenCLCompiler:
    """Any thread may use it. `target` names the device and the driver."""

    def __init__(self, context: OpenCLContext, target: str) -> None:
        self._context = context
        self._target = target
        self._macros: dict[tuple[str, ...], DriverMacros] = {}

    def compile(self, source: Source) -> BuiltProgram:
        options = _driver_options(source)
        macros = self._macros.setdefault(options, DriverMacros(self._context, options))
        tokens = reached_tokens(source, macros.preprocess(source))
        outline = Outline(tokens)
        refuse_called_locals(self._context.device, outline)
        kernels = {header.name: header for header in outline.headers if header.body is not None}
        questions: dict[Question, int] = {}
        for name, header in kernels.items():
            for param in header.params:
                refuse_objects(name, param)
                if asked := question(param, outline):
                    questions.setdefault(asked, len(questions))

        types, rewritten = add_offsets(outline)
        helpers = work_around(self._context.device, rewritten, outline)
        prelude = driver_prelude(tokens)
        text = prelude + types + helpers + untokenize(rewritten) + '#line 1 "<parameter types>"\n'
        text += "".join(question_kernel(index, asked) for asked, index in questions.items())
        # Intel's CPU driver fails on a program with no kernel.
        text += "" if kernels else question_kernel(0, ("1", "1", "1"))
        try:
            program = OpenCLProgram(self._context, text, (*options, WITH_PARAMETERS))
        except CompileError:
            # The user's own text gives the diagnostics that the user can act on.
            OpenCLProgram(self._context, prelude + untokenize(tokens), options).close()
            raise
        try:
            answers = {asked: program.answer(index) for asked, index in questions.items()}
            signatures = {
                name: _signature(program, header, outline, answers)
                for name, header in kernels.items()
            }
        except BaseException:
            program.close()
            raise
        return BuiltProgram(program, signatures, self._header(options))

    def load(self, image: bytes, signatures: Signatures) -> BuiltProgram:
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
        program = OpenCLProgram(self._context, binary, options)
        return BuiltProgram(program, signatures, self._header(options))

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
    program: OpenCLProgram,
    header: KernelHeader,
    outline: Outline,
    answers: dict[Question, Answer],
) -> tuple[Param, ...]:
    name = header.name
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
            params.append(describe(param, outline, type_name, const, answers))
    finally:
        api.release_kernel(kernel)
    return tuple(params)
