"""Reads a file with all its kernels and host code, for `Selection` to choose from."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress

from devgraph.backend import CompileError, Source
from devgraph.compiler.read.headers import Headers
from devgraph.compiler.read.macros import predefined as opencl_macros
from devgraph.compiler.read.preprocessor import compiler_options, is_given, preprocess, substitute
from devgraph.compiler.read.scanner.dialects import CUDA_CXX, OPENCL_C
from devgraph.compiler.read.selection import Selection

_ANY_CUDA = {"__CUDACC__": "1", "__cplusplus": "201703L", "CUDART_VERSION": "12000"}


def read_cuda(
    source: Source,
    predefined: Mapping[str, str],
    outer: Callable[[str], int] | None,
    headers: Headers,
    strict: bool = False,
) -> Selection:
    """Preprocesses CUDA C++ as `preprocess` does, and leaves in `headers` what it passed over."""

    def answer(question: str) -> int:
        return (outer(question) if outer else 0) or headers.answer(question)

    headers.reset()
    if is_given(source, "NDEBUG"):
        predefined = {**predefined, "assert(...)": "((void)0)"}
    tokens = preprocess(source, predefined, headers.stand_in, answer)
    if headers.promised:
        tokens = substitute(tokens, headers.promised) or tokens
    return Selection(tokens, CUDA_CXX, strict, headers.closed)


def survey(source: Source) -> tuple[Selection | None, list[str]]:
    """Reads a source as well as can be done with no backend's macros.

    It returns None if that fails, and the headers that were passed over without being known.
    """
    headers, selection = Headers(), None
    with suppress(CompileError):
        if source.language == "cuda":
            selection = read_cuda(source, _ANY_CUDA, None, headers)
        elif source.language == "opencl":
            macros = opencl_macros(compiler_options(source))
            selection = Selection(preprocess(source, macros, headers.stand_in), OPENCL_C)
    return selection, list(headers.missing) if source.language == "cuda" else []
