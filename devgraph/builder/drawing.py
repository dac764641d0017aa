"""Drawing a graph with Graphviz."""

from __future__ import annotations

from collections.abc import Sequence

from devgraph.engine import Copy, Kernel, Memset
from devgraph.engine.nodes import Record
from devgraph.runtime.layout import describe

_MAX_DRAWN = 500
_DOT_SECONDS = 20
_COLOURS = {"Kernel": "#dbeafe", "Copy": "#dcfce7", "Memset": "#fef3c7", "Empty": "#f3f4f6"}
# Graphviz reads escapes and HTML entities even in quoted labels.
_ESCAPES = {ord("\\"): "\\\\", ord('"'): '\\"', ord("&"): "&amp;"}


def _sizes(dims: tuple[int, ...]) -> str:
    return "x".join(map(str, dims)).removesuffix("x1").removesuffix("x1")


def summary(node: Record) -> tuple[str, str]:
    """Returns what a node does, and its size."""
    if isinstance(node, Kernel):
        return node.handle.name, f"grid {_sizes(node.grid)}, block {_sizes(node.block)}"
    if isinstance(node, Copy):
        return "copy", f"{node.nbytes} bytes"
    if isinstance(node, Memset):
        return f"memset {describe(node.value)}", f"{node.dest.nbytes} bytes"
    return "empty", ""


def printable(text: str) -> str:
    """Spells out control characters, so that a name stays one line of text."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def to_dot(nodes: Sequence[Record]) -> str:
    lines = ["digraph devgraph {", '  node [shape=box, style="rounded,filled", fontname="sans"];']
    edges = []
    for index, node in enumerate(nodes):
        work, size = summary(node)
        parts = [f"{index}: {work}"] if node.name is None else [f"{index}: {node.name}", work]
        label = "\\n".join(printable(part).translate(_ESCAPES) for part in (*parts, size) if part)
        lines.append(f'  n{index} [label="{label}", fillcolor="{_COLOURS[type(node).__name__]}"];')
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
