"""The part of a CUDA C++ file that its wanted kernels need."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from devgraph.backend import Source
from devgraph.compiler.read.preprocessor import preprocess
from devgraph.compiler.read.tokens import Token

_SUPPLIED = (
    "cuda.h", "cuda_runtime.h", "device_launch_parameters.h", "math.h", "cmath", "stdint.h",
    "cstdint", "stddef.h", "cstddef", "stdio.h", "cstdio", "float.h", "cfloat", "limits.h",
    "climits",
)  # fmt: skip


def device_tokens(
    source: Source, predefined: Mapping[str, str], outer: Callable[[str], int] | None = None
) -> list[Token]:
    """Preprocesses CUDA C++. The arguments mean what they do for `preprocess`."""
    return preprocess(source, predefined, _SUPPLIED, outer)
