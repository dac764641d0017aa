"""Cuts a CUDA C++ file down to the device code that NVRTC and hiprtc take."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from devgraph.backend import Source
from devgraph.compiler.read.asking import OuterMacros
from devgraph.compiler.read.headers import Headers
from devgraph.compiler.read.preprocessor import is_given
from devgraph.compiler.read.reach import declared_and_used
from devgraph.compiler.read.selection import Selection
from devgraph.compiler.read.tokens import untokenize
from devgraph.compiler.read.whole_files import read_cuda
from devgraph_gpu import supplies
from devgraph_gpu.compiler import GpuCompiler

_DEFAULT_DEVICE = ("-default-device", "--device-as-default-execution-space")
# What a file that includes CUDA's headers finds defined, if the compiler does not define it.
_VERSIONS = ("CUDART_VERSION", "CUDA_VERSION")
_HIP_VERSION = 12000
_FOR_HIP = ("hip", "additions")
# Only a condition on one of these is worth the seconds that NVIDIA's C++ headers take to compile.
_FROM_LARGE_HEADERS = re.compile(r"_CG_|CCCL|CUB_|LIBCU|THRUST|CURAND|NV_")


def device_texts(compiler: GpuCompiler, source: Source, options: Sequence[str]) -> list[str]:
    """Returns the device code as programs that need none of the user's files, to be tried in turn.

    There are none if all kernels are wanted and the file needs no change.
    """
    selection, headers = _read(compiler, source, options)
    tokens = selection.tokens(source.kernels, source.name)
    declared, used = declared_and_used(tokens)
    includes = supplies.vendor_includes(headers, used, compiler.is_hip)
    needs_more = headers.known or headers.missing or includes or supplies.needs_supplies(used)
    # With NDEBUG, the tokens no longer show an `assert` that hiprtc may have lacked.
    # And NVRTC cannot read a header that an editor has saved with a byte-order mark.
    needs_more = needs_more or is_given(source, "NDEBUG") or "include" in source.text
    if source.kernels is None and selection.is_all(tokens) and not needs_more:
        return []
    library, tokens = supplies.with_std(tokens, declared, compiler.is_hip)
    includes += ["#include <cuda/std/type_traits>\n"] * ("cuda::std::" in library)
    choices: list[tuple[str, ...]] = [_FOR_HIP * compiler.is_hip]
    # HIP has these functions from ROCm 7, for whole wavefronts. A program for those keeps them.
    if compiler.is_hip and supplies.uses_warps(used):
        choices.append((*_FOR_HIP, "warps"))
    head = '#line 1 "<devgraph>"\n' + "".join(includes) + _versions(used)
    head += supplies.math_overloads(used) if headers.known else ""
    return [
        head + supplies.supplied(used, declared, families) + library + untokenize(tokens)
        for families in choices
    ]


def _read(
    compiler: GpuCompiler, source: Source, options: Sequence[str]
) -> tuple[Selection, Headers]:
    """Preprocesses with the macros that the compiler and its headers define."""
    folders = re.findall(r"(?m)^--include-path[=\n](.*)", "\n".join(options))
    source = replace(source, include_dirs=(*source.include_dirs, *folders))
    strict = not any(option in _DEFAULT_DEVICE for option in options)
    headers = Headers()
    macros = OuterMacros(lambda questions: _ask(compiler, headers, questions, options))
    return macros.expand(lambda outer: read_cuda(source, {}, outer, headers, strict)), headers


def _ask(
    compiler: GpuCompiler, headers: Headers, questions: Sequence[str], options: Sequence[str]
) -> list[int]:
    is_large = any(map(_FROM_LARGE_HEADERS.search, questions))
    used = ("cooperative_groups", "cuda", "cub", "thrust", "curandState") if is_large else ("",)
    text = supplies.vendor_includes(headers, used, compiler.is_hip)
    text += _versions(_VERSIONS) if headers.known or headers.missing else ""
    for index, question in enumerate(questions):
        name = question.removeprefix("defined ")
        text.append(
            f'#ifdef {name}\n#line 1 "<the value of {name}, which a condition tests>"\n'
            f"constexpr long long dg_{index} = {name if name == question else 1};\n"
            f"#else\nconstexpr long long dg_{index} = 0;\n#endif\n"
        )
    text.append("template <long long...> __global__ void dg_answers() {}\n")
    kernel = f"dg_answers<{', '.join(f'dg_{index}' for index in range(len(questions)))}>"
    (symbol,) = compiler.compile("".join(text), options, [kernel]).symbols
    return [int(value.replace("n", "-")) for value in re.findall(r"Lx(n?\d+)E", symbol)]


def _versions(used: Collection[str]) -> str:
    if not any(name in used for name in _VERSIONS):
        return ""
    values = zip(_VERSIONS, (_HIP_VERSION, _VERSIONS[0]), strict=True)
    return "".join(f"#ifndef {name}\n#define {name} {value}\n#endif\n" for name, value in values)
