"""A compiled program as bytes that users may keep.

After the magic word come the format's version, the length of a JSON header, the header, and a
shared library. The header's "source" is the part that later releases must go on reading: with it
they build the program again, as does any machine that the library was not made for.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from struct import Struct
from struct import error as StructError
from typing import Any, NamedTuple

from devgraph.backend import CompileError, Param, Source
from devgraph_cpu import machine
from devgraph_cpu.compile.compiler import Compiler, code_digest
from devgraph_cpu.compile.program import EntryPoint, TileUse

_MAGIC = b"devgraph-cpu"
_VERSION = 1
_PREFIX = Struct(f"<{len(_MAGIC)}sIQ")


class BuiltFor(NamedTuple):
    """What a library was made for. `code` stands for the conventions between it and the runtime."""

    system: str
    features: str
    code: str
    flags: str

    @classmethod
    def of(cls, compiler: Compiler) -> BuiltFor:
        return cls(machine.system(), machine.features(), code_digest(), " ".join(compiler.flags))


@dataclass(frozen=True, slots=True)
class Image:
    """`stack_bytes` is enough for any chain of calls in `code` that does not recurse.

    `warnings` are given each time that it is loaded.
    """

    source: Source
    target: BuiltFor
    entries: tuple[EntryPoint, ...]
    variables: tuple[tuple[str, bool], ...]
    stack_bytes: int
    code: bytes
    warnings: tuple[str, ...] = ()

    def to_bytes(self) -> bytes:
        source = self.source
        header = {
            "source": [source.text, source.language, source.name, source.options],
            "target": self.target,
            "entries": [asdict(entry) for entry in self.entries],
            "variables": self.variables,
            "stack_bytes": self.stack_bytes,
            "warnings": self.warnings,
        }
        text = json.dumps(header).encode()
        return _PREFIX.pack(_MAGIC, _VERSION, len(text)) + text + self.code


def read_image(data: bytes, target: BuiltFor) -> Image | Source:
    """Returns the image if it was made for `target`, and otherwise its source."""
    try:
        magic, version, length = _PREFIX.unpack_from(data)
    except StructError:
        magic = None
    if magic != _MAGIC:
        raise CompileError("this binary was not made by the cpu backend")
    if version > _VERSION:
        raise CompileError(
            f"this binary has format {version} and this devgraph reads up to {_VERSION}: upgrade it"
        )
    end = _PREFIX.size + length
    try:
        header = json.loads(data[_PREFIX.size : end])
        text, language, name, options = header["source"]
        source = Source(text, language, name, options=tuple(options))
        if header["target"] != list(target):
            return source
        entries = tuple(map(_entry, header["entries"]))
        variables = tuple((name, const) for name, const in header["variables"])
        stack_bytes, warnings = header["stack_bytes"], tuple(header["warnings"])
        return Image(source, target, entries, variables, stack_bytes, data[end:], warnings)
    except (KeyError, TypeError, ValueError) as error:
        raise CompileError(f"this binary is damaged: {error!r}") from None


def _entry(fields: dict[str, Any]) -> EntryPoint:
    fields["params"] = tuple(Param(**param) for param in fields["params"])
    fields["required_block"] = fields["required_block"] and tuple(fields["required_block"])
    fields["param_names"] = tuple(fields["param_names"])
    if fields["footprints"] is not None:
        fields["footprints"] = tuple(TileUse(*each) for each in fields["footprints"])
    return EntryPoint(**fields)
