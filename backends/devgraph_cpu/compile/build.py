"""From a source to an image. Loading an image that fits this machine needs none of this."""

from __future__ import annotations

import ctypes
from dataclasses import replace

from devgraph.backend import CompileError, Source
from devgraph.compiler.params import decode_param
from devgraph.compiler.read.preprocessor import compiler_options
from devgraph_cpu.compile.compiler import Compiler, address_in, close_library, open_library
from devgraph_cpu.compile.image import BuiltFor, Image
from devgraph_cpu.compile.options import kernel_flags, kernel_libraries
from devgraph_cpu.compile.program import EntryPoint

_MAX_FRAME_BYTES = 1 << 20


def build(compiler: Compiler, source: Source, instance: str | None = None) -> Image:
    """Compiles a program's kernels, or else one instance of a CUDA C++ template."""
    is_cuda = source.language == "cuda"
    # Each language's front end is imported on its first use.
    if is_cuda:
        from devgraph_cpu.compile import cuda

        program = cuda.generate(source, instance)
    else:
        from devgraph_cpu.compile import opencl

        program = opencl.generate(source)
    options = tuple(compiler_options(source))
    flags = kernel_flags(compiler, options, program.may_fuse)
    libraries = kernel_libraries(compiler)
    code, frame_bytes = compiler.build(program.text, flags, libraries, program.unchecked_division)
    if (largest := max(frame_bytes, default=0)) > _MAX_FRAME_BYTES:
        raise CompileError(
            f"{source.name}: a work-item has {largest} bytes of private variables, "
            f"and cpu allows {_MAX_FRAME_BYTES}"
        )
    entries = _with_params(program.entries, code) if is_cuda else program.entries
    expanded = Source(program.expanded, source.language, source.name, options=options)
    return Image(
        expanded, BuiltFor.of(compiler), entries, program.variables, sum(frame_bytes), code
    )


def _with_params(entries: tuple[EntryPoint, ...], code: bytes) -> tuple[EntryPoint, ...]:
    library = open_library(code)
    completed = []
    for index, entry in enumerate(entries):
        table = ctypes.cast(
            address_in(library, f"dg_params_{index}"), ctypes.POINTER(ctypes.c_uint64)
        )
        count = table[0]
        # A parameter pack has one name for any number of parameters.
        names = entry.param_names if len(entry.param_names) == count else (None,) * count
        params = tuple(decode_param(table[1 + i], name) for i, name in enumerate(names))
        completed.append(replace(entry, params=params))
    close_library(library)
    return tuple(completed)
