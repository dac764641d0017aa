"""Drawing a graph with Graphviz."""

from __future__ import annotations

from collections.abc import Sequence

from devgraph.engine.ir.ops.base import Record, kind_of_record

_MAX_DRAWN = 500
_DOT_SECONDS = 20
# Graphviz reads escapes and HTML entities even in quoted labels.
_ESCAPES = {ord("\\"): "\\\\", ord('"'): '\\"', ord("&"): "&amp;"}


def printable(text: str) -> str:
    """Spells out control characters, so that a name stays one line of text."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def to_dot(nodes: Sequence[Record]) -> str:
    lines = ["digraph devgraph {", '  node [shape=box, style="rounded,filled", fontname="sans"];']
    edges = []
    for index, node in enumerate(nodes):
        kind = kind_of_record(node)
        work, size = kind.summary(node)
        parts = [f"{index}: {work}"] if node.name is None else [f"{index}: {node.name}", work]
        label = "\\n".join(printable(part).translate(_ESCAPES) for part in (*parts, size) if part)
        lines.append(f'  n{index} [label="{label}", fillcolor="{kind.colour}"];')
        edges += [f"  n{dep} -> n{index};" for dep in node.deps or ()]
    return "\n".join([*lines, *edges, "}", ""])


def to_svg(nodes: Sequence[Record]) -> str | None:
    """Returns a picture, or None if Graphviz is missing or the graph is too large to read."""
    import subprocess

    if len(nodes) > _MAX_DRAWN:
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
