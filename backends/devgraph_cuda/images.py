"""Reads NVIDIA's binaries: PTX, cubins and fat binaries."""

from __future__ import annotations

import re
import struct

from devgraph.backend import CompileError, Dims
from devgraph_gpu.images import (
    ELF_MAGIC,
    FUNCTION,
    OBJECT,
    BinaryParam,
    Contents,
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
_KERNEL_INFO = 0x70000000
_ATTRIBUTE = struct.Struct("<BBH")
_SIZED, _REQUIRED_BLOCK = 4, 0x10
_FATBIN_MAGIC = b"\x50\xed\x55\xba"
_FATBIN_HEADER = struct.Struct("<6xHQ")

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_KERNEL = re.compile(r"\.entry\s+([\w$]+)\s*(?:\(([^()]*)\))?([^{;]*)")
_INTEGER = r"(0[xX][\da-fA-F]{1,8}|0[bB][01]{1,32}|0[0-7]{0,11}|[1-9]\d{0,9})U?\b"
_REQNTID = re.compile(rf"\.reqntid\s+{_INTEGER}(?:\s*,\s*{_INTEGER})?(?:\s*,\s*{_INTEGER})?")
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
    entries = _KERNEL.findall(text)
    kernels = {name: _binary_params(params) for name, params, _ in entries}
    blocks = {name: block for name, _, rest in entries if (block := _ptx_block(rest))}
    variables = {name: space == "const" for space, name in _VARIABLE.findall(text)}
    return image + b"\0", _contents(kernels, variables, blocks)


def may_print(image: bytes) -> bool:
    """Whether a binary's kernels may call `printf` or `assert`. A fat binary can be compressed."""
    return image.startswith(_FATBIN_MAGIC) or b"vprintf" in image or b"__assertfail" in image


def ptx_name(image: bytes) -> str:
    """Returns words for the PTX in a binary, with its version if that shows."""
    found = re.search(rb"^\s*\.version\s+(\d+\.\d+)", image, re.MULTILINE)
    return f"PTX {found[1].decode()}" if found else "The binary's PTX"


def _ptx_block(directives: str) -> Dims | None:
    if not (found := _REQNTID.search(directives)):
        return None
    x, y, z = (
        int(side, 8 if side.isdigit() and side[0] == "0" else 0) for side in found.groups("1")
    )
    return x, y, z


def _cubin_block(info: bytes) -> Dims | None:
    """Reads a kernel's attributes. Each has a form, a code, and a value or its payload's size."""
    at = 0
    try:
        while at < len(info):
            form, code, size = _ATTRIBUTE.unpack_from(info, at)
            at += _ATTRIBUTE.size
            if (form, code) == (_SIZED, _REQUIRED_BLOCK):
                x, y, z = struct.unpack_from("<3I", info, at)
                return x, y, z
            at += size if form == _SIZED else 0
    except struct.error:
        raise damaged("cubin") from None
    return None


def _cubin(image: bytes) -> Contents:
    sections = elf_sections(image, _EM_CUDA, "cubin")
    symbols = elf_symbols(sections, _SYMTAB, "cubin")
    kernels = [s for s in symbols if s.type == FUNCTION and s.other & _ENTRY]
    # The section with a kernel's attributes points at the section with its code.
    infos = {section.info: section.data for section in sections if section.type == _KERNEL_INFO}
    return _contents(
        {s.name: None for s in kernels},
        {s.name: not s.writable for s in symbols if s.type in (OBJECT, _CUDA_OBJECT) and s.size},
        {s.name: block for s in kernels if (block := _cubin_block(infos.get(s.section, b"")))},
    )


def _contents(
    kernels: dict[str, tuple[BinaryParam, ...] | None],
    variables: dict[str, bool],
    blocks: dict[str, Dims],
) -> Contents:
    """NVRTC emits every constant that it has seen, used or not, as a writable variable."""
    variables = {symbol: const for symbol, const in variables.items() if not _LIBRARY.match(symbol)}
    statics = [
        symbol
        for symbol, const in variables.items()
        if symbol.startswith("_Z") and not const and not source_name(symbol)
        # CUDA allows a class template no static member that is not const.
        if not (symbol.startswith("_ZN") and last_name(symbol[:-1]))
    ]
    return Contents(kernels, variables, statics, blocks)


def _binary_params(params: str) -> tuple[BinaryParam, ...] | None:
    binary_params = []
    for param in params.split(",") if params.strip() else ():
        scalar, array = _TYPE.search(param), re.search(r"\[\s*(\d{1,9})\s*\]", param)
        if not scalar:
            return None
        size = int(scalar[2]) // 8
        if array:
            binary_params.append(BinaryParam(size * int(array[1])))
        elif ".ptr" in param:
            binary_params.append(BinaryParam(size, "pointer"))
        elif scalar[1] == "b":
            binary_params.append(BinaryParam(size))
        else:
            binary_params.append(BinaryParam(size, "float" if scalar[1] == "f" else "integer"))
    return tuple(binary_params)
