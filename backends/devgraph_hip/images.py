"""Reads AMD's binaries: code objects, alone or in an offload bundle."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from io import BytesIO
from typing import Any

from devgraph.backend import CompileError, Dims
from devgraph_gpu.images import (
    ELF_MAGIC,
    OBJECT,
    BinaryParam,
    Contents,
    damaged,
    elf_sections,
    elf_symbols,
    source_name,
)

_WHAT = "code object"
_EM_AMDGPU = 224
_SYMTAB, _NOTE, _DYNSYM = 2, 7, 11
_METADATA = 32
_DESCRIPTOR = ".kd"
_BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
_BUNDLE_ENTRY = struct.Struct("<3Q")
_NOTE_HEADER = struct.Struct("<3I")


def inspect(image: bytes, target: str) -> tuple[bytes, Contents]:
    if image.startswith(b"CCOB"):
        raise CompileError("the offload bundle is compressed; build it with --no-offload-compress")
    if image.startswith(_BUNDLE_MAGIC):
        image = _unbundle(image, target)
    if not image.startswith(ELF_MAGIC):
        raise CompileError("the binary is not an AMD code object, a bundle or one of devgraph's")
    sections = elf_sections(image, _EM_AMDGPU, _WHAT)
    try:
        entries = {
            str(kernel[".name"]): kernel
            for section in sections
            if section.type == _NOTE
            for metadata in _metadata(section.data)
            for kernel in metadata["amdhsa.kernels"]
        }
        kernels = {
            name: _binary_params(kernel.get(".args", ())) for name, kernel in entries.items()
        }
        blocks = {name: block for name, kernel in entries.items() if (block := _block(kernel))}
    except (struct.error, LookupError, TypeError, ValueError, AttributeError, RecursionError):
        raise damaged(_WHAT) from None
    variables = {
        symbol.name: not symbol.writable
        for symbol in elf_symbols(sections, _DYNSYM, _WHAT)
        if symbol.type == OBJECT and symbol.size and not symbol.name.endswith(_DESCRIPTOR)
    }
    statics = [
        symbol.name
        for symbol in elf_symbols(sections, _SYMTAB, _WHAT)
        if symbol.type == OBJECT and symbol.size and symbol.writable
        if symbol.name.startswith("_Z")
        if not (symbol.name in variables and source_name(symbol.name))
    ]
    return image, Contents(kernels, variables, statics, blocks)


def _block(kernel: Any) -> Dims | None:
    x, y, z = map(int, kernel.get(".reqd_workgroup_size", (0, 0, 0)))
    return (x, y, z) if x else None


def _binary_params(args: Any) -> tuple[BinaryParam, ...]:
    return tuple(
        BinaryParam(int(arg[".size"]), "pointer" if arg[".value_kind"] == "global_buffer" else None)
        for arg in args
        if not arg[".value_kind"].startswith("hidden_")
    )


def _unbundle(bundle: bytes, target: str) -> bytes:
    """Returns the entry whose processor is the target's, and whose features it has."""
    processor, *features = target.split(":")
    others = []
    try:
        (count,) = struct.unpack_from("<Q", bundle, len(_BUNDLE_MAGIC))
        at = len(_BUNDLE_MAGIC) + 8
        for _ in range(count):
            offset, size, length = _BUNDLE_ENTRY.unpack_from(bundle, at)
            at += _BUNDLE_ENTRY.size + length
            triple = bundle[at - length : at].decode(errors="replace")
            if "-amdgcn-" in triple:
                others.append(triple.partition("--")[2])
                built_for, *needs = others[-1].split(":")
                if built_for == processor and set(needs) <= set(features):
                    return bundle[offset : offset + size]
    except (struct.error, OverflowError):
        raise damaged("offload bundle") from None
    raise CompileError(f"the bundle has code for {', '.join(others) or 'no GPU'}, not for {target}")


def _metadata(notes: bytes) -> Iterator[Any]:
    at = 0
    while at < len(notes):
        name_size, size, kind = _NOTE_HEADER.unpack_from(notes, at)
        start = at + _NOTE_HEADER.size + name_size + -name_size % 4
        if kind == _METADATA:
            yield _unpack(BytesIO(notes[start : start + size]))
        at = start + size + -size % 4


def _unpack(stream: BytesIO) -> Any:
    """Reads one value of the part of MessagePack that the metadata uses."""

    def number(size: int) -> int:
        return int.from_bytes(stream.read(size), "big")

    tag = stream.read(1)[0]
    if tag < 0x80:
        return tag
    if tag < 0x90 or tag in (0xDE, 0xDF):
        count = tag & 15 if tag < 0x90 else number(2 << tag - 0xDE)
        return {_unpack(stream): _unpack(stream) for _ in range(count)}
    if tag < 0xA0 or tag in (0xDC, 0xDD):
        count = tag & 15 if tag < 0xA0 else number(2 << tag - 0xDC)
        return [_unpack(stream) for _ in range(count)]
    if tag < 0xC0 or tag in (0xD9, 0xDA, 0xDB):
        return stream.read(tag & 31 if tag < 0xC0 else number(1 << tag - 0xD9)).decode()
    if tag in (0xC0, 0xC2, 0xC3):
        return tag == 0xC3
    if 0xCC <= tag <= 0xD3:
        return number(1 << (tag & 3))
    if tag >= 0xE0:
        return tag - 256
    raise ValueError(f"MessagePack tag {tag:#x}")
