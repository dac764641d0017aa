"""The programs of a stored graph: their sources with all headers, and their binaries."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from devgraph.backend import CompileError, Error, Source, UnsupportedError
from devgraph.builder.stored.archive import Reader, Writer
from devgraph.builder.stored.memory import chunks_of
from devgraph.builder.stored.values import Json, expect
from devgraph.runtime import Buffer, Device, Program, binary, modules
from devgraph.runtime.arguments import within
from devgraph.runtime.function import FunctionCore
from devgraph.runtime.includes import INCLUDE, toolkits
from devgraph.runtime.messages import using_file
from devgraph.runtime.origins import ProgramSource
from devgraph.runtime.sources import make_source

# An absolute path as an `#include` or a macro gives it.
_ABSOLUTE = re.compile(r'(?<=["<])/[^"<>\n]+(?=[">])')


class _Unpacked(ProgramSource):
    """A stored source. Its headers lie in a temporary folder for as long as this lives.

    Each lies there under its whole original path, so that `#include "../a.h"` still finds it.
    """

    __slots__ = ("__weakref__", "_folder", "headers", "stored")

    def __init__(self, source: Source, headers: dict[str, str]) -> None:
        self.stored, self.headers = source, headers
        super().__init__(self._unpacked(source) if headers else source)

    def _unpacked(self, source: Source) -> Source:
        from devgraph.compiler.locations import Location, line_marker

        with using_file("write headers to", tempfile.gettempdir()):
            self._folder = os.path.abspath(tempfile.mkdtemp(prefix="devgraph-"))
        weakref.finalize(self, _remove, self._folder, os.getpid())
        files = {Path(self._inside(path)): path for path in self.headers}
        folders = tuple(map(self._inside, source.include_dirs))
        with using_file("write headers to", self._folder):
            for folder in [*map(Path, folders), *(file.parent for file in files)]:
                folder.mkdir(parents=True, exist_ok=True)
            for file, path in files.items():
                text = line_marker(Location(path, 1)) + self._redirected(self.headers[path])
                file.write_text(text, "utf-8")
        return replace(
            source,
            # NVRTC would look in the working folder first, where a header may since have changed.
            text=self._redirected(source.text, source.include_dirs),
            defines={name: self._redirected(text) for name, text in source.defines.items()},
            include_dirs=folders,
            options=tuple(map(self._redirected, source.options)),
        )

    def _inside(self, path: str) -> str:
        if not os.path.isabs(path) or os.path.normpath(path) != path:
            raise ValueError(f"the path {path!r} is not absolute and plain")
        return self._folder + path

    def _redirected(self, text: str, folders: Iterable[str] = ()) -> str:
        """Makes a text name the unpacked headers. One in quotes is looked for in `folders`."""

        def include(found: re.Match[str]) -> str:
            if not (name := found[1]):
                return found[0]
            paths = (os.path.normpath(os.path.join(folder, name)) for folder in folders)
            stored = next(filter(self.headers.__contains__, paths), None)
            # In `a/../b.h`, the folder `a` may hold no header, and so not be there.
            plain = stored if stored and found[0].endswith('"') else os.path.normpath(name)
            return found[0].removesuffix(name + found[0][-1]) + plain + found[0][-1]

        def absolute(found: re.Match[str]) -> str:
            path = os.path.normpath(found[0])
            return self._inside(path) if path in self.headers else found[0]

        return _ABSOLUTE.sub(absolute, INCLUDE.sub(include, text))


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child that exits must leave its parent's headers.
        shutil.rmtree(folder, ignore_errors=True)


def _with_headers(origin: ProgramSource) -> tuple[Source, dict[str, str]]:
    """Leaves out a toolkit's headers, which the loading device has its own versions of."""
    if isinstance(origin, _Unpacked):
        return origin.stored, origin.headers
    found = origin.includes
    theirs = toolkits(found.folders) if found.texts else ()
    own = {path: text for path, text in found.texts.items() if not path.startswith(theirs)}
    # An archive holds no symbolic links. A header that only includes the file stands for each.
    headers = {link: f'#include "{path}"\n' for link, path in found.links.items() if path in own}
    return replace(origin.source, include_dirs=tuple(found.folders) if own else ()), headers | own


def from_program(function: FunctionCore, used: Iterable[str], writer: Writer) -> Json:
    """Returns the fields for the program of a kernel. `used` names those that the graph has."""
    assert function.code
    fields: Json = {"used": sorted(used), "source": None, "binary": None}
    try:
        data = modules.packed(function.device._core.family, function.code.module)
        fields["binary"] = writer.add("binary", data)
    except UnsupportedError:
        if function.origin is None:
            raise
    if function.origin:
        source, headers = _with_headers(function.origin)
        fields["source"] = {
            "text": writer.add("source", source.text),
            "name": source.name,
            "language": source.language,
            "defines": dict(source.defines),
            "options": source.options,
            "kernels": source.kernels,
            "include_dirs": source.include_dirs,
            "headers": {path: writer.add("header", text) for path, text in headers.items()},
        }
    return fields


def to_program(fields: Json, device: Device, reader: Reader) -> Program:
    used = tuple(expect(str, name) for name in fields["used"])
    try:
        origin = fields["source"] and _origin(fields["source"], device, reader)
        if fields["binary"]:
            data = reader.read(fields["binary"])
            _check_binary(data)
            try:
                core = device._core
                module = modules.load_module(core.family, core.queue.driver, data, None)
                program = Program(device, module, origin=origin)
                # A binary may instantiate a template from the headers where they first lay.
                if not (origin and origin.headers) or all(name in program for name in used):
                    return program
            except Error as error:
                if origin is None:
                    raise within("it came as a binary alone", error) from None
        try:
            return _compiled(device, origin)
        except (CompileError, UnsupportedError):
            # This device may refuse only kernels that the graph does not use.
            with suppress(Error):
                return _compiled(
                    device, _Unpacked(replace(origin.stored, kernels=used), origin.headers)
                )
            raise
    except Error as error:
        raise within(f"kernel {', '.join(used[:3])}", error) from error.__cause__


def _origin(fields: Json, device: Device, reader: Reader) -> _Unpacked:
    if (language := expect(str, fields["language"])) not in device.languages:
        raise UnsupportedError(
            f"it is written in {language!r}, and {device.name} takes {', '.join(device.languages)}"
        )
    settings = (fields[name] for name in ("defines", "include_dirs", "options", "kernels"))
    source = make_source(device.name, device.languages, "", language, *settings)
    source = replace(source, text=reader.text(fields["text"]), name=expect(str, fields["name"]))
    return _Unpacked(source, {path: reader.text(name) for path, name in fields["headers"].items()})


def _compiled(device: Device, origin: _Unpacked) -> Program:
    return Program(device, modules.compile_for(device, origin.source), origin=origin)


def _check_binary(data: bytes) -> None:
    try:
        binary.unpack(data)
    except CompileError as error:
        raise ValueError(str(error)) from None


def source_key(source: Source) -> str:
    """Stands for a source that devgraph has generated, which has no headers and no defines."""
    text = json.dumps([source.language, source.name, source.options, source.text])
    return hashlib.sha256(text.encode()).hexdigest()


def storable_variables(function: FunctionCore) -> set[str]:
    """Leaves out the variables that start out with an address, as a table of functions does.

    Such a variable differs between two copies of the program, and is right only in its own.
    """
    if not function.variables:
        return set()
    assert function.code
    device = function.device
    data = modules.packed(device._core.family, function.code.module)
    ones, others = (device.load(data)[function.name]._core.variables for _ in range(2))
    pairs = zip(ones, others, strict=True)
    return {one.name for one, other in pairs if _same_bytes(one.buffer, other.buffer)}


def _same_bytes(one: Buffer, other: Buffer) -> bool:
    pairs = zip(chunks_of(one), chunks_of(other), strict=True)
    return all(np.array_equal(left.numpy(), right.numpy()) for left, right in pairs)
