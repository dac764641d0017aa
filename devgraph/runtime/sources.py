"""Turning `compile`'s arguments into a `Source`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from devgraph.backend import (
    ArgumentError,
    CompileError,
    LimitError,
    Source,
    UnsupportedError,
    clean_source,
)
from devgraph.runtime.layout import as_int, describe
from devgraph.runtime.messages import using_file
from devgraph.runtime.scalars import plain

MAX_SOURCE_BYTES = 16 << 20

_MACRO = re.compile(r"[A-Za-z_]\w*(\([\w\s,.]*\))?")
_FILE_NAME = re.compile(r"[^\n;{}()#]+\.(cl|cu|cuh|c|cpp)", re.IGNORECASE)
_NOT_ONE_LINE = re.compile(r"[\n\r\0\ud800-\udfff]|\\$")


def make_source(
    device: str,
    languages: tuple[str, ...],
    source: object,
    language: str | None,
    defines: object,
    include_dirs: object,
    options: object,
    kernels: object = None,
) -> Source:
    folders = [_folder(path) for path in _items(include_dirs, "include_dirs")]
    name = "<source>"
    if isinstance(source, os.PathLike):
        name = os.path.abspath(os.fsdecode(source))
        text = _read(name)
        folders.insert(0, os.path.dirname(name))
    elif isinstance(source, str):
        _check_size(len(source))
        _check_size(len(source.encode(errors="replace")))
        if len(source) < 4096 and _FILE_NAME.fullmatch(source):
            raise ArgumentError(f"{source!r} looks like a file's name; pass it as a pathlib.Path")
        text = clean_source(source.encode(errors="replace"))
    else:
        raise ArgumentError(f"compile takes source text or a pathlib.Path, got {describe(source)}")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise CompileError(f"{name}:{line}: error: the source holds a NUL character")
    if language is None:
        usual = "cuda" if name.lower().endswith((".cu", ".cuh")) else "opencl"
        language = usual if usual == "cuda" or usual in languages else languages[0]
    if not isinstance(language, str):
        raise ArgumentError(f"language must be a str, got {describe(language)}")
    if language not in languages:
        kind = UnsupportedError if language in ("opencl", "cuda") else ArgumentError
        raise kind(f"{device} cannot compile {language!r}; its languages: {', '.join(languages)}")
    flags = tuple(_items(options, "options"))
    if not all(isinstance(flag, str) and "\0" not in flag for flag in flags):
        raise ArgumentError(f"options must be strings with no NUL, got {describe(options)}")
    wanted = None if kernels is None else _kernels(kernels)
    return Source(text, language, name, _defines(defines), tuple(folders), flags, wanted)


def _check_size(nbytes: int) -> None:
    if nbytes > MAX_SOURCE_BYTES:
        raise LimitError(f"the source has {nbytes:,} bytes, and the limit is 16 MiB")


def _read(path: str) -> str:
    with using_file("read", path), open(path, "rb") as file:
        data = file.read(MAX_SOURCE_BYTES + 1)
        _check_size(max(len(data), os.fstat(file.fileno()).st_size))
    return clean_source(data)


def _items(value: object, what: str) -> list[Any]:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable | None):
        raise ArgumentError(f"{what} must be a list, got {describe(value)}")
    return [] if value is None else list(value)


def _kernels(kernels: object) -> tuple[str, ...]:
    names = _items(kernels, "kernels")
    if not names:
        raise ArgumentError("kernels is empty; leave it out to compile them all")
    for name in names:
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise ArgumentError(f"kernels must hold kernels' names, got {describe(name)}")
    return tuple(dict.fromkeys(names))


def _folder(path: object) -> str:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise ArgumentError(f"include_dirs must hold paths, got {describe(path)}")
    return os.path.abspath(os.fsdecode(path))


def _defines(defines: object) -> dict[str, str]:
    if not isinstance(defines, Mapping | None):
        raise ArgumentError(f"defines maps names to values, got {describe(defines)}")
    texts = {}
    for name, given in (defines or {}).items():
        if not isinstance(name, str) or not _MACRO.fullmatch(name):
            raise ArgumentError(f"defines: {describe(name)} is not a macro's name")
        value = 1 if given is None else plain(given)
        if isinstance(value, int):
            value = as_int(int(value) if isinstance(value, bool) else value, f"defines: {name}")
        if not isinstance(value, str | int | float) or _NOT_ONE_LINE.search(str(value)):
            raise ArgumentError(
                f"defines: {name} must be a number or one line of text, got {describe(given)}"
            )
        texts[name] = str(value)
    return texts
