"""The Python kernels of a stored graph. This module loads the compiler.

A file holds no Python. It holds the OpenCL C that a kernel became for its arguments' types.
"""

from __future__ import annotations

from dataclasses import asdict

from devgraph.backend import Error, Param
from devgraph.builder.stored.archive import Reader, Writer
from devgraph.builder.stored.values import Json, expect, from_dtype, to_dtype
from devgraph.compiler import ir
from devgraph.lang.compiling import Translated, Written
from devgraph.lang.texts import from_text, to_text
from devgraph.runtime import Device
from devgraph.runtime.arguments import within
from devgraph.runtime.outlines import ArrayKind, Layout, Outline, OutlinedFunction


def from_outline(outline: Outline, writer: Writer) -> Json:
    assert isinstance(outline, Translated)
    name, params, (arrays, lengths, axes), unit, max_block, max_items = outline.written
    (text, _), (checked, tested) = to_text(unit(False)), to_text(unit(True))
    return {
        "name": name,
        "text": writer.add("source", text),
        "checked": writer.add("source", checked),
        "tested": tested,
        "params": [asdict(param) for param in params],
        "arrays": [kind and [from_dtype(kind.dtype), kind.rank] for kind in arrays],
        "lengths": lengths,
        "axes": axes,
        "max_block": max_block,
        "max_items": max_items,
    }


def to_outline(fields: Json, device: Device, reader: Reader) -> OutlinedFunction:
    name, tested = expect(str, fields["name"]), [expect(str, axis) for axis in fields["tested"]]
    texts, info = (reader.text(fields["text"]), reader.text(fields["checked"])), device._core.info

    def unit(checks: bool) -> ir.Unit:
        return from_text(texts[checks], tested, info)

    arrays = tuple(kind and ArrayKind(to_dtype(kind[0]), kind[1]) for kind in fields["arrays"])
    lengths, (x, y, z) = tuple((buf, axis) for buf, axis in fields["lengths"]), fields["axes"]
    params = tuple(Param(**param) for param in fields["params"])
    limits = expect(int, fields["max_block"]), expect(int, fields["max_items"])
    try:
        written = Written(name, params, Layout(arrays, lengths, (x, y, z)), unit, *limits)
        return OutlinedFunction(Translated(device, written))
    except Error as error:
        raise within(f"kernel {name}", error) from error.__cause__
