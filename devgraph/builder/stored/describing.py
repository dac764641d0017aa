"""The text that `devgraph show` prints. It is made at a save, so showing needs no device."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import version
from itertools import islice

from devgraph.builder.drawing import printable
from devgraph.builder.stored.archive import VERSION
from devgraph.engine.ir.blocks import walk
from devgraph.engine.ir.ops.base import Record, kind_of_record
from devgraph.engine.replay.bindings import Bindings
from devgraph.engine.replay.listing import NodeList
from devgraph.runtime import Buffer
from devgraph.runtime.function import FunctionCore
from devgraph.runtime.layout import describe
from devgraph.runtime.outlines import Outline

_MAX_LISTED = 500
_version = cache(version)  # Each look-up searches the whole of Python's path.


def describe_graph(bindings: Bindings, nodes: NodeList, nbytes: int) -> str:
    recording = bindings.instance.recording
    device, ops = recording.device, walk(recording.block)
    launches = Counter(_kernel(found[0]) for op in ops if (found := op.kernels()))
    params = [f"{k} = {brief(v)}" for k, v in bindings.values.items() if isinstance(k, str)]
    lines = [
        f"format {VERSION}, saved by devgraph {_version('devgraph')} on {device.name}: "
        f"{device.description}",
        f"{len(ops):,} nodes, {nbytes:,} bytes of buffers, merge={recording.merge}",
        *_section("parameters", params),
        *_section("outputs", (brief(bindings.present(each)) for each in recording.outputs)),
        *_section(
            "kernels", (f"{name}: {count:,} of the nodes" for name, count in launches.items())
        ),
        *_section("nodes", _nodes(islice(nodes, len(recording.block)), "")),
    ]
    return "".join(f"{printable(line)}\n" for line in lines)


def brief(value: object) -> str:
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, Buffer) else describe(value)


def _section(title: str, lines: Iterable[str]) -> list[str]:
    listed = [f"  {line}" for line in islice(lines, _MAX_LISTED + 1)]
    listed[_MAX_LISTED:] = ["  and more"] * (len(listed) > _MAX_LISTED)
    return [f"{title}:", *listed] if listed else []


def _kernel(function: FunctionCore) -> str:
    if isinstance(function, Outline):
        return f"{function.name} (from Python)"
    source = function.origin and function.origin.source
    return (
        f"{function.name} ({f'{source.language}, {source.name}' if source else 'a binary alone'})"
    )


def _nodes(nodes: Iterable[Record], indent: str) -> Iterator[str]:
    for index, node in enumerate(nodes):
        kind, (file, line) = kind_of_record(node), node._core
        parts = (*kind.summary(node), f"after {list(node.deps)}" if node.deps else "")
        name = "" if node.name is None else f" {node.name!r}"
        yield f"{indent}{index}{name}: {', '.join(filter(None, parts))} ({file}:{line})"
        for title, body in zip(kind.body_names, kind.bodies(node), strict=True):
            if body:
                yield f"{indent}  {title}:"
                yield from _nodes(body, indent + "    ")
