"""The public graph, its builder and its cache."""

from devgraph.builder import creating  # noqa: F401 - It defines `Graph.create`.
from devgraph.builder.builder import GraphBuilder
from devgraph.builder.cache import GraphCache
from devgraph.builder.expressions import apply, equal, maximum, minimum
from devgraph.builder.graph import Graph, build, load

__all__ = [
    "Graph",
    "GraphBuilder",
    "GraphCache",
    "apply",
    "build",
    "equal",
    "load",
    "maximum",
    "minimum",
]
