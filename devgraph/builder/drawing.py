"""Drawing a graph with Graphviz."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice

from devgraph.engine.ir.blocks import walk
from devgraph.engine.ir.ops.base import Block, Record, kind_of_record
from devgraph.engine.passes.history import Fate
from devgraph.engine.replay.listing import NodeList

_MAX_DRAWN = 500
_DOT_SECONDS = 20
# Graphviz reads escapes and HTML entities even in quoted labels.
_ESCAPES = {ord("\\"): "\\\\", ord('"'): '\\"', ord("&"): "&amp;"}


def printable(text: str) -> str:
    """Spells out control characters, so that a name stays one line of text."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def to_dot(nodes: NodeList) -> str:
    style = '  node [shape=box, style="rounded,filled", fontname="sans"];'
    lines = _draw(nodes, nodes.block, iter(nodes.fates.values()), "n", "  ")
    return "\n".join(["digraph devgraph {", style, *lines, "}", ""])


def _draw(
    nodes: Iterable[Record], block: Block, fates: Iterator[Fate], prefix: str, indent: str
) -> list[str]:
    """Returns the lines for a block's nodes. `fates` gives those of its ops, by number.

    Each merged run is a box. So is each body, with dashed edges into it.
    """
    lines, edges = [], []
    runs: dict[int, list[str]] = {}
    for index, fate in enumerate(islice(fates, len(block))):
        if fate.run is not None:
            runs.setdefault(fate.run, []).append(f"{prefix}{index};")
    for index, node in enumerate(nodes):
        kind, own = kind_of_record(node), f"{prefix}{index}"
        work, size = kind.summary(node)
        parts = [f"{index}: {work}"] if node.name is None else [f"{index}: {node.name}", work]
        label = "\\n".join(printable(part).translate(_ESCAPES) for part in (*parts, size) if part)
        lines.append(f'{indent}{own} [label="{label}", fillcolor="{kind.colour}"];')
        edges += [f"{indent}{prefix}{dep} -> {own};" for dep in node.deps or ()]
        for at, body in enumerate(map(list, kind.bodies(node))):
            if body:
                name, ops = kind.body_names[at], block[index].blocks[at]
                inner = f"{own}_{name}"
                lines.append(f'{indent}subgraph cluster_{inner} {{ label="{name}"; style=dashed;')
                lines += [*_draw(body, ops, fates, inner, indent + "  "), indent + "}"]
                firsts = [place for place, each in enumerate(body) if not each.deps]
                edges += [f"{indent}{own} -> {inner}{place} [style=dashed];" for place in firsts]
    for run, members in runs.items():
        box = f'subgraph cluster_run{run} {{ label="merged"; style=bold;'
        lines.append(f"{indent}{box} {' '.join(members)} }}")
    return lines + edges


def to_svg(nodes: NodeList) -> str | None:
    """Returns a picture, or None if Graphviz is missing or the graph is too large to read."""
    import subprocess

    if max(len(nodes), len(walk(nodes.block))) > _MAX_DRAWN:
        return None
    try:
        return subprocess.run(
            ["dot", "-Tsvg"],
            input=to_dot(nodes),
            encoding="utf-8",
            capture_output=True,
            check=True,
            timeout=_DOT_SECONDS,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
