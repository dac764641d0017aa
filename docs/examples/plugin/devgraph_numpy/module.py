"""The compiler. A kernel is a function of `grid`, `block` and its annotated parameters.

An annotation is a NumPy type with C's trimmings: "int32", "const float32*", "local uint8*",
"float32x4*" for vectors, or "V8" for a struct of 8 bytes. One call does a whole launch.
"""

import re
from typing import Any, Literal

import numpy as np

from devgraph.backend import CompileError, KernelInfo, Module, Param

HEADER = b"numpy 1\n"
_TYPE = re.compile(r"(const |local )?(\w+?)(?:x(\d+))?(\*)?")


class NumpyModule(Module):
    def __init__(self, text: str, filename: str) -> None:
        self._text = text
        self.kernels = kernels = {}
        scope: dict[str, Any] = {}
        try:
            exec(compile(text, filename, "exec", dont_inherit=True), scope)
            for name, function in scope.items():
                if annotations := getattr(function, "__annotations__", None):
                    params = tuple(_param(*item) for item in annotations.items())
                    kernels[name] = KernelInfo((function, params), params, max_block=1024)
        except Exception as error:
            raise CompileError(f"{filename}: {error}") from error

    def image(self) -> bytes:
        return HEADER + self._text.encode()


def _param(name: str, declared: str) -> Param:
    if not (match := _TYPE.fullmatch(declared)):
        raise TypeError(f"parameter {name} has the unknown type {declared!r}")
    space, dtype, lanes = match[1], np.dtype(match[2]), int(match[3] or 1)
    pointer: Literal["local", "buffer"] = "local" if space == "local " else "buffer"
    size = dtype.itemsize * lanes
    scalar, align = (None, 1) if dtype.kind == "V" else (dtype.name, size)
    kind: Literal["local", "buffer", "value"] = pointer if match[4] else "value"
    return Param(kind, declared, scalar, size, align, lanes, const=space == "const ", name=name)
