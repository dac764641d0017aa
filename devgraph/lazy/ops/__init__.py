"""The operations, one family to a file: its primitives with all their rules, then its functions."""

from devgraph.lazy.ops.creation import Arange
from devgraph.lazy.ops.elementwise import AsType, Binary, Elementwise, Unary, Where
from devgraph.lazy.ops.indexing import Gather, Scatter
from devgraph.lazy.ops.linalg import Fast, Matmul
from devgraph.lazy.ops.manipulation import Broadcast, Concat, Full, Reshape, Slice, Transpose
from devgraph.lazy.ops.reductions import ArgReduce, Reduce, Scan

__all__ = [
    "Arange",
    "ArgReduce",
    "AsType",
    "Binary",
    "Broadcast",
    "Concat",
    "Elementwise",
    "Fast",
    "Full",
    "Gather",
    "Matmul",
    "Reduce",
    "Reshape",
    "Scan",
    "Scatter",
    "Slice",
    "Transpose",
    "Unary",
    "Where",
]
