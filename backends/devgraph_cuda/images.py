"""Reads NVIDIA's binaries: PTX, cubins and fat binaries."""

from __future__ import annotations

import re
import struct

from devgraph.backend import CompileError
from devgraph_gpu.images import (
    ELF_MAGIC,
    FUNCTION,
    OBJECT,
    Contents,
    Slot,
    damaged,
    elf_sections,
    elf_symbols,
    last_name,
    source_name,
)

_EM_CUDA = 190
_SYMTAB = 2
_ENTRY = 0x10
_CUDA_OBJECT = 13
_FATBIN_MAGIC = b"\x50\xed\x55\xba"
_FATBIN_HEADER = struct.Struct("<6xHQ")

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_KERNEL = re.compile(r"\.entry\s+([\w$]+)\s*(?:\(([^()]*)\))?")
_TYPE = re.compile(r"\.([bsuf])(8|16|32|64|128)\b")
_VARIABLE = re.compile(
    r"^[ \t]*(?:\.visible\s+|\.weak\s+)?\.(const|global)\s+(?:\.align\s+\d+\s+|\.\w+\s+)+([\w$]+)",
    re.MULTILINE,
)
_LIBRARY = re.compile(
    r"_ZZ?NK?(?:\d+_INTERNAL_\w+?)?(?:4cuda\d+(?:std|ptx|__)|18cooperative_groups|6thrust|3cub\d)"
)


def inspect(image: bytes) -> tuple[bytes, Contents]:
    if image.startswith(ELF_MAGIC):
        return image, _cubin(image)
    if image.startswith(_FATBIN_MAGIC):
        if len(image) < _FATBIN_HEADER.size or sum(_FATBIN_HEADER.unpack_from(image)) > len(image):
            raise damaged("fat binary")
        return image, Contents(None)
    image = image.rstrip(b"\0")
    text = _COMMENT.sub(" ", image.decode("latin-1"))
    if "\0" in text or not text.lstrip().startswith(".version"):
        raise CompileError("the binary is not PTX, a cubin, a fat binary or one of devgraph's")
    kernels = {name: _slots(params) for name, params in _KERNEL.findall(text)}
    variables = {name: space == "const" for space, name in _VARIABLE.findall(text)}
    return image + b"\0", _contents(kernels, variables)


def _cubin(image: bytes) -> Contents:
    symbols = elf_symbols(elf_sections(image, _EM_CUDA, "cubin"), _SYMTAB, "cubin")
    return _contents(
        {s.name: None for s in symbols if s.type == FUNCTION and s.other & _ENTRY},
        {s.name: not s.writable for s in symbols if s.type in (OBJECT, _CUDA_OBJECT) and s.size},
    )


def _contents(kernels: dict[str, tuple[Slot, ...] | None], variables: dict[str, bool]) -> Contents:
    """NVRTC emits every constant that it has seen, used or not, as a writable variable."""
    variables = {symbol: const for symbol, const in variables.items() if not _LIBRARY.match(symbol)}
    statics = [
        symbol
        for symbol, const in variables.items()
        if symbol.startswith("_Z") and not const and not source_name(symbol)
        # CUDA allows a class template no static member that is not const.
        if not (symbol.startswith("_ZN") and last_name(symbol[:-1]))
    ]
    return Contents(kernels, variables, statics)


def _slots(params: str) -> tuple[Slot, ...] | None:
    slots = []
    for param in params.split(",") if params.strip() else ():
        scalar, array = _TYPE.search(param), re.search(r"\[\s*(\d{1,9})\s*\]", param)
        if not scalar:
            return None
        size = int(scalar[2]) // 8
        if array:
            slots.append(Slot(size * int(array[1])))
        elif ".ptr" in param:
            slots.append(Slot(size, "pointer"))
        elif scalar[1] == "b":
            slots.append(Slot(size))
        else:
            slots.append(Slot(size, "float" if scalar[1] == "f" else "integer"))
    return tuple(slots)
