"""The part of a file that its wanted kernels need.

The readers are imported on first use, since most OpenCL C needs none of them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from devgraph.backend import Source
from devgraph.compiler.read.scanner.dialects import OPENCL_C, OPENCL_OBJECTS
from devgraph.compiler.read.tokens import Token


def device_tokens(
    source: Source, predefined: Mapping[str, str], outer: Callable[[str], int] | None = None
) -> list[Token]:
    """Preprocesses CUDA C++, and leaves out host code and what `source.kernels` do not reach.

    The arguments mean what they do for `preprocess`. The headers of C, C++, CUDA and libraries
    leave no trace, so the backend supplies what the tokens use of them.
    """
    from devgraph.compiler.read.headers import Headers
    from devgraph.compiler.read.whole_files import read_cuda

    return read_cuda(source, predefined, outer, Headers()).tokens(source.kernels, source.name)


def reached_tokens(source: Source, tokens: list[Token]) -> list[Token]:
    """Leaves out of preprocessed OpenCL C what `source.kernels` do not reach."""
    words = {token.text for token in tokens}
    if source.kernels is None and not any(map(OPENCL_OBJECTS.fullmatch, words)):
        return tokens
    from devgraph.compiler.read.selection import Selection

    return Selection(tokens, OPENCL_C).tokens(source.kernels, source.name)
