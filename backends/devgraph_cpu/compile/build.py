"""From a source to an image. Loading an image that fits this machine needs none of this."""

from __future__ import annotations

import ctypes
import re
from dataclasses import replace

from devgraph.backend import CompileError, Source
from devgraph.compiler.params import decode_param
from devgraph.compiler.read.preprocessor import compiler_options
from devgraph_cpu.compile.compiler import Compiler, address_in, close_library, open_library
from devgraph_cpu.compile.image import BuiltFor, Image
from devgraph_cpu.compile.options import kernel_flags, kernel_libraries
from devgraph_cpu.compile.program import EntryPoint, Translation

_MAX_FRAME_BYTES = 1 << 20
# CUDA promises that these are not fused, and the C++ compiler cannot be told so one by one.
_NEVER_FUSED = re.compile(r"__[fd](add|sub|mul)_rn")


def build(compiler: Compiler, source: Source, instance: str | None = None) -> Image:
    """Compiles a program's kernels, or else one instance of a CUDA C++ template."""
    options = tuple(compiler_options(source))
    # Each language's front end is imported on its first use.
    if source.language == "cuda":
        return _build_cuda(compiler, source, options, instance)
    from devgraph_cpu.compile import opencl

    program = opencl.generate(source)
    flags = kernel_flags(compiler, options, program.may_fuse)
    return _image(compiler, source, options, program, flags)


def _build_cuda(
    compiler: Compiler, source: Source, options: tuple[str, ...], instance: str | None
) -> Image:
    from devgraph_cpu.compile import cuda, cuda_warnings

    program = cuda.generate(source, instance)
    may_fuse = program.may_fuse and not _NEVER_FUSED.search(program.expanded)
    flags = kernel_flags(compiler, options, may_fuse)
    try:
        image = _image(compiler, source, options, program, flags)
    except CompileError as error:
        if not (warnings := cuda_warnings.warnings_in(str(error))):
            raise
        flags.append(cuda_warnings.WITHOUT_TRAPS)
        image = replace(_image(compiler, source, options, program, flags), warnings=warnings)
    return replace(image, entries=_with_params(image.entries, image.code))


def _image(
    compiler: Compiler,
    source: Source,
    options: tuple[str, ...],
    program: Translation,
    flags: list[str],
) -> Image:
    libraries = kernel_libraries(compiler)
    code, frame_bytes = compiler.build(program.text, flags, libraries, program.unchecked_division)
    if (largest := max(frame_bytes, default=0)) > _MAX_FRAME_BYTES:
        raise CompileError(
            f"{source.name}: a work-item has {largest} bytes of private variables, "
            f"and cpu allows {_MAX_FRAME_BYTES}"
        )
    expanded = Source(program.expanded, source.language, source.name, options=options)
    return Image(
        expanded, BuiltFor.of(compiler), program.entries, program.variables, sum(frame_bytes), code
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
